"""Draws the test items and the shots, with the same random numbers as Zhao et al.'s code."""

import functools
import itertools
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from data.errors import DataError
from data.schema.dataset import Dataset


def draw_items(
    dataset: Dataset, limit: int | None, shot_rows: Sequence[int] = ()
) -> tuple[int, ...]:
    """Draws `limit` test rows, or all rows in file order. A smaller limit gives a prefix.

    If a row cannot be both a shot and an item, other rows replace the `shot_rows`.
    """
    if not (shot_rows and dataset.has_one_file):
        return _items(len(dataset.test), limit)
    taken = set(shot_rows)
    rows = _items(len(dataset.test), limit and limit + len(shot_rows))
    return tuple(row for row in rows if row not in taken)[:limit]


@functools.lru_cache(4)  # so that a task's cells share one copy
def _items(size: int, limit: int | None) -> tuple[int, ...]:
    return tuple(range(size) if limit is None else _draw(size, min(limit, size), seed=0))


def rotating_items(
    dataset: Dataset, limit: int, seed: int, shot_rows: Sequence[int] = ()
) -> tuple[int, ...]:
    """As `draw_items`, but each seed has its own turn of one shuffle of the test rows."""
    taken = set(shot_rows if dataset.has_one_file else ())
    rows = turn(_rotation_of(dataset), limit, seed, extra=len(taken))
    return tuple(row for row in rows if row not in taken)[:limit]


def rotation(classes: ArrayLike) -> np.ndarray:
    """Shuffles rows with these classes so that any stretch has the classes in proportion."""
    random, classes = np.random.RandomState(0), np.asarray(classes)
    places = np.empty(len(classes))
    for rows in (np.flatnonzero(classes == each) for each in np.unique(classes)):
        places[rows] = (random.permutation(len(rows)) + random.uniform()) / len(rows)
    return np.argsort(places, kind="stable")


def turn(order: np.ndarray, limit: int, seed: int, extra: int = 0) -> list[int]:
    """The seed's `limit` rows of `order`, and `extra` more. It wraps around, and repeats no row."""
    size = len(order)
    start = seed * min(limit, size) % size
    return order.take(np.arange(min(limit + extra, size)) + start, mode="wrap").tolist()


@functools.lru_cache(4)
def _rotation_of(dataset: Dataset) -> np.ndarray:
    return rotation([example.answer if dataset.task.classes else 0 for example in dataset.test])


def shot_pool(dataset: Dataset) -> list[int]:
    """The training rows that may be shots."""
    rule = dataset.task.shot_pool
    if rule is None:
        return list(range(len(dataset.train)))
    size = min(rule.first, len(dataset.train))
    return _draw(size, min(rule.size, size), seed=0)


def most_shots(dataset: Dataset) -> int:
    return min(len(shot_pool(dataset)), len(dataset.train) - dataset.shares_rows)


def draw_shots(dataset: Dataset, count: int, seed: int, item_rows: Sequence[int] = ()) -> list[int]:
    """Draws training rows. If items come from the same file, it avoids the `item_rows`."""
    pool, most = shot_pool(dataset), most_shots(dataset)
    if count > most:
        raise DataError(
            f"{count} shots are more than the {most} training rows that {dataset.task.name} can "
            "draw them from. Lower --shots."
        )
    if dataset.task.shots_from == "first":
        return pool[:count]
    items = set(item_rows if dataset.has_one_file else ())
    if dataset.task.shots_from == "balanced":
        has_enough_others = len(set(pool) - items) >= count
        return _balanced(dataset, pool, count, seed, items if has_enough_others else set())
    drawn = [pool[index] for index in _draw(len(pool), min(count + len(items), len(pool)), seed)]
    return sorted(drawn, key=items.__contains__)[:count]


def spare_shots(dataset: Dataset, shot_rows: Sequence[int], seed: int) -> list[int]:
    """The other training rows, in the order in which they stand in for a shot."""
    order, next_row = _draw(len(dataset.train), len(dataset.train), seed), len(shot_rows)
    return [row for row in [*order[next_row::-1], *order[next_row + 1 :]] if row not in shot_rows]


def _balanced(
    dataset: Dataset, pool: Sequence[int], count: int, seed: int, items: set[int]
) -> list[int]:
    """Takes a row from each class in turn, and shuffles them. It reads no label of the `items`."""
    random = np.random.RandomState(seed)
    by_class: dict[int | str, list[int]] = {}
    for row in random.permutation(pool).tolist():
        if row not in items:
            by_class.setdefault(dataset.train[row].answer, []).append(row)
    queues = list(by_class.values())
    turns = itertools.zip_longest(*(queues[n] for n in random.permutation(len(queues))))
    in_turn = (row for turn in turns for row in turn if row is not None)
    return [int(row) for row in random.permutation([*itertools.islice(in_turn, count)])]


def _draw(size: int, count: int, seed: int) -> list[int]:
    return [int(row) for row in np.random.RandomState(seed).choice(size, count, replace=False)]
