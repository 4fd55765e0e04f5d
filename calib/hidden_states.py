"""`hidden`: a linear read-out of the hidden states, fitted on labelled rows."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from calib.arrays import as_answers, as_scores, normalise
from calib.confidence import fit_temperature
from calib.readout import Readout, as_states, features_of, fit_scaling


@dataclass(frozen=True, eq=False)
class HiddenFit:
    """A read-out, and what it would have said of each labelled row without seeing it."""

    readout: Readout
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
    """Corrects the label scores with a read-out of the hidden states."""
    fit = fit_hidden(labelled, labelled_states, answers, prior=prior)
    return fit.readout.apply(logprobs, states)


def fit_hidden(
    labelled_logprobs: ArrayLike,
    labelled_states: ArrayLike,
    answers: ArrayLike,
    *,
    prior: ArrayLike | None = None,
    seed: int = 0,
) -> HiddenFit:
    """Fits the read-out of `hidden`."""
    scores = normalise(as_scores(labelled_logprobs, "labelled"))
    states = as_states(labelled_states, len(scores), "labelled_states")
    gold, (rows, classes) = as_answers(answers, scores), scores.shape
    centre, scale = fit_scaling(states)
    features = features_of(states, centre, scale)
    inverse = np.linalg.inv(features @ features.T + 1 + np.eye(rows))
    targets = np.eye(classes)[gold]
    duals = inverse @ targets
    left_out = targets - duals / np.diag(inverse)[:, None]
    temperature = fit_temperature(left_out, gold)
    weights = (features.T @ duals).reshape(*centre.shape, classes) / temperature
    readout = Readout(
        np.zeros((classes, classes)), centre, scale, weights, duals.sum(0) / temperature
    )
    return HiddenFit(readout, normalise(left_out / temperature))
