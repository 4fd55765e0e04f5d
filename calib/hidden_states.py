"""`hidden`: a linear read-out of the hidden states, fitted on labelled rows.

Ridge regression gives every row's leave-one-out prediction in closed form. Those predictions choose
the penalty, weigh the read-out against the label scores, and set the temperature, so no row is
spent on validation. Axes: i rows, k classes, p the two parts (read-out and label scores).
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from einops import rearrange
from numpy.typing import ArrayLike

from calib.arrays import as_answers, as_scores, log_mean, normalise
from calib.readout import Readout, as_states, features_of, fit_scaling
from calib.weights import LEAST_SPREAD, as_shares, spread_of

_PENALTIES = (0.3, 1.0, 3.0, 10.0)
_INTERCEPT = 100.0  # its prior variance, which is large enough to leave it practically free
# A Gaussian prior on the two parts' weights, which decides them when the rows are few.
_USUAL_WEIGHTS, _WEIGHT_DEVIATIONS = np.array([4.0, 0.5]), np.array([3.0, 1.0])


@dataclass(frozen=True, eq=False)
class HiddenFit:
    """A read-out, and what it would have said of each labelled row without its answer."""

    readout: Readout
    out_of_fold: np.ndarray
    """Calibrated log-probabilities [rows, classes]."""


class _Candidate(NamedTuple):
    """The fit under one penalty."""

    loss: float
    duals: np.ndarray
    score_weight: float
    out_of_fold: np.ndarray


def hidden(
    logprobs: ArrayLike,
    states: ArrayLike,
    labelled: ArrayLike,
    labelled_states: ArrayLike,
    answers: ArrayLike,
    *,
    prior: ArrayLike | None = None,
) -> np.ndarray:
    """Adds a read-out of the hidden states, fitted on labelled rows, to the label scores.

    Args:
        logprobs: the items' log-probabilities [items, classes], normalised or not.
        states: their hidden states [items, views, width].
        labelled, labelled_states, answers, prior: as for `fit_hidden`.

    Returns:
        Calibrated log-probabilities [items, classes].
    """
    fit = fit_hidden(labelled, labelled_states, answers, prior=prior)
    return fit.readout.apply(logprobs, states)


def fit_hidden(
    labelled: ArrayLike,
    labelled_states: ArrayLike,
    answers: ArrayLike,
    *,
    prior: ArrayLike | None = None,
) -> HiddenFit:
    """Fits `hidden`. A class with no labelled row is still predicted, from its label score.

    Args:
        labelled: the labelled rows' log-probabilities [rows, classes], after the items' shots.
        labelled_states: their hidden states [rows, views, width].
        answers: their class numbers [rows].
        prior: the classes' shares among the items, if they differ from the labelled rows'.

    Returns:
        The fit. `fit.readout.apply(logprobs, states)` calibrates new rows.
    """
    scores = normalise(as_scores(labelled, "labelled"))
    states = as_states(labelled_states, len(scores), "labelled_states")
    rows, classes = scores.shape
    targets = np.eye(classes)[as_answers(answers, scores)]
    if rows < 2:
        raise ValueError("hidden needs at least 2 labelled rows")
    centre, scale = fit_scaling(states)
    features = features_of(states, centre, scale)
    spread = spread_of(scores)
    score_scale = 1 / spread if spread > LEAST_SPREAD else 0.0
    standard = (scores - scores.mean(0)) * score_scale

    spectrum, basis = np.linalg.eigh(features @ features.T + _INTERCEPT)
    fits = [_fit(spectrum + penalty, basis, targets, standard) for penalty in _PENALTIES]
    # Averaging by likelihood is steadier than choosing one penalty on few rows.
    shares = np.exp(normalise(-np.array([fit.loss for fit in fits])))
    _, duals, score_weight, out_of_fold = (
        np.average(values, axis=0, weights=shares) for values in zip(*fits, strict=True)
    )

    shift = np.zeros(classes)
    if prior is not None:
        shift = np.log(as_shares(prior, classes)) - log_mean(normalise(out_of_fold))
    readout = Readout(
        score_weights=score_weight * score_scale * np.eye(classes),
        centre=centre,
        scale=scale,
        state_weights=rearrange(features.T @ duals, "(v w) k -> v w k", v=len(centre)),
        bias=_INTERCEPT * duals.sum(0) - score_weight * score_scale * scores.mean(0) + shift,
    )
    return HiddenFit(readout, normalise(out_of_fold + shift))


def _fit(
    spectrum: np.ndarray, basis: np.ndarray, targets: np.ndarray, scores: np.ndarray
) -> _Candidate:
    """Regresses on the penalised kernel, then weighs the result against the label scores."""
    from scipy.optimize import minimize  # SciPy is slow to load

    duals = basis @ (basis.T @ targets / spectrum[:, None])
    inverse_diagonal = np.square(basis) @ (1 / spectrum)
    parts = np.array([targets - duals / inverse_diagonal[:, None], scores])

    def loss_and_gradient(weights: np.ndarray) -> tuple[float, np.ndarray]:
        logprobs = normalise(np.einsum("p,pik->ik", weights, parts))
        surprise = (weights - _USUAL_WEIGHTS) / _WEIGHT_DEVIATIONS
        gradient = np.einsum("pik,ik->p", parts, np.exp(logprobs) - targets)
        loss = 0.5 * surprise @ surprise - (logprobs * targets).sum()
        return loss, gradient + surprise / _WEIGHT_DEVIATIONS

    best = minimize(loss_and_gradient, _USUAL_WEIGHTS, jac=True, bounds=[(0, None)] * 2)
    return _Candidate(best.fun, best.x[0] * duals, best.x[1], np.einsum("p,pik->ik", best.x, parts))
