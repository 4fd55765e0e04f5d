"""Intervals that count both kinds of luck: which shots were drawn, and which items."""

from statistics import NormalDist
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

_DRAWS = 4000
_NO_VARIANCE = 1e-20
_CHUNK = 200  # draws at a time, to bound memory
_MANY_ITEMS = 6000


class Interval(NamedTuple):
    mean: float
    low: float
    high: float


def paired_interval(
    *differences: ArrayLike, weights: ArrayLike | None = None, level: float = 0.95, seed: int = 0
) -> Interval:
    """A bootstrap interval for the mean of `differences` [seeds, items]; NaN is not evaluated.

    Several arrays are parts of one benchmark, with the same seeds and, by default, equal `weights`.
    Give seeds whose prompts are identical once. With one seed, the interval covers the items alone.

    Seeds and items are resampled, and the two errors added. Two corrections keep the coverage near
    `level`: five seeds tell their own spread poorly, so each seed draw is scaled as in Student's
    t; and noise that belongs to a seed and an item together shows in both errors, so it is taken
    out of the items'. As seeds can agree by chance, the result is never narrower than the interval
    over items alone.
    """
    parts = [np.asarray(part, np.float64) for part in differences]
    if not parts or any(p.ndim != 2 or not p.size or len(p) != len(parts[0]) for p in parts):
        raise ValueError("differences must be arrays [seeds, items] with the same seeds")
    random = np.random.default_rng(seed)
    shares = None if weights is None else np.asarray(weights, np.float64)
    by_seed = np.average([np.nanmean(part, axis=1) for part in parts], 0, shares)
    alone, without_joint = np.average([_item_errors(p, random) for p in parts], 0, shares)
    errors = [alone, without_joint + _seed_errors(by_seed, random)]
    lows, highs = by_seed.mean() + np.quantile(errors, [(1 - level) / 2, (1 + level) / 2], axis=1)
    return Interval(float(by_seed.mean()), float(lows.min()), float(highs.max()))


def score_interval(*scores: np.ndarray, weights: ArrayLike, level: float = 0.95) -> Interval:
    """As `paired_interval`, for scores from 0 to 1, and never narrower than Wilson's interval.

    A bootstrap alone would be certain of a score of 0 on five items.
    """
    mean, low, high = paired_interval(*scores, weights=weights, level=level)
    shares = np.asarray(weights) / np.asarray(weights).sum()
    items = 1 / np.sum(np.square(shares) / [part.shape[1] for part in scores])
    pull = NormalDist().inv_cdf((1 + level) / 2) ** 2 / items
    reach = np.sqrt(pull * max(mean * (1 - mean), 0) + pull**2 / 4)
    wilson = (mean + pull / 2 + np.array([-reach, reach])) / (1 + pull)
    return Interval(mean, float(max(min(low, wilson[0]), 0)), float(min(max(high, wilson[1]), 1)))


def ratio_interval(totals: ArrayLike, sizes: ArrayLike, level: float = 0.95) -> Interval:
    """A bootstrap interval over items for Σ totals ÷ Σ sizes, such as bits per byte."""
    above, below = np.asarray(totals, np.float64), np.asarray(sizes, np.float64)
    random = np.random.default_rng(0)
    draws = (random.integers(len(above), size=len(above)) for _ in range(_DRAWS // 4))
    ratios = [above[rows].sum() / below[rows].sum() for rows in draws]
    low, high = np.quantile(ratios, [(1 - level) / 2, (1 + level) / 2])
    return Interval(float(above.sum() / below.sum()), float(low), float(high))


def _seed_errors(by_seed: np.ndarray, random: np.random.Generator) -> np.ndarray:
    seeds = len(by_seed)
    if seeds == 1:
        return np.zeros(_DRAWS)
    return _resampled_errors(by_seed, random) * np.sqrt(seeds / random.chisquare(seeds - 1, _DRAWS))


def _item_errors(part: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Draws [2, draws] of the items' error: whole, and without the joint noise."""
    part = part[:, ~np.isnan(part).all(0)]
    seeds, items = part.shape
    if items == 1:
        return np.zeros((2, _DRAWS))
    centred = part - np.nanmean(part, axis=1, keepdims=True)
    by_item = np.nanmean(centred, axis=0)
    joint = np.nansum(np.square(centred - by_item)) / (max(seeds - 1, 1) * (items - 1)) / seeds
    if by_item.var() > _NO_VARIANCE:
        unit_errors = _resampled_errors(by_item, random) / by_item.std()
    else:  # nothing to resample: the seeds' wins and losses cancel on every item
        unit_errors = random.normal(0, items**-0.5, _DRAWS)
    whole = max(by_item.var(ddof=1), joint)
    return np.outer(np.sqrt([whole, whole - joint]), unit_errors)


def _resampled_errors(values: np.ndarray, random: np.random.Generator) -> np.ndarray:
    size, chunks = len(values), range(_DRAWS // _CHUNK)
    if size <= _MANY_ITEMS:
        means = [random.choice(values, (_CHUNK, size)).mean(1) for _ in chunks]
    else:  # the same in distribution, at a cost that grows only with the distinct values
        distinct, counts = np.unique(values, return_counts=True)
        means = [random.multinomial(size, counts / size, _CHUNK) @ distinct / size for _ in chunks]
    return np.concatenate(means) - values.mean()
