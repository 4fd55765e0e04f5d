"""The tables and figures that several studies share."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from experiments.reporting.accuracy import SPREAD_COLUMNS, method_notes, spread_values
from experiments.reporting.plots import Axes, side_by_side
from experiments.reporting.table import Table, Value, percent
from experiments.results.series import Series, methods_in_all

RANGE_COLUMNS = (*SPREAD_COLUMNS, "best")
BOX_CAPTION = "Boxes show the quartiles of accuracy over {}, and whiskers the extremes."


def range_values(accuracies: np.ndarray) -> list[Value]:
    return [*spread_values(accuracies), percent(accuracies.max())]


def item_measures(
    variants: Sequence[Series], method: str, measure: Callable[[np.ndarray], np.ndarray]
) -> list[np.ndarray]:
    """Compares each item's predictions under several variants of the same shots.

    `measure` maps predictions [variants, items] to a number for each item. The result has an array
    [seeds, items] for each task, with NaN where a seed did not evaluate an item.
    """
    seeds = sorted(set.intersection(*(set(one.seeds(method)) for one in variants)))
    parts = []
    for by_variant in zip(*(one.members for one in variants), strict=True):
        rows = np.unique(np.concatenate([by_variant[0][seed].rows for seed in seeds]))
        table = np.full((len(seeds), len(rows)), np.nan)
        for values, seed in zip(table, seeds, strict=True):
            cells = [member[seed] for member in by_variant]
            predictions = np.array([[r["predictions"][method] for r in c.stream()] for c in cells])
            values[np.searchsorted(rows, cells[0].rows)] = measure(predictions)
        parts.append(table)
    return parts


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
