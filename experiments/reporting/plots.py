"""Lays out figures, and draws those that every report has. Each method keeps one colour."""

import colorsys
import hashlib
import math
import re
import textwrap
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from calib.metrics import confusion, reliability
from data.files.text import UNSPACED
from experiments.evaluate.methods.builtin import BUILT_IN
from experiments.evaluate.methods.method import SINGLE_PROBE
from experiments.reporting.accuracy import Block, title
from experiments.results.cell_result import shots_text
from experiments.results.consumes import EVALUATED_LABELS, LABELS
from experiments.results.series import Series, has_one_prompt, methods_in_all, methods_in_any

if TYPE_CHECKING:  # Matplotlib is slow to import, and only writing a report needs it.
    import matplotlib.axes
    import matplotlib.figure

Axes: TypeAlias = "matplotlib.axes.Axes"

_COLOURS = {
    "none": "#666666",
    "contextual": "#0072b2",
    "contextual-released": "#56b4e9",
    "auto": "#d55e00",
    "batch": "#009e73",
    "domain": "#e69f00",
    "pmi": "#cc79a7",
    "leave-one-out": "#8c6d31",
    "prototypical": "#999933",
    "linear": "#aa4499",
    "cluster": "#7fbf3f",
    "hidden": "#c51b3a",
    "recommended": "#882255",
    "pride": "#44aa99",
    "oracle-heldout": "#332288",
    "oracle": "#000000",
}
_MOST_BANDS = 6
_LEGEND_ROW_INCHES = 0.22
_LEAST_PANEL_INCHES = 1.6
_FEWEST_FOR_HISTOGRAM = 6
_AXIS_LABEL_INCHES = 0.8
_CHARACTERS_PER_INCH = 12


