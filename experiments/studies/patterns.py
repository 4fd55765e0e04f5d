"""Majority-label and recency bias: how the shots' labels shift predictions between two classes.

The studies of bias and of attention both run every pattern of labels, such as 0011.
"""

import dataclasses
import itertools
import logging
from collections.abc import Sequence

import numpy as np

from calib.intervals import Interval, paired_interval
from data.prompting.sampling import draw_items
from experiments.errors import RunError
from experiments.reporting.figures import plotted_in_all
from experiments.reporting.plots import Axes, Plot, side_by_side
from experiments.reporting.table import Table, Value, percent, points
from experiments.results.grouping import Frame, distinct, first, rows
from experiments.spec.cell import Cell
from experiments.studies.common import item_measures, items_of, method_table

_VARIANT = "labels "
_MOST_SHOTS = 6
_log = logging.getLogger("tare")


def cells(usual: Sequence[Cell]) -> list[Cell]:
    """Expands each cell that has two classes and some shots into every pattern of labels."""
    binary = [c for c in usual if len(c.dataset.task.classes or ()) == 2 and c.demo_indices]
    small = [cell for cell in binary if len(cell.demo_indices) <= _MOST_SHOTS]
    if len(small) < len(binary):
        _log.warning("Label patterns are skipped above %d shots: there are too many.", _MOST_SHOTS)
    return [pattern for cell in small for pattern in _pattern_cells(cell)]


def _pattern_cells(cell: Cell) -> list[Cell]:
    """Draws a shot of each class for every position. A pattern picks one of the two at each."""
    dataset, shot_count = cell.dataset, len(cell.demo_indices)
    order = np.random.RandomState(cell.seed).permutation(len(dataset.train)).tolist()
    drawn = [[row for row in order if dataset.train[row].answer == c][:shot_count] for c in (0, 1)]
    taken = {*drawn[0], *drawn[1]} if dataset.shares_rows else set()
    rows = [row for row in draw_items(dataset, len(dataset.test)) if row not in taken]
    by_class = [[row for row in rows if dataset.test[row].answer == c] for c in (0, 1)]
    each = min(*map(len, by_class), (cell.limit or len(rows)) // 2)
    if not each or min(map(len, drawn)) < shot_count:
        raise RunError(
            f"{dataset.task.name} needs {shot_count} training rows and a test row of each class "
            "for the patterns of labels. Lower --shots, or raise --limit."
        )
    return [
        dataclasses.replace(
            cell,
            demo_indices=tuple(drawn[answer][index] for index, answer in enumerate(pattern)),
            test_indices=tuple(sorted(by_class[0][:each] + by_class[1][:each])),
            variant=_VARIANT + "".join(map(str, pattern)),
        )
        for pattern in itertools.product((0, 1), repeat=shot_count)
    ]


def patterned(scores: Frame) -> Frame:
    """Keeps the tasks' rows that stand for one pattern, and adds that as the column `pattern`."""
    found = scores[scores.variant.str.startswith(_VARIANT) & ~scores.is_group]
    return found.assign(pattern=found.variant.str.removeprefix(_VARIANT))


def in_order(patterns: Frame) -> Frame:
    """Sorts the rows from all 0s to all 1s."""
    counted = patterns.assign(ones=patterns.pattern.str.count("1"))
    return counted.sort_values(["ones", "pattern"], kind="stable")


def shares(patterns: Frame) -> np.ndarray:
    """Returns, for each of one method's patterns, how often the second class is predicted."""
    return np.array([(items_of(row).prediction == row.labels[1]).mean() for row in rows(patterns)])


def _regression(patterns: Frame) -> np.ndarray:
    """Returns the least-squares map [shots, patterns] from an outcome to each shot's effect."""
    return np.linalg.pinv(np.array([[1, *map(int, pattern)] for pattern in patterns.pattern]))[1:]


def intervals(patterns: Frame) -> list[Interval]:
    """Returns one method's majority and recency bias, by regressing each item's predictions."""
    second, by_position = first(patterns).labels[1], _regression(patterns)

    def interval(weights: np.ndarray) -> Interval:
        # The exact part of the interval is tighter if it knows how large an effect can be.
        largest = float(weights.clip(0).sum()) or 1
        parts = item_measures(patterns, lambda predicted: weights @ (predicted == second))
        scaled = paired_interval(*((part / largest).round(12) for part in parts))
        return Interval(*(largest * value for value in scaled))

    return [interval(by_position.mean(0)), interval(by_position[-1] - by_position[0])]


def table(name: str, patterns: Frame) -> Table:
    label = first(patterns).labels[1]

    def measure(same: Frame) -> dict[str, Value]:
        found = shares(same)
        rises = _regression(same) @ found
        by_shot = {f"shot {n}": points(rise) for n, rise in enumerate(rises, 1)}
        biases = {"majority": points(rises.mean()), "recency": points(rises[-1] - rises[0])}
        return {f"% {label}": percent(found.mean()), **by_shot, **biases}

    note = (
        f"Half of the items are {label}. Each shot's column shows how many points more often "
        f"{label} is predicted when that shot is labelled {label}. Majority is the mean of these "
        "effects, and recency is the last minus the first."
    )
    return method_table(f"Majority and recency: {name}", patterns, measure, note)


def plot(name: str, patterns: Frame) -> Plot:
    zero, one = first(patterns).labels
    marks = (zero[0], one[0]) if zero[0] != one[0] else ("0", "1")
    names = ["".join(marks[int(digit)] for digit in p) for p in distinct(patterns, "pattern")]

    def draw(axes: Axes) -> None:
        methods, ticks = plotted_in_all(patterns), np.arange(len(names))
        for method, colour, offset in side_by_side(methods, 0.8):
            heights = 100 * shares(patterns[patterns.method == method])
            axes.bar(ticks + offset, heights, 0.8 / len(methods), color=colour, label=method)
        axes.set_xticks(ticks, names, rotation=90 if len(names) > 16 else 0)
        axes.axhline(50, color="black", linewidth=0.8)
        axes.set(xlabel="Labels of the shots, first to last", ylabel=f"Predicted {one} (%)")
        axes.set(title=name, ylim=(0, 100))

    caption = f"{marks[0]} is {zero} and {marks[1]} is {one}. Half of the items are {one}."
    return Plot(f"Patterns of labels: {name}", caption, [draw], (10, 3.4))
