"""Averages accuracies, or differences between two, over a task's formats and then over tasks.

The tasks are the ones asked about, so their differences are not luck. Formats are a sample of the
prompts that could have been written, so theirs are. A study's variants are simply averaged.
"""

from collections.abc import Hashable, Iterable
from typing import NamedTuple

import numpy as np

from calib.intervals import Interval, gain_interval, score_interval, widened
from calib.spread import Scores
from experiments.results.grouping import Row, grouped
from experiments.results.pairing import common_seeds, difference, paired
from experiments.results.scores import OPTIONS, VERSIONS, WAYS, info_of

MEAN = "mean"

Sides = tuple[Row, ...]
"""One row, which stands for its accuracy, or two, for the second's minus the first's."""

_ACROSS_TASKS = ("model_label", "attention", *WAYS, "shots", "method", "stale")
_ACROSS_FORMATS = (
    *(key for key in OPTIONS if key not in ("format", "variant")),
    *(*VERSIONS, "rows_digest", "is_group"),
)


class Pool(NamedTuple):
    tasks: list[list[Sides]]
    """For each task, the rows of each format."""

    @property
    def pairs(self) -> list[Sides]:
        return [sides for formats in self.tasks for sides in formats]

    @property
    def rows(self) -> list[Row]:
        return [row for sides in self.pairs for row in sides]

    @property
    def task(self) -> str:
        return MEAN if self.tasks[1:] else str(self.rows[0].task)

    @property
    def setting(self) -> Hashable:
        """What the pools of one mean have in common."""
        return _values(self.pairs[0], _ACROSS_TASKS)

    @property
    def prompts(self) -> int:
        """How many of one side's prompts the interval rests on."""
        count = 0
        for formats in self.tasks:
            seeds = common_seeds(*(row for sides in formats for row in sides))
            members = (member for sides in formats for member in sides[0].members)
            count += sum(member[seed].info["size"] for member in members for seed in seeds)
        return count

    def interval(self, level: float = 0.95, formats: bool = True) -> Interval | None:
        """Without `formats`, it leaves out their luck, which no number of seeds reduces."""
        count = len(self.pairs[0])
        if len(self.rows) == count == 2:
            return difference(self.rows[0], self.rows[1], level=level)
        sides: list[list[Scores]] = [[] for _ in range(count)]
        weights, by_format = [], []
        for task in self.tasks:
            found = paired(*(row for each in task for row in each))
            if found is None:
                return None
            for number, side in enumerate(sides):
                side += map(_average, zip(*found[number::count], strict=True))
            weights += list(shares := task[0][0].weights)
            means = np.array([[np.nanmean(part.values) for part in row] for row in found]) @ shares
            values = means if count == 1 else means[1::2] - means[::2]
            _, places = np.unique([each[0].format for each in task], return_inverse=True)
            by_format.append(np.bincount(places, values) / np.bincount(places))
        if count == 1:
            pooled = score_interval(*sides[0], weights=weights, level=level)
        else:
            pooled = gain_interval(sides[0], sides[1], weights, level)
        least = 0 if count == 1 else -1
        return widened(pooled, by_format, level).clipped(least, 1) if formats else pooled


def pools(entries: Iterable[Sides]) -> list[Pool]:
    """Returns a pool for each task in each setting, and then one for each setting's mean."""

    def task_key(sides: Sides) -> Hashable:
        # Formats are averaged seed by seed and member by member, so they must have both in common.
        members = tuple(info_of(member)["task"] for member in sides[0].members)
        return _values(sides, _ACROSS_TASKS + _ACROSS_FORMATS), members, common_seeds(*sides)[0]

    by_task = [Pool([formats]) for formats in grouped(entries, task_key).values()]
    means = []
    headline = (pool for pool in by_task if pool.rows[0].part_of is None)
    for same in grouped(headline, lambda pool: pool.setting).values():
        # A task that ran in several ways, such as with two limits, counts once.
        largest = {pool.task: pool for pool in sorted(same, key=lambda pool: pool.prompts)}
        if len(largest) > 1:
            means.append(Pool([pool.tasks[0] for pool in largest.values()]))
    return by_task + means


def _values(sides: Sides, keys: Iterable[str]) -> Hashable:
    return tuple(row[key] for key in keys for row in sides)


def _average(parts: tuple[Scores, ...]) -> Scores:
    return parts[0]._replace(values=np.mean([part.values for part in parts], 0))
