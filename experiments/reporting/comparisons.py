"""Paired differences between two models, layouts, formats or methods."""

import itertools
import json
from collections.abc import Iterator, Sequence

from experiments.errors import RunError
from experiments.reporting.accuracy import INTERVAL_COLUMNS, interval_cells
from experiments.reporting.table import Table, Value
from experiments.series import Series, difference, grouped

_AXES = ("model", "attention", "format")
_ALIKE = ("shots", "variant", "limit", "dtype", "overflow", "probes", "prior")
_Match = tuple[Series, str, Series, str]


def comparison_tables(series: Sequence[Series], pairs: Sequence[tuple[str, str]]) -> list[Table]:
    """The `pairs` asked for; without any, every two models or layouts that can be paired."""
    values = {axis: list(dict.fromkeys(one.info[axis] for one in series)) for axis in _AXES}
    values["method"] = list(dict.fromkeys(method for one in series for method in one.consumes))
    if not pairs:
        found = [
            _table(series, axis, first, second)
            for axis in ("model", "attention")
            for first, second in itertools.combinations(values[axis], 2)
        ]
        return [table for table in found if table.rows]
    tables = []
    for first, second in pairs:
        axes = [axis for axis, known in values.items() if first in known and second in known]
        if not axes or first == second:
            known = "; ".join(f"{axis}: {', '.join(names)}" for axis, names in values.items())
            raise RunError(
                f"--compare {first},{second} needs two of one kind. The runs have {known}."
            )
        tables.append(_table(series, axes[0], first, second))
        if not tables[-1].rows:
            raise RunError(
                f"{first} and {second} were never run on the same data and settings, so they "
                "cannot be paired. Run both with the same flags."
            )
    return tables


def _table(series: Sequence[Series], axis: str, first: str, second: str) -> Table:
    shown = [key for key in ("model", "task", "format", "attention", "variant") if key != axis]
    shown = [key for key in shown if key == "task" or len({s.info[key] for s in series}) > 1]
    rows: list[list[Value]] = []
    for one, method, other, other_method in _matches(series, axis, first, second):
        if (interval := difference(one, method, other, other_method)) is not None:
            uses = dict.fromkeys([one.consumes[method], other.consumes[other_method]])
            rows.append(
                [
                    *(one.info[key] for key in (*shown, "shots")),
                    *[method] * (axis != "method"),
                    " / ".join(uses),
                    *interval_cells(interval),
                ]
            )
    columns = [*shown, "shots", *["method"] * (axis != "method"), "uses", "difference"]
    note = "Points of accuracy, paired on the same shots and items."
    return Table(f"{second} minus {first}", [*columns, *INTERVAL_COLUMNS], rows, [note])


def _matches(series: Sequence[Series], axis: str, first: str, second: str) -> Iterator[_Match]:
    if axis == "method":
        yield from ((one, first, one, second) for one in series)
        return

    def key(one: Series) -> str:
        names = [name for name in (*_AXES, *_ALIKE) if name != axis]
        cells = (next(iter(member.values())) for member in one.members)
        data = [(cell.info["task"], cell.info["rows_digest"]) for cell in cells]
        return json.dumps([[one.info[name] for name in names], data])

    for alike in grouped(series, key).values():
        for one, other in itertools.product(alike, alike):
            if (one.info[axis], other.info[axis]) == (first, second):
                yield from ((one, method, other, method) for method in one.consumes)
