"""For two classes: how the pattern of the shots' labels moves predictions on balanced items."""

import dataclasses
import itertools
import logging
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from data.prompting.sampling import draw_items
from experiments.cells.cell import Cell
from experiments.errors import RunError
from experiments.reporting import plots
from experiments.reporting.accuracy import method_notes, title
from experiments.reporting.section import Plot, Section
from experiments.results.series import Series, grouped, setting
from experiments.studies.study import applicable
from experiments.table import Table, Value, percent, points

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_VARIANT = "labels "
_MOST_SHOTS = 6
_log = logging.getLogger("tare")


def cells(usual: Sequence[Cell]) -> list[Cell]:
    fitting = [c for c in usual if len(c.dataset.task.classes or ()) == 2 and c.demo_indices]
    if any(len(cell.demo_indices) > _MOST_SHOTS for cell in fitting):
        _log.warning(
            "Patterns of labels are too many above %d shots, and are left out.", _MOST_SHOTS
        )
    return [own for c in fitting if len(c.demo_indices) <= _MOST_SHOTS for own in _patterns_of(c)]


def _patterns_of(cell: Cell) -> list[Cell]:
    """A cell for each pattern. Each place has one shot of each class, and the pattern picks one."""
    dataset, shots = cell.dataset, len(cell.demo_indices)
    order = np.random.RandomState(cell.seed).permutation(len(dataset.train)).tolist()
    drawn = [[row for row in order if dataset.train[row].answer == c][:shots] for c in (0, 1)]
    taken = {*drawn[0], *drawn[1]} if dataset.shares_rows else set()
    rows = [row for row in draw_items(dataset, len(dataset.test)) if row not in taken]
    by_class = [[row for row in rows if dataset.test[row].answer == c] for c in (0, 1)]
    each = min(*map(len, by_class), (cell.limit or len(rows)) // 2)
    if not each or min(map(len, drawn)) < shots:
        raise RunError(
            f"{dataset.task.name} needs {shots} training rows and a test row of each class for "
            "the patterns of labels. Lower --shots, or raise --limit."
        )
    return [
        dataclasses.replace(
            cell,
            demo_indices=tuple(drawn[answer][place] for place, answer in enumerate(pattern)),
            test_indices=tuple(sorted(by_class[0][:each] + by_class[1][:each])),
            variant=_VARIANT + "".join(map(str, pattern)),
        )
        for pattern in itertools.product((0, 1), repeat=shots)
    ]


def _pattern(series: Series) -> str:
    return str(series.info["variant"]).removeprefix(_VARIANT)


def _shares(patterns: Sequence[Series], method: str) -> np.ndarray:
    """For each pattern, the share of items on which the second class is predicted."""
    second = patterns[0].labels[1]
    predictions = ([r["predictions"][method] for r in one.records(method)] for one in patterns)
    return np.array([np.mean([p == second for p in predicted]) for predicted in predictions])


class Effects(NamedTuple):
    """The share of predictions of the second class, and its rise when each shot has that class."""

    share: float
    by_place: np.ndarray

    @property
    def majority(self) -> float:
        return float(self.by_place.mean())

    @property
    def recency(self) -> float:
        return float(self.by_place[-1] - self.by_place[0])


def effects(patterns: Sequence[Series], method: str) -> Effects:
    design = np.array([[1, *map(int, _pattern(one))] for one in patterns])
    shares = _shares(patterns, method)
    return Effects(float(shares.mean()), np.linalg.lstsq(design, shares, rcond=None)[0][1:])


def families(series: Sequence[Series]) -> list[list[Series]]:
    """The series that differ only in their pattern, from all of one class to all of the other."""
    found = [s for s in series if s.info["variant"].startswith(_VARIANT) and len(s.members) == 1]
    return [
        sorted(same, key=lambda one: (_pattern(one).count("1"), _pattern(one)))
        for same in grouped(found, lambda one: setting(one, "variant")).values()
    ]


def _table(name: str, patterns: Sequence[Series]) -> Table:
    rows: list[list[Value]] = []
    for method, consumes in applicable(patterns).items():
        own = effects(patterns, method)
        rises = map(points, [*own.by_place, own.majority, own.recency])
        rows.append([method, consumes, percent(own.share), *rises])
    second = patterns[0].labels[1]
    places = [f"shot {place + 1}" for place in range(patterns[0].info["shots"])]
    note = (
        f"Points by which predictions of {second} rise, on balanced items, when that shot is "
        f"{second}. Majority is their mean; recency is the last less the first."
    )
    columns = ["method", "uses", f"% {second}", *places, "majority", "recency"]
    return Table(f"Majority and recency: {name}", columns, rows, [note, *method_notes(patterns)])


def _plot(name: str, patterns: Sequence[Series]) -> Plot:
    first, second = patterns[0].labels
    marks = (first[0], second[0]) if first[0] != second[0] else ("0", "1")

    def draw(figure: "Figure") -> None:
        (axes,) = plots.panels(figure, 1, size=(10, 3.4))
        methods = [m for m in plots.plotted_methods(patterns) if m in applicable(patterns)]
        width, places = 0.8 / len(methods), np.arange(len(patterns))
        for number, (method, ink) in enumerate(plots.colours(methods).items()):
            left = places - 0.4 + width * (number + 0.5)
            shares = 100 * _shares(patterns, method)
            axes.bar(left, shares, width, color=ink, label=method)
        names = ["".join(marks[int(digit)] for digit in _pattern(one)) for one in patterns]
        axes.set_xticks(places, names, rotation=90 * (len(names) > 16))
        axes.axhline(50, color="black", linewidth=0.8)
        axes.set(xlabel="Labels of the shots, first to last", ylabel=f"Predicted {second} (%)")
        axes.set(title=name, ylim=(0, 100))
        plots.shared_legend(figure)

    caption = f"{marks[0]} is {first} and {marks[1]} is {second}. Half of the items are {second}."
    return Plot(f"Patterns of labels: {name}", caption, draw)


def add_to(section: Section, series: Sequence[Series]) -> None:
    for patterns in families(series):
        name = f"{title(patterns[0], 'variant')}, {patterns[0].info['shots']}-shot"
        section.tables.append(_table(name, patterns))
        section.plots.append(_plot(name, patterns))
