"""Runs a method on each group of a cell's items."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import calib
from calib.clustering import ClusterFit
from calib.hidden_states import HiddenFit
from calib.readout import Readout
from calib.weights import ClassWeights
from data.values import counted
from experiments.errors import NotApplicable, RunError
from experiments.evaluate.methods.builtin import BUILT_IN
from experiments.evaluate.methods.evidence import Evidence
from experiments.evaluate.methods.method import Fit, Method
from experiments.evaluate.prompts.classes import ItemGroup
from experiments.evaluate.scoring.class_scores import ClassScores
from experiments.evaluate.scoring.scorer import Scorer
from experiments.results.consumes import LABELS

Prior = tuple[float, ...] | None
"""The classes' shares, if they are not those of the run's --prior."""

_STATES_AT_ONCE = 2048
"""A read-out is applied to this many items at a time, so that memory does not grow with a file."""


class Calibrated(NamedTuple):
    logprobs: np.ndarray
    fits: dict[ItemGroup, Fit]
    """The fit for each group, where the method returned one."""
    notes: list[str]


def apply_method(
    method: Method, groups: list[ItemGroup], items: ClassScores, scorer: Scorer, prior: Prior = None
) -> Calibrated:
    """Groups that the method declines get `contextual`. If it declines all, this raises too."""
    logprobs = items.logprobs()
    calibrated, fits, declined = logprobs.copy(), {}, []

    def apply(function: Callable[[Evidence], Any], group: ItemGroup) -> None:
        evidence = evidence_for(method, group, logprobs, items, scorer, prior)
        result, scores = function(evidence), logprobs[group.indices]
        if isinstance(result, Fit):
            fits[group], result = result, applied(result, scores, evidence)
        calibrated[group.indices] = _checked(method, np.asarray(result), scores.shape)

    for group in groups:
        try:
            apply(method.function, group)
        except NotApplicable as reason:
            declined.append((group, reason))
    if not declined:
        return Calibrated(calib.normalise(calibrated), fits, [])
    _, first_reason = declined[0]
    if len(declined) == len(groups):
        raise first_reason
    for group, _ in declined:
        apply(BUILT_IN["contextual"].function, group)
    count = counted(sum(len(group.indices) for group, _ in declined), "item")
    note = f"{count} got contextual in place of {method.name}: {first_reason}."
    return Calibrated(calib.normalise(calibrated), fits, [note])


def evidence_for(
    method: Method,
    group: ItemGroup,
    logprobs: np.ndarray,
    items: ClassScores,
    scorer: Scorer,
    prior: Prior = None,
) -> Evidence:
    """All that the method may know of the group. `logprobs` are those of all the `items`."""
    answers = group.prompts.answers[group.indices] if method.traits.reads_answers else None
    reads_labels, incomplete = method.consumes == LABELS, items.why_incomplete(group.indices)
    evidence = Evidence(group, logprobs[group.indices], scorer, reads_labels, answers, incomplete)
    evidence.prior = prior or evidence.prior
    return evidence


def applied(fit: Fit, scores: np.ndarray, evidence: Evidence) -> np.ndarray:
    match fit:
        case ClassWeights():  # the only fit that can do without labels that a server left out
            return fit.apply(scores)
        case HiddenFit(readout=readout) | ClusterFit(readout=readout) | (Readout() as readout):
            blocks = (slice(n, n + _STATES_AT_ONCE) for n in range(0, len(scores), _STATES_AT_ONCE))
            return np.concatenate(
                [readout.apply(evidence.logprobs[b], evidence.stored_states(b)) for b in blocks]
            )
    return fit.apply(evidence.logprobs)


def _checked(method: Method, scores: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    if scores.shape != shape or scores.dtype.kind not in "iuf":
        raise RunError(
            f"Method {method.name} must return numbers of shape {shape}, not {scores.dtype} of "
            f"shape {scores.shape}."
        )
    if not np.isfinite(scores).all():
        raise RunError(f"Method {method.name} returned NaN or infinity; log-scores must be finite.")
    return scores
