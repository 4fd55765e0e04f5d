"""The figures of every report. A method has one colour throughout."""

import math
import re
import textwrap
import zlib
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from calib.metrics import confusion, reliability
from data.files.text import UNSPACED
from experiments.methods.builtin import BUILT_IN
from experiments.methods.method import SINGLE_PROBE
from experiments.reporting.accuracy import title
from experiments.reporting.section import Plot
from experiments.results.cell_result import shots_text
from experiments.results.consumes import EVALUATED_LABELS, LABELS
from experiments.results.series import Series, has_one_prompt, methods_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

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
    "oracle-heldout": "#332288",
    "oracle": "#000000",
}
_SPARE_COLOURS = ("#882255", "#44aa99", "#117733", "#cc6677", "#6699cc", "#661100")
_HEADLINE = ("none", "contextual", "batch", "auto", "oracle-heldout", "oracle")
_MOST_LINES = 6
_AXIS_LABEL_INCHES = 0.8
_CHARACTERS_AN_INCH = 12
METHODS_NOTE = f"Figures show at most {_MOST_LINES} methods; the tables have them all."


def colours(methods: Iterable[str]) -> dict[str, str]:
    """A colour for each method of one figure. A spare one goes by the name, unless it is taken."""
    chosen: dict[str, str] = {}
    for method in methods:
        start = zlib.crc32(method.encode()) % len(_SPARE_COLOURS)
        spare = _SPARE_COLOURS[start:] + _SPARE_COLOURS[:start]
        free = (ink for ink in spare if ink not in chosen.values())
        chosen[method] = _COLOURS.get(method) or next(free, spare[0])
    return chosen


def wrap_titles(figure: "Figure") -> None:
    """Breaks each title to its panel's width. Matplotlib's own wrapping reads `$` as maths."""
    for axes in figure.axes:
        grid = axes.get_gridspec()
        inches = figure.get_figwidth() / (grid.ncols if grid else 1) - _AXIS_LABEL_INCHES
        lines = axes.get_title().split("\n")
        width = int(inches * _CHARACTERS_AN_INCH)
        axes.set_title("\n".join(textwrap.fill(line, width) for line in lines))


def marked(method: str) -> str:
    """The name, which for a built-in method that is fitted on labels says so."""
    uses = BUILT_IN[method].consumes if method in BUILT_IN else None
    return f"{method} (uses {uses})" if uses in (LABELS, EVALUATED_LABELS) else method


def panels(
    figure: "Figure", count: int, columns: int = 3, size: tuple[float, float] = (3.7, 3.0)
) -> list["Axes"]:
    columns = min(columns, count)
    rows = math.ceil(count / columns)
    figure.set_size_inches(max(size[0] * columns, 5.5), size[1] * rows + 0.5)
    return [figure.add_subplot(rows, columns, place + 1) for place in range(count)]


