"""The successors of contextual calibration that need no labels beyond the shots.

Domain-context calibration and PMI are `contextual` with other probes.
"""

import warnings

import numpy as np
from numpy.typing import ArrayLike

from calib.arrays import as_answers, as_scores, log_mean, normalise
from calib.shares import as_shares, with_shares

_RESTARTS = 100


def batch(
    logprobs: ArrayLike, *, probabilities: bool = False, prior: ArrayLike | None = None
) -> np.ndarray:
    """Subtracts the items' mean log-probability (Zhou et al. 2024, arXiv 2309.17249).

    Args:
        logprobs: [items, classes], normalised or not.
        probabilities: return log softmax(p - mean p) instead.
        prior: the classes' shares among the items. The paper takes them to be equal; with a prior,
            the classes are weighted so that the predictions have those shares, as in `auto`.

    Returns:
        Calibrated log-probabilities [items, classes].
    """
    scores = normalise(as_scores(logprobs))
    if prior is not None:
        if probabilities:
            raise ValueError("prior cannot be combined with probabilities=True")
        return with_shares(scores, as_shares(prior, scores.shape[1]))
    if probabilities:
        scores = np.exp(scores)
    return normalise(scores - scores.mean(0))


def leave_one_out(logprobs: ArrayLike, shots: ArrayLike, shot_answers: ArrayLike) -> np.ndarray:
    """Divides by the shots' mean probability, each class that occurs among them weighing the same.

    `shots` [shots, classes] scores each shot's input after the other shots (Reif and Schwartz
    2024, arXiv 2405.02743).
    """
    scores = as_scores(logprobs)
    held_out = normalise(as_scores(shots, "shots", scores.shape[1]))
    answers = as_answers(shot_answers, held_out)
    by_class = [log_mean(held_out[answers == answer]) for answer in np.unique(answers)]
    return normalise(scores - log_mean(np.array(by_class)))


def pride(logprobs: ArrayLike, rotated: ArrayLike, rows: ArrayLike) -> np.ndarray:
    """Divides by the model's liking for each letter (Zheng et al. 2024, arXiv 2309.03882).

    `rotated` [rows, turns, letters] scores the items `rows` with their options in each cyclic
    order: at turn t, letter k shows option (k + t) mod K. Those items take each option's mean
    probability over the turns; the others are divided by the mean of those items' priors.
    """
    scores = normalise(as_scores(logprobs))
    letters, turned, places = scores.shape[1], normalise(rotated), np.asarray(rows, int)
    if not places.size or turned.shape != (len(places), letters, letters):
        raise ValueError(
            f"rotated must have shape [rows, {letters}, {letters}], not {turned.shape}"
        )
    calibrated = scores - log_mean(normalise(turned.mean(1)))
    by_option = [np.roll(turned[:, turn], turn, axis=-1) for turn in range(letters)]
    calibrated[places] = log_mean(np.array(by_option))
    return normalise(calibrated)


def prototypical(logprobs: ArrayLike, *, seed: int = 0) -> np.ndarray:
    """Normalised densities under a Gaussian mixture, one cluster a class (arXiv 2205.10183).

    Clusters are matched to classes so that the sum of mean[cluster, its class] is largest, and of
    100 restarts the one with the largest sum is kept. Mixing weights are ignored.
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
