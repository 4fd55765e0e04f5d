"""Fits a method, and calibrates its confidence."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from calib.clustering import ClusterFit
from calib.confidence import fit_temperature
from calib.hidden_states import HiddenFit
from calib.readout import Readout
from calib.weights import ClassWeights
from experiments.errors import RunError
from experiments.evaluate.evaluators import classification
from experiments.evaluate.evaluators.classification import ClassPlan
from experiments.evaluate.job import Job
from experiments.evaluate.labelled_rows import held_out_rows, job_on_training_rows, labelled_rows
from experiments.evaluate.methods.calibrating import Calibrated
from experiments.evaluate.methods.method import Method
from experiments.evaluate.methods.recommending import Choice
from experiments.evaluate.prompts.classes import ClassPrompts, ItemGroup, why_no_states
from experiments.evaluate.scoring.scorer import Scorer
from experiments.predicting.confidence import HeldOut, with_temperature
from experiments.predicting.fitted import KeptFit, as_method

_FEWEST_FOR_TEMPERATURE = 10
_WITH_STATES = {ItemGroup.with_states, ItemGroup.labelled_and_items_with_states}


class Classified(NamedTuple):
    logprobs: np.ndarray
    """The rows' calibrated log-probabilities, with any temperature."""
    choice: Choice
    fit: KeptFit
    held_out: HeldOut | None
    """The labelled rows' results when they are treated as these rows were."""
    later_held_out: HeldOut | None
    """The same for later rows, to which `fit` is applied whether or not it has seen their text."""
    row_notes: list[str]
    """Warnings about particular rows."""
    notes: list[str]


def classify(job: Job, method: Method, scorer: Scorer, needs_held_out: bool = False) -> Classified:
    """Fits the method, labels the items, and fits a temperature if there are labelled rows."""
    if _WITH_STATES.intersection(method.traits.prefetch):
        _refuse(method, why_no_states(job))  # before any time is spent on scoring
    prompts = ClassPrompts(job)
    plan, choice, calibrated = _calibrate(prompts, method, scorer)
    logprobs, fits, notes = calibrated
    fit: KeptFit = _weights_by_shots(plan, calibrated)
    held_out = later_held_out = None
    match whole := fits.get(prompts.whole_cell):
        case HiddenFit(readout=fit) | ClusterFit(readout=fit) | (Readout() as fit):
            pass
    name, rows = choice.method.name, held_out_rows(job.cell, job.settings)
    # Class weights hold for one list of shots, so they do not carry over to rows with other shots.
    carries_over = choice.method.traits.can_be_saved and not job.cell.has_own_shots
    is_wanted = carries_over and (needs_held_out or name != "none")
    if isinstance(whole, HiddenFit) or (is_wanted and len(rows) >= _FEWEST_FOR_TEMPERATURE):
        labelled = ClassPrompts(job_on_training_rows(job, rows))
        scores = _calibrate(labelled, as_method(name, fit, warn=False), scorer)[2].logprobs
        if isinstance(whole, HiddenFit):  # it has a temperature of its own
            fitted = labelled_rows(job.cell, job.settings)
            by_row = dict(zip(fitted, whole.out_of_fold, strict=True))
            by_text = {job.dataset.train[row].question: by_row[row] for row in fitted}
            later_held_out = HeldOut.of(_replaced(scores, rows, by_row), labelled.answers)
            held_out = HeldOut.of(_replaced(scores, _texts(labelled), by_text), labelled.answers)
            logprobs = _replaced(logprobs, _texts(prompts), by_text)
        else:
            temperature = 1.0 if name == "none" else fit_temperature(scores, labelled.answers)
            held_out = later_held_out = HeldOut.of(scores, labelled.answers, temperature)
    logprobs, notes = with_temperature(logprobs, held_out), notes + prompts.notes()
    return Classified(logprobs, choice, fit, held_out, later_held_out, prompts.items.notes(), notes)


def _calibrate(
    prompts: ClassPrompts, method: Method, scorer: Scorer
) -> tuple[ClassPlan, Choice, Calibrated]:
    """Steps 1 to 3 of a cell."""
    plan = classification.plan_prompts(prompts, [method])
    scorer.compute(plan.to_score)
    calibrated = classification.calibrate(plan, classification.score(plan, scorer))
    _refuse(method, calibrated.not_applicable.get(method.name))
    return plan, calibrated.choice or Choice(method), calibrated.by_method[method.name]


def _refuse(method: Method, reason: str | None) -> None:
    if reason is not None:
        raise RunError(f"--method {method.name} does not apply: {reason}. Choose another.")


def _texts(prompts: ClassPrompts) -> list[Hashable]:
    return [prompts.job.dataset.test[row].question for row in prompts.job.cell.test_indices]


def _replaced(
    logprobs: np.ndarray, keys: Sequence[Hashable], out_of_fold: Mapping[Any, np.ndarray]
) -> np.ndarray:
    """A read-out would just repeat the labels of its own rows, so they get out-of-fold scores."""
    return np.array([out_of_fold.get(key, own) for key, own in zip(keys, logprobs, strict=True)])


def _weights_by_shots(plan: ClassPlan, calibrated: Calibrated) -> dict[int, ClassWeights]:
    unweighted = ClassWeights(np.zeros(calibrated.logprobs.shape[1]))
    found = {len(group.shots): calibrated.fits.get(group) for group in plan.groups}
    return {n: fit if isinstance(fit, ClassWeights) else unweighted for n, fit in found.items()}
