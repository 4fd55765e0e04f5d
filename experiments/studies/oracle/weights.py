"""Compares the content-free W with the oracle's: class by class, along a line, and across seeds."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

import calib
from experiments.reporting.accuracy import Block, title
from experiments.reporting.plots import Axes, Plot, colours
from experiments.reporting.section import Section
from experiments.reporting.table import Number, Table, Value, percent
from experiments.results.calibrations import has_weights, item_log_weights, main_log_weights
from experiments.results.cell_result import CellResult, shots_text
from experiments.results.series import Series, has_one_prompt

_METHODS = _CONTENT_FREE, _ORACLE = "contextual", "oracle"
_STRENGTHS = np.arange(41) / 20
_MOST_NAMED_CLASSES = 20


@dataclass(frozen=True)
class _Weights:
    """Both fits of one task at one number of shots, with a cell for each different prompt."""

    series: Series
    cells: Sequence[CellResult]

    @cached_property
    def content_free(self) -> np.ndarray:
        """Log-weights [seeds, classes]."""
        return np.array([main_log_weights(cell, _CONTENT_FREE) for cell in self.cells])

    @cached_property
    def oracle(self) -> np.ndarray:
        return np.array([main_log_weights(cell, _ORACLE) for cell in self.cells])

    @cached_property
    def along_line(self) -> np.ndarray:
        """Accuracies [seeds, strengths] with the content-free log-weights times each strength."""
        curves = []
        for cell, scores in zip(self.cells, self._scores, strict=True):
            log_weights = item_log_weights(cell, _CONTENT_FREE)
            curves.append([_accuracy(*scores, each * log_weights) for each in _STRENGTHS])
        return np.array(curves)

    @property
    def oracle_strength(self) -> float:
        """Where on that line the oracle's log-weights are nearest, by least squares."""
        size = np.square(self.content_free).sum()
        return float((self.oracle * self.content_free).sum() / size) if size else 0.0

    @property
    def transferred(self) -> float | None:
        """The mean accuracy of one seed's oracle W on the scores of another seed."""
        pairs = list(itertools.permutations(range(len(self.cells)), 2))
        found = [_accuracy(*self._scores[target], self.oracle[source]) for source, target in pairs]
        return float(np.mean(found)) if pairs else None

    def accuracy(self, method: str) -> float:
        return float(np.mean([cell.info["metrics"][method]["accuracy"] for cell in self.cells]))

    @cached_property
    def _scores(self) -> list[tuple[np.ndarray, np.ndarray]]:
        return [(cell.logprobs, cell.answers) for cell in self.cells]


def add_to(section: Section, block: Block) -> None:
    found = [weights for series in block if (weights := _weights_of(series))]
    if not found:
        return
    name = title(block[0])
    section.tables.append(_summary(name, found))
    section.details.append(_by_class(name, found))
    scatter = (
        "Each dot is one class under one seed's shots. Log-weights are centred over the classes. "
        "On the diagonal, the content-free inputs give the oracle's weight."
    )
    line = (
        "Accuracy with the content-free log-weights times a strength: 0 is no calibration and 1 is "
        "contextual. Thin lines are seeds. The oracle is marked at its accuracy, above the point "
        "of the line that is nearest to its log-weights."
    )
    section.plots += [
        Plot(f"{name}: both W", scatter, [partial(_draw_scatter, each) for each in found]),
        Plot(f"{name}: strength of W", line, [partial(_draw_line, each) for each in found]),
    ]


def _weights_of(series: Series) -> _Weights | None:
    cells = [cell for cell in series.cells if all(has_weights(cell, name) for name in _METHODS)]
    if series.is_group or not cells:
        return None
    return _Weights(series, cells[:1] if has_one_prompt(series) else cells)


def _accuracy(logprobs: np.ndarray, answers: np.ndarray, log_weights: np.ndarray) -> float:
    return float(np.mean(calib.predict(logprobs + log_weights) == answers))


def _correlation(first: np.ndarray, second: np.ndarray) -> Number | None:
    """Blank for fewer than three values, since any two lie on a line."""
    if first.size < 3 or not (np.ptp(first) and np.ptp(second)):
        return None
    return Number(np.corrcoef(first.ravel(), second.ravel())[0, 1], "z.2f")


