"""The successors of contextual calibration that need no labels beyond the shots.

Domain-context calibration and PMI are `contextual` with other probes.
"""

import warnings

import numpy as np
from numpy.typing import ArrayLike

from calib.arrays import as_answers, as_scores, log_mean, normalise
from calib.weights import ClassWeights, as_shares, fit_shares

_RESTARTS = 100


def fit_batch(logprobs: ArrayLike, prior: ArrayLike | None = None) -> ClassWeights:
    """Finds the W that `batch` applies.

    Args:
        logprobs, prior: as for `batch`.

    Returns:
        The fit, whose `log_weights` are the logarithms of W's diagonal.
    """
    scores = normalise(as_scores(logprobs))
    if prior is None:
        return ClassWeights(-scores.mean(0))
    # Sharpening scores that hardly differ would hand out the rare classes almost at random.
    return fit_shares(scores, as_shares(prior, scores.shape[1]), least_temperature=1.0)


def fit_leave_one_out(shots: np.ndarray, shot_answers: ArrayLike) -> ClassWeights:
    held_out, answers = normalise(shots), as_answers(shot_answers, shots)
    by_class = [log_mean(held_out[answers == answer]) for answer in np.unique(answers)]
    return ClassWeights(-log_mean(np.array(by_class)))


def batch(
    logprobs: ArrayLike, *, probabilities: bool = False, prior: ArrayLike | None = None
) -> np.ndarray:
    """Batch calibration: log p - mean(log p) over the items (Zhou et al. 2024, arXiv 2309.17249).

    Args:
        logprobs: the items' log-probabilities [items, classes], normalised or not.
        probabilities: return log softmax(p - mean(p)) instead.
        prior: the classes' shares among the items. The paper takes them to be equal; with a prior,
            the classes are weighted so that their mean probabilities are those shares.

    Returns:
        Calibrated log-probabilities [items, classes].

    >>> batch(np.log([[0.9, 0.1], [0.6, 0.4]])).argmax(-1)
    array([0, 1])
    """
    scores = as_scores(logprobs)
    if not probabilities:
        return fit_batch(scores, prior).apply(scores)
    if prior is not None:
        raise ValueError("prior cannot be combined with probabilities=True")
    scores = np.exp(normalise(scores))
    return normalise(scores - scores.mean(0))


def leave_one_out(logprobs: ArrayLike, shots: ArrayLike, shot_answers: ArrayLike) -> np.ndarray:
    """Divides by the mean prediction for the shots (Reif and Schwartz 2024, arXiv 2405.02743).

    Each class that occurs among the shots has the same weight in that mean.

    Args:
        logprobs: the items' log-probabilities [items, classes].
        shots: the log-probabilities [shots, classes] of each shot's input after the other shots.
        shot_answers: the shots' class numbers [shots].

    Returns:
        Calibrated log-probabilities [items, classes].

    >>> shots = np.log([[0.9, 0.1], [0.6, 0.4]])
    >>> np.exp(leave_one_out(np.log([[0.6, 0.4]]), shots, shot_answers=[0, 1])).round(2)
    array([[0.33, 0.67]])
    """
    scores = as_scores(logprobs)
    return fit_leave_one_out(as_scores(shots, "shots", scores.shape[1]), shot_answers).apply(scores)


def pride(logprobs: ArrayLike, rotated: ArrayLike, rows: ArrayLike) -> np.ndarray:
    """Divides by the model's prior over option letters (Zheng et al. 2024, arXiv 2309.03882).

    The prior is estimated on a few items whose options are shown in every cyclic order. Those
    items take each option's mean probability over the orders, and the others are divided by it.

    Args:
        logprobs: the items' log-probabilities [items, letters].
        rotated: the scores [rows, orders, letters] of those few items. In order t, letter k
            shows option (k + t) modulo the number of letters.
        rows: which items those are [rows].

    Returns:
        Calibrated log-probabilities [items, letters].

    >>> rotated = np.log([[[0.9, 0.1], [0.7, 0.3]]])
    >>> pride(np.log([[0.9, 0.1], [0.6, 0.4]]), rotated, rows=[0]).argmax(-1)
    array([0, 1])
    """
    scores = normalise(as_scores(logprobs))
    letters, by_order, indices = scores.shape[1], normalise(rotated), np.asarray(rows, int)
    if not indices.size or by_order.shape != (len(indices), letters, letters):
        raise ValueError(
            f"rotated must have shape [rows, {letters}, {letters}], not {by_order.shape}"
        )
    calibrated = scores - log_mean(normalise(by_order.mean(1)))
    by_option = [np.roll(by_order[:, order], order, axis=-1) for order in range(letters)]
    calibrated[indices] = log_mean(np.array(by_option))
    return normalise(calibrated)


def prototypical(logprobs: ArrayLike, *, seed: int = 0) -> np.ndarray:
    """Prototypical calibration: one Gaussian for each class (Han et al. 2023, arXiv 2205.10183).

    A mixture is fitted to the items' scores, and clusters are matched to classes so that the sum of
    mean[cluster, its class] is largest. Of 100 restarts, the one with the largest sum is kept.

    Args:
        logprobs: the items' log-probabilities [items, classes].
        seed: decides the restarts.

    Returns:
        Each item's log-densities [items, classes], normalised without the mixing weights.

    >>> prototypical(np.log([[0.9, 0.1], [0.88, 0.12], [0.6, 0.4], [0.62, 0.38]])).argmax(-1)
    array([0, 0, 1, 1])
    """
    # Imported here because scikit-learn takes a second to load.
    from scipy.optimize import linear_sum_assignment
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.mixture import GaussianMixture
    from threadpoolctl import threadpool_limits

    scores = normalise(as_scores(logprobs))
    classes = scores.shape[1]
    if len(scores) < classes:
        raise ValueError(f"{classes} clusters need at least {classes} items, not {len(scores)}")
    random = np.random.RandomState(seed)
    fits = []
    # Threads only slow matrices this small.
    with (
        warnings.catch_warnings(action="ignore", category=ConvergenceWarning),
        threadpool_limits(1),
    ):
        for _ in range(_RESTARTS):
            mixture = GaussianMixture(classes, random_state=random).fit(scores)
            _, clusters = linear_sum_assignment(mixture.means_.T, maximize=True)
            means = mixture.means_[clusters]
            fits.append((np.trace(means), means, mixture.precisions_cholesky_[clusters]))
    _, means, roots = max(fits, key=lambda fit: fit[0])
    whitened = np.einsum("ick,ckj->icj", scores[:, None] - means, roots)
    log_volumes = np.log(np.diagonal(roots, axis1=1, axis2=2)).sum(-1)
    return normalise(log_volumes - 0.5 * np.square(whitened).sum(-1))
