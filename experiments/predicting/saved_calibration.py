"""A fitted calibration as a file: the prompt, its shots, and class weights or a read-out."""

import base64
import dataclasses
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
from pydantic import (
    Base64Bytes,
    Field,
    FiniteFloat,
    NonNegativeInt,
    ValidationError,
    model_validator,
)

import calib
from calib.arrays import as_scores
from calib.content_free import PROBES
from calib.readout import Readout
from calib.weights import ClassWeights
from data.schema.dataset import Example
from data.schema.task import Task, first_error
from data.schema.task_parts import Strict
from experiments.errors import RunError
from experiments.evaluate.job import Job
from experiments.evaluate.methods.method import Method
from experiments.evaluate.prompts.contexts import context_of_shots
from experiments.files import digest, read_versioned, versioned
from experiments.predicting import fitted
from experiments.predicting.classifying import Classified
from experiments.predicting.confidence import HeldOut
from experiments.predicting.outputs import replace_and_keep
from experiments.spec.options import Spec
from experiments.spec.options.model import ModelOptions
from experiments.spec.options.prompt import Chat
from experiments.spec.roles import DEFAULTS, RECORDED
from experiments.store.migration import CORRECTIONS, MAX_ERROR, outdated
from gpt.text import layouts

_PROMPT_KEYS = {
    *("name", "classes", "formats", "answer", "verbatim", "strip", "replace"),
    *("probe_replaces", "length_normalised"),
}
_SPENT_ON_THE_FIT = {"task", "format", "shots", "seed", "select", "prior", "labelled"}
"""These options act only through the saved prompt, shots and weights."""
LEFT_OPEN = {
    *ModelOptions.model_fields,
    *("calibration", "test", "test_columns", "text_column", "file_type", "encoding", "data_dir"),
    *("attention", "overflow", "out", "max_error", "dry_run"),
}
"""The options that may be given with a calibration, which has settled all others."""


class _SavedShot(Strict):
    fields: dict[str, str]
    answer: NonNegativeInt


class _SavedArray(Strict):
    """A read-out has up to millions of numbers, which would be slow to read as decimal text."""

    shape: tuple[NonNegativeInt, ...]
    float64: Base64Bytes

    @classmethod
    def of(cls, array: np.ndarray) -> Self:
        return cls(shape=array.shape, float64=base64.b64encode(array.astype("<f8").tobytes()))

    @property
    def array(self) -> np.ndarray:
        return np.frombuffer(self.float64, "<f8").reshape(self.shape)


