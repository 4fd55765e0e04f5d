"""`cluster`: the items' hidden states are clustered, anchored to their label scores.

Axes: i items, d principal components, k classes.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from einops import rearrange
from numpy.typing import ArrayLike

from calib.arrays import as_scores, normalise
from calib.label_free import fit_batch
from calib.readout import Readout, as_states, features_of, fit_scaling
from calib.weights import LEAST_SPREAD, as_shares, offsets_for_shares, spread_of

FEWEST_ITEMS, MOST_ITEMS = 32, 2000
_COMPONENTS, _COMPONENTS_PER_CLASS, _ITEMS_PER_COMPONENT = 32, 3, 4
_ANCHOR = 2.0  # the weight of the standardised label scores beside the clusters' log-likelihoods
_SHRINKAGE = 0.15
_STEPS, _BALANCING_STEPS = 15, 10
_AGREEMENTS = (0.7, 0.9)  # trust rises from 0 to 1 between these values of Cohen's kappa
_TRUSTED_SPREAD = 2.0  # of the log-scores under full trust; the mixture's own are overconfident


@dataclass(frozen=True, eq=False)
class ClusterFit:
    """A read-out that mixes the clusters with `batch`, and the clusters' weight in it."""

    readout: Readout
    trust: float
    """From 0, where the result is that of `batch`, to 1."""


class _Clusters(NamedTuple):
    logits: np.ndarray
    """[i, k], with each item left out of its own class means."""
    weights: np.ndarray
    """[features, k]"""
    bias: np.ndarray
    """[k]"""


def cluster(
    logprobs: ArrayLike, states: ArrayLike, *, prior: ArrayLike | None = None
) -> np.ndarray:
    """Corrects `batch` with clusters of the items' hidden states. It uses no labels.

    Args:
        logprobs, states, prior: as for `fit_cluster`.

    Returns:
        Calibrated log-probabilities [items, classes].
    """
    return fit_cluster(logprobs, states, prior=prior).readout.apply(logprobs, states)


def fit_cluster(
    logprobs: ArrayLike, states: ArrayLike, *, prior: ArrayLike | None = None
) -> ClusterFit:
    """Fits `cluster`: one Gaussian for each class, trusted as far as the clusters are reproducible.

    The first and the second half of the views are also clustered on their own. If the two disagree,
    the states do not fall into these classes, and the result moves back to that of `batch`.

    Args:
        logprobs: the items' log-probabilities [items, classes], normalised or not.
        states: their hidden states [items, views, width].
        prior: the classes' shares among the items, if they are known.

    Returns:
        The fit. `fit.readout.apply(logprobs, states)` calibrates these items or new ones.
    """
    every_score = normalise(as_scores(logprobs))
    items, classes = every_score.shape
    shares = None if prior is None else as_shares(prior, classes)
    sample = np.sort(np.random.RandomState(0).permutation(items)[:MOST_ITEMS])
    scores, vectors = every_score[sample], as_states(states, items)[sample]
    centre, scale = fit_scaling(vectors)
    features, spread = features_of(vectors, centre, scale), spread_of(scores)

    trust, score_weight, bias = 0.0, 1.0, fit_batch(every_score, prior).log_weights
    weights = np.zeros((features.shape[1], classes))
    halves = np.array_split(features, 2, axis=1)
    if items >= FEWEST_ITEMS and spread > LEAST_SPREAD and all(half.any() for half in halves):
        anchor = _ANCHOR * (scores - scores.mean(0)) / spread
        first, second = (_cluster(half, anchor, shares).logits.argmax(1) for half in halves)
        trust = float(np.interp(_kappa(first, second, classes), _AGREEMENTS, (0, 1)))
    if trust:
        found = _cluster(features, anchor, shares)
        gain = trust * _TRUSTED_SPREAD / spread_of(found.logits)
        score_weight, weights = 1 - trust + gain * _ANCHOR / spread, gain * found.weights
        bias = (1 - trust) * bias + gain * (found.bias - _ANCHOR * scores.mean(0) / spread)
        if shares is not None:
            bias += offsets_for_shares(score_weight * scores + features @ weights + bias, shares)
    state_weights = rearrange(weights, "(v w) k -> v w k", v=len(centre))
    readout = Readout(score_weight * np.eye(classes), centre, scale, state_weights, bias)
    return ClusterFit(readout, trust)


