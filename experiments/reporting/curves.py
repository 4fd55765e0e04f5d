"""Curves of accuracy and of the right answer's probability, against training step and size."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from calib.intervals import Interval
from experiments.reporting.columns import INTERVAL_COLUMNS, interval_values
from experiments.reporting.figures import plotted_methods
from experiments.reporting.options import Run
from experiments.reporting.plots import Axes, Plot, side_by_side
from experiments.reporting.section import Section
from experiments.reporting.table import Table, Value, percent
from experiments.results.grouping import Frame, Row, first, grouped, rows, split
from experiments.results.pairing import difference, interval
from experiments.results.right_probability import RIGHT_PROBABILITY
from experiments.results.subsets import alike_but_for, headline, scored, without_variants
from experiments.results.titles import Named, model_label, qualifiers, settings, shots_text, step_of

_METRICS = {"accuracy": "Accuracy", RIGHT_PROBABILITY: "Probability of the right answer"}
_LEAST_SIZE_RATIO = 1.1
"""Models that differ by less, as one does from its adapted copy, make no curve of size."""
_BAR_INCHES = 0.025
_CHANGE = "the change from the point before, on the same shots and items"


class Point(NamedTuple):
    row: Row
    value: Interval
    change: Interval | None


class Curve(NamedTuple):
    """One metric of conditions that differ only in their model, with a line for each method."""

    name: str
    task: Row
    axis: str
    metric: str
    lines: dict[str, list[Point]]


def at_last_checkpoints(results: Run) -> Run:
    """Leaves out the earlier checkpoints of each model, which the curves show."""
    earlier = set()
    answered = [cell for cell in results.cells if cell.info["kind"] != "documents"]
    for same in grouped(answered, lambda cell: (_series(cell.info), cell.info["task"])).values():
        last = max(step_of(cell.info) or 0 for cell in same)
        earlier |= {cell for cell in same if step_of(cell.info) not in (None, last)}
    kept = [cell for cell in results.cells if cell not in earlier]
    return replace(results, cells=kept) if earlier else results


def step_tables(scores: Frame) -> list[Table]:
    return [_table(curve) for metric in _METRICS for curve in _curves(scores, "step", metric)]


def curve_sections(scores: Frame, latest: Frame) -> list[Section]:
    """Returns one section, or none. `latest` are the scores `at_last_checkpoints`."""
    section = Section("Curves")
    if len(latest) < len(scores):
        section.text = ["The rest of this report shows only each model's last checkpoint."]
    for axis, shown in [("step", scores), ("parameters", latest)]:
        for metric in _METRICS:
            if curves := list(_curves(shown, axis, metric)):
                section.plots.append(_plot(curves))
                section.details += map(_table, curves)
    return [section] if section.plots else []


def _series(named: Named) -> str:
    return re.sub(r"@step\d\S*", "", model_label(named))


def _curves(scores: Frame, axis: str, metric: str) -> Iterator[Curve]:
    known = scored(headline(without_variants(scores))).dropna(subset=[axis, metric])
    known = known.assign(
        series=[_series(row) if axis == "step" else "" for row in rows(known)],
        tasks=[tuple(dict.fromkeys(c.info["task"] for c in cells)) for cells in known.cells],
    )
    for alike in alike_but_for(known, "model"):
        for same in split(alike.sort_values(axis, kind="stable"), "series", "tasks"):
            if same[axis].max() <= same[axis].min() * (1 if axis == "step" else _LEAST_SIZE_RATIO):
                continue
            task = first(same)
            name = f"{task.task} on {task.series}" if task.series else task.task
            details = [shots_text(task.shots), *qualifiers(task, "told_apart_by"), *settings(task)]
            lines = {m: _points(same[same.method == m], metric) for m in plotted_methods(same)}
            yield Curve(", ".join([name, *details]), task, axis, metric, lines)


def _points(scores: Frame, metric: str) -> list[Point]:
    line = [Row(row, metric=metric) for row in rows(scores)]
    changes = [None, *map(difference, line, line[1:])]
    return list(map(Point, line, map(interval, line), changes))


def _table(curve: Curve) -> Table:
    keys = ["step"] if curve.axis == "step" else ["model_label", "parameters"]
    lines: list[list[Value]] = [
        [method, *(row[key] for key in keys), *map(percent, value), *interval_values(change)]
        for method, points in curve.lines.items()
        for row, value, change in points
    ]
    columns = ["method", *(key.removesuffix("_label") for key in keys)]
    columns += [curve.metric.replace("_", " "), *INTERVAL_COLUMNS]
    columns += ["change", "change low", "change high"]
    note = f"Values are in %. The last three columns give {_CHANGE}."
    return Table(f"{_METRICS[curve.metric]} by {curve.axis}: {curve.name}", columns, lines, [note])


def _plot(curves: Sequence[Curve]) -> Plot:
    caption = (
        f"A band is the 95% interval of the value. A bar is that of {_CHANGE}: if it does not "
        "reach that point's level, the change is unlikely to be luck."
    )
    panels = [partial(_draw, curve, curves) for curve in curves]
    name = f"{_METRICS[curves[0].metric]} by {curves[0].axis}"
    return Plot(name, caption, panels, most_columns=2 if len(curves) == 4 else 3)


def _draw(curve: Curve, curves: Sequence[Curve], axes: Axes) -> None:
    from matplotlib.transforms import ScaledTranslation  # Matplotlib is slow to import

    for method, colour, inches in side_by_side(curve.lines, _BAR_INCHES * len(curve.lines)):
        points = curve.lines[method]
        places = [point.row[curve.axis] for point in points]
        means, *band = 100 * np.array([point.value for point in points]).T
        changes, *ends = 100 * np.array([point.change or [np.nan] * 3 for point in points]).T
        shifted = axes.transData + ScaledTranslation(inches, 0, axes.figure.dpi_scale_trans)
        axes.fill_between(places, *band, color=colour, alpha=0.13, linewidth=0)
        axes.plot(places, means, "o-", markersize=3, color=colour, label=method, transform=shifted)
        lows, highs = np.clip(means - changes + ends, 0, 100)
        axes.vlines(places, lows, highs, colour, linewidth=0.8, transform=shifted)
    if curve.task.chance:
        axes.axhline(100 * curve.task.chance, color="#999999", linestyle=":", label="chance")
    _scale(curve, axes)
    # One scale for a task's panels, so that its models and prompts can be compared by eye.
    lines = [line for c in curves if c.task.task == curve.task.task for line in c.lines.values()]
    axes.update_datalim([(places[0], 100 * y) for line in lines for p in line for y in p.value])
    axes.autoscale_view()
    axes.set(title=curve.name, xlabel=curve.axis.title(), ylabel=f"{_METRICS[curve.metric]} (%)")


def _scale(curve: Curve, axes: Axes) -> None:
    from matplotlib.ticker import EngFormatter, LogLocator

    at = {row[curve.axis]: row for line in curve.lines.values() for row, _, _ in line}
    if curve.axis == "parameters":
        axes.set_xscale("log")
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if max(at) < 50 * min(at) else (1,)))
        for size, row in at.items():
            name, bottom = row.model.rpartition("/")[2], axes.get_xaxis_transform()
            axes.text(size, 0.02, name, transform=bottom, rotation=90, ha="center", fontsize=7)
    elif np.median(list(at)) < max(at) / 5:  # checkpoints at doubling steps, such as Pythia's
        axes.set_xscale("symlog", linthresh=10)
    axes.xaxis.set_major_formatter(
        lambda x, _: EngFormatter(sep="").format_eng(x).replace("G", "B")
    )
    axes.minorticks_off()
