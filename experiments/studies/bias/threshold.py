"""For two classes: one prompt's probabilities, and how far the best threshold lies from a half."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

import calib
from calib.sweeps import count_right, sweep
from experiments.reporting import plots
from experiments.reporting.section import Plot, Section
from experiments.results.cell_result import CellResult, describe
from experiments.results.series import Series

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def _plot(cell: CellResult) -> Plot:
    def draw(figure: "Figure") -> None:
        (axes,) = plots.panels(figure, 1, size=(8, 2.4))
        scores, answers, labels = (
            calib.normalise(cell.logprobs),
            cell.answers,
            cell.info["labels"] or [],
        )
        jitter = np.random.RandomState(0).uniform(-0.25, 0.25, len(answers))
        inks = np.array(["#cc6677", "#44aa99"])[answers]
        axes.scatter(np.exp(scores[:, 1]), answers + jitter, 9, inks, alpha=0.7, linewidths=0)
        best = sweep(scores, answers)
        for offsets, name, style in [
            (0 * best, "default", "-"),
            (best, "best on these labels", ":"),
        ]:
            threshold = np.exp(calib.normalise(offsets)[0])
            accuracy = count_right(scores + offsets, answers) / len(answers)
            label = f"{name}: {threshold:.2f}, {accuracy:.0%} right"
            axes.axvline(threshold, color="black", linestyle=style, linewidth=1, label=label)
        axes.set_yticks([0, 1], labels)
        axes.set(xlabel=f"Probability of {labels[1]}", ylabel="Answer", xlim=(0, 1))
        plots.shared_legend(figure)

    return Plot(f"Threshold: {describe(cell.info)}", "Each dot is an item, uncalibrated.", draw)


def add_to(section: Section, series: Sequence[Series]) -> None:
    two_classes = [one for one in series if len(one.labels) == 2]
    section.plots += [_plot(one.cells[0]) for one in two_classes if one.info["shots"]]
