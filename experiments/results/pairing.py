"""Intervals for rows of the scores, and for differences between rows on the same seeds and items.

This module only lines the items up. The statistics are in `calib.intervals`.
"""

from collections.abc import Sequence

import numpy as np

from calib.intervals import Interval, gain_interval, score_interval
from experiments.results.consumes import EVALUATED_LABELS, NOTHING
from experiments.results.grouping import Row
from experiments.results.scores import Member


def interval(row: Row, normalised: bool = False) -> Interval:
    """Returns the accuracy. If `normalised`, each member's is first scaled to 0 at chance."""
    parts = [credits(member, row.seeds, row.method) for member in row.members]
    if row.has_one_prompt:
        parts = [part.mean(0, keepdims=True) for part in parts]
    first_cells = (next(iter(member.values())) for member in row.members)
    chances = np.array([cell.info["chance"] if normalised else 0 for cell in first_cells])
    weights = row.weights / (1 - chances)
    raw = score_interval(*parts, weights=weights)
    return Interval(*(float(weights.sum() * value - weights @ chances) for value in raw))


def baseline(row: Row) -> Row:
    """Stands for the uncalibrated model of the row's condition, in a `difference`."""
    return Row(row, method="none", uses=NOTHING, seeds=row.baseline_seeds)


def gain(row: Row, balanced: bool = False) -> Interval | None:
    """Returns the method's accuracy, or balanced accuracy, minus the uncalibrated one."""
    if row.method != "none" and balanced not in row.gains:
        row.gains[balanced] = difference(baseline(row), row, balanced)
    return row.gains.get(balanced)


def difference(
    first: Row, second: Row, balanced: bool = False, level: float = 0.95
) -> Interval | None:
    """Returns the second's accuracy minus the first's, over the seeds and items that both have.

    If `balanced`, every class has the same weight. That needs a single task with classes.
    """
    seeds = sorted(set(first.seeds) & set(second.seeds))
    if not seeds:
        return None
    parts = []
    for ours, theirs in zip(first.members, second.members, strict=True):
        items = _items(ours, seeds)
        pair = np.array(
            [credits(ours, seeds, first.method), credits(theirs, seeds, second.method, items)]
        )
        pair[:, np.isnan(pair).any(0)] = np.nan
        if np.isnan(pair[0]).all(1).any():
            return None
        if first.has_one_prompt and second.has_one_prompt:
            pair = pair.mean(1, keepdims=True)
        parts += _by_class(pair, classes(ours, seeds)) if balanced else [pair]
    if not parts:
        return None
    before, after = zip(*parts, strict=True)
    mean, low, high = gain_interval(before, after, None if balanced else first.weights, level)
    # An oracle starts its search from the uncalibrated model, so it can never do worse than that.
    if first.condition == second.condition and not balanced:
        if (first.method, second.uses) == ("none", EVALUATED_LABELS):
            low = max(low, 0)
        if (second.method, first.uses) == ("none", EVALUATED_LABELS):
            high = min(high, 0)
    return Interval(mean, low, high)


def credits(
    member: Member, seeds: Sequence[int], method: str, items: np.ndarray | None = None
) -> np.ndarray:
    """Returns the credit [seeds, items] from 0 to 1, with NaN where a seed lacks an item.

    The items are rows of the test file: by default all that these seeds have, in ascending order.
    """
    items = _items(member, seeds) if items is None else items
    table = np.full((len(seeds), len(items)), np.nan)
    for values, seed in zip(table, seeds, strict=True):
        _, in_table, in_cell = np.intersect1d(items, member[seed].rows, True, return_indices=True)
        values[in_table] = member[seed].correct(method)[in_cell]
    return table


def classes(member: Member, seeds: Sequence[int]) -> np.ndarray:
    """Returns the true class of each item that these seeds have."""
    cells = [member[seed] for seed in seeds]
    _, places = np.unique(np.concatenate([cell.rows for cell in cells]), return_index=True)
    return np.asarray(np.concatenate([cell.answers for cell in cells])[places])


def _items(member: Member, seeds: Sequence[int]) -> np.ndarray:
    return np.unique(np.concatenate([member[seed].rows for seed in seeds]))


def _by_class(pair: np.ndarray, answers: np.ndarray) -> list[np.ndarray]:
    """Divides credits [2, seeds, items] by the true class, for the classes that every seed has."""
    parts = (pair[..., answers == number] for number in np.unique(answers))
    return [part for part in parts if not np.isnan(part).all(-1).any()]
