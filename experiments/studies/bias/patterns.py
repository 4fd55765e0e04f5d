"""Majority-label and recency bias: how the shots' labels shift predictions between two classes."""

import dataclasses
import itertools
import logging
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from calib.intervals import Interval, paired_interval
from data.prompting.sampling import draw_items
from experiments.errors import RunError
from experiments.reporting import plots
from experiments.reporting.accuracy import title
from experiments.reporting.plots import Axes, Plot
from experiments.reporting.section import Section
from experiments.reporting.table import Table, Value, percent, points
from experiments.results.series import (
    Series,
    alike_but_for,
)
from experiments.spec.cell import Cell
from experiments.studies.common import item_measures, method_table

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


def _pattern(series: Series) -> str:
    return series.info["variant"].removeprefix(_VARIANT)


def _shares(patterns: Sequence[Series], method: str) -> np.ndarray:
    """Returns, for each pattern, the share of items on which the second class is predicted."""
    second = patterns[0].labels[1]
    predictions = ([r["predictions"][method] for r in one.records(method)] for one in patterns)
    return np.array([np.mean([p == second for p in predicted]) for predicted in predictions])


class Effects(NamedTuple):
    """How often the second class is predicted, and how much each shot of that class adds."""

    share: float
    by_position: np.ndarray

    @property
    def majority(self) -> float:
        return float(self.by_position.mean())

    @property
    def recency(self) -> float:
        return float(self.by_position[-1] - self.by_position[0])


def effects(patterns: Sequence[Series], method: str) -> Effects:
    """Regresses the share of predictions of the second class on the shots' labels."""
    shares = _shares(patterns, method)
    return Effects(float(shares.mean()), _regression(patterns) @ shares)


def intervals(patterns: Sequence[Series], method: str) -> list[Interval]:
    """Returns majority and recency bias, from the same regression on each item's predictions."""
    second, by_position = patterns[0].labels[1], _regression(patterns)

    def interval(weights: np.ndarray) -> Interval:
        # The exact part of the interval is tighter if it knows how large an effect can be.
        largest = float(weights.clip(0).sum()) or 1
        parts = item_measures(patterns, method, lambda predicted: weights @ (predicted == second))
        scaled = paired_interval(*((part / largest).round(12) for part in parts))
        return Interval(*(largest * value for value in scaled))

    return [interval(by_position.mean(0)), interval(by_position[-1] - by_position[0])]


def _regression(patterns: Sequence[Series]) -> np.ndarray:
    """Returns the least-squares map [shots, patterns] from an outcome to each shot's effect."""
    return np.linalg.pinv(np.array([[1, *map(int, _pattern(one))] for one in patterns]))[1:]


def pattern_sets(series: Sequence[Series]) -> list[list[Series]]:
    """Groups the series that differ only in their pattern, sorted from all 0s to all 1s."""
    found = [one for one in series if one.info["variant"].startswith(_VARIANT) and not one.is_group]
    return [
        sorted(same, key=lambda one: (_pattern(one).count("1"), _pattern(one)))
        for same in alike_but_for(found, "variant")
    ]


def _table(name: str, patterns: Sequence[Series]) -> Table:
    label = patterns[0].labels[1]

    def measure(method: str) -> dict[str, Value]:
        found = effects(patterns, method)
        by_shot = {f"shot {n}": points(rise) for n, rise in enumerate(found.by_position, 1)}
        biases = {"majority": points(found.majority), "recency": points(found.recency)}
        return {f"% {label}": percent(found.share), **by_shot, **biases}

    note = (
        f"Half of the items are {label}. Each shot's column shows how many points more often "
        f"{label} is predicted when that shot is labelled {label}. Majority is the mean of these "
        "effects, and recency is the last minus the first."
    )
    return method_table(f"Majority and recency: {name}", patterns, measure, note)


def _plot(name: str, patterns: Sequence[Series]) -> Plot:
    first, second = patterns[0].labels
    marks = (first[0], second[0]) if first[0] != second[0] else ("0", "1")

    def draw(axes: Axes) -> None:
        methods, ticks = plots.plotted_in_all(patterns), np.arange(len(patterns))
        for method, colour, offset in plots.side_by_side(methods, 0.8):
            shares = 100 * _shares(patterns, method)
            axes.bar(ticks + offset, shares, 0.8 / len(methods), color=colour, label=method)
        names = ["".join(marks[int(digit)] for digit in _pattern(one)) for one in patterns]
        axes.set_xticks(ticks, names, rotation=90 if len(names) > 16 else 0)
        axes.axhline(50, color="black", linewidth=0.8)
        axes.set(xlabel="Labels of the shots, first to last", ylabel=f"Predicted {second} (%)")
        axes.set(title=name, ylim=(0, 100))

    caption = f"{marks[0]} is {first} and {marks[1]} is {second}. Half of the items are {second}."
    return Plot(f"Patterns of labels: {name}", caption, [draw], (10, 3.4))


def add_to(section: Section, series: Sequence[Series]) -> None:
    for patterns in pattern_sets(series):
        name = f"{title(patterns[0], 'variant')}, {patterns[0].info['shots']}-shot"
        section.tables.append(_table(name, patterns))
        section.plots.append(_plot(name, patterns))
