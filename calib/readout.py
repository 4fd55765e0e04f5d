"""A linear read-out of label scores and hidden states, which can be saved and applied to new rows.

Axes: i rows, v views (the vectors that are kept for a row), w width, k classes.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from einops import rearrange
from numpy.typing import ArrayLike

from calib.arrays import as_scores, normalise

_BLOCK = 2**23  # numbers in a block of rows, so that many wide states never become float64 at once


@dataclass(frozen=True, eq=False)
class Readout:
    """log softmax(label scores @ `score_weights` + features @ `state_weights` + `bias`).

    The label scores are normalised first. The features are (states - `centre`) * `scale`, with each
    view then brought to unit length. No row's result depends on another row.
    """

    score_weights: np.ndarray
    """[classes, classes]"""
    centre: np.ndarray
    """[views, width]"""
    scale: np.ndarray
    """[views, width]"""
    state_weights: np.ndarray
    """[views, width, classes]"""
    bias: np.ndarray
    """[classes]"""

    def apply(self, logprobs: ArrayLike, states: ArrayLike) -> np.ndarray:
        """Calibrates rows with this read-out.

        Args:
            logprobs: the rows' log-probabilities [rows, classes], normalised or not.
            states: their hidden states [rows, views, width].

        Returns:
            Calibrated log-probabilities [rows, classes].
        """
        scores = normalise(as_scores(logprobs, classes=len(self.bias)))
        vectors = as_states(states, len(scores))
        if vectors.shape[1:] != self.centre.shape:
            raise ValueError(
                f"states must have the views and width that were fitted, {self.centre.shape}, not "
                f"{vectors.shape[1:]}"
            )
        weights = rearrange(self.state_weights, "v w k -> (v w) k")
        read = [features_of(block, self.centre, self.scale) @ weights for block in _blocks(vectors)]
        return normalise(scores @ self.score_weights + np.concatenate(read) + self.bias)


def as_states(states: ArrayLike, rows: int, name: str = "states") -> np.ndarray:
    """Checks states [rows, views, width]. They keep their type, since a copy can be large."""
    array = np.asarray(states)
    if array.ndim != 3 or not array.size or len(array) != rows:
        raise ValueError(f"{name} must have shape [{rows}, views, width], not {array.shape}")
    if not all(np.isfinite(block).all() for block in _blocks(array)):
        raise ValueError(f"{name} holds NaN or infinity")
    return array


def fit_scaling(states: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The centre and scale [v, w] that standardise states. A constant coordinate gets scale 0."""
    vectors = states.astype(np.float64)
    varies = np.ptp(vectors, axis=0) > 0
    return vectors.mean(0), varies / np.where(varies, vectors.std(0), 1)


def features_of(states: np.ndarray, centre: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """Standardises states, brings each view to unit length, and joins the views: [i, (v w)]."""
    standard = (states.astype(np.float64) - centre) * scale
    lengths = np.sqrt(np.einsum("ivw,ivw->iv", standard, standard))[..., None]
    standard /= np.where(lengths > 0, lengths, 1)
    return rearrange(standard, "i v w -> i (v w)")


def _blocks(states: np.ndarray) -> Iterator[np.ndarray]:
    rows = max(1, _BLOCK // states[0].size)
    return (states[start : start + rows] for start in range(0, len(states), rows))
