"""Confidences that can be trusted: a temperature, and a threshold that bounds the error."""

import math

import numpy as np
from numpy.typing import ArrayLike

from calib.arrays import as_answers, as_scores, normalise
from calib.weights import LEAST_SPREAD

ASSURANCE = 0.9
"""The probability, over the labelled rows, with which a threshold keeps its promise."""

_SHARPNESS_RANGE = (1e-3, 1e4)  # of 1 / temperature, in units of the scores' deviation
_BISECTIONS = 40


def fit_temperature(logprobs: ArrayLike, answers: ArrayLike) -> float:
    """Finds the temperature that minimises the cross-entropy of labelled rows.

    Of each row's target, 1 / (rows + 2) goes to its best wrong class. This is Laplace's rule of
    succession: a few rows that are all right do not justify certainty. Scores that say nothing
    about the answers get a temperature so high that all classes are about equally likely.

    Args:
        logprobs: log-scores [rows, classes], from a fit that did not see these rows' answers.
        answers: the rows' class numbers [rows].

    Returns:
        The positive number by which to divide the scores.

    >>> round(fit_temperature(np.log([[0.9, 0.1]] * 8), answers=[0] * 8), 2)
    1.0
    """
    scores = as_scores(logprobs)
    gold = as_answers(answers, scores)
    scores = scores - scores.mean(1, keepdims=True)
    deviation = scores.std()
    if deviation < LEAST_SPREAD:
        return 1.0
    is_answer = np.eye(scores.shape[1], dtype=bool)[gold]
    doubt = 1 / (len(scores) + 2)
    rivals = np.where(is_answer, -np.inf, scores).max(1)
    target = (1 - doubt) * scores[is_answer].sum() + doubt * rivals.sum()
    # At the optimum the expected score equals the targets', and it grows with the sharpness.
    low, high = np.divide(_SHARPNESS_RANGE, deviation)
    for _ in range(_BISECTIONS):
        sharpness = math.sqrt(low * high)
        if (np.exp(normalise(sharpness * scores)) * scores).sum() < target:
            low = sharpness
        else:
            high = sharpness
    return 1 / sharpness


def fewest_rows(max_error: float, *, assurance: float = ASSURANCE) -> int:
    """Counts the labelled rows that a threshold needs, even if all of them are right."""
    return math.ceil(math.log(1 - assurance) / math.log1p(-max_error))


def acceptance_threshold(
    confidence: ArrayLike, correct: ArrayLike, max_error: float, *, assurance: float = ASSURANCE
) -> float | None:
    """Finds the lowest confidence above which the error is at most `max_error`."""
    from scipy.stats import binom

    sure, wrong = np.asarray(confidence, float), ~np.asarray(correct, bool)
    order = np.lexsort((~wrong, -sure))
    errors, accepted = np.cumsum(wrong[order]), None
    for rows in range(fewest_rows(max_error, assurance=assurance), len(sure) + 1):
        if binom.cdf(errors[rows - 1], rows, max_error) > 1 - assurance:
            break
        accepted = float(sure[order][rows - 1])
    return accepted
