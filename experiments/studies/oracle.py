"""`tare study oracle`: how close calibration comes to weights fitted on the test labels.

It also compares the content-free W with the oracle's: by class, along a line, and across seeds.
"""

import itertools
from collections.abc import Sequence
from functools import partial

import numpy as np

import calib
from calib.agreement import correlation_interval, share_interval
from calib.intervals import Interval
from experiments.errors import RunError
from experiments.evaluate.methods.builtin import resolve
from experiments.reporting.columns import ACCURACY_COLUMNS, INTERVAL_COLUMNS, accuracy_values
from experiments.reporting.notes import method_notes
from experiments.reporting.plots import Axes, Plot, colours
from experiments.reporting.section import Section
from experiments.reporting.table import Number, Table, Value, percent
from experiments.results.cell_result import CellResult
from experiments.results.grouping import Frame, Row, first, rows, split
from experiments.results.pairing import baseline, paired
from experiments.results.subsets import by_shots, conditions, scored, without_variants
from experiments.results.titles import shots_text, title
from experiments.spec.cell import Cell
from experiments.spec.options import Spec
from experiments.studies.common import numbers
from experiments.studies.study import Facts, Pairs, Study, StudyPlan

_HELD_OUT = "oracle-heldout"
_MARKERS = {"none": "s", "contextual": "o", "oracle": "*"}
_STRENGTHS = np.arange(41) / 20
_MOST_NAMED_CLASSES = 20


def plan(spec: Spec, cells: list[Cell]) -> StudyPlan:
    if generated := [c.dataset.task.name for c in cells if c.dataset.task.generation]:
        raise RunError(f"The oracle needs classes, but {generated[0]} has none. Leave it out.")
    return StudyPlan(cells, methods=resolve(["contextual", _HELD_OUT, "oracle"]))


def _share_of_gap(row: Row, held_out: Row | None) -> Interval | None:
    if held_out is None or row.method in ("none", _HELD_OUT):
        return None
    found = paired(baseline(row), row, held_out)
    return share_interval(found[0], found[1], found[2], row.weights) if found else None


def _gap_table(name: str, scores: Frame) -> Table:
    lines: list[list[Value]] = []
    for same in split(scored(scores), "condition"):
        by_method = {row.method: row for row in rows(same)}
        base = by_method["none"]
        overflowing = sum(cell.info["items_with_dropped_shots"] for cell in base.cells)
        share = overflowing / sum(cell.info["size"] for cell in base.cells)
        prompts = [base.shots, Number(base.mean_shots_kept), percent(share)]
        for row in by_method.values():
            share_of_gap = _share_of_gap(row, by_method.get(_HELD_OUT))
            closed = numbers(share_of_gap, "z.0f", scale=100)
            lines.append([*prompts, row.method, row.uses, *accuracy_values(row), *closed])
    columns = ["shots", "kept", "% overflow", "method", "uses", *ACCURACY_COLUMNS]
    columns += ["% of gap", *INTERVAL_COLUMNS]
    notes = [
        "Accuracy is in %. Kept is the mean number of shots that fit the context window, "
        "and '% overflow' is the share of prompts that lost some.",
        "'% of gap' is the method's gain over no calibration, as a share of the gain of "
        f"{_HELD_OUT}. It is blank unless the 95% interval of that gain lies above zero.",
    ]
    return Table(f"Oracle: {name}", columns, lines, notes + method_notes(scores))


def _has_weights(cell: CellResult) -> bool:
    """Whether both methods predict the argmax of `cell.logprobs` plus stored log-weights."""
    if "tokens" in next(cell.stream()) or cell.info.get("items_with_unlisted_labels"):
        return False
    fits = [cell.info.get("calibrations", {}).get(name) for name in ("contextual", "oracle")]
    return all(fit and all("log_weights" in entry for entry in fit) for fit in fits)