def _cluster(features: np.ndarray, anchor: np.ndarray, shares: np.ndarray | None) -> _Clusters:
    """Runs EM for Gaussians with one shared covariance, on the features' principal components."""
    (items, classes), mean = anchor.shape, features.mean(0)
    count = min(max(_COMPONENTS, _COMPONENTS_PER_CLASS * classes), items // _ITEMS_PER_COMPONENT)
    axes = _principal_axes(features - mean, count)
    points = (features - mean) @ axes

    def offsets(logits: np.ndarray) -> np.ndarray:
        if shares is None:
            return np.zeros(classes)
        return offsets_for_shares(logits, shares, _BALANCING_STEPS)

    logits = anchor + offsets(anchor)
    for _ in range(_STEPS):
        memberships = np.exp(normalise(logits))
        whitening = _whitening(points, memberships)
        white = points @ whitening
        # One imaginary item at the origin keeps the mean of an almost empty cluster near it.
        sums, sizes = memberships.T @ white, memberships.sum(0) + 1
        logits = anchor + _left_out_likelihoods(white, memberships, sums, sizes)
        logits += (bias := offsets(logits))
    means = sums / sizes[:, None]
    weights = axes @ (whitening @ means.T)
    return _Clusters(logits, weights, bias - 0.5 * np.square(means).sum(1) - mean @ weights)


def _principal_axes(centred: np.ndarray, count: int) -> np.ndarray:
    """Returns at most `count` unit vectors [features, d], through the items' Gram matrix."""
    from scipy.linalg import eigh  # SciPy is slow to load

    largest = (len(centred) - count, len(centred) - 1)
    variances, loadings = eigh(centred @ centred.T, subset_by_index=largest)
    kept = variances > 1e-9 * variances.max()
    axes: np.ndarray = centred.T @ (loadings[:, kept] / np.sqrt(variances[kept]))
    return axes


def _whitening(points: np.ndarray, memberships: np.ndarray) -> np.ndarray:
    """The matrix [d, d] that makes the shrunken covariance within the clusters the identity."""
    sums, sizes = memberships.T @ points, memberships.sum(0) + 1e-3
    within = (points.T @ points - sums.T @ (sums / sizes[:, None])) / len(points)
    sphere = np.trace(within) / len(within) * np.eye(len(within))
    return np.linalg.inv(np.linalg.cholesky((1 - _SHRINKAGE) * within + _SHRINKAGE * sphere)).T


def _left_out_likelihoods(
    points: np.ndarray, memberships: np.ndarray, sums: np.ndarray, sizes: np.ndarray
) -> np.ndarray:
    """x·m - m·m/2 [i, k], where m is a class's mean without x, so that x cannot attract itself."""
    products, own = points @ sums.T, memberships * np.square(points).sum(1, keepdims=True)
    lengths = np.square(sums).sum(1) - memberships * (2 * products - own)
    others = sizes - memberships
    likelihoods: np.ndarray = (products - own) / others - 0.5 * lengths / np.square(others)
    return likelihoods


def _kappa(first: np.ndarray, second: np.ndarray, classes: int) -> float:
    """Cohen's kappa, or 0 if both put every item in the same class."""
    shares = [np.bincount(each, minlength=classes) / len(each) for each in (first, second)]
    chance = shares[0] @ shares[1]
    return float((np.mean(first == second) - chance) / (1 - chance)) if chance < 1 else 0.0
