"""Contextual calibration (Zhao et al. 2021, arXiv 2102.09690).

A probe is a content-free input, such as "N/A". Whatever the model predicts for it is bias.
"""

import numpy as np
from numpy.typing import ArrayLike

from calib.affine import AffineMap
from calib.arrays import as_scores, log_mean, normalise
from calib.weights import ClassWeights

PROBES = ("N/A", "[MASK]", "")
_LARGEST_EXPONENT = 700  # beyond which exp overflows


def fit_contextual(probes: ArrayLike) -> ClassWeights:
    """Finds the W that `contextual` applies.

    Args:
        probes: the log-probabilities [probes, classes] of content-free inputs.

    Returns:
        The fit, whose `log_weights` are the logarithms of W's diagonal.

    >>> np.exp(fit_contextual(np.log([[0.8, 0.2]])).log_weights).round(2)
    array([1.25, 5.  ])
    """
    return ClassWeights(-log_mean(normalise(as_scores(probes, "probes"))))


def fit_contextual_softmax(probes: ArrayLike) -> AffineMap:
    log_weights = np.minimum(fit_contextual(probes).log_weights, _LARGEST_EXPONENT)
    return AffineMap(np.diag(np.exp(log_weights)), np.zeros(len(log_weights)))


def fit_contextual_released(probes: np.ndarray) -> ClassWeights:
    return ClassWeights(-log_mean(probes))


def contextual(logprobs: ArrayLike, probes: ArrayLike, *, softmax: bool = False) -> np.ndarray:
    """Divides out the bias that content-free inputs reveal (Zhao et al. 2021, section 5).

    The result is proportional to W p, where W = diag(p_cf)⁻¹ and p_cf is the mean of the probes'
    probabilities, each normalised over the classes.

    Args:
        logprobs: the items' log-probabilities [items, classes], normalised or not.
        probes: the log-probabilities [probes, classes] of content-free inputs.
        softmax: return log softmax(W p) as in the paper, which changes only the confidences.

    Returns:
        Calibrated log-probabilities [items, classes].

    >>> np.exp(contextual(np.log([[0.6, 0.4]]), probes=np.log([[0.75, 0.25]]))).round(2)
    array([[0.33, 0.67]])
    """
    scores = normalise(as_scores(logprobs))
    weights = fit_contextual(as_scores(probes, "probes", scores.shape[1]))
    if not softmax:
        return weights.apply(scores)
    weighted = scores + weights.log_weights
    # Scaling a row down where exp would overflow leaves its softmax one-hot.
    excess = np.maximum(weighted.max(-1, keepdims=True) - _LARGEST_EXPONENT, 0)
    return normalise(np.exp(weighted - excess))


def contextual_released(logprobs: ArrayLike, probes: ArrayLike) -> np.ndarray:
    """Contextual calibration as in the authors' code, which averages the probes unnormalised.

    Args:
        logprobs: the items' log-probabilities [items, classes].
        probes: the probes' log-probabilities [probes, classes], under the whole vocabulary.

    Returns:
        Calibrated log-probabilities [items, classes].

    >>> probes = np.log([[0.5, 0.1], [0.1, 0.1]])
    >>> np.exp(contextual_released(np.log([[0.6, 0.4]]), probes)).round(2)
    array([[0.33, 0.67]])
    """
    scores = as_scores(logprobs)
    return fit_contextual_released(as_scores(probes, "probes", scores.shape[1])).apply(scores)


def first_token(logprobs: ArrayLike, probes: ArrayLike) -> np.ndarray:
    """Chooses the first token of a generated answer: the argmax of p - p_cf (Zhao et al. 2021).

    Args:
        logprobs: next-token log-probabilities [items, vocabulary].
        probes: the same [probes, vocabulary] for content-free inputs; p_cf is their mean.

    Returns:
        Token ids [items].

    >>> first_token(np.log([[0.5, 0.4, 0.1]]), probes=np.log([[0.7, 0.1, 0.2]]))
    array([1])
    """
    scores, content_free = _vocabulary_rows(logprobs, probes)
    return (np.exp(scores) - np.exp(content_free).mean(0)).argmax(-1)


def first_token_released(logprobs: ArrayLike, probes: ArrayLike, *, top: int = 100) -> np.ndarray:
    """Chooses the first token as the authors' code does, with the probes' minimum as p_cf.

    Args:
        logprobs: next-token log-probabilities [items, vocabulary].
        probes: the same [probes, vocabulary] for content-free inputs.
        top: p and p_cf are renormalised over this many of each item's likeliest tokens.

    Returns:
        Token ids [items].

    >>> first_token_released(np.log([[0.5, 0.3, 0.2]]), np.log([[0.7, 0.29, 0.01]]), top=2)
    array([1])
    """
    scores, probe_rows = _vocabulary_rows(logprobs, probes)
    top = min(top, scores.shape[-1])
    kept = np.sort(np.argpartition(scores, -top)[:, -top:])
    items = normalise(np.take_along_axis(scores, kept, -1))
    content_free = normalise(probe_rows.min(0)[kept])
    return kept[np.arange(len(kept)), (np.exp(items) - np.exp(content_free)).argmax(-1)]


def _vocabulary_rows(logprobs: ArrayLike, probes: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """Checks the shapes. Unlike `as_scores`, it makes no float64 copy of arrays this wide."""
    scores, rows = np.asarray(logprobs), np.asarray(probes)
    if scores.ndim != 2 or rows.shape[1:] != scores.shape[1:] or not rows.size:
        raise ValueError(
            f"logprobs and probes must have shape [rows, vocabulary], not {scores.shape} and "
            f"{rows.shape}"
        )
    return scores, rows
