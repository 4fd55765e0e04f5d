"""A fitted calibration as a file: the prompt, its shots, and a weight for each class."""

import dataclasses
import logging
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from pydantic import FiniteFloat, NonNegativeInt, ValidationError, model_validator

import calib
from calib.weights import ClassWeights
from data.schema.dataset import Example
from data.schema.task import Task, first_error
from data.schema.task_parts import Strict
from experiments.cells.job import Job
from experiments.cells.settings import Chat
from experiments.errors import RunError
from experiments.files import digest, read_versioned
from experiments.methods.builtin import BUILT_IN, built_in
from experiments.methods.evidence import Evidence
from experiments.methods.method import Method
from experiments.prompts.contexts import context_of_shots
from experiments.results.consumes import NOTHING
from experiments.running.corrections import CORRECTIONS, outdated
from gpt.text import layouts

_PROMPT_KEYS = {
    *("name", "classes", "formats", "answer", "verbatim", "strip", "replace"),
    *("probe_replaces", "length_normalised"),
}

_log = logging.getLogger("tare")


class _SavedShot(Strict):
    fields: dict[str, str]
    answer: NonNegativeInt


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
    method: str
    task: dict[str, Any]
    spellings: tuple[str, ...]
    shots: tuple[_SavedShot, ...]
    log_weights: dict[NonNegativeInt, tuple[FiniteFloat, ...]]
    """The classes' log-weights for each number of shots kept."""
    corrections: NonNegativeInt = 0
    """How many of `CORRECTIONS` had been made when it was fitted."""

    @model_validator(mode="after")
    def _check_sizes(self) -> Self:
        task = self.as_task(Path())
        classes = len(task.classes or ())
        if {len(each) for each in (self.spellings, *self.log_weights.values())} != {classes}:
            raise ValueError("it must have one weight and one spelling for each class")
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

    def as_task(self, path: Path) -> Task:
        return Task.model_validate(self.task | {"path": path})

    @property
    def examples(self) -> list[Example]:
        return [Example(shot.fields, shot.answer) for shot in self.shots]

    def choose_attention(self, given: layouts.LayoutLike | None) -> layouts.LayoutLike:
        """A user's function must be given again, because a stored file may not run code."""
        layout = layouts.built_in(self.attention)
        if layout and given is not None:
            raise RunError("--calibration holds the prompt and its weights. Leave out --attention.")
        if (chosen := layout or given) is None:
            raise RunError(
                f"--calibration was fitted with the mask function {self.attention}. Give that "
                "function as --attention."
            )
        return chosen

    def choose_dtype(self, endpoint: str | None) -> str | None:
        """A server must be named again, because a stored file may not decide where texts go."""
        if self.endpoint and endpoint is None:
            raise RunError(
                f"--calibration was fitted through the server at {self.endpoint}. Give --endpoint."
            )
        return None if endpoint else self.dtype

    def check(self, job: Job, path: Path) -> None:
        """Refuses another model or mask, and warns if an earlier release's fault hit the fit."""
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
        # The file does not say whether the fit had a prior, so both cases are checked.
        with_prior = Job(job.cell, dataclasses.replace(job.settings, prior=(1.0,)), job.backend)
        made = {self.method: self.corrections}
        for fault in (outdated(made, job) or outdated(made, with_prior)).values():
            _log.warning(
                "%s is from a release in which %s. If that may have touched it, fit it again.",
                *(path, fault),
            )

    def as_method(self) -> Method:
        """A method that fits nothing, so that each row's result depends on that row alone."""

        def saved_weights(evidence: Evidence) -> ArrayLike | ClassWeights:
            if (kept := len(evidence.shots)) in self.log_weights:
                return ClassWeights(np.array(self.log_weights[kept]))
            if self.method == "none":
                return evidence.logprobs
            _log.warning(
                "%d of the rows leave room for only %d shots, for which no weights were saved. "
                "They were calibrated by contextual.",
                *(len(evidence.inputs), kept),
            )
            return BUILT_IN["contextual"].function(evidence)

        return built_in(self.method, NOTHING, saved_weights)

    @classmethod
    def of(
        cls, job: Job, method: str, spellings: Sequence[str], weights: Mapping[int, ClassWeights]
    ) -> Self:
        """`weights` has the fit for each number of shots kept."""
        name, shots = job.model.name, (job.dataset.train[row] for row in job.cell.demo_indices)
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
            method=method,
            corrections=len(CORRECTIONS),
            task=job.task.model_dump(mode="json", include=_PROMPT_KEYS),
            spellings=tuple(spellings),
            shots=tuple(_SavedShot(fields=shot.fields, answer=int(shot.answer)) for shot in shots),
            log_weights={n: tuple(calib.normalise(fit.log_weights)) for n, fit in weights.items()},
        )


def _mask_digest(job: Job, shot_counts: Iterable[int]) -> str | None:
    """Covers what a user's function does on sample prompts, and on the prompts that were fitted."""
    if job.layout.behaviour is None:
        return None
    contexts = [context_of_shots(job, count).digest(1) for count in sorted(shot_counts)]
    return digest(job.layout.behaviour, contexts)
