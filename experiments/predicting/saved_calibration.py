"""A fitted calibration as a file: the prompt, its shots, and a weight for each class."""

import dataclasses
import logging
import os
from pathlib import Path
from typing import Any, Self

import numpy as np
from pydantic import FiniteFloat, NonNegativeInt, ValidationError, model_validator

import calib
import gpt
from data.schema.dataset import Example
from data.schema.task import Task, first_fault
from data.schema.task_parts import Strict
from experiments.cells.cell import Cell, Settings
from experiments.errors import RunError
from experiments.evaluators.classification import Scored
from experiments.files import read_versioned
from experiments.methods.builtin import BUILT_IN
from experiments.methods.evidence import Group
from experiments.methods.method import Recipe
from experiments.results.consumes import NOTHING
from experiments.running.corrections import CORRECTIONS, Case, outdated

_PROMPT_KEYS = {
    *("name", "classes", "formats", "answer", "verbatim", "strip", "replace"),
    *("probe_replaces", "length_normalised"),
}

_log = logging.getLogger("tare")


class _Shot(Strict):
    fields: dict[str, str]
    answer: NonNegativeInt


class SavedCalibration(Strict):
    """`docs/run-folder.md` describes the keys."""

    model: str
    model_digest: str
    tokenizer_digest: str
    dtype: str
    attention: str
    overflow: str
    probes: tuple[str, ...]
    method: str
    task: dict[str, Any]
    spellings: tuple[str, ...]
    shots: tuple[_Shot, ...]
    log_weights: dict[NonNegativeInt, tuple[FiniteFloat, ...]]
    """By the number of shots kept."""
    corrections: NonNegativeInt = 0
    """How many of `CORRECTIONS` had been made when it was fitted."""

    @model_validator(mode="after")
    def _check_sizes(self) -> Self:
        task = self.as_task(Path())
        classes = len(task.classes or ())
        if {len(own) for own in (self.spellings, *self.log_weights.values())} != {classes}:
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
                f"{path} is damaged, or no file of --save-calibration ({first_fault(error)}). "
                "Save it again."
            ) from None

    def as_task(self, path: Path) -> Task:
        return Task.model_validate(self.task | {"path": path})

    @property
    def examples(self) -> list[Example]:
        return [Example(shot.fields, shot.answer) for shot in self.shots]

    def check(self, case: Case, path: Path) -> None:
        """Refuses another model, and warns if a fault of an earlier release touched the fit."""
        if (case.lm.digest, case.lm.tokenizer.digest) != (self.model_digest, self.tokenizer_digest):
            raise RunError(
                f"{path} was fitted on other weights or settings ({self.model}, {self.dtype}). "
                "Use that model, or fit again with --train."
            )
        # The file does not say whether the fit had a prior.
        with_prior = dataclasses.replace(
            case, settings=dataclasses.replace(case.settings, prior=(1.0,))
        )
        made = {self.method: self.corrections}
        for fault in (outdated(made, case) or outdated(made, with_prior)).values():
            _log.warning(
                "%s is from a release in which %s. If that may have touched it, fit it again.",
                path,
                fault,
            )

    def recipe(self, notes: list[str]) -> Recipe:
        """Each row's result depends on that row alone."""

        def weighted(group: Group, answers: np.ndarray) -> Any:
            if (kept := len(group.shots)) in self.log_weights:
                return group.logprobs + self.log_weights[kept]
            if self.method == "none":
                return group.logprobs
            notes.append(
                f"{len(group.inputs)} of the rows leave room for only {kept} shots, for which no "
                "weights were saved. They were calibrated by contextual."
            )
            return BUILT_IN["contextual"].classify(group, answers)

        return Recipe(self.method, NOTHING, weighted)


def fitted(
    model: str | os.PathLike[str],
    lm: gpt.LanguageModel,
    cell: Cell,
    settings: Settings,
    method: str,
    spellings: tuple[str, ...],
    scored: Scored,
    calibrated: np.ndarray,
) -> SavedCalibration:
    """A method that only weights the classes shows its weights in any row."""
    dataset, changes = cell.dataset, calib.normalise(calibrated - scored.logprobs)
    shots = (dataset.train[row] for row in cell.demo_indices)
    return SavedCalibration(
        model=os.path.abspath(model) if os.path.isdir(model) else os.fspath(model),
        model_digest=lm.digest,
        tokenizer_digest=lm.tokenizer.digest,
        dtype=lm.dtype,
        attention=cell.layout,
        overflow=settings.overflow or dataset.task.defaults.overflow,
        probes=settings.probe_texts,
        method=method,
        corrections=len(CORRECTIONS),
        task=dataset.task.model_dump(mode="json", include=_PROMPT_KEYS),
        spellings=spellings,
        shots=tuple(_Shot(fields=shot.fields, answer=int(shot.answer)) for shot in shots),
        log_weights={
            len(group.shots): tuple(changes[places].mean(0))
            for group, places in scored.groups.items()
        },
    )