def shared_legend(figure: "Figure") -> None:
    entries: dict[str, Any] = {}
    for axes in figure.axes:
        handles, labels = axes.get_legend_handles_labels()
        entries |= dict(zip(labels, handles, strict=True))
    columns = int(figure.get_figwidth() // 2.6)
    figure.legend(entries.values(), map(marked, entries), loc="outside lower center", ncols=columns)


def plotted_methods(series: Sequence[Series]) -> dict[str, str]:
    """What each method to draw consumes. Of too many, users' own and the headline ones go first.

    The single probes of `tare study content-free` have a figure of their own.
    """
    uses = {m: use for m, use in methods_of(series).items() if not m.startswith(SINGLE_PROBE)}
    ranked = sorted(uses, key=lambda m: (m != "none", m in BUILT_IN, m not in _HEADLINE))
    return {method: use for method, use in uses.items() if method in ranked[:_MOST_LINES]}


def draw_curve(
    axes: "Axes", method: str, consumes: str, by_shots: dict[int, np.ndarray], ink: str
) -> None:
    """Mean and one standard deviation of accuracies, against the number of shots."""
    means, spreads = (100 * np.array([f(v) for v in by_shots.values()]) for f in (np.mean, np.std))
    style = {EVALUATED_LABELS: ":", LABELS: "--"}.get(consumes, "-")
    shots = list(by_shots)
    axes.plot(shots, means, style, marker="o", markersize=3.5, color=ink, label=method)
    if len(shots) == 1:
        axes.errorbar(shots, means, spreads, color=ink, capsize=3)
    elif style == "-":
        band = means - spreads, means + spreads
        axes.fill_between(shots, *band, color=ink, alpha=0.13, linewidth=0)
    axes.set(xlabel="Shots", ylabel="Accuracy (%)", xticks=sorted({*shots}))


def shots_plot(blocks: Sequence[Sequence[Series]]) -> Plot:
    def draw(figure: "Figure") -> None:
        methods = plotted_methods([series for block in blocks for series in block])
        for axes, block in zip(panels(figure, len(blocks)), blocks, strict=True):
            for method, consumes in methods.items():
                if curve := {s.info["shots"]: s.values(method) for s in block if s.seeds(method)}:
                    draw_curve(axes, method, consumes, curve, colours(methods)[method])
            axes.set_title(title(block[0]))
            axes.set_xticks([series.info["shots"] for series in block])
        shared_legend(figure)

    caption = "Mean accuracy over sets of shots; bands are one standard deviation."
    return Plot("Accuracy by shots", caption, draw)


def spread_plots(series: Sequence[Series]) -> list[Plot]:
    """The paper's figure 6; empty unless there are enough settings for a histogram."""
    varied = [one for one in series if not has_one_prompt(one)]
    changes = {
        method: [100 * (s.values(method).std() - s.values("none").std()) for s in having]
        for method in plotted_methods(varied)
        if method != "none" and len(having := [s for s in varied if s.seeds(method)]) >= 6
    }

    def draw(figure: "Figure") -> None:
        reach = max(1, math.ceil(max(abs(v) for values in changes.values() for v in values)))
        for axes, (method, values) in zip(
            panels(figure, len(changes), 2), changes.items(), strict=True
        ):
            axes.hist(
                values, np.linspace(-reach, reach, 17).tolist(), color=colours(changes)[method]
            )
            axes.axvline(0, color="black", linewidth=0.8)
            axes.set(xlabel="Change in standard deviation (points)", ylabel="Settings")
            axes.set_title(
                f"{marked(method)}\nlower in {sum(v < 0 for v in values)} of {len(values)}"
            )
            axes.locator_params(axis="y", integer=True)

    caption = "Standard deviation over seeds with the method, less that without, for each setting."
    return [Plot("Change in spread", caption, draw)] if changes else []


def confusion_plot(series: Series) -> Plot:
    labels, caption = (
        series.labels,
        "Counts over all seeds; the shade is the share of the row.",
    )
    ticks = labels
    if re.search(f"[{UNSPACED}]", "".join(labels)):  # matplotlib's font has no such characters
        ticks = [str(number) for number in range(1, len(labels) + 1)]
        caption += f" Classes: {', '.join(map(' '.join, zip(ticks, labels, strict=True)))}."

    def draw(figure: "Figure") -> None:
        methods = plotted_methods([series])
        side = max(2.6, 1.3 + 0.27 * len(labels))
        grid = panels(figure, len(methods), 3, (side + 0.2, side))
        for axes, method in zip(grid, methods, strict=True):
            answers, predictions, _ = _choices(series, method)
            counts = confusion(answers, predictions, len(labels))
            shares = counts / np.maximum(counts.sum(1, keepdims=True), 1)
            axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
            for row, column in zip(*np.nonzero(counts), strict=True):
                ink = "white" if shares[row, column] > 0.55 else "black"
                text = str(counts[row, column])
                axes.text(column, row, text, ha="center", va="center", color=ink, fontsize=7)
            axes.set_xticks(range(len(labels)), ticks, rotation=45, ha="right")
            axes.set_yticks(range(len(labels)), ticks)
            axes.set(title=marked(method), xlabel="Predicted", ylabel="Answer")

    name = f"{title(series)}, {shots_text(series.info['shots'])}: confusion"
    return Plot(name, caption, draw)


def reliability_plot(series: Series) -> Plot:
    def draw(figure: "Figure") -> None:
        (axes,) = panels(figure, 1, size=(5.5, 3.6))
        axes.plot([0, 1], [0, 1], color="#cccccc", linewidth=1)
        for method, ink in colours(plotted_methods([series])).items():
            answers, predictions, sure = _choices(series, method)
            counts, confidence, accuracy = reliability(sure, answers == predictions)
            axes.plot(confidence, accuracy, color=ink, label=method, linewidth=1)
            axes.scatter(confidence, accuracy, 4 + 150 * counts / counts.sum(), ink)
        axes.set(xlabel="Confidence", ylabel="Accuracy")
        shared_legend(figure)

    name = f"{title(series)}, {shots_text(series.info['shots'])}: reliability"
    return Plot(name, "Ten bins of confidence, over all seeds; a dot's area is its share.", draw)


def _choices(series: Series, method: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Every item's class, predicted class and confidence."""
    number: dict[str | None, int] = {label: place for place, label in enumerate(series.labels)}
    rows = (
        (number[r["answer"]], number[r["predictions"][method]], r["confidence"][method])
        for r in series.records(method)
    )
    answers, predictions, confidence = np.fromiter(rows, np.dtype((float, 3))).T
    return answers.astype(int), predictions.astype(int), np.asarray(confidence)
