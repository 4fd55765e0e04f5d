"""The figures that every report has."""

import functools
import math
import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from calib.metrics import confusion, reliability
from data.files.text import UNSPACED
from experiments.evaluate.methods.method import SINGLE_PROBE
from experiments.reporting.plots import Axes, Plot, colours, method_label, side_by_side
from experiments.results.cell_result import CellResult
from experiments.results.consumes import EVALUATED_LABELS, LABELS
from experiments.results.frames import item_frame
from experiments.results.grouping import Frame, Row, distinct, first, rows, split
from experiments.results.subsets import methods_in_all, methods_in_any, scored
from experiments.results.titles import shots_text, title

_MOST_BANDS = 6
_FEWEST_FOR_HISTOGRAM = 6
_MOST_DRAWN_LABELS = 30


def plotted_methods(scores: Frame) -> dict[str, str]:
    """Returns the data that each method uses. A study's single probes have their own figure."""
    return {m: use for m, use in methods_in_any(scores).items() if not m.startswith(SINGLE_PROBE)}


def plotted_in_all(scores: Frame) -> list[str]:
    return [method for method in plotted_methods(scores) if method in methods_in_all(scores)]


def draw_curves(
    axes: Axes,
    scores: Frame,
    methods: Mapping[str, str],
    sample: Callable[[Frame], np.ndarray],
    spread_label: str = "± 1 sd over seeds",
) -> None:
    """Draws each method's mean and standard deviation at each number of shots.

    `sample` gets the rows of one method at one number of shots, and returns their accuracies. With
    one number of shots, or with too many methods for bands, the methods get bars side by side.
    """
    counts = distinct(scores, "shots")
    has_bands = len(counts) > 1 and len(methods) <= _MOST_BANDS
    step = min(np.diff(sorted(counts)), default=1)
    complete = [(same, methods_in_all(same)) for same in split(scores, "shots")]
    for method, colour, offset in side_by_side(methods, 0 if has_bands else 0.6 * step):
        points = [same[same.method == method] for same, having in complete if method in having]
        if not points:
            continue
        samples = list(map(sample, points))
        means, spreads = (100 * np.array(list(map(f, samples))) for f in (np.mean, np.std))
        style = {EVALUATED_LABELS: ":", LABELS: "--"}.get(methods[method], "-")
        places = [first(point).shots + offset for point in points]
        axes.plot(places, means, style, marker="o", markersize=3.5, color=colour, label=method)
        if has_bands and len(points) > 1:
            band = means - spreads, means + spreads
            axes.fill_between(places, *band, color=colour, alpha=0.13, linewidth=0)
        else:
            axes.vlines(places, means - spreads, means + spreads, color=colour, linewidth=0.8)
    if has_bands:
        axes.fill_between([], [], [], color="black", alpha=0.13, linewidth=0, label=spread_label)
    else:
        axes.plot([], [], "|", color="black", markersize=9, label=spread_label)
    if len(counts) == 1:
        axes.set_xlim(counts[0] - 0.5, counts[0] + 0.5)
    _draw_baselines(axes, first(scores))
    axes.set(xlabel="Shots", ylabel="Accuracy (%)", xticks=counts)


def _draw_baselines(axes: Axes, task: Row) -> None:
    style: dict[str, Any] = {"color": "#999999", "linewidth": 0.9, "zorder": 0}
    if task.chance:
        axes.axhline(100 * task.chance, linestyle=":", label="chance", **style)
    if task.labels and not task.is_group:
        axes.axhline(100 * task.majority, linestyle="-.", label="majority class", **style)


def shots_plot(scores: Frame, blocks: Sequence[Frame]) -> Plot:
    """Has a panel for each of `blocks`, which are the scores' groups `by_shots`."""
    methods = plotted_methods(scores)
    # One scale for a task's panels, so that its models and prompts can be compared by eye.
    drawn = scored(scores[scores.method.isin(list(methods))])
    spreads = drawn.accuracies.map(np.std)
    lows = (drawn.accuracy - spreads).groupby(drawn.task).min()
    highs = (drawn.accuracy + spreads).groupby(drawn.task).max()

    def draw(block: Frame, axes: Axes) -> None:
        row = first(block)
        draw_curves(axes, block, methods, lambda point: first(point).accuracies)
        axes.set_title(title(row))
        axes.update_datalim([(row.shots, 100 * ends[row.task]) for ends in (lows, highs)])
        axes.autoscale_view()

    caption = "Points are means over seeds, and bands or bars span one standard deviation each way."
    return Plot("Accuracy by shots", caption, [partial(draw, block) for block in blocks])


def spread_plots(scores: Frame) -> list[Plot]:
    """Returns figure 6 of Zhao et al. 2021, if there are enough conditions for a histogram."""
    varied = scored(scores[~scores.has_one_prompt])
    spreads = varied[["condition", "method"]].assign(sd=varied.accuracies.map(np.std))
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
        "How calibration changes the standard deviation of accuracy over seeds. A setting is a "
        "task at one number of shots. Left of zero, the choice of shots matters less than before."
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
        axes.set_title(f"{score.method}\nECE {score.ece:.2f}")
        axes.set_box_aspect(1)

    caption = (
        "The predictions of all seeds, in ten bins of confidence. A larger dot has more items. "
        "On the diagonal, confidence equals accuracy. ECE is the mean over seeds."
    )
    panels = [partial(draw, row) for row in shown]
    return Plot(f"{name}: reliability", caption, panels, (2.1, 2.2), most_columns=5)


def _choices(score: Row) -> Frame:
    items = _items(tuple(score.cells))
    return items[items.method == score.method]


@functools.lru_cache(maxsize=1)  # the panels of one condition are drawn one after another
def _items(cells: tuple[CellResult, ...]) -> Frame:
    return item_frame(cells)[["method", "answer", "prediction", "confidence"]]