def _summary(name: str, found: Sequence[_Weights]) -> Table:
    rows: list[dict[str, Value]] = []
    for each in found:
        mean_curve, transferred = each.along_line.mean(0), each.transferred
        rows.append(
            {
                "shots": each.series.info["shots"],
                "correlation": _correlation(each.content_free, each.oracle),
                "none": percent(each.accuracy("none")),
                "contextual": percent(each.accuracy(_CONTENT_FREE)),
                "best strength": Number(_STRENGTHS[mean_curve.argmax()], ".2f"),
                "at that strength": percent(mean_curve.max()),
                "transferred oracle": None if transferred is None else percent(transferred),
                "oracle": percent(each.accuracy(_ORACLE)),
            }
        )
    notes = [
        "The correlation is Pearson's, between the content-free and the oracle's log-weights, over "
        "all classes and seeds. Strength multiplies the content-free log-weights, from 0 to 2.",
        "Transferred oracle applies one seed's oracle W to another seed's prompt, over all pairs. "
        "Like the best strength, it has seen the labels of these items.",
    ]
    return Table.of(f"Content-free and oracle W: {name}", rows, notes)


def _by_class(name: str, found: Sequence[_Weights]) -> Table:
    rows: list[dict[str, Value]] = [
        {
            "shots": each.series.info["shots"],
            "class": label,
            "content-free": Number(content_free.mean(), "+z.2f"),
            "content-free sd": Number(content_free.std(), ".2f"),
            "oracle": Number(oracle.mean(), "+z.2f"),
            "oracle sd": Number(oracle.std(), ".2f"),
            "correlation": _correlation(content_free, oracle),
        }
        for each in found
        for label, content_free, oracle in zip(
            each.series.labels, each.content_free.T, each.oracle.T, strict=True
        )
    ]
    note = "Means, standard deviations and correlations are over seeds."
    return Table.of(f"Log-weights by class: {name}", rows, [note])


def _draw_scatter(weights: _Weights, axes: Axes) -> None:
    from matplotlib import colormaps

    labels = weights.series.labels
    palette = colormaps["tab10" if len(labels) <= 10 else "tab20"]
    for number, label in enumerate(labels):
        # Matplotlib leaves a label out of the legend if it starts with an underscore.
        shown = f"class {label}" if len(labels) <= _MOST_NAMED_CLASSES else None
        points = weights.content_free[:, number], weights.oracle[:, number]
        axes.scatter(*points, s=18, color=palette(number % palette.N), label=shown)
    axes.axline((0, 0), slope=1, color="#cccccc", linewidth=1, zorder=0)
    correlation = _correlation(weights.content_free, weights.oracle)
    heading = shots_text(weights.series.info["shots"])
    axes.set_title(f"{heading}, r = {correlation.value:.2f}" if correlation else heading)
    axes.set(xlabel="Content-free log-weight", ylabel="Oracle log-weight")


def _draw_line(weights: _Weights, axes: Axes) -> None:
    colour, curves = colours(["none", *_METHODS]), 100 * weights.along_line
    axes.plot(_STRENGTHS, curves.T, color=colour[_CONTENT_FREE], alpha=0.25, linewidth=0.7)
    axes.plot(_STRENGTHS, curves.mean(0), color=colour[_CONTENT_FREE], label="mean over seeds")
    axes.axhline(100 * weights.accuracy(_ORACLE), color=colour[_ORACLE], linestyle=":", linewidth=1)
    marks = [("none", 0, "s"), (_CONTENT_FREE, 1, "o"), (_ORACLE, weights.oracle_strength, "*")]
    for method, strength, marker in marks:
        height, size = 100 * weights.accuracy(method), 10 if marker == "*" else 6
        axes.plot(strength, height, marker, label=method, color=colour[method], markersize=size)
    axes.set_title(shots_text(weights.series.info["shots"]))
    axes.set(xlabel="Strength of the content-free W", ylabel="Accuracy (%)")
