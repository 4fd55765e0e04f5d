"""The groupings, tables and figures that several studies share."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from calib.intervals import Interval
from experiments.backends import is_function
from experiments.errors import RunError
from experiments.reporting.notes import method_notes
from experiments.reporting.plots import Axes, side_by_side
from experiments.reporting.table import Number, Table, Value, percent
from experiments.results.frames import item_frame
from experiments.results.grouping import Frame, Row, distinct, first
from experiments.results.subsets import methods_in_all
from experiments.results.titles import qualifiers, settings, stale_mark
from experiments.spec.options import Spec

NAME_COLUMNS = ("model", "attention", "")
UNTRAINED = "never trained for"
RANGE_COLUMNS = ("mean", "sd", "worst", "best")
BOX_CAPTION = "Boxes show the quartiles of accuracy over {}, and whiskers the extremes."


def check_insides(study: str, spec: Spec) -> None:
    if spec.endpoint or any(map(is_function, spec.model)):
        given = "a server (--endpoint)" if spec.endpoint else "a function"
        raise RunError(
            f"The study {study} looks inside the attention heads, which {given} does not show. "
            "Give a model that tare's own decoder runs, or choose another study."
        )


def by_method(scores: Frame) -> dict[str, Frame]:
    """Returns the rows of each method that has a result in all of the conditions."""
    return {method: scores[scores.method == method] for method in methods_in_all(scores)}


def items_of(row: Row) -> Frame:
    """Returns one method's items at all its seeds. A missing prediction is the empty text."""
    return item_frame(row.cells, [row.method]).fillna({"prediction": ""})


def name_values(row: Row) -> list[Value]:
    return [row.model_label, row.attention, "" if row.trained_for_attention else UNTRAINED]


def short_name(row: Row, among: Frame) -> str:
    """Names the model and layout, without the model's parent folders unless two need them."""
    short = {m: m.rstrip("/").rpartition("/")[2] for m in distinct(among, "model_label")}
    model = short[row.model_label] if len(set(short.values())) == len(short) else row.model_label
    return f"{model}, {row.attention}"


def subject(compared: Frame) -> str:
    """Names what the rows of several models and layouts have in common."""
    row = first(compared)
    unusual = [*qualifiers(row, "attention", "variant", "stale"), *settings(row)]
    return ", ".join([row.task, *unusual, f"{row.shots}-shot {stale_mark(row)}"]).rstrip()


def range_values(accuracies: np.ndarray) -> list[Value]:
    return [percent(summary(accuracies)) for summary in (np.mean, np.std, np.min, np.max)]


def numbers(interval: Interval | None, spec: str, scale: float = 1) -> list[Value]:
    return [Number(scale * end, spec) for end in interval] if interval else [None] * 3


def correlation(x: np.ndarray, y: np.ndarray, spec: str) -> Number | None:
    """Pearson's r. It is blank for fewer than three points, since any two lie on a line."""
    if x.size < 3 or not (np.ptp(x) and np.ptp(y)):
        return None
    return Number(np.corrcoef(x.ravel(), y.ravel())[0, 1], spec)


def method_table(
    title: str, scores: Frame, measure: Callable[[Frame], dict[str, Value]], note: str
) -> Table:
    """Builds a table with a row for each method, whose columns `measure` makes of its scores."""
    lines = [
        {"method": method, "uses": first(same).uses, **measure(same)}
        for method, same in by_method(scores).items()
    ]
    return Table.of(title, lines, [note, *method_notes(scores)])


def draw_boxes(
    axes: Axes, names: Sequence[str], samples: Mapping[str, Sequence[np.ndarray]]
) -> None:
    """Draws a box of accuracies for each method at each of `names`."""
    for method, colour, offset in side_by_side(samples, 0.8):
        line = {"color": colour}
        axes.boxplot(
            [100 * sample for sample in samples[method]],
            positions=np.arange(len(names)) + offset,
            widths=0.64 / len(samples),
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
