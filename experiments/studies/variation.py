"""Accuracy across variants of one prompt, as the studies of order and of format both show it."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from experiments.reporting.plots import colours
from experiments.table import Value, percent

if TYPE_CHECKING:
    from matplotlib.axes import Axes

RANGE_COLUMNS = ("mean", "sd", "worst", "best")


def range_cells(values: np.ndarray) -> list[Value]:
    return [percent(summary(values)) for summary in (np.mean, np.std, np.min, np.max)]


def draw_boxes(
    axes: "Axes", names: Sequence[str], by_method: Mapping[str, Sequence[np.ndarray]]
) -> None:
    """For each of `names`, one box of accuracies a method: quartiles, least and greatest."""
    width, inks = 0.8 / len(by_method), colours(by_method)
    for place, (method, samples) in enumerate(by_method.items()):
        ink = {"color": inks[method]}
        axes.boxplot(
            [100 * sample for sample in samples],
            positions=np.arange(len(names)) - 0.4 + width * (place + 0.5),
            widths=0.8 * width,
            whis=(0, 100),
            patch_artist=True,
            label=method,
            boxprops={**ink, "facecolor": inks[method] + "55"},
            medianprops=ink,
            whiskerprops=ink,
            capprops=ink,
        )
    slanted = max(map(len, names)) > 4
    axes.set_xticks(
        range(len(names)), names, rotation=40 * slanted, ha="right" if slanted else "center"
    )
    axes.set_ylabel("Accuracy (%)")