def _log_weights(cells: Sequence[CellResult], method: str) -> np.ndarray:
    """Those of most items, [seeds, classes]. They are centred, because only ratios count."""
    found = np.array([cell.info["calibrations"][method][0]["log_weights"] for cell in cells])
    return np.asarray(found - found.mean(1, keepdims=True))


def _content_free_by_item(cell: CellResult) -> np.ndarray:
    """Each item's log-weights [items, classes]. They are zero where the method did not apply."""
    entries = cell.info["calibrations"]["contextual"]
    by_row = {row: entry for entry in entries for row in entry.get("rows", ())}
    by_kept = {entry["shots_kept"]: entry for entry in entries if "rows" not in entry}
    found = (by_row.get(r["index"]) or by_kept.get(r["shots_kept"]) for r in cell.stream())
    unweighted = [0.0] * len(entries[0]["log_weights"])
    return np.array([entry["log_weights"] if entry else unweighted for entry in found])


def _accuracies(cell: CellResult, candidates: Sequence[np.ndarray]) -> list[float]:
    """Returns the cell's accuracy with each of these log-weights."""
    logprobs, answers = cell.logprobs, cell.answers
    return [float(np.mean(calib.predict(logprobs + each) == answers)) for each in candidates]


class _Fits:
    """Both W of one task at one number of shots, from a cell for each different prompt."""

    def __init__(self, task: Row, cells: Sequence[CellResult]) -> None:
        self.shots, self.labels = task.shots, task.labels
        self.content_free = _log_weights(cells, "contextual")
        self.oracle = _log_weights(cells, "oracle")
        self.correlation = correlation_interval(self.content_free, self.oracle)
        metrics = [cell.info["metrics"] for cell in cells]
        self.accuracy = {m: float(np.mean([of[m]["accuracy"] for of in metrics])) for m in _MARKERS}
        # Accuracies [seeds, strengths], with the content-free log-weights times each strength.
        scaled = (np.multiply.outer(_STRENGTHS, _content_free_by_item(cell)) for cell in cells)
        self.along_line = np.array(list(map(_accuracies, cells, scaled)))
        # Accuracies of each seed's oracle W on the scores of each other seed.
        crossed = [_accuracies(cell, list(self.oracle)) for cell in cells]
        others = [crossed[b][a] for a, b in itertools.permutations(range(len(cells)), 2)]
        self.transferred = percent(float(np.mean(others))) if others else None


def _summary(name: str, found: Sequence[_Fits]) -> Table:
    lines: list[list[Value]] = []
    for fits in found:
        curve, (none, contextual, oracle) = fits.along_line.mean(0), fits.accuracy.values()
        best = [Number(_STRENGTHS[curve.argmax()], ".2f"), percent(curve.max())]
        values = [percent(none), percent(contextual), *best, fits.transferred, percent(oracle)]
        lines.append([fits.shots, *numbers(fits.correlation, "z.2f"), *values])
    columns = ["shots", "correlation", *INTERVAL_COLUMNS, "none", "contextual", "best strength"]
    columns += ["at that strength", "transferred oracle", "oracle"]
    notes = [
        "The correlation is Pearson's, between the content-free and the oracle's log-weights, over "
        "all classes and seeds. Its interval covers the choice of shots, and needs four sets of "
        "them. Strength multiplies the content-free log-weights, from 0 to 2.",
        "Transferred oracle applies one seed's oracle W to another seed's prompt, over all pairs. "
        "Like the best strength, it has seen the labels of test items.",
    ]
    return Table(f"Content-free and oracle W: {name}", columns, lines, notes)


def _by_class(name: str, found: Sequence[_Fits]) -> Table:
    def spread(values: np.ndarray) -> list[Value]:
        return [Number(values.mean(), "+z.2f"), Number(values.std(), ".2f")]

    lines: list[list[Value]] = [
        [fits.shots, label, *spread(x), *spread(y), *numbers(correlation_interval(x, y), "z.2f")]
        for fits in found
        for label, x, y in zip(fits.labels, fits.content_free.T, fits.oracle.T, strict=True)
    ]
    columns = ["shots", "class", "content-free", "content-free sd", "oracle", "oracle sd"]
    columns += ["correlation", *INTERVAL_COLUMNS]
    note = "Means, standard deviations and correlations are over seeds."
    return Table(f"Log-weights by class: {name}", columns, lines, [note])