@dataclass(frozen=True)
class Plot:
    """A figure with a grid of panels and one legend. It is drawn when the report is written."""

    title: str
    caption: str
    panels: Sequence[Callable[[Axes], None]]
    """Each function draws one panel."""
    panel_inches: tuple[float, float] = (3.7, 3.0)
    most_columns: int = 3

    def draw(
        self, figure: "matplotlib.figure.Figure", size: tuple[float, float] | None = None
    ) -> None:
        """`size` is the figure's width and the height of each row of panels, in inches."""
        columns = min(self.most_columns, len(self.panels))
        width, height = size or (max(self.panel_inches[0] * columns, 4.5), self.panel_inches[1])
        columns = min(
            columns, int(width // max(_LEAST_PANEL_INCHES, 0.55 * self.panel_inches[0])) or 1
        )
        rows = math.ceil(len(self.panels) / columns)
        title_length = int((width / columns - _AXIS_LABEL_INCHES) * _CHARACTERS_PER_INCH)
        legend: dict[str, Any] = {}
        for number, draw_panel in enumerate(self.panels, 1):
            draw_panel(axes := figure.add_subplot(rows, columns, number))
            # Matplotlib's own wrapping would read a dollar sign as the start of a formula.
            lines = axes.get_title().split("\n")
            axes.set_title("\n".join(textwrap.fill(line, title_length) for line in lines))
            handles, labels = axes.get_legend_handles_labels()
            legend.update(zip(map(method_label, labels), handles, strict=True))
        longest = max(map(len, legend), default=0)
        per_row = max(int(width // (0.6 + longest / _CHARACTERS_PER_INCH / 1.2)), 1)
        if legend:
            figure.legend(legend.values(), legend, loc="outside lower center", ncols=per_row)
        legend_inches = _LEGEND_ROW_INCHES * math.ceil(len(legend) / per_row)
        figure.set_size_inches(width, height * rows + legend_inches)


def colours(methods: Iterable[str]) -> dict[str, str]:
    """A colour depends on the method's name alone, so it is the same in every figure."""
    return {method: _COLOURS.get(method) or _colour_of_name(method) for method in methods}


def _colour_of_name(name: str) -> str:
    hue, shade = hashlib.sha256(name.encode()).digest()[:2]
    channels = colorsys.hsv_to_rgb(hue / 256, 0.8, 0.45 + 0.4 * shade / 256)
    return "#" + bytes(round(255 * channel) for channel in channels).hex()


def side_by_side(methods: Iterable[str], width: float) -> list[tuple[str, str, float]]:
    """Spreads the methods over `width` around a tick. Returns each with its colour and offset."""
    chosen = colours(methods)
    offsets = width * ((np.arange(len(chosen)) + 0.5) / len(chosen) - 0.5)
    return list(zip(chosen, chosen.values(), offsets, strict=True))


def method_label(method: str) -> str:
    """Returns the method's name, with a warning if it is a built-in one that needs labels."""
    uses = BUILT_IN[method].consumes if method in BUILT_IN else None
    return f"{method} (uses {uses})" if uses in (LABELS, EVALUATED_LABELS) else method


def plotted_methods(series: Sequence[Series]) -> dict[str, str]:
    """Returns the data that each method uses. A study's single probes have their own figure."""
    return {m: use for m, use in methods_in_any(series).items() if not m.startswith(SINGLE_PROBE)}


def plotted_in_all(series: Sequence[Series]) -> list[str]:
    return [method for method in plotted_methods(series) if method in methods_in_all(series)]


def draw_curves(
    axes: Axes,
    methods: Mapping[str, str],
    by_shots: Mapping[int, Sequence[Series]],
    accuracies: Callable[[Sequence[Series], str], np.ndarray],
    spread_label: str = "± 1 sd over seeds",
) -> None:
    """Draws each method's mean and standard deviation of `accuracies` at each number of shots.

    With one number of shots, or with too many methods for bands, they get bars side by side.
    """
    has_bands = len(by_shots) > 1 and len(methods) <= _MOST_BANDS
    step = min(np.diff(sorted(by_shots)), default=1)
    for method, colour, offset in side_by_side(methods, 0 if has_bands else 0.6 * step):
        shots = [count for count, series in by_shots.items() if method in methods_in_all(series)]
        if not shots:
            continue
        samples = [accuracies(by_shots[count], method) for count in shots]
        means, spreads = (100 * np.array(list(map(f, samples))) for f in (np.mean, np.std))
        style = {EVALUATED_LABELS: ":", LABELS: "--"}.get(methods[method], "-")
        places = np.add(shots, offset)
        axes.plot(places, means, style, marker="o", markersize=3.5, color=colour, label=method)
        if has_bands and len(shots) > 1:
            band = means - spreads, means + spreads
            axes.fill_between(places, *band, color=colour, alpha=0.13, linewidth=0)
        else:
            axes.vlines(places, means - spreads, means + spreads, color=colour, linewidth=0.8)
    if has_bands:
        axes.fill_between([], [], [], color="black", alpha=0.13, linewidth=0, label=spread_label)
    else:
        axes.plot([], [], "|", color="black", markersize=9, label=spread_label)
    if len(by_shots) == 1:
        axes.set_xlim(min(by_shots) - 0.5, min(by_shots) + 0.5)
    _draw_baselines(axes, next(iter(by_shots.values()))[0])
    axes.set(xlabel="Shots", ylabel="Accuracy (%)", xticks=list(by_shots))


def _draw_baselines(axes: Axes, series: Series) -> None:
    style: dict[str, Any] = {"color": "#999999", "linewidth": 0.9, "zorder": 0}
    if series.chance:
        axes.axhline(100 * series.chance, linestyle=":", label="chance", **style)
    if series.labels and not series.is_group:
        axes.axhline(100 * series.mean("majority"), linestyle="-.", label="majority class", **style)


def shots_plot(blocks: Sequence[Block]) -> Plot:
    methods = plotted_methods([series for block in blocks for series in block])

    def draw(block: Block, axes: Axes) -> None:
        by_shots = {series.info["shots"]: [series] for series in block}
        draw_curves(axes, methods, by_shots, lambda series, method: series[0].values(method))
        axes.set_title(title(block[0]))
        # One scale for a task's panels, so that its models and prompts can be compared by eye.
        same_task = (one for each in blocks for one in each if one.task == block[0].task)
        samples = [100 * one.values(m) for one in same_task for m in methods if one.seeds(m)]
        ends = [each.mean() + side * each.std() for each in samples for side in (-1, 1)]
        axes.update_datalim([(block[0].info["shots"], end) for end in ends])
        axes.autoscale_view()

    caption = "Points are means over seeds, and bands or bars span one standard deviation each way."
    return Plot("Accuracy by shots", caption, [partial(draw, block) for block in blocks])


def spread_plots(series: Sequence[Series]) -> list[Plot]:
    """Returns figure 6 of Zhao et al. 2021, if there are enough series for a histogram."""
    varied = [one for one in series if not has_one_prompt(one)]
    changes = {}
    for method in plotted_methods(varied):
        having = [one for one in varied if one.seeds(method)]
        if method != "none" and len(having) >= _FEWEST_FOR_HISTOGRAM:
            changes[method] = [
                100 * (s.values(method).std() - s.values("none").std()) for s in having
            ]

    def draw(method: str, axes: Axes) -> None:
        reach = max(1, math.ceil(max(abs(v) for values in changes.values() for v in values)))
        values = changes[method]
        axes.hist(values, np.linspace(-reach, reach, 17).tolist(), color=colours(changes)[method])
        axes.axvline(0, color="black", linewidth=0.8)
        axes.set(xlabel="Change in standard deviation (points)", ylabel="Settings")
        lower = sum(value < 0 for value in values)
        axes.set_title(f"{method_label(method)}\nlower in {lower} of {len(values)}")
        axes.locator_params(axis="y", integer=True)

    caption = (
        "How calibration changes the standard deviation of accuracy over seeds. A setting is a "
        "task at one number of shots. Left of zero, the choice of shots matters less than before."
    )
    panels = [partial(draw, method) for method in changes]
    return [Plot("Change in spread", caption, panels, most_columns=2)] if panels else []


def confusion_plot(series: Series) -> Plot:
    ticks = labels = series.labels
    caption = "Counts are summed over seeds. The shade shows a count's share of its row."
    if re.search(f"[{UNSPACED}]", "".join(labels)):  # Matplotlib's font lacks these characters.
        ticks = [str(number) for number in range(1, len(labels) + 1)]
        caption += f" Classes: {', '.join(map(' '.join, zip(ticks, labels, strict=True)))}."

    def draw(method: str, axes: Axes) -> None:
        answers, predictions, _ = _choices(series, method)
        counts = confusion(answers, predictions, len(labels))
        shares = counts / np.maximum(counts.sum(1, keepdims=True), 1)
        axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
        for row, column in zip(*np.nonzero(counts), strict=True):
            colour = "white" if shares[row, column] > 0.55 else "black"
            text = str(counts[row, column])
            axes.text(column, row, text, ha="center", va="center", color=colour, fontsize=7)
        axes.set_xticks(range(len(labels)), ticks, rotation=45, ha="right")
        axes.set_yticks(range(len(labels)), ticks)
        axes.set(title=method_label(method), xlabel="Predicted", ylabel="Answer")

    name = f"{title(series)}, {shots_text(series.info['shots'])}: confusion"
    side = max(2.6, 1.3 + 0.27 * len(labels))
    panels = [partial(draw, method) for method in plotted_methods([series])]
    return Plot(name, caption, panels, (side + 0.2, side))


def reliability_plot(series: Series) -> Plot:
    def draw(method: str, colour: str, axes: Axes) -> None:
        answers, predictions, confidences = _choices(series, method)
        counts, confidence, accuracy = reliability(confidences, answers == predictions)
        axes.plot([0, 1], [0, 1], color="#cccccc", linewidth=1)
        axes.plot(confidence, accuracy, color=colour, linewidth=1)
        axes.scatter(confidence, accuracy, 4 + 80 * counts / counts.sum(), colour, clip_on=False)
        axes.set(xlabel="Confidence", ylabel="Accuracy", xticks=[0, 0.5, 1], yticks=[0, 0.5, 1])
        axes.set_title(f"{method}\nECE {series.values(method, 'ece').mean():.2f}")
        axes.set_box_aspect(1)

    name = f"{title(series)}, {shots_text(series.info['shots'])}: reliability"
    caption = (
        "The predictions of all seeds, in ten bins of confidence. A larger dot has more items. "
        "On the diagonal, confidence equals accuracy. ECE is the mean over seeds."
    )
    panels = [partial(draw, *pair) for pair in colours(plotted_methods([series])).items()]
    return Plot(name, caption, panels, (2.1, 2.2), most_columns=5)


def _choices(series: Series, method: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns every item's true class, predicted class and confidence."""
    index: dict[str | None, int] = {label: i for i, label in enumerate(series.labels)}
    rows = (
        (index[r["answer"]], index[r["predictions"][method]], r["confidence"][method])
        for r in series.records(method)
    )
    answers, predictions, confidence = np.fromiter(rows, np.dtype((float, 3))).T
    return answers.astype(int), predictions.astype(int), np.asarray(confidence)
