"""A diagonal calibration matrix as a value, which can be applied to new scores and saved."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from calib.arrays import as_scores, log_mean, normalise

LEAST_SPREAD = 1e-9
"""Below this spread all items have the same scores, and no weights can tell them apart."""

_TEMPERATURE = 0.75  # in units of the items' spread
_STEPS = 200


@dataclass(frozen=True, eq=False)
class ClassWeights:
    """The fit of a method that multiplies each class's probability by a weight of its own."""

    log_weights: np.ndarray

    def apply(self, logprobs: ArrayLike) -> np.ndarray:
        """Returns the calibrated log-probabilities [items, classes]."""
        return normalise(as_scores(logprobs) + self.log_weights)


def as_shares(prior: ArrayLike, classes: int) -> np.ndarray:
    """Checks a prior over the classes, and scales it to sum to one."""
    shares = np.asarray(prior, np.float64)
    if shares.shape != (classes,) or not (np.isfinite(shares) & (shares > 0)).all():
        raise ValueError(f"prior must hold {classes} positive numbers, one for each class")
    return shares / shares.sum()


def spread_of(scores: np.ndarray) -> float:
    """The standard deviation of scores [items, classes] after centring its rows and columns."""
    centred = scores - scores.mean(0)
    return float((centred - centred.mean(1, keepdims=True)).std())


def fit_shares(
    scores: np.ndarray, shares: np.ndarray, least_temperature: float = 0.0
) -> ClassWeights:
    """Finds weights under which the mean softened prediction is `shares`."""
    mean, spread = scores.mean(0), spread_of(scores)
    if spread < LEAST_SPREAD:
        return ClassWeights(np.log(shares) - mean)
    temperature = max(_TEMPERATURE * spread, least_temperature)
    offsets = offsets_for_shares((scores - mean) / temperature, shares)
    return ClassWeights(temperature * offsets - mean)


def offsets_for_shares(logits: np.ndarray, shares: np.ndarray, steps: int = _STEPS) -> np.ndarray:
    """Finds what to add to each class so that the mean softmax is `shares` (Sinkhorn iteration)."""
    offsets = np.zeros(len(shares))
    for _ in range(steps):
        offsets += np.log(shares) - log_mean(normalise(logits + offsets))
    return offsets
