"""Intervals for rows of the scores, and for differences between rows on the same seeds and items.

This module only lines the items up. The statistics are in `calib.intervals` and `calib.spread`.
"""

import math
from collections.abc import Sequence

import numpy as np

import calib.spread
from calib.intervals import Interval, gain_interval, score_interval
from calib.spread import Scores, Spread
from experiments.results.consumes import EVALUATED_LABELS, NOTHING
from experiments.results.grouping import Row
from experiments.results.scores import Member, info_of

RISK = 0.05
"""The chance of any false verdict among those on gains, and among those on a comparison."""


def interval(row: Row, normalised: bool = False, balanced: bool = False) -> Interval:
    """Returns the accuracy, or the `right_probability` if that is the row's `metric`.

    If `normalised`, each member's is first scaled to 0 at chance. If `balanced`, every class has
    the same weight, which needs a single task with classes.
    """
    if balanced:
        return score_interval(*_by_class(_parts(row)))
    chances = np.array([info_of(member)["chance"] if normalised else 0 for member in row.members])
    weights = row.weights / (1 - chances)
    raw = score_interval(*_parts(row), weights=weights)
    return Interval(*(float(weights.sum() * value - weights @ chances) for value in raw))


def balanced_accuracy(row: Row) -> float:
    """A seed of a rotation can lack a rare class, so each class is averaged over all seeds."""
    if row.rotate and not row.is_group:
        return interval(row, balanced=True).mean
    return float(row.balanced_accuracy)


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
    if not (pair := paired(first, second)):
        return None
    before, after = pair
    if balanced:
        return gain_interval(_by_class(before), _by_class(after), None, level)
    mean, low, high = gain_interval(before, after, first.weights, level)
    # An oracle starts its search from the uncalibrated model, so it can never do worse than that.
    if first.condition == second.condition:
        if (first.method, second.uses) == ("none", EVALUATED_LABELS):
            low = max(low, 0)
        if (second.method, first.uses) == ("none", EVALUATED_LABELS):
            high = min(high, 0)
    return Interval(mean, low, high)


def sign_of(found: Interval | None) -> int:
    """Returns 1 if the interval lies above zero, -1 if below, and otherwise 0."""
    return 0 if found is None else (found.low > 0) - (found.high < 0)


def sign_of_gain(row: Row) -> int:
    """Whether the method surely helps (1) or hurts (-1), allowing for all the gains in the run."""
    if row.part_of is not None or not sign_of(gain(row, row.is_skewed)):
        return 0
    return sign_of(difference(baseline(row), row, row.is_skewed, 1 - RISK / row.gains_judged))


def spread(first: Row, second: Row | None = None) -> Spread:
    """Returns the sources of luck in a row's accuracy, or in its difference from a second row's.

    The two must have a `difference`.
    """
    if second is None:
        return calib.spread.spread(_parts(first), first.weights)
    pair = paired(first, second)
    assert pair is not None
    parts = [new._replace(values=new.values - old.values) for old, new in zip(*pair, strict=True)]
    return calib.spread.spread(parts, first.weights)


def shots_sd(row: Row) -> float:
    """The standard deviation of the accuracy over sets of shots, less the items' noise, or NaN."""
    return math.nan if row.has_one_prompt or len(row.seeds) < 2 else spread(row).shots


def common_seeds(*rows: Row) -> list[int]:
    return sorted(set.intersection(*(set(row.seeds) for row in rows)))


def paired(*rows: Row) -> list[list[Scores]] | None:
    """Returns each row's credits in each of its tasks, on the seeds and items that all rows have.

    Returns None if the rows have no seed in common, or a seed without an item in common.
    """
    if not (seeds := common_seeds(*rows)):
        return None
    found: list[list[Scores]] = [[] for _ in rows]
    for members in zip(*(row.members for row in rows), strict=True):
        items, info = _items(members[0], seeds), members[0][seeds[0]].info
        each = zip(members, rows, strict=True)
        values = np.array([credits(one, seeds, row.method, row.metric, items) for one, row in each])
        is_missing = np.isnan(values).any(0)
        if is_missing.all(1).any():
            return None
        values[:, is_missing] = np.nan
        if all(row.has_one_prompt for row in rows):  # such seeds count as one that has all items
            values = np.ma.masked_invalid(values).mean(1, keepdims=True).filled(np.nan)
        answers = classes(members[0], seeds) if info["labels"] else None
        test_size = info["test_rows"] if rows[0].rotate else None
        for parts, table in zip(found, values, strict=True):
            parts.append(Scores(table, answers, test_size))
    return found


def credits(
    member: Member,
    seeds: Sequence[int],
    method: str,
    metric: str = "accuracy",
    items: np.ndarray | None = None,
) -> np.ndarray:
    """Returns the credit [seeds, items] from 0 to 1, with NaN where a seed lacks an item.

    The items are rows of the test file: by default all that these seeds have, in ascending order.
    """
    items = _items(member, seeds) if items is None else items
    table = np.full((len(seeds), len(items)), np.nan)
    for values, seed in zip(table, seeds, strict=True):
        rows = member[seed].rows
        places = np.searchsorted(items, rows).clip(max=len(items) - 1)
        is_wanted = items[places] == rows
        values[places[is_wanted]] = member[seed].per_item(method, metric)[is_wanted]
    return table


def classes(member: Member, seeds: Sequence[int]) -> np.ndarray:
    """Returns the true class of each item that these seeds have."""
    cells = [member[seed] for seed in seeds]
    _, places = np.unique(np.concatenate([cell.rows for cell in cells]), return_index=True)
    return np.asarray(np.concatenate([cell.answers for cell in cells])[places])


def _items(member: Member, seeds: Sequence[int]) -> np.ndarray:
    return np.unique(np.concatenate([member[seed].rows for seed in seeds]))


def _parts(row: Row) -> list[Scores]:
    found = paired(row)
    assert found is not None
    return found[0]


def _by_class(parts: Sequence[Scores]) -> list[np.ndarray]:
    ((values, answers, _),) = parts
    assert answers is not None
    found = (values[:, answers == number] for number in np.unique(answers))
    return [part for part in found if not np.isnan(part).all()]
