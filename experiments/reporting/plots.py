"""Lays out a figure's panels and legend. Each method keeps one colour in all figures."""

import colorsys
import hashlib
import itertools
import math
import textwrap
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from experiments.evaluate.methods.builtin import BUILT_IN
from experiments.results.consumes import EVALUATED_LABELS, LABELS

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
_FAINT = ("none", "contextual-released")
_LEGEND_ROW_INCHES = 0.22
_LEAST_PANEL_INCHES = 1.6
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


def model_colours(models: Sequence[str]) -> dict[str, str]:
    palette = [colour for method, colour in _COLOURS.items() if method not in _FAINT]
    return dict(zip(models, itertools.cycle(palette), strict=False))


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
