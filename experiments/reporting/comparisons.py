"""Paired differences between two models, layouts, formats or methods."""

import itertools
import json
from collections.abc import Iterator, Sequence

from data.values import listing
from experiments.errors import RunError
from experiments.reporting.accuracy import INTERVAL_COLUMNS, interval_cells
from experiments.results.cell_result import shots_text, stale_mark
from experiments.results.series import Series, difference, grouped
from experiments.table import Table, Value

_AXES = ("model", "attention", "format")
_SETTINGS = ("limit", "dtype", "overflow", "probes", "prior")


def comparison_tables(series: Sequence[Series], pairs: Sequence[tuple[str, str]]) -> list[Table]:
    """The `pairs` asked for; without any, every two models or layouts that ran the same task.

    Runs that cannot be paired get a note that says why, in place of their rows.
    """
    values = {
        axis: list(dict.fromkeys(str(one.info.get(axis)) for one in series)) for axis in _AXES
    }
    values["method"] = list(dict.fromkeys(method for one in series for method in one.consumes))
    if not pairs:
        found = [
            _table(series, axis, first, second)
            for axis in ("model", "attention")
            for first, second in itertools.combinations(values[axis], 2)
        ]
        return [table for table in found if table.notes]
    tables = []
    for first, second in pairs:
        axes = [axis for axis, known in values.items() if first in known and second in known]
        if not axes or first == second:
            known = "; ".join(f"{axis}: {', '.join(names)}" for axis, names in values.items())
            raise RunError(
                f"--compare {first},{second} needs two of one kind. The runs have {known}."
            )
        tables.append(_table(series, axes[0], first, second))
        if not tables[-1].notes:
            raise RunError(
                f"{first} and {second} were never run on the same task, shots and seeds, so they "
                "cannot be paired. Run both with the same flags."
            )
    return tables


def _table(series: Sequence[Series], axis: str, first: str, second: str) -> Table:
    shown = [key for key in ("model", "task", "format", "attention", "variant") if key != axis]
    shown = [key for key in shown if key == "task" or len({s.info.get(key) for s in series}) > 1]
    marks = [""] * any(one.info["stale"] for one in series)
    rows: list[list[Value]] = []
    unpaired: dict[str, list[Series]] = {}
    for one, other in _counterparts(series, axis, first, second):
        if reasons := _differences(one, other, axis):
            unpaired.setdefault(" and ".join(reasons), []).append(one)
            continue
        by_method = [(first, second)] if axis == "method" else [(m, m) for m in one.consumes]
        for method, other_method in by_method:
            if (interval := difference(one, method, other, other_method)) is not None:
                uses = dict.fromkeys([one.consumes[method], other.consumes[other_method]])
                rows.append(
                    [
                        *(str(one.info.get(key)) for key in shown),
                        one.info["shots"],
                        *[method] * (axis != "method"),
                        " / ".join(uses),
                        *interval_cells(interval),
                        *[stale_mark(one.info) or stale_mark(other.info)] * len(marks),
                    ]
                )
    columns = [*shown, "shots", *["method"] * (axis != "method"), "uses", "difference"]
    notes = ["Points of accuracy, paired on the same shots and items."] * bool(rows)
    for reason, own in unpaired.items():
        names = dict.fromkeys(f"{one.task} at {shots_text(one.info['shots'])}" for one in own)
        notes.append(f"Not paired, because the runs differ in {reason}: {listing([*names])}.")
    return Table(f"{second} minus {first}", [*columns, *INTERVAL_COLUMNS, *marks], rows, notes)


def _counterparts(
    series: Sequence[Series], axis: str, first: str, second: str
) -> Iterator[tuple[Series, Series]]:
    """Series whose names differ only along `axis`, where one has `first` and the other `second`."""
    if axis == "method":
        yield from ((one, one) for one in series)
        return

    def key(one: Series) -> str:
        names = [one.info.get(name) for name in (*_AXES, "shots", "variant") if name != axis]
        return json.dumps([names, [member.task for member in one.split()]])

    for alike in grouped(series, key).values():
        for one, other in itertools.product(alike, alike):
            if (one.info.get(axis), other.info.get(axis)) == (first, second):
                yield one, other


def _differences(one: Series, other: Series, axis: str) -> list[str]:
    """Whatever besides `axis` could explain a difference between two series."""
    cells = [
        (ours[seed].info, theirs[seed].info)
        for ours, theirs in zip(one.members, other.members, strict=True)
        for seed in ours.keys() & theirs.keys()
    ]

    def differs(key: str) -> bool:
        return any(ours.get(key) != theirs.get(key) for ours, theirs in cells)

    reasons = [key for key in _SETTINGS if differs(key)]
    if differs("rows_digest"):
        reasons.append("their data, or the order of its classes")
    elif differs("demo_indices"):
        reasons.append("their shots (as with --balanced)")
    elif differs("data_digest") and axis != "format":
        reasons.append("their prompt (label words, template, instruction or --balanced)")
    return reasons
