"""Shows how far the best threshold between two classes is from 0.5 (Zhao et al. 2021, fig. 5)."""

from collections.abc import Sequence
from functools import partial

import numpy as np

import calib
from calib.sweeps import count_right, sweep
from experiments.reporting.plots import Axes, Plot
from experiments.reporting.section import Section
from experiments.results.cell_result import CellResult, describe
from experiments.results.series import (
    Series,
)


def _draw(cell: CellResult, labels: Sequence[str], axes: Axes) -> None:
    scores, answers = calib.normalise(cell.logprobs), cell.answers
    jitter = np.random.RandomState(0).uniform(-0.25, 0.25, len(answers))
    colours = np.array(["#cc6677", "#44aa99"])[answers]
    axes.scatter(np.exp(scores[:, 1]), answers + jitter, 9, colours, alpha=0.7, linewidths=0)
    best = sweep(scores, answers)
    for offsets, name, style in [
        (np.zeros(2), "default", "-"),
        (best, "best on these labels", ":"),
    ]:
        threshold = np.exp(calib.normalise(offsets)[0])
        accuracy = count_right(scores + offsets, answers) / len(answers)
        label = f"{name}: {threshold:.2f}, {accuracy:.0%} right"
        axes.axvline(threshold, color="black", linestyle=style, linewidth=1, label=label)
    axes.set_yticks([0, 1], labels)
    axes.set(xlabel=f"Probability of {labels[1]}", ylabel="Answer", xlim=(0, 1))


def add_to(section: Section, series: Sequence[Series]) -> None:
    caption = "Each dot is an item, before calibration. The lines are decision thresholds."
    for one in series:
        is_exact = not one.cells[0].info.get("items_with_unlisted_labels")
        if len(one.labels) == 2 and one.info["shots"] and is_exact:
            name = f"Threshold: {describe(one.cells[0].info)}"
            draw = partial(_draw, one.cells[0], one.labels)
            section.plots.append(Plot(name, caption, [draw], (8, 2.4)))
