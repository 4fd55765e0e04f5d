"""Confidence intervals that cover both the random choice of shots and that of items.

Each is the union of two intervals. A bootstrap over seeds and items measures the observed noise.
It is too narrow when items are few or all agree, so an exact interval over the items is added.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

_DRAWS, _MOST_DRAWS = 4000, 40_000
_DRAWS_IN_TAILS = 40
_RANDOM_WEIGHTS = 200_000
_NO_VARIANCE = 1e-20
_CHUNK = 200  # draws at a time, to bound memory
_MANY_ITEMS = 6000

Range = tuple[float, float]


class Interval(NamedTuple):
    mean: float
    low: float
    high: float


def paired_interval(
    *differences: ArrayLike, weights: ArrayLike | None = None, level: float = 0.95, seed: int = 0
) -> Interval:
    """An interval for the mean difference between two methods' scores on the same items.

    Args:
        differences: [seeds, items], each from -1 to 1, and NaN where an item was not evaluated.
            Several arrays are parts of one benchmark, with the same seeds. If several seeds have
            identical prompts, pass only one. With one seed, the interval covers only the choice of
            items. If any value lies outside -1 to 1, the interval is not clipped.
        weights: each part's share of the mean; equal by default.
        level: the probability with which the interval covers the true mean.
        seed: for the resampling.

    Returns:
        The mean, and the interval's two ends.

    >>> mean, low, high = paired_interval([[1, 0, 0, 1] * 25])
    >>> mean, round(low, 1), round(high, 1)
    (0.5, 0.4, 0.6)
    """
    parts = _checked(differences, level)
    reach = max(1.0, *(float(np.nanmax(np.abs(part))) for part in parts))
    limits = (-1.0, 1.0) if reach == 1 else (-np.inf, np.inf)
    return _interval(parts, weights, (-reach, reach), limits, level, seed)


def gain_interval(
    before: Sequence[np.ndarray],
    after: Sequence[np.ndarray],
    weights: ArrayLike | None = None,
    level: float = 0.95,
) -> Interval:
    """As `paired_interval` of `after` less `before`, which hold scores from 0 to 1.

    It is clipped so that baseline plus gain stays between 0 and 1. The baseline is an estimate too,
    so each limit is kept at least the baseline's margin of error away from the gain and from zero.
    """
    parts = _checked([new - old for old, new in zip(before, after, strict=True)], level)
    baseline, gain = (float(_by_seed(each, weights).mean()) for each in (before, parts))
    items = sum(part.shape[1] for part in parts)
    # The second term is the exact margin at 0% or 100% accuracy, where the first term is zero.
    margin = max(1.96 * np.sqrt(baseline * abs(1 - baseline) / items), 1 - 0.025 ** (1 / items))
    low, high = min(-baseline, min(gain, 0) - margin), max(1 - baseline, max(gain, 0) + margin)
    return _interval(parts, weights, (-1, 1), (max(low, -1), min(high, 1)), level, 0)


def score_interval(*scores: np.ndarray, weights: ArrayLike, level: float = 0.95) -> Interval:
    """As `paired_interval`, for scores from 0 to 1."""
    return _interval(_checked(scores, level), weights, (0, 1), (0, 1), level, 0)


def ratio_interval(totals: ArrayLike, sizes: ArrayLike, level: float = 0.95) -> Interval:
    """An interval over two or more items for Σ totals ÷ Σ sizes, such as bits per byte.

    It is Student's t interval on the logarithm of the ratio, with the jackknife's standard error.
    A bootstrap would be too narrow: with two documents it never leaves the range between them.
    """
    from scipy.special import stdtrit  # slow to import, and only documents need it

    above, below = np.asarray(totals, np.float64), np.asarray(sizes, np.float64)
    ratio, count = float(above.sum() / below.sum()), len(above)
    without_each = np.log((above.sum() - above) / (below.sum() - below))
    reach = stdtrit(count - 1, (1 + level) / 2) * np.sqrt((count - 1) * without_each.var())
    return Interval(ratio, float(ratio * np.exp(-reach)), float(ratio * np.exp(reach)))


def _checked(arrays: Sequence[ArrayLike], level: float) -> list[np.ndarray]:
    parts = [np.asarray(part, np.float64) for part in arrays]
    if not parts or any(p.ndim != 2 or not p.size or len(p) != len(parts[0]) for p in parts):
        raise ValueError("differences must be arrays [seeds, items] with the same seeds")
    if any(np.isinf(part).any() or np.isnan(part).all(1).any() for part in parts):
        raise ValueError("differences must be finite, with at least one item for every seed")
    if not 0 < level < 1:
        raise ValueError(f"level must lie between 0 and 1, such as 0.95, not {level}")
    return parts


def _by_seed(parts: Sequence[np.ndarray], weights: ArrayLike | None) -> np.ndarray:
    shares = None if weights is None else np.asarray(weights, np.float64)
    return np.average([np.nanmean(part, axis=1) for part in parts], 0, shares)


def _interval(
    parts: Sequence[np.ndarray],
    weights: ArrayLike | None,
    item_range: Range,
    limits: Range,
    level: float,
    seed: int,
) -> Interval:
    """The union of the exact interval and, with several seeds, the bootstrap's, cut to `limits`.

    The bootstrap resamples seeds and items, and adds the two errors. A few seeds estimate their
    variance poorly, so each seed draw is scaled as in Student's t. The seed-by-item interaction
    shows in both errors, so it is subtracted from the items' error. As seeds can agree by chance,
    the result is never narrower than the bootstrap over items alone.
    """
    random, tails = np.random.default_rng(seed), [(1 - level) / 2, (1 + level) / 2]
    draws = int(np.clip(_DRAWS_IN_TAILS / (1 - level), _DRAWS, _MOST_DRAWS)) // _CHUNK * _CHUNK
    shares = np.ones(len(parts)) if weights is None else np.asarray(weights, np.float64)
    by_seed = _by_seed(parts, shares)
    lowest, highest = _means_with_an_unseen_item(parts, shares, item_range, draws, random)
    ends = [by_seed.mean(), np.quantile(lowest, tails[0]), np.quantile(highest, tails[1])]
    if len(by_seed) > 1:
        by_part = [_item_errors(part, draws, random) for part in parts]
        alone, without_joint = np.average(by_part, 0, shares)
        errors = [alone, without_joint + _seed_errors(by_seed, draws, random)]
        ends += [*by_seed.mean() + np.quantile(errors, tails, axis=1).ravel()]
    low, high = np.clip([min(ends), max(ends)], *limits).tolist()
    return Interval(float(by_seed.mean()), low, high)


def _means_with_an_unseen_item(
    parts: Sequence[np.ndarray],
    shares: np.ndarray,
    extremes: Range,
    draws: int,
    random: np.random.Generator,
) -> list[np.ndarray]:
    """Means under random Dirichlet weights, with one more item at either of the `extremes`.

    Their quantiles are Gaffke's bounds on a mean; for 0/1 scores, Clopper and Pearson's.
    """
    # Equal items share one gamma draw. Values are rounded so that few of them are distinct.
    step, values, weights, counts = extremes[1] / 1000, [], [], []
    for part, share in zip(parts, shares, strict=True):
        by_item = np.nanmean(part[:, ~np.isnan(part).all(0)], axis=0)
        distinct, value_counts = np.unique(step * np.round(by_item / step), return_counts=True)
        values += distinct.tolist()
        weights += [share / len(by_item)] * len(distinct)
        counts += value_counts.tolist()
    # With few items the interval is wide and its ends are noisy, but more draws are cheap.
    draws = max(draws, _RANDOM_WEIGHTS // (len(values) + 1))
    drawn = random.gamma([*counts, 1], size=(draws, len(values) + 1)) * [*weights, max(weights)]
    return [drawn @ [*values, extreme] / drawn.sum(1) for extreme in extremes]


def _seed_errors(by_seed: np.ndarray, draws: int, random: np.random.Generator) -> np.ndarray:
    seeds = len(by_seed)
    errors = _resampled_errors(by_seed, draws, random)
    return errors * np.sqrt(seeds / random.chisquare(seeds - 1, draws))


def _item_errors(part: np.ndarray, draws: int, random: np.random.Generator) -> np.ndarray:
    """Draws [2, draws] of the items' error: with and without the seed-by-item interaction."""
    part = part[:, ~np.isnan(part).all(0)]
    seeds, items = part.shape
    if items == 1:
        return np.zeros((2, draws))
    centred = part - np.nanmean(part, axis=1, keepdims=True)
    by_item = np.nanmean(centred, axis=0)
    joint = np.nansum(np.square(centred - by_item)) / ((seeds - 1) * (items - 1)) / seeds
    if by_item.var() > _NO_VARIANCE:
        unit_errors = _resampled_errors(by_item, draws, random) / by_item.std()
    else:  # nothing to resample: the seeds' wins and losses cancel on every item
        unit_errors = random.normal(0, items**-0.5, draws)
    whole = max(by_item.var(ddof=1), joint)
    return np.outer(np.sqrt([whole, whole - joint]), unit_errors)


def _resampled_errors(values: np.ndarray, draws: int, random: np.random.Generator) -> np.ndarray:
    size, chunks = len(values), range(draws // _CHUNK)
    if size <= _MANY_ITEMS:
        means = [random.choice(values, (_CHUNK, size)).mean(1) for _ in chunks]
    else:  # the same in distribution, at a cost that grows only with the distinct values
        distinct, counts = np.unique(values, return_counts=True)
        means = [random.multinomial(size, counts / size, _CHUNK) @ distinct / size for _ in chunks]
    return np.concatenate(means) - values.mean()
