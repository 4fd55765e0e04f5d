"""Paired differences between two models, layouts, formats, ways of prompting or methods."""

import itertools
from collections.abc import Iterator, Sequence

from data.values import listing
from experiments.errors import RunError
from experiments.reporting.accuracy import INTERVAL_COLUMNS, interval_values
from experiments.reporting.table import Table, Value
from experiments.results.cell_result import WAYS, shortened, shots_text, stale_mark, way_name
from experiments.results.series import Series, difference, grouped, without_variants

_NAMES = ("model", "task", "format", "attention", "variant", *WAYS)
_COMPARED_UNASKED = ("model", "attention", *WAYS)
_SETTINGS = ("limit", "dtype", "overflow", "probes", "prior", "labelled")


def comparison_tables(series: Sequence[Series], pairs: Sequence[tuple[str, str]]) -> list[Table]:
    """Compares each of `pairs`, or by default every two models, layouts or ways of prompting.

    Runs that cannot be paired get no rows, but a note that says why.
    """
    values: dict[str, list[str]] = {
        key: list(dict.fromkeys(_name(one, key) for one in series))
        for key in (*_COMPARED_UNASKED, "format")
    }
    values["method"] = list(dict.fromkeys(method for one in series for method in one.consumes))
    if not pairs:
        # A study's many variants of a task would bury the comparison on its usual prompts.
        usual_tasks = {one.task for one in without_variants(series)}
        shown = [one for one in series if not (one.info["variant"] and one.task in usual_tasks)]
        found = [
            _table(shown, key, first, second)
            for key in _COMPARED_UNASKED
            for first, second in itertools.combinations(values[key], 2)
        ]
        return [table for table in found if table.notes]
    tables = []
    for first, second in pairs:
        axes = [axis for axis, known in values.items() if first in known and second in known]
        if not axes or first == second:
            listed = {a: names for a, names in values.items() if a not in WAYS or names[1:]}
            known = "; ".join(f"{axis}: {', '.join(names)}" for axis, names in listed.items())
            raise RunError(
                f"--compare {first},{second} needs two of one kind, such as two models or two "
                f"methods. The runs have {known}."
            )
        tables.append(_table(series, axes[0], first, second))
        if not tables[-1].notes:
            raise RunError(
                f"{first} and {second} were never run on the same task, shots and seeds, so they "
                "cannot be paired. Run both with the same flags."
            )
    return tables


def same_weights_notes(series: Sequence[Series]) -> list[str]:
    """Says which models with different names are one, as two revisions of a repository can be."""
    infos = (cell.info for one in series for cell in one.cells if "endpoint" not in cell.info)
    by_weights = grouped(infos, lambda info: info["weights_digest"]).values()
    names = (list(dict.fromkeys(info["model"] for info in same)) for same in by_weights)
    return [
        f"{' and '.join(same)} have identical weights, so they are one model."
        for same in names
        if len(same) > 1
    ]


def _name(series: Series, axis: str) -> str:
    return way_name(series.info, axis) if axis in WAYS else str(series.info.get(axis))


