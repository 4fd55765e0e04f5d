"""Contextual calibration (Zhao et al. 2021, arXiv 2102.09690): divide out what probes reveal."""

import numpy as np
from numpy.typing import ArrayLike

from calib.arrays import as_scores, log_mean, normalise

PROBES = ("N/A", "[MASK]", "")


def contextual(logprobs: ArrayLike, probes: ArrayLike, *, softmax: bool = False) -> np.ndarray:
    """log(W p / sum(W p)) with W = diag(p_cf)⁻¹; p_cf normalises each probe, then averages.

    Args:
        logprobs: [items, classes], normalised or not.
        probes: [probes, classes], the same for content-free inputs.
        softmax: return the paper's log softmax(W p): the same predictions, other confidences.
    """
    scores = normalise(as_scores(logprobs))
    weighted = scores - log_mean(normalise(as_scores(probes, "probes", scores.shape[1])))
    if softmax:
        # Scaling a row down where exp would overflow leaves its softmax one-hot.
        weighted = np.exp(weighted - np.maximum(weighted.max(-1, keepdims=True) - 700, 0))
    return normalise(weighted)


def contextual_released(logprobs: ArrayLike, probes: ArrayLike) -> np.ndarray:
    """As `contextual`, but averaging the probes' raw probabilities, as the authors' code does."""
    scores = as_scores(logprobs)
    return normalise(scores - log_mean(as_scores(probes, "probes", scores.shape[1])))


def first_token(logprobs: ArrayLike, probes: ArrayLike) -> np.ndarray:
    """Each item's argmax of p - p_cf (W = I, b = -p_cf); rows span the whole vocabulary."""
    scores, content_free = _vocabulary_rows(logprobs, probes)
    return (np.exp(scores) - np.exp(content_free).mean(0)).argmax(-1)


def first_token_released(logprobs: ArrayLike, probes: ArrayLike, *, top: int = 100) -> np.ndarray:
    """The authors' form: the probes' minimum, and both renormalised over the `top` tokens."""
    scores, probe_rows = _vocabulary_rows(logprobs, probes)
    top = min(top, scores.shape[-1])
    kept = np.sort(np.argpartition(scores, -top)[:, -top:])
    items = normalise(np.take_along_axis(scores, kept, -1))
    content_free = normalise(probe_rows.min(0)[kept])
    return kept[np.arange(len(kept)), (np.exp(items) - np.exp(content_free)).argmax(-1)]


def _vocabulary_rows(logprobs: ArrayLike, probes: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """Unlike `as_scores`, makes no float64 copy of arrays this wide."""
    scores, rows = np.asarray(logprobs), np.asarray(probes)
    if scores.ndim != 2 or rows.shape[1:] != scores.shape[1:] or not rows.size:
        raise ValueError(
            f"logprobs and probes must have shape [rows, vocabulary], not {scores.shape} and "
            f"{rows.shape}"
        )
    return scores, rows
