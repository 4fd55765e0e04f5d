"""The figures that every report has."""

import functools
import math
import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from calib.intervals import Interval
from calib.metrics import confusion, reliability
from data.files.text import UNSPACED
from experiments.evaluate.methods.method import SINGLE_PROBE
from experiments.reporting.plots import Axes, Plot, colours, method_label, model_colours
from experiments.results.cell_result import CellResult
from experiments.results.consumes import EVALUATED_LABELS, LABELS
from experiments.results.frames import item_frame
from experiments.results.grouping import Frame, Row, distinct, first, grouped, rows, split
from experiments.results.pairing import interval, shots_sd
from experiments.results.subsets import alike_but_for, methods_in_all, methods_in_any, scored
from experiments.results.titles import qualifiers, settings, shots_text, title

_MOST_BANDS = 6
_MOST_COLUMNS = 4
_FEWEST_FOR_HISTOGRAM = 6
_MOST_DRAWN_LABELS = 30


class _Curve(NamedTuple):
    label: str
    colour: str
    style: str
    points: dict[int, Interval]
    """By the number of shots."""


def plotted_methods(scores: Frame) -> dict[str, str]:
    """Returns the data that each method uses. A study's single probes have their own figure."""
    return {m: use for m, use in methods_in_any(scores).items() if not m.startswith(SINGLE_PROBE)}


def plotted_in_all(scores: Frame) -> list[str]:
    return [method for method in plotted_methods(scores) if method in methods_in_all(scores)]


def draw_spread_over_formats(axes: Axes, scores: Frame) -> None:
    def band(formats: Frame) -> Interval:
        mean, sd = formats.accuracy.mean(), formats.accuracy.std(ddof=0)
        return Interval(mean, mean - sd, mean + sd)

    curves = _method_curves(scores, plotted_methods(scores), band)
    _draw(axes, first(scores), curves, "± 1 sd over formats")


def _method_curves(
    scores: Frame, methods: Mapping[str, str], measure: Callable[[Frame], Interval]
) -> list[_Curve]:
    complete = [(same, methods_in_all(same)) for same in split(scores, "shots")]
    curves = []
    for method, colour in colours(methods).items():
        found = (same[same.method == method] for same, having in complete if method in having)
        points = {first(same).shots: measure(same) for same in found}
        style = {EVALUATED_LABELS: ":", LABELS: "--"}.get(methods[method], "-")
        curves.append(_Curve(method, colour, style, points))
    return curves


def _draw(axes: Axes, task: Row, curves: Sequence[_Curve], band_label: str) -> None:
    """With one number of shots, or too many curves for bands, they get bars side by side."""
    counts = sorted({shots for curve in curves for shots in curve.points})
    has_bands = len(counts) > 1 and len(curves) <= _MOST_BANDS
    width = 0 if has_bands else 0.6 * min(np.diff(counts), default=1)
    for number, (label, colour, style, points) in enumerate(curves):
        if not points:
            continue
        places = np.add(sorted(points), width * ((number + 0.5) / len(curves) - 0.5))
        means, *band = 100 * np.array([points[shots] for shots in sorted(points)]).T
        axes.plot(places, means, style, marker="o", markersize=3.5, color=colour, label=label)
        if has_bands and len(points) > 1:
            axes.fill_between(places, *band, color=colour, alpha=0.13, linewidth=0)
        else:
            axes.vlines(places, *band, color=colour, linewidth=0.8)
    if has_bands:
        axes.fill_between([], [], [], color="black", alpha=0.13, linewidth=0, label=band_label)
    else:
        axes.plot([], [], "|", color="black", markersize=9, label=band_label)
    if len(counts) == 1:
        axes.set_xlim(counts[0] - 0.5, counts[0] + 0.5)
    _draw_baselines(axes, task)
    axes.set(xlabel="Shots", ylabel="Accuracy (%)", xticks=counts)


def _draw_baselines(axes: Axes, task: Row) -> None:
    style: dict[str, Any] = {"color": "#999999", "linewidth": 0.9, "zorder": 0}
    if task.chance:
        axes.axhline(100 * task.chance, linestyle=":", label="chance", **style)
    if task.labels and not task.is_group:
        axes.axhline(100 * task.majority, linestyle="-.", label="majority class", **style)


def shots_plot(scores: Frame) -> Plot:
    """A panel has a curve for each method, or, if there are several models, for each of those."""
    methods, models = plotted_methods(scores), model_colours(distinct(scores, "model_label"))
    drawn = scored(scores[scores.method.isin(list(methods))])
    panels: list[tuple[str, Row, list[_Curve]]] = []
    for same in alike_but_for(drawn, "shots", "model"):
        task = first(same)
        if len(models) == 1:
            curves = _method_curves(same, methods, lambda point: interval(first(point)))
            panels.append((title(task), task, curves))
            continue
        for method, found in grouped(rows(same), lambda row: row.method).items():
            curves = [
                _Curve(model, models[model], "-", {row.shots: interval(row) for row in own})
                for model, own in grouped(found, lambda row: row.model_label).items()
            ]
            name = [task.task, *qualifiers(task), *settings(task, "chat", "endpoint"), method]
            panels.append((", ".join(name), task, curves))

    def draw(name: str, task: Row, curves: list[_Curve], axes: Axes) -> None:
        _draw(axes, task, curves, "95% interval")
        axes.set_title(name)
        # One scale for a task's panels, so that they can be compared by eye.
        alike = (curve for _, other, each in panels if other.task == task.task for curve in each)
        ends = [end for curve in alike for point in curve.points.values() for end in point]
        axes.update_datalim([(task.shots, 100 * end) for end in (min(ends), max(ends))])
        axes.autoscale_view()

    caption = "Bands and bars are 95% intervals, which cover the choice of shots and items."
    columns = len(methods) if len(models) > 1 and 1 < len(methods) <= _MOST_COLUMNS else 3
    drawers = [partial(draw, *panel) for panel in panels]
    return Plot("Accuracy by shots", caption, drawers, most_columns=columns)


