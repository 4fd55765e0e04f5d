"""Confidence intervals that cover both the random choice of shots and that of items.

The spread of the seeds' means shows all luck except that of the items which seeds share, and the
covariance of scores on the same item shows that. Each gets Student's t, and the two margins add in
squares (Banerjee, 1961). Bounded scores also leave room for an unseen item at either extreme, which
keeps the interval open when items are few or all agree. `docs/methods.md` has the details.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from calib.spread import Scores, shares_of, student

_UNSEEN_SEED = 1 / 3
"""How far one seed is always taken to lie from the others, in standard deviations of a score."""

Range = tuple[float, float]


class Interval(NamedTuple):
    mean: float
    low: float
    high: float

    @property
    def half_width(self) -> float:
        return (self.high - self.low) / 2

    def clipped(self, least: float, most: float) -> "Interval":
        return Interval(*np.clip(self, least, most).tolist())


def paired_interval(
    *differences: ArrayLike, weights: ArrayLike | None = None, level: float = 0.95, seed: int = 0
) -> Interval:
    """An interval for the mean difference between two methods' scores on the same items.

    Args:
        differences: [seeds, items], each from -1 to 1, and NaN where a seed did not get an item.
            Seeds may share all, some or none of their items. Several arrays are parts of one
            benchmark, with the same seeds. If several seeds have identical prompts, pass them as
            one. With one seed, the interval covers only the choice of items. If any value lies
            outside -1 to 1, the interval is not clipped.
        weights: each part's share of the mean; equal by default.
        level: the probability with which the interval covers the true mean.
        seed: has no effect, because nothing is random.

    Returns:
        The mean, and the interval's two ends.

    >>> mean, low, high = paired_interval([[1, 0, 0, 1] * 25])
    >>> round(mean, 1), round(low, 1), round(high, 1)
    (0.5, 0.4, 0.6)
    """
    parts = _checked(differences, level)
    if any(len(p.values) != len(parts[0].values) or np.isnan(p.values).all(1).any() for p in parts):
        raise ValueError("differences must have the same seeds, with at least one item for each")
    reach = max(1.0, *(float(np.nanmax(np.abs(part.values))) for part in parts))
    found = _interval(parts, weights, (-reach, reach), level)
    return found.clipped(-1, 1) if reach == 1 else found


def gain_interval(
    before: Sequence[np.ndarray | Scores],
    after: Sequence[np.ndarray | Scores],
    weights: ArrayLike | None = None,
    level: float = 0.95,
) -> Interval:
    """As `paired_interval` of `after` less `before`, which hold scores from 0 to 1.

    It is clipped so that baseline plus gain stays between 0 and 1. The baseline is an estimate too,
    so each limit is kept at least the baseline's margin of error away from the gain and from zero.
    """
    old, new = _checked(before, level), _checked(after, level)
    gains = [b._replace(values=b.values - a.values) for a, b in zip(old, new, strict=True)]
    gain = _interval(gains, weights, (-1, 1), level)
    baselines = [Scores(part.values).centred() for part in old]
    baseline = float(shares_of(old, weights) @ [part.mean for part in baselines])
    items = sum(part.items for part in baselines)
    # The second term is the exact margin at 0% or 100% accuracy, where the first term is zero.
    margin = max(1.96 * math.sqrt(baseline * abs(1 - baseline) / items), 1 - 0.025 ** (1 / items))
    low = min(-baseline, min(gain.mean, 0) - margin)
    high = max(1 - baseline, max(gain.mean, 0) + margin)
    return gain.clipped(max(low, -1), min(high, 1))


def score_interval(
    *scores: np.ndarray | Scores, weights: ArrayLike | None = None, level: float = 0.95
) -> Interval:
    """As `paired_interval`, for scores from 0 to 1."""
    return _interval(_checked(scores, level), weights, (0, 1), level).clipped(0, 1)


def mean_interval(
    *values: np.ndarray | Scores, weights: ArrayLike | None = None, level: float = 0.95
) -> Interval:
    """As `paired_interval`, for values without bounds, such as log-odds."""
    return _interval(_checked(values, level), weights, None, level)


def widened(interval: Interval, samples: Sequence[np.ndarray], level: float = 0.95) -> Interval:
    """Adds a further source of luck to a mean over tasks, such as the choice of formats.

    Args:
        interval: for the mean of the samples' means, without that luck.
        samples: for each task, its value under each draw. A single draw adds nothing.
        level: the interval's coverage.

    Returns:
        The interval, with Welch's margin over the draws added in squares.
    """
    drawn = [sample for sample in samples if len(sample) > 1]
    variances = np.array([sample.var(ddof=1) / len(sample) for sample in drawn])
    if not variances.any():
        return interval
    degrees = variances.sum() ** 2 / (variances**2 / [len(sample) - 1 for sample in drawn]).sum()
    margin, mean = (
        student(degrees, level) * math.sqrt(variances.sum()) / len(samples),
        interval.mean,
    )
    below, above = (math.hypot(end - mean, margin) for end in (interval.low, interval.high))
    return Interval(mean, mean - below, mean + above)


def ratio_interval(totals: ArrayLike, sizes: ArrayLike, level: float = 0.95) -> Interval:
    """An interval over two or more items for Σ totals ÷ Σ sizes, such as bits per byte.

    It is Student's t interval on the logarithm of the ratio, with the jackknife's standard error.
    A bootstrap would be too narrow: with two documents it never leaves the range between them.
    """
    above, below = np.asarray(totals, np.float64), np.asarray(sizes, np.float64)
    ratio, count = float(above.sum() / below.sum()), len(above)
    without_each = np.log((above.sum() - above) / (below.sum() - below))
    reach = student(count - 1, level) * np.sqrt((count - 1) * without_each.var())
    return Interval(ratio, float(ratio * np.exp(-reach)), float(ratio * np.exp(reach)))


def _checked(arrays: Sequence[ArrayLike | Scores], level: float) -> list[Scores]:
    parts = [a if isinstance(a, Scores) else Scores(np.asarray(a, np.float64)) for a in arrays]
    if not parts or any(part.values.ndim != 2 for part in parts):
        raise ValueError("differences must be arrays [seeds, items]")
    if any(np.isinf(part.values).any() or np.isnan(part.values).all() for part in parts):
        raise ValueError("differences must be finite, with at least one item")
    if not 0 < level < 1:
        raise ValueError(f"level must lie between 0 and 1, such as 0.95, not {level}")
    return parts


class _Errors(NamedTuple):
    """What makes a mean over tasks uncertain."""

    mean: float
    by_seed: np.ndarray  # their squares sum to the variance that the seeds show
    margin_by_seed: np.ndarray  # the same, times each task's quantile of Student's t
    shared: float  # the variance that no seed shows, because they share it
    least: float  # a floor under the whole variance
    items: float  # the mean is worth so many distinct items of equal weight
    scores: float  # and so many scores


def _errors(parts: Sequence[Scores], weights: ArrayLike | None, level: float) -> _Errors:
    """The same row is the same seed in every part, but a part may lack some seeds."""
    rows = max(len(part.values) for part in parts)
    by_seed, margin_by_seed = np.zeros((2, rows))
    mean, shared, least, items, scores = 0.0, 0.0, 0.0, math.inf, math.inf
    for given, share in zip(parts, shares_of(parts, weights).tolist(), strict=True):
        part = (given if given.test_size else Scores(given.values)).centred()
        mean += share * part.mean
        by_seed += (errors := share * part.seed_errors(rows))
        margin_by_seed += errors * student(max(part.seeds - 1, 1), level)
        # Drawing the classes in proportion leaves only the luck of the test set's own proportions.
        proportions = part.between_classes / (given.test_size or math.inf)
        shared += share**2 * (part.shared_variance() + proportions)
        # Seeds can agree by chance, or all miss a rare kind of prompt.
        unseen_seed = part.weight @ part.residual**2 * (_UNSEEN_SEED / part.seeds) ** 2
        least += share**2 * min(float(unseen_seed), part.independent_variance())
        items, scores = min(items, part.items / share), min(scores, len(part.item) / share)
    return _Errors(mean, by_seed, margin_by_seed, shared, least, items, scores)


def _interval(
    parts: Sequence[Scores], weights: ArrayLike | None, item_range: Range | None, level: float
) -> Interval:
    mean, by_seed, margin_by_seed, shared, least, items, scores = _errors(parts, weights, level)
    variance, z = max(float(by_seed @ by_seed) + shared, least), student(math.inf, level)
    if item_range is None:
        margins = [z * math.sqrt(variance)] * 2
    else:
        lowest = min(float(np.nanmin(part.values)) for part in parts)
        highest = max(float(np.nanmax(part.values)) for part in parts)
        sides = (highest - mean, mean - item_range[0]), (mean - lowest, item_range[1] - mean)
        unseen = 1 - ((1 - level) / 2) ** (1 / items)  # the share of items that could all be missed
        margins = [max(_exact_margin(variance, scores, *s, level), unseen * s[1]) for s in sides]
    # Estimated variances call for Student's t. With one score an item, the exact margin is enough.
    t = z if item_range and scores == items else student(max(items - 1, 1), level)
    excess = max(float(margin_by_seed @ margin_by_seed) + t**2 * shared - z**2 * variance, 0)
    below, above = (math.sqrt(margin**2 + excess) for margin in margins)
    # Accuracies pile up at chance or at 100%, with a few seeds far out on the other side, where
    # the truth is then likelier to lie (Johnson, 1978). Skew is too noisy to trust beyond 95%.
    skew = float(np.sum(by_seed**3)) / (variance or 1) if item_range else 0
    shift = skew * (2 * min(z, 1.96) ** 2 + 1) / 6
    floor = z * math.sqrt(least)
    shift = min(max(shift, min(floor - above, 0)), max(below - floor, 0))
    return Interval(mean, mean + shift - below, mean + shift + above)


def _exact_margin(
    variance: float, count: float, behind: float, ahead: float, level: float
) -> float:
    """The margin on one side of a mean, with room for one more score at the extreme on that side.

    This is Gaffke's bound, taken from the beta distribution with the same two moments. For
    independent scores of 0 or 1, it is exactly Clopper and Pearson's.

    Args:
        variance: that of the mean.
        count: how many scores it is worth.
        behind: the distance from the mean to the furthest score on the other side.
        ahead: the distance from the mean to the extreme.
        level: the coverage of both sides together.
    """
    from scipy.special import betaincinv  # slow to import

    span = behind + ahead
    if ahead < 1e-12:
        return 0.0
    centre = (behind + ahead / (count + 1)) / span
    scatter = ((count - 1) * variance + ahead**2 / (count + 1)) * count / (count + 1) / (count + 2)
    size = max(centre * (1 - centre) * span**2 / scatter - 1, 1)
    return float(span * betaincinv(centre * size, (1 - centre) * size, (1 + level) / 2) - behind)
