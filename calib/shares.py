"""Sets a diagonal W so that the predictions fall on the classes in given shares."""

import numpy as np
from numpy.typing import ArrayLike

from calib.arrays import log_mean, normalise

LEAST_SPREAD = 1e-9
"""Below this, all items have the same scores, and no W can tell them apart."""

_TEMPERATURE = 0.75  # in units of the items' spread
_STEPS = 200


def as_shares(weights: ArrayLike, classes: int) -> np.ndarray:
    """`weights`, checked and scaled to sum to one."""
    shares = np.asarray(weights, np.float64)
    if shares.shape != (classes,) or not (np.isfinite(shares) & (shares > 0)).all():
        raise ValueError(f"prior must hold {classes} positive numbers, one a class")
    return shares / shares.sum()


def spread_of(scores: np.ndarray) -> float:
    """The standard deviation of scores [items, classes], without each item's and class's mean."""
    centred = scores - scores.mean(0)
    return float((centred - centred.mean(1, keepdims=True)).std())


def with_shares(scores: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Sinkhorn's iteration for the offsets at which the mean softened prediction is `shares`."""
    centred, spread = scores - scores.mean(0), spread_of(scores)
    if spread < LEAST_SPREAD:
        return normalise(centred + np.log(shares))
    temperature, offsets = _TEMPERATURE * spread, np.zeros(len(shares))
    for _ in range(_STEPS):
        offsets += np.log(shares) - log_mean(normalise(centred / temperature + offsets))
    return normalise(centred + temperature * offsets)