def _draw_scatter(fits: _Fits, axes: Axes) -> None:
    from matplotlib import colormaps

    palette = colormaps["tab10" if len(fits.labels) <= 10 else "tab20"]
    for number, label in enumerate(fits.labels):
        # Matplotlib leaves a label out of the legend if it starts with an underscore.
        shown = f"class {label}" if len(fits.labels) <= _MOST_NAMED_CLASSES else None
        points = fits.content_free[:, number], fits.oracle[:, number]
        axes.scatter(*points, s=18, color=palette(number % palette.N), label=shown)
    axes.axline((0, 0), slope=1, color="#cccccc", linewidth=1, zorder=0)
    r = f", r = {fits.correlation.mean:.2f}" if fits.correlation else ""
    axes.set_title(shots_text(fits.shots) + r)
    axes.set(xlabel="Content-free log-weight", ylabel="Oracle log-weight")


def _draw_line(fits: _Fits, axes: Axes) -> None:
    colour, curves = colours(_MARKERS), 100 * fits.along_line
    axes.plot(_STRENGTHS, curves.T, color=colour["contextual"], alpha=0.25, linewidth=0.7)
    axes.plot(_STRENGTHS, curves.mean(0), color=colour["contextual"], label="mean over seeds")
    axes.axhline(100 * fits.accuracy["oracle"], color=colour["oracle"], linestyle=":", linewidth=1)
    # The strength at which the log-weights are nearest to the oracle's, by least squares.
    nearest = (fits.oracle * fits.content_free).sum() / (np.square(fits.content_free).sum() or 1)
    for (method, marker), strength in zip(_MARKERS.items(), (0, 1, nearest), strict=True):
        height, size = 100 * fits.accuracy[method], 10 if marker == "*" else 6
        axes.plot(strength, height, marker, label=method, color=colour[method], markersize=size)
    axes.set_title(shots_text(fits.shots))
    axes.set(xlabel="Strength of the content-free W", ylabel="Accuracy (%)")


def _plots(name: str, found: Sequence[_Fits]) -> list[Plot]:
    scatter = (
        "Each dot is one class under one seed's shots. Log-weights are centred over the classes. "
        "On the diagonal, the content-free inputs give the oracle's weight."
    )
    line = (
        "Accuracy with the content-free log-weights times a strength: 0 is no calibration and 1 is "
        "contextual. Thin lines are seeds. The oracle is marked at its accuracy, above the point "
        "of the line that is nearest to its log-weights."
    )
    return [
        Plot(f"{name}: both W", scatter, [partial(_draw_scatter, fits) for fits in found]),
        Plot(f"{name}: strength of W", line, [partial(_draw_line, fits) for fits in found]),
    ]


def section(scores: Frame, facts: Facts, compare: Pairs) -> Section:
    result = Section("Content-free calibration and the oracle")
    having_oracle = scores.condition[scores.has_result & (scores.method == "oracle")]
    for block in by_shots(without_variants(scores[scores.condition.isin(having_oracle)])):
        name = title(first(block))
        result.tables.append(_gap_table(name, block))
        found = [
            _Fits(task, cells[:1] if task.has_one_prompt else cells)
            for task in conditions(block[~block.is_group])
            if (cells := list(filter(_has_weights, task.cells)))
        ]
        if found:
            result.tables.append(_summary(name, found))
            result.details.append(_by_class(name, found))
            result.plots += _plots(name, found)
    return result


STUDY = Study(
    defaults={"task": "agnews", "shots": (0, 1, 4, 8, 16)},
    needs_shared_answers=True,
    plan=plan,
    section=section,
)
