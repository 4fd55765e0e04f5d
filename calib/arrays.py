"""What every method shares. Scores are natural logs, with the classes on the last axis."""

import numpy as np
from numpy.typing import ArrayLike

_TIE = 1e-9  # wider than float64 rounding, narrower than a float32 step


def as_scores(scores: ArrayLike, name: str = "logprobs", classes: int | None = None) -> np.ndarray:
    """`scores` as float64 [rows, classes], checked."""
    array = np.asarray(scores, np.float64)
    if array.ndim != 2 or not array.size or classes not in (None, array.shape[1]):
        raise ValueError(
            f"{name} must have shape [rows, {classes or 'classes'}], not {array.shape}"
        )
    if not np.isfinite(array).all():
        raise ValueError(f"{name} holds NaN or infinity; give finite log-probabilities")
    return array


def as_answers(answers: ArrayLike, scores: np.ndarray) -> np.ndarray:
    """`answers` as class numbers, one for each row of `scores`."""
    array = np.asarray(answers)
    if array.shape != scores.shape[:-1] or not np.isin(array, range(scores.shape[-1])).all():
        raise ValueError(
            f"answers must have shape {scores.shape[:-1]} and hold class numbers below "
            f"{scores.shape[-1]}"
        )
    return array.astype(int)


def normalise(logprobs: ArrayLike) -> np.ndarray:
    """Log-probabilities that sum to one over the classes: the method `none`."""
    scores = np.asarray(logprobs, np.float64)
    scores = scores - scores.max(-1, keepdims=True)
    return scores - np.log(np.exp(scores).sum(-1, keepdims=True))


def log_mean(logprobs: np.ndarray) -> np.ndarray:
    """The log of the rows' mean probability."""
    return np.logaddexp.reduce(logprobs, axis=0) - np.log(len(logprobs))


def predict(scores: ArrayLike) -> np.ndarray:
    """Each row's best class; of tied classes, the first."""
    return _is_best(scores).argmax(-1)


def count_ties(scores: ArrayLike) -> int:
    return int((_is_best(scores).sum(-1) > 1).sum())


def _is_best(scores: ArrayLike) -> np.ndarray:
    array = np.asarray(scores, np.float64)
    return array >= array.max(-1, keepdims=True) - _TIE