class SavedCalibration(Strict):
    """`docs/run-folder.md` describes the keys."""

    model: str
    model_digest: str
    tokenizer_digest: str
    dtype: str
    attention: str
    attention_digest: str | None = None
    """What the user's mask function did, if there was one."""
    chat: Chat | None = None
    chat_digest: str | None = None
    endpoint: str | None = None
    overflow: str
    probes: tuple[str, ...]
    options: dict[str, Any] = Field(default_factory=dict)
    """Any other axis or setting that is not at its default, such as `scoring`."""
    method: str
    task: dict[str, Any]
    spellings: tuple[str, ...]
    shots: tuple[_SavedShot, ...]
    log_weights: dict[NonNegativeInt, tuple[FiniteFloat, ...]]
    """The classes' log-weights for each number of shots kept."""
    readout: dict[str, _SavedArray] | None = None
    """The fields of a `Readout`, in place of `log_weights`."""
    held_out: HeldOut | None = None
    values: tuple[bool | int | float | str, ...] | None = None
    """The classes as a `Classifier` was given them."""
    corrections: NonNegativeInt = 0
    """How many of `CORRECTIONS` had been made when it was fitted."""

    @model_validator(mode="after")
    def _check_sizes(self) -> Self:
        if unknown := self.options.keys() - _other_options().keys():
            raise ValueError(f"it has the unknown option {unknown.pop()}")
        task = self.as_task(Path())
        classes = len(task.classes or ())
        by_class = (self.spellings, self.class_values, *self.log_weights.values())
        if set(map(len, by_class)) != {classes}:
            raise ValueError("it must have one weight and one spelling for each class")
        if self.readout is not None:
            if self.readout.keys() != {field.name for field in dataclasses.fields(Readout)}:
                raise ValueError("its read-out has other parts than it should")
            readout = Readout(**{name: saved.array for name, saved in self.readout.items()})
            tried = readout.apply(np.zeros((1, classes)), readout.centre[None])
            as_scores(tried, "its read-out", classes)
        if any(s.answer >= classes or set(task.columns) - set(s.fields) for s in self.shots):
            raise ValueError("a shot does not fit the prompt")
        return self

    @classmethod
    def read(cls, path: Path) -> Self:
        if not path.is_file():
            raise RunError(f"--calibration {path}: there is no such file. Check the path.")
        try:
            return cls.model_validate(read_versioned(path) or {})
        except ValidationError as error:
            raise RunError(
                f"{path} is damaged, or was not written by --save-calibration "
                f"({first_error(error)}). Save it again."
            ) from None

    def write(self, path: Path) -> None:
        content = self.model_dump(mode="json", exclude=None if self.options else {"options"})
        replace_and_keep(path, versioned(content, indent=1).encode())

    @property
    def class_values(self) -> Sequence[Any]:
        return self.values or self.spellings

    def as_task(self, path: Path) -> Task:
        return Task.model_validate(self.task | {"path": path})

    @property
    def examples(self) -> list[Example]:
        return [Example(shot.fields, shot.answer) for shot in self.shots]

    def keywords(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Completes the user's keywords with those that write prompts as they were fitted.

        A stored file may neither run code nor decide where texts go, so a mask function and a
        server must be given again.
        """
        given = {keyword: value for keyword, value in given.items() if value is not None}
        is_built_in = layouts.built_in(self.attention) is not None
        if is_built_in and "attention" in given:
            raise RunError("--calibration holds the prompt and its weights. Leave out --attention.")
        if not is_built_in and "attention" not in given:
            raise RunError(
                f"--calibration was fitted with the mask function {self.attention}. Give that "
                "function as --attention."
            )
        if self.endpoint and "endpoint" not in given:
            raise RunError(
                f"--calibration was fitted through the server at {self.endpoint}. Give --endpoint."
            )
        stored = {
            "model": self.model,
            "dtype": "float32" if "endpoint" in given else self.dtype,
            "attention": self.attention,
            "overflow": self.overflow,
            "probes": None if self.probes == PROBES else self.probes,
            "chat": self.chat == "chat",
            "chat_prefill": self.chat == "chat-prefill",
        }
        return stored | self.options | given

    def check(self, job: Job, path: Path | str, bounds_error: bool = False) -> None:
        """Refuses another model or mask, and a fit that a fault of an earlier release has hit."""
        digests = job.model.digest, job.backend.tokenizer.digest, job.chat_digest
        if digests != (self.model_digest, self.tokenizer_digest, self.chat_digest):
            raise RunError(
                f"{path} was fitted on other weights or settings ({self.model}, {self.dtype}). "
                "Use that model, or fit again with --train."
            )
        if _mask_digest(job, self.log_weights) != self.attention_digest:
            raise RunError(
                f"{path} was fitted with other masks than those that {job.layout} gives. Use "
                f"{self.attention} as it was then, or fit again with --train."
            )
        used = [self.method, *[MAX_ERROR] * bounds_error]
        for fault in outdated(dict.fromkeys(used, self.corrections), job).values():
            raise RunError(f"{path} is from a release in which {fault}. Fit it again with --train.")

    def as_method(self) -> Method:
        """A method that fits nothing, so that each row's result depends on that row alone."""
        if self.readout is not None:
            arrays = {name: saved.array for name, saved in self.readout.items()}
            return fitted.as_method(self.method, Readout(**arrays))
        # Equal weights mark the numbers of shots for which nothing was fitted.
        kept = {n: np.array(each) for n, each in self.log_weights.items() if np.ptp(each)}
        weights = {n: ClassWeights(each) for n, each in kept.items()}
        return fitted.as_method(self.method, weights)

    @classmethod
    def of(cls, job: Job, spellings: Sequence[str], result: Classified) -> Self:
        readout, weights = None, result.fit
        if isinstance(weights, Readout):
            readout, weights = {n: _SavedArray.of(a) for n, a in vars(weights).items()}, {}
        name, shots = job.model.name, (job.dataset.train[row] for row in job.cell.demo_indices)
        values = job.options()
        others = {
            name: values[k] for name, k in _other_options().items() if values[k] != DEFAULTS[k]
        }
        return cls(
            model=os.path.abspath(name) if os.path.isdir(name) else name,
            model_digest=job.model.digest,
            tokenizer_digest=job.backend.tokenizer.digest,
            dtype=job.model.dtype,
            attention=job.layout.name,
            attention_digest=_mask_digest(job, weights),
            chat=job.settings.chat,
            chat_digest=job.chat_digest,
            endpoint=job.model.endpoint,
            overflow=job.overflow,
            probes=job.settings.probe_texts,
            options=others,
            method=result.choice.method.name,
            corrections=len(CORRECTIONS),
            task=job.task.model_dump(mode="json", include=_PROMPT_KEYS),
            spellings=tuple(spellings),
            shots=tuple(_SavedShot(fields=shot.fields, answer=int(shot.answer)) for shot in shots),
            log_weights={n: tuple(calib.normalise(fit.log_weights)) for n, fit in weights.items()},
            readout=readout,
            held_out=result.later_held_out,
        )


def _other_options() -> dict[str, str]:
    """The axes and settings that a calibration has no field for: each keyword, with its key."""
    options = Spec.taken_by("predict").items()
    keys = RECORDED.keys() - _SPENT_ON_THE_FIT - SavedCalibration.model_fields.keys()
    return {keyword: option.key for keyword, option in options if option.key in keys}


def _mask_digest(job: Job, shot_counts: Iterable[int]) -> str | None:
    """Covers what a user's function does on sample prompts, and on the prompts that were fitted."""
    if job.layout.behaviour is None:
        return None
    counts = sorted(shot_counts) or [len(job.cell.demo_indices)]
    contexts = [context_of_shots(job, count).digest(1) for count in counts]
    return digest(job.layout.behaviour, contexts)
