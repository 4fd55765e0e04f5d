"""Intervals that count both kinds of luck: which shots were drawn, and which items."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

_DRAWS = 4000
_NO_VARIANCE = 1e-20
_CHUNK = 200  # draws at a time, to bound memory on large test sets


class Interval(NamedTuple):
    mean: float
    low: float
    high: float


def paired_interval(*differences: ArrayLike, level: float = 0.95, seed: int = 0) -> Interval:
    """A bootstrap interval for the mean of `differences` [seeds, items]; NaN is not evaluated.

    Several arrays are parts of one benchmark, with the same seeds and equal weight. Give seeds
    whose prompts are identical once. With one seed, the interval covers the items alone.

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
    by_seed = np.mean([np.nanmean(part, axis=1) for part in parts], axis=0)
    alone, without_joint = np.mean([_item_errors(part, random) for part in parts], axis=0)
    errors = [alone, without_joint + _seed_errors(by_seed, random)]
    lows, highs = by_seed.mean() + np.quantile(errors, [(1 - level) / 2, (1 + level) / 2], axis=1)
    return Interval(float(by_seed.mean()), float(lows.min()), float(highs.max()))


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
    means = [random.choice(values, (_CHUNK, len(values))).mean(1) for _ in range(_DRAWS // _CHUNK)]
    return np.concatenate(means) - values.mean()