def _table(series: Sequence[Series], axis: str, first: str, second: str) -> Table:
    varying = [key for key in _NAMES if key == "task" or len({_name(s, key) for s in series}) > 1]
    shown = [key for key in (*varying, "shots", "method") if key != axis]
    columns = [*shown, "uses", "difference", *INTERVAL_COLUMNS]
    if has_stale := any(one.info["stale"] for one in series):
        columns.append("")
    rows = []
    unpaired: dict[str, list[str]] = {}
    for one, other in _counterparts(series, axis, first, second):
        if reasons := " and ".join(_other_differences(one, other, axis)):
            name = f"{one.task} at {shots_text(one.info['shots'])}"
            unpaired.setdefault(reasons, []).append(name)
            continue
        by_method = [(first, second)] if axis == "method" else [(m, m) for m in one.consumes]
        for method, other_method in by_method:
            if (interval := difference(one, method, other, other_method)) is not None:
                names: dict[str, Value] = {key: _name(one, key) for key in varying}
                if axis != "attention" and one.info["attention"] != other.info["attention"]:
                    names["attention"] = f"{one.info['attention']} / {other.info['attention']}"
                names |= {"shots": one.info["shots"], "method": method}
                uses = dict.fromkeys([one.consumes[method], other.consumes[other_method]])
                row = [*(names[key] for key in shown), " / ".join(uses), *interval_values(interval)]
                if has_stale:
                    row.append(stale_mark(one.info) or stale_mark(other.info))
                rows.append(row)
    same = "items" if axis == "select" else "shots and items"
    notes = [f"Differences are in points of accuracy, on the same {same}."] if rows else []
    if rows and axis == "model":
        notes += same_weights_notes([s for s in series if _name(s, axis) in (first, second)])
    for reasons, tasks in unpaired.items():
        where = listing(list(dict.fromkeys(tasks)))
        notes.append(f"Not paired, because the runs differ in {reasons}: {where}.")
    return Table(f"{shortened(second)} minus {shortened(first)}", columns, rows, notes)


def _counterparts(
    series: Sequence[Series], axis: str, first: str, second: str
) -> Iterator[tuple[Series, Series]]:
    """Yields the pairs whose names differ only in having `first` and `second` on the axis."""
    if axis == "method":
        yield from ((one, one) for one in series)
        return

    # Where each side has just one way of prompting, a mismatch deserves a note and not silence.
    sides = [[one for one in series if _name(one, axis) == side] for side in (first, second)]
    fixed = [way for way in WAYS if all(len({_name(s, way) for s in side}) < 2 for side in sides)]

    def key(one: Series) -> tuple[object, ...]:
        apart = (axis, "task", "attention", *fixed)
        names = (_name(one, name) for name in _NAMES if name not in apart)
        return *names, one.info["shots"], *(member.task for member in one.split())

    for alike in grouped(series, key).values():
        every = itertools.product(alike, alike)
        pairs = [(a, b) for a, b in every if (_name(a, axis), _name(b, axis)) == (first, second)]
        alike_layouts = [(a, b) for a, b in pairs if a.info["attention"] == b.info["attention"]]
        yield from pairs if axis == "attention" else alike_layouts
        if axis == "model":  # a layout that only one was trained for meets the other's own
            matched = {one for pair in filter(_are_trained, alike_layouts) for one in pair}
            yield from (pair for pair in filter(_are_trained, pairs) if set(pair) - matched)


def _are_trained(pair: tuple[Series, Series]) -> bool:
    return all(one.info["trained_for_attention"] for one in pair)


def _other_differences(one: Series, other: Series, axis: str) -> list[str]:
    """Lists what besides the axis could explain a difference between two series."""
    cells = [
        (ours[seed].info, theirs[seed].info)
        for ours, theirs in zip(one.members, other.members, strict=True)
        for seed in ours.keys() & theirs.keys()
    ]

    def differs(key: str) -> bool:
        return any(ours.get(key) != theirs.get(key) for ours, theirs in cells)

    reasons = [key for key in _SETTINGS if differs(key) and (key, axis) != ("probes", "probe_set")]
    prompt_digest = "template_digest" if axis in ("select", "verbalizer") else "data_digest"
    other_ways = [way for way in WAYS if way != axis and _name(one, way) != _name(other, way)]
    reasons += ["scoring"] * ("scoring" in other_ways)
    if differs("rows_digest"):
        reasons.append("their data, or the order of its classes")
    elif "select" in other_ways or (differs("demo_indices") and axis != "select"):
        reasons.append("their shots")
    elif "verbalizer" in other_ways or (axis != "format" and differs(prompt_digest)):
        reasons.append("their prompt (label words, template or instruction)")
    return reasons
