"""Confidences that can be trusted: a temperature, and a threshold that bounds the error."""

import math

import numpy as np
from numpy.typing import ArrayLike

from calib.arrays import as_answers, as_scores, normalise
from calib.weights import LEAST_SPREAD

ASSURANCE = 0.9
"""The probability, over the labelled rows, with which a threshold keeps its promise."""

_SHARPNESS_RANGE = (1e-3, 1e6)  # of 1 / temperature, in units of the scores' deviation
_BISECTIONS = 40
_STARTS = (0.1, 0.4)  # the shares of the rows at which the two runs of tests start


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
    """Counts the labelled rows that `acceptance_threshold` needs, even if all of them are right.

    Args:
        max_error, assurance: as for `acceptance_threshold`.

    Returns:
        The smallest n for which (1 - max_error)ⁿ is at most 1 - assurance.

    >>> fewest_rows(0.1), fewest_rows(0.01)
    (22, 230)
    """
    for name, value in {"max_error": max_error, "assurance": assurance}.items():
        if not 0 < value < 1:
            raise ValueError(f"{name} must lie between 0 and 1, not {value}")
    return math.ceil(math.log1p(-assurance) / math.log1p(-max_error))


def acceptance_threshold(
    confidence: ArrayLike, correct: ArrayLike, max_error: float, *, assurance: float = ASSURANCE
) -> float | None:
    """Finds how low a confidence may be accepted while the error stays within `max_error`.

    The most confident rows are tested in growing groups, each by an exact binomial test. Two runs
    of tests start at a tenth and at four tenths of the rows, each with half of the risk
    1 - `assurance`, and go on until a test fails. Once a test of the second run has passed, or the
    first run has reached it, the remaining tests have all of the risk. The early start serves
    tasks on which few rows can be accepted, and the late one survives a few confident mistakes.

    **The guarantee.** With probability at least `assurance` over the draw of the labelled rows,
    the result is None or a threshold at which new rows' expected error rate, among those that are
    accepted, is at most `max_error`. It assumes that labelled and new rows are drawn independently
    from one source, that one fixed classifier scored them all, and that a higher confidence never
    makes a mistake more likely. The confidences need not be calibrated. The error in one finite
    file varies around the expected rate.

    Out-of-fold confidences come from fits that share rows, and that differ a little from the fit
    which scores new rows. With them, the guarantee is approximate.

    Args:
        confidence: the labelled rows' confidences [rows].
        correct: whether each of their predictions was right [rows].
        max_error: the highest acceptable error rate, between 0 and 1.
        assurance: the probability with which the guarantee holds, between 0 and 1.

    Returns:
        The lowest confidence to accept, or None if the rows cannot justify accepting any.

    >>> acceptance_threshold(np.arange(100, 0, -1) / 100, np.arange(100) < 60, max_error=0.1)
    0.49
    """
    from scipy.special import bdtr  # SciPy is slow to load

    confidences, is_right = np.asarray(confidence, np.float64), np.asarray(correct)
    if confidences.ndim != 1 or not np.isfinite(confidences).all():
        raise ValueError("confidence must hold one finite number for each row")
    if is_right.shape != confidences.shape or not np.isin(is_right, (0, 1)).all():
        raise ValueError(f"correct must hold {len(confidences)} booleans, one for each confidence")
    if len(confidences) < fewest_rows(max_error, assurance=assurance):
        return None
    # Mistakes come first among ties, which is the order that can only make a test harder.
    order = np.lexsort((is_right, -confidences))
    ranked, mistakes = confidences[order], np.cumsum(is_right[order] == 0)
    accepted, spent, has_passed = 0, 0.0, False
    for rows, risk in _plan_tests(len(ranked), max_error, 1 - assurance):
        # A pass vouches for every smaller group too, which frees the risk that they were given.
        spent += risk
        level = spent if has_passed else risk
        has_passed = level > 0 and bdtr(mistakes[rows - 1], rows, max_error) <= level
        if has_passed:
            accepted = rows
    # A threshold accepts all the rows that tie with it, so it cannot be one that splits a tie.
    safe = ranked[ranked > ranked[accepted]] if accepted < len(ranked) else ranked
    return float(safe[-1]) if len(safe) else None


def _plan_tests(rows: int, max_error: float, risk: float) -> list[tuple[int, float]]:
    """The sizes of the groups to test, in order, and the risk that is newly granted at each."""
    early, late = (_useful_sizes(rows, max_error, risk / 2, share * rows)[0] for share in _STARTS)
    before = [size for size in _useful_sizes(rows, max_error, risk / 2, early) if size < late]
    sizes = [*before, late, *_useful_sizes(rows, max_error, risk, late + 1)]
    return [(size, risk / 2 * (early, late).count(size)) for size in dict.fromkeys(sizes)]


def _useful_sizes(rows: int, max_error: float, level: float, least: float) -> list[int]:
    """The sizes from `least` up at which a test first allows one more mistake, and then `rows`.

    A test at a size in between would allow no more mistakes, and could only end a run sooner.
    """
    from scipy.stats import nbinom  # SciPy is slow to load

    too_many = np.arange(1, rows * max_error + 2)
    sizes = too_many + nbinom.isf(level, too_many, max_error)
    return [*(int(size) for size in sizes if least <= size < rows), rows]
