"""The columns that many tables share: an accuracy, an interval, and a verdict."""

import math

from calib.intervals import Interval
from experiments.reporting.table import Number, Value, percent, points
from experiments.results.comparing import WORSE
from experiments.results.grouping import Row
from experiments.results.pairing import interval, shots_sd

INTERVAL_COLUMNS = ("95% low", "95% high")
ACCURACY_COLUMNS = ("mean", "low", "high", "shots sd")
VERDICTS = {1: "helps", 0: "", -1: "HURTS"}
HARMS = (VERDICTS[-1], WORSE)


def method_label(row: Row) -> str:
    """A row that is one of lm-evaluation-harness's metrics says so, as in `none (acc)`."""
    names = {cell.info.get("harness_metrics", {}).get(row.method) for cell in row.cells}
    return f"{row.method} ({names.pop()})" if len(names) == 1 and all(names) else str(row.method)


def accuracy_values(row: Row) -> list[Value]:
    return [*map(percent, interval(row)), number(100 * shots_sd(row))]


def interval_values(found: Interval | None) -> list[Value]:
    return [None] * 3 if found is None else [points(value) for value in found]


def number(value: float, spec: str = ".1f") -> Number | None:
    """A mean of the scores, which is left blank if the cells lack it."""
    return None if math.isnan(value) else Number(value, spec)


def interval_text(found: Interval) -> str:
    return f"95% interval {100 * found.low:+z.1f} to {100 * found.high:+z.1f}"
