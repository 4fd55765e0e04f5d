"""What every method shares. Scores are natural logs, with the classes on the last axis."""

import numpy as np
from numpy.typing import ArrayLike

_TIE = 1e-9  # wider than float64 rounding, narrower than a float32 step


def as_scores(scores: ArrayLike, name: str = "logprobs", classes: int | None = None) -> np.ndarray:
    """Checks scores [rows, classes], and returns them as float64."""
    array = np.asarray(scores, np.float64)
    if array.ndim != 2 or not array.size or classes not in (None, array.shape[1]):
        raise ValueError(
            f"{name} must have shape [rows, {classes or 'classes'}], not {array.shape}"
        )
    if not np.isfinite(array).all():
        raise ValueError(f"{name} holds NaN or infinity; give finite log-probabilities")
    return array


def as_answers(answers: ArrayLike, scores: np.ndarray) -> np.ndarray:
    """Checks that `answers` holds a class number for each row of `scores`."""
    array = np.asarray(answers)
    if array.shape != scores.shape[:-1] or not np.isin(array, range(scores.shape[-1])).all():
        raise ValueError(
            f"answers must have shape {scores.shape[:-1]} and hold class numbers below "
            f"{scores.shape[-1]}"
        )
    return array.astype(int)


def normalise(logprobs: ArrayLike) -> np.ndarray:
    """Applies a log-softmax over the classes. This is the method `none`.

    Args:
        logprobs: log-scores [..., classes].

    Returns:
        Log-probabilities of the same shape.

    >>> np.exp(normalise(np.log([[0.3, 0.1]])))
    array([[0.75, 0.25]])
    """
    scores = np.asarray(logprobs, np.float64)
    scores = scores - scores.max(-1, keepdims=True)
    return scores - np.log(np.exp(scores).sum(-1, keepdims=True))


def log_mean(logprobs: np.ndarray) -> np.ndarray:
    """The log of the rows' mean probability."""
    return np.logaddexp.reduce(logprobs, axis=0) - np.log(len(logprobs))


def predict(scores: ArrayLike) -> np.ndarray:
    """Picks each item's best class. Among classes that tie within 1e-9, it picks the first.

    Args:
        scores: log-scores [items, classes].

    Returns:
        Class numbers [items].

    >>> predict([[-2.0, -1.0], [-1.0, -1.0]])
    array([1, 0])
    """
    return _is_best(scores).argmax(-1)


def count_ties(scores: ArrayLike) -> int:
    return int((_is_best(scores).sum(-1) > 1).sum())


def _is_best(scores: ArrayLike) -> np.ndarray:
    array = np.asarray(scores, np.float64)
    return array >= array.max(-1, keepdims=True) - _TIE
