"""Runs a method on each group of a cell's items."""

from typing import NamedTuple

import numpy as np

import calib
from calib.weights import ClassWeights
from experiments.errors import NotApplicable, RunError
from experiments.methods.evidence import Evidence, ScoreMore
from experiments.methods.method import Method
from experiments.prompts.classes import ItemGroup
from experiments.results.consumes import LABELS
from experiments.scoring.class_scores import ClassScores


class Calibrated(NamedTuple):
    logprobs: np.ndarray
    weights: dict[ItemGroup, ClassWeights]
    """The fit for each group, where the method returned one."""
    notes: list[str]


def apply_method(
    method: Method, groups: list[ItemGroup], items: ClassScores, score_more: ScoreMore
) -> Calibrated:
    """Groups that the method declines stay uncalibrated. If it declines all, this raises too."""
    logprobs = items.logprobs()
    calibrated, weights, declined = logprobs.copy(), {}, []
    for group in groups:
        scores = logprobs[group.indices]
        answers = _true_classes(group) if method.traits.reads_answers else None
        reads_labels, incomplete = method.consumes == LABELS, items.why_incomplete(group.indices)
        evidence = Evidence(group, scores.copy(), score_more, reads_labels, answers, incomplete)
        try:
            result = method.function(evidence)
        except NotApplicable as reason:
            declined.append((group, reason))
            continue
        if isinstance(result, ClassWeights):
            weights[group], result = result, result.apply(scores)
        calibrated[group.indices] = _checked(method, np.asarray(result), scores.shape)
    notes = []
    if declined:
        _, first_reason = declined[0]
        if len(declined) == len(groups):
            raise first_reason
        count = sum(len(group.indices) for group, _ in declined)
        notes = [f"{method.name} left {count} of the items uncalibrated: {first_reason}."]
    return Calibrated(calib.normalise(calibrated), weights, notes)


def _true_classes(group: ItemGroup) -> np.ndarray:
    cell = group.prompts.job.cell
    return np.array([cell.dataset.test[cell.test_indices[index]].answer for index in group.indices])


def _checked(method: Method, scores: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    if scores.shape != shape or scores.dtype.kind not in "iuf":
        raise RunError(
            f"Method {method.name} must return numbers of shape {shape}, not {scores.dtype} of "
            f"shape {scores.shape}."
        )
    if not np.isfinite(scores).all():
        raise RunError(f"Method {method.name} returned NaN or infinity; log-scores must be finite.")
    return scores
