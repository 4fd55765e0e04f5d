"""The tables and figures that several studies share."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from experiments.reporting.accuracy import SPREAD_COLUMNS, method_notes, spread_values
from experiments.reporting.plots import Axes, side_by_side
from experiments.results.series import Series, methods_in_all
from experiments.table import Table, Value, percent

RANGE_COLUMNS = (*SPREAD_COLUMNS, "best")
BOX_CAPTION = "Boxes show the quartiles of accuracy over {}, and whiskers the extremes."


def range_values(accuracies: np.ndarray) -> list[Value]:
    return [*spread_values(accuracies), percent(accuracies.max())]


def method_table(
    title: str, series: Sequence[Series], measure: Callable[[str], dict[str, Value]], note: str
) -> Table:
    """Builds a table with a row for each method, whose columns come from `measure(method)`."""
    rows = [{"method": m, "uses": uses, **measure(m)} for m, uses in methods_in_all(series).items()]
    return Table.of(title, rows, [note, *method_notes(series)])


def draw_boxes(
    axes: Axes, names: Sequence[str], by_method: Mapping[str, Sequence[np.ndarray]]
) -> None:
    """Draws a box of accuracies for each method at each of `names`."""
    for method, colour, offset in side_by_side(by_method, 0.8):
        line = {"color": colour}
        axes.boxplot(
            [100 * sample for sample in by_method[method]],
            positions=np.arange(len(names)) + offset,
            widths=0.64 / len(by_method),
            whis=(0, 100),
            patch_artist=True,
            label=method,
            boxprops={**line, "facecolor": colour + "55"},
            medianprops=line,
            whiskerprops=line,
            capprops=line,
        )
    rotation, side = (40, "right") if max(map(len, names)) > 4 else (0, "center")
    axes.set_xticks(range(len(names)), names, rotation=rotation, ha=side)
    axes.set_ylabel("Accuracy (%)")
