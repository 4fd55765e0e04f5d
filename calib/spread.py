"""Divides the uncertainty of a mean score among the choice of shots, that of items, and the rest.

A score is taken to be the true mean plus an effect of its seed, one of its item, and a rest. Seeds
may have the same items (a crossed design), items of their own (a rotation), or anything between.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike


class Scores(NamedTuple):
    """One task's scores.

    Attributes:
        values: [seeds, items], with NaN where a seed did not get an item.
        classes: each item's class, [items], if the task has classes.
        test_size: if the items were drawn with the classes in proportion, from how many.
    """

    values: np.ndarray
    classes: np.ndarray | None = None
    test_size: int | None = None

    def centred(self) -> "Centred":
        """Subtracts from each score the mean of its class, or of all if there are no classes."""
        seed, item = np.nonzero(~np.isnan(self.values))
        values, sizes = self.values[seed, item], np.bincount(seed)
        seeds, items = _distinct(seed), _distinct(item)
        weight = 1 / (seeds * sizes[seed])
        mean = float(np.mean(np.bincount(seed, values)[sizes > 0] / sizes[sizes > 0]))
        group = np.zeros_like(item) if self.classes is None else self.classes[item]
        groups = _distinct(group)
        if groups == items:  # the classes' means would leave nothing
            group, groups = np.zeros_like(item), 1
        residual = _less_group_means(values, weight, group)
        if groups > 1:  # each further mean takes up some of the noise
            residual *= math.sqrt((items - 1) / (items - groups))
        between = max(weight @ (values - mean) ** 2 - weight @ residual**2, 0.0)
        return Centred(mean, between, seeds, items, seed, item, group, weight, residual)


class Centred(NamedTuple):
    """A task's scores less their class's mean. The arrays have an entry for each score."""

    mean: float
    between_classes: float  # the variance that this took away
    seeds: int
    items: int
    seed: np.ndarray
    item: np.ndarray
    group: np.ndarray
    weight: np.ndarray  # in the mean, where all seeds count the same
    residual: np.ndarray

    def seed_errors(self, rows: int = 0) -> np.ndarray:
        """Each seed's error, scaled so that the squares sum to the mean's variance over seeds."""
        errors = np.bincount(self.seed, self.weight * self.residual, rows)
        return errors * math.sqrt(self.seeds / (self.seeds - 1) if self.seeds > 1 else 0)

    def independent_variance(self) -> float:
        """The mean's variance if no two scores had anything in common."""
        count = len(self.weight)
        return float(np.square(self.weight * self.residual).sum() * count / max(count - 1, 1))

    def overlap(self) -> float:
        """The chance that two scores of different seeds belong to the same item."""
        return self._products_within_items(self.weight)

    def shared_variance(self) -> float:
        """The mean's variance due to items that seeds share, which no spread over seeds shows."""
        if self.seeds == 1:
            return self.independent_variance()
        if self.items == 1:
            return 0.0
        covariance, overlap = (
            self._products_within_items(self.weight * self.residual),
            self.overlap(),
        )
        # Residuals about an estimated mean understate a covariance by the variance of that mean.
        return max(covariance + overlap * np.square(self.seed_errors()).sum(), 0.0) / (1 - overlap)

    def _products_within_items(self, values: np.ndarray) -> float:
        products = np.square(np.bincount(self.item, values)).sum() - np.square(values).sum()
        return float(products * self.seeds / max(self.seeds - 1, 1))


class Spread(NamedTuple):
    """The standard deviation of a score due to each source of luck.

    Attributes:
        shots: of a seed's accuracy on endless items.
        items: of an item's accuracy over endless seeds, within its class. Until two seeds have
            shared an item, this is 0 and counts in `rest`.
        rest: of what depends on both, within a class. With one seed, it counts in `items`.
        classes: of the classes' accuracies.
    """

    shots: float
    items: float
    rest: float
    classes: float

    def half_width(self, seeds: float, items: int, test_size: int) -> float:
        """Predicts the half-width of a rotation's 95% interval.

        Args:
            seeds: the number of seeds. Infinity gives the least that the test set allows.
            items: the number of items that each seed gets.
            test_size: the number of items that they rotate through. A crossed design has `items`.

        Returns:
            The half-width, as a fraction.
        """
        by_seed = (self.shots**2 + self.rest**2 / items) / seeds
        distinct = min(seeds * items, test_size)
        by_item = self.items**2 / distinct + self.classes**2 / test_size
        t, z = student(max(seeds - 1, 1), 0.95), student(math.inf, 0.95)
        # The last term is about what the exact interval adds to a normal one.
        return math.sqrt(t**2 * by_seed + z**2 * by_item) + 0.5 / (seeds * items)


def spread(parts: Sequence[Scores], weights: ArrayLike | None = None) -> Spread:
    """Estimates the sources of luck in a mean over tasks, as an analysis of variance does.

    Args:
        parts: each task's scores.
        weights: each task's share of the mean; equal by default.

    Returns:
        The standard deviations.
    """
    variances = np.square(shares_of(parts, weights)) @ [_variances(p.centred()) for p in parts]
    return Spread(*np.sqrt(variances.clip(0)).tolist())


def shares_of(parts: Sequence[object], weights: ArrayLike | None) -> np.ndarray:
    shares = np.ones(len(parts)) if weights is None else np.asarray(weights, np.float64)
    return np.asarray(shares / shares.sum())


def student(degrees: float, level: float) -> float:
    """How many standard errors a two-sided t interval reaches."""
    from scipy.special import stdtrit  # slow to import

    return float(stdtrit(degrees, (1 + level) / 2))


def _variances(part: Centred) -> tuple[float, float, float, float]:
    # Within one seed and class, scores vary only with the item and the rest.
    block = part.seed * (part.group.max() + 1) + part.group
    degrees = len(block) - _distinct(block)
    residual = _less_group_means(part.residual, part.weight, block) if degrees else part.residual
    within = residual @ residual / (degrees or len(block))
    if part.seeds == 1:
        return 0, within, 0, part.between_classes
    size, overlap = len(block) / part.seeds, part.overlap()
    items = min(part.shared_variance() / overlap, within) if len(block) > part.items else 0
    over_seeds = part.seeds * np.square(part.seed_errors()).sum()
    return over_seeds - within / size + items * overlap, items, within - items, part.between_classes


def _distinct(numbers: np.ndarray) -> int:
    return int(np.count_nonzero(np.bincount(numbers)))


def _less_group_means(values: np.ndarray, weight: np.ndarray, group: np.ndarray) -> np.ndarray:
    means = np.bincount(group, weight * values)[group] / np.bincount(group, weight)[group]
    return np.asarray(values - means)
