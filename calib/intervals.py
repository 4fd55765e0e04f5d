"""Confidence intervals that cover both the random choice of shots and that of items.

The spread of the seeds' means shows all luck except that of the items which seeds share, and the
covariance of scores on the same item shows that. The first has few degrees of freedom, so it gets
Student's t, and the two margins add in squares (Banerjee, 1961). Bounded scores also leave room
for one more item at either extreme, which keeps the interval open when items are few or all agree.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from calib.spread import Scores, shares_of, student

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


def _interval(
    parts: Sequence[Scores], weights: ArrayLike | None, item_range: Range | None, level: float
) -> Interval:
    """The same row is the same seed in every part, but a part may lack some seeds."""
    rows = max(len(part.values) for part in parts)
    seed_errors, seed_margins = np.zeros((2, rows))
    mean = by_items = least = item_weight = 0.0
    for scores, share in zip(parts, shares_of(parts, weights).tolist(), strict=True):
        part = (scores if scores.test_size else Scores(scores.values)).centred()
        degrees = max(part.seeds - 1, 1)
        errors = share * part.seed_errors(rows)
        seed_errors += errors
        seed_margins += errors * student(degrees, level)
        mean += share * part.mean
        # Drawing the classes in proportion leaves only the luck of the test set's own proportions.
        proportions = part.between_classes / (scores.test_size or math.inf)
        by_items += share**2 * (part.shared_variance() + proportions)
        # A few seeds can agree by chance, so they are taken to differ by at least one seed's noise.
        least += share**2 * part.independent_variance() / degrees
        item_weight = max(item_weight, share / part.items)
    variance = max(float(seed_errors @ seed_errors) + by_items, least)
    normal = student(math.inf, level) ** 2
    for_few_seeds = max(float(seed_margins @ seed_margins) + normal * (by_items - variance), 0)
    if item_range is None:
        t = student(max(1 / item_weight - 1, 1), level)
        margins = [math.sqrt(normal * (variance - by_items) + t**2 * by_items)] * 2
    else:
        lowest = min(float(np.nanmin(part.values)) for part in parts)
        highest = max(float(np.nanmax(part.values)) for part in parts)
        sides = (highest - mean, mean - item_range[0]), (mean - lowest, item_range[1] - mean)
        margins = [_exact_margin(variance, 1 / item_weight, *side, level) for side in sides]
    below, above = (math.sqrt(margin**2 + for_few_seeds) for margin in margins)
    return Interval(mean, mean - below, mean + above)


def _exact_margin(
    variance: float, items: float, behind: float, ahead: float, level: float
) -> float:
    """The margin on one side of a mean, with room for one more item at the extreme on that side.

    This is Gaffke's bound, taken from the beta distribution with the same two moments. For
    independent scores of 0 or 1, it is exactly Clopper and Pearson's.

    Args:
        variance: that of the mean.
        items: how many items it is worth.
        behind: the distance from the mean to the furthest score on the other side.
        ahead: the distance from the mean to the extreme.
        level: the coverage of both sides together.
    """
    from scipy.special import betaincinv  # slow to import

    span = behind + ahead
    if ahead < 1e-12:
        return 0.0
    centre = (behind + ahead / (items + 1)) / span
    scatter = ((items - 1) * variance + ahead**2 / (items + 1)) * items / (items + 1) / (items + 2)
    size = max(centre * (1 - centre) * span**2 / scatter - 1, 1)
    return float(span * betaincinv(centre * size, (1 - centre) * size, (1 + level) / 2) - behind)
