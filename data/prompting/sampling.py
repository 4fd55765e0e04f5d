"""Which rows are evaluated and which are shots, drawn as in Zhao et al.'s code."""

import functools
import itertools
from collections.abc import Sequence

import numpy as np

from data.errors import DataError
from data.schema.dataset import Dataset


def draw_items(dataset: Dataset, limit: int | None, shots: Sequence[int] = ()) -> tuple[int, ...]:
    """Test rows; None means all, in file order. A smaller limit gives the start of a larger one.

    Where `shots` cannot also be items, they are left out and further rows take their places.
    """
    if not (shots and _keeps_apart(dataset)):
        return _items(len(dataset.test), limit)
    taken = set(shots)
    rows = _items(len(dataset.test), limit and limit + len(shots))
    return tuple(row for row in rows if row not in taken)[:limit]


def _keeps_apart(dataset: Dataset) -> bool:
    """Whether shots and items come from the same rows, and a row may be only one of the two."""
    return dataset.shares_rows and dataset.task.shots_from != "others"


@functools.lru_cache(4)  # a task's cells then share one copy
def _items(size: int, limit: int | None) -> tuple[int, ...]:
    return tuple(range(size) if limit is None else _draw(size, min(limit, size), seed=0))


def shot_pool(dataset: Dataset) -> list[int]:
    """The training rows that may be shots."""
    rule = dataset.task.shot_pool
    if rule is None:
        return list(range(len(dataset.train)))
    size = min(rule.first, len(dataset.train))
    return _draw(size, min(rule.size, size), seed=0)


def most_shots(dataset: Dataset) -> int:
    return min(len(shot_pool(dataset)), len(dataset.train) - dataset.shares_rows)


def draw_shots(dataset: Dataset, count: int, seed: int, limit: int | None = None) -> list[int]:
    """Training rows. Those among the `limit` items come last, so every seed has the same items."""
    pool, most = shot_pool(dataset), most_shots(dataset)
    if count > most:
        raise DataError(
            f"{count} shots are more than the {most} training rows that {dataset.task.name} can "
            "draw them from. Lower --shots."
        )
    if dataset.task.shots_from == "first":
        return pool[:count]
    items = set(draw_items(dataset, limit) if limit and _keeps_apart(dataset) else ())
    if dataset.task.shots_from == "balanced":
        return _balanced(dataset, pool, count, seed, items)
    drawn = [pool[place] for place in _draw(len(pool), min(count + len(items), len(pool)), seed)]
    return sorted(drawn, key=items.__contains__)[:count]


def spare_shot(dataset: Dataset, shots: Sequence[int], seed: int) -> int:
    """The row that stands in for a shot while that shot is the test item."""
    return next(
        row for row in _draw(len(dataset.train), len(shots) + 1, seed)[::-1] if row not in shots
    )


def _balanced(
    dataset: Dataset, pool: Sequence[int], count: int, seed: int, items: set[int]
) -> list[int]:
    """The classes take turns while they have rows. The order of the shots is random."""
    random = np.random.RandomState(seed)
    by_class: dict[int | str, list[int]] = {}
    for row in random.permutation(pool).tolist():
        by_class.setdefault(dataset.train[row].answer, []).append(row)
    queues = [sorted(rows, key=items.__contains__) for rows in by_class.values()]
    turns = itertools.zip_longest(*(queues[n] for n in random.permutation(len(queues))))
    in_turn = (row for turn in turns for row in turn if row is not None)
    return [int(row) for row in random.permutation([*itertools.islice(in_turn, count)])]


def _draw(size: int, count: int, seed: int) -> list[int]:
    return [int(row) for row in np.random.RandomState(seed).choice(size, count, replace=False)]