def spread_plots(scores: Frame) -> list[Plot]:
    """Returns figure 6 of Zhao et al. 2021, if there are enough conditions for a histogram."""
    varied = scored(scores[~scores.has_one_prompt])
    spreads = varied[["condition", "method"]].assign(sd=list(map(shots_sd, rows(varied))))
    table = spreads.pivot(index="condition", columns="method", values="sd")
    changes = {
        method: 100 * (table[method] - table["none"]).dropna()
        for method in plotted_methods(varied)
        if method != "none" and table[method].count() >= _FEWEST_FOR_HISTOGRAM
    }

    def draw(method: str, axes: Axes) -> None:
        reach = max(1, math.ceil(max(values.abs().max() for values in changes.values())))
        values = changes[method]
        axes.hist(values, np.linspace(-reach, reach, 17).tolist(), color=colours(changes)[method])
        axes.axvline(0, color="black", linewidth=0.8)
        axes.set(xlabel="Change in standard deviation (points)", ylabel="Settings")
        axes.set_title(f"{method_label(method)}\nlower in {(values < 0).sum()} of {len(values)}")
        axes.locator_params(axis="y", integer=True)

    caption = (
        "How calibration changes the standard deviation of accuracy due to the shots. A setting is "
        "a task at one number of shots. Left of zero, their choice matters less than before."
    )
    panels = [partial(draw, method) for method in changes]
    return [Plot("Change in spread", caption, panels, most_columns=2)] if panels else []


def class_plots(scores: Frame) -> list[Plot]:
    """Returns the confusion matrices and reliability diagrams of one condition with classes."""
    task, methods = first(scores), plotted_methods(scores)
    shown = [row for row in rows(scores) if row.method in methods]
    name = f"{title(task)}, {shots_text(task.shots)}"
    plots = [_reliability_plot(name, shown)]
    if len(task.labels) <= _MOST_DRAWN_LABELS:
        plots.insert(0, _confusion_plot(name, task.labels, shown))
    return plots


def _confusion_plot(name: str, labels: Sequence[str], shown: Sequence[Row]) -> Plot:
    ticks = labels
    caption = "Counts are summed over seeds. The shade shows a count's share of its row."
    if re.search(f"[{UNSPACED}]", "".join(labels)):  # Matplotlib's font lacks these characters.
        ticks = [str(number) for number in range(1, len(labels) + 1)]
        caption += f" Classes: {', '.join(map(' '.join, zip(ticks, labels, strict=True)))}."

    def draw(score: Row, axes: Axes) -> None:
        items, numbers = _choices(score), {label: i for i, label in enumerate(labels)}
        counts = confusion(items.answer.map(numbers), items.prediction.map(numbers), len(labels))
        shares = counts / np.maximum(counts.sum(1, keepdims=True), 1)
        axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
        for row, column in zip(*np.nonzero(counts), strict=True):
            colour = "white" if shares[row, column] > 0.55 else "black"
            text = str(counts[row, column])
            axes.text(column, row, text, ha="center", va="center", color=colour, fontsize=7)
        axes.set_xticks(range(len(labels)), ticks, rotation=45, ha="right")
        axes.set_yticks(range(len(labels)), ticks)
        axes.set(title=method_label(score.method), xlabel="Predicted", ylabel="Answer")

    side = max(2.6, 1.3 + 0.27 * len(labels))
    panels = [partial(draw, row) for row in shown]
    return Plot(f"{name}: confusion", caption, panels, (side + 0.2, side))


def _reliability_plot(name: str, shown: Sequence[Row]) -> Plot:
    def draw(score: Row, axes: Axes) -> None:
        items, colour = _choices(score), colours([score.method])[score.method]
        is_right = items.answer == items.prediction
        counts, confidence, accuracy = reliability(items.confidence.to_numpy(), is_right.to_numpy())
        axes.plot([0, 1], [0, 1], color="#cccccc", linewidth=1)
        axes.plot(confidence, accuracy, color=colour, linewidth=1)
        axes.scatter(confidence, accuracy, 4 + 80 * counts / counts.sum(), colour, clip_on=False)
        axes.set(xlabel="Confidence", ylabel="Accuracy", xticks=[0, 0.5, 1], yticks=[0, 0.5, 1])
        error = np.average(abs(confidence - accuracy), weights=counts)
        axes.set_title(f"{score.method}\nECE {error:.2f}")
        axes.set_box_aspect(1)

    caption = (
        "The predictions of all seeds, in ten bins of confidence. A larger dot has more items. "
        "On the diagonal, confidence equals accuracy. ECE is the mean gap between the two."
    )
    panels = [partial(draw, row) for row in shown]
    return Plot(f"{name}: reliability", caption, panels, (2.1, 2.2), most_columns=5)


def _choices(score: Row) -> Frame:
    items = _items(tuple(score.cells))
    return items[items.method == score.method]


@functools.lru_cache(maxsize=1)  # the panels of one condition are drawn one after another
def _items(cells: tuple[CellResult, ...]) -> Frame:
    return item_frame(cells)[["method", "answer", "prediction", "confidence"]]
