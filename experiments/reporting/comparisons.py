"""Paired differences between two values of an axis, such as two models, or between two methods."""

import itertools
from collections.abc import Iterator, Sequence

from data.values import listing
from experiments.errors import RunError
from experiments.reporting.columns import INTERVAL_COLUMNS, interval_values
from experiments.reporting.notes import same_weights_notes
from experiments.reporting.table import Table, Value
from experiments.results.grouping import Frame, Row, distinct, grouped, rows
from experiments.results.pairing import difference
from experiments.results.scores import WAYS
from experiments.results.subsets import CHANGE_WITH, without_variants
from experiments.results.titles import option, shortened, shots_text, stale_mark, value_name
from experiments.spec.roles import SETTINGS

_NAMES = ("model", "task", "format", "attention", "variant", *WAYS, "shots")
_COMPARED_UNASKED = ("model", "attention", *WAYS)
_COMPARED = (*_COMPARED_UNASKED, "format", "method", "shots")
_SHOTS, _PROMPT, _TEMPLATE = "demo_indices", "data_digest", "template_digest"
# What an axis has no effect on, so that a difference in it must have another cause. An axis that
# is not listed may change both the shots and the prompt.
_UNAFFECTED = {
    **dict.fromkeys(["model", "attention", "scoring", "probe_set", "method"], (_SHOTS, _PROMPT)),
    "format": (_SHOTS,),
    "verbalizer": (_SHOTS, _TEMPLATE),
    "select": (_TEMPLATE,),
    "shots": (_PROMPT,),
}


def comparison_tables(scores: Frame, pairs: Sequence[tuple[str, str]]) -> list[Table]:
    """Compares each of `pairs`, or by default every two models, layouts or ways of prompting.

    Runs that cannot be paired get no rows, but a note that says why.
    """
    names = {key: scores[key].map(value_name) for key in _NAMES}
    named = scores.assign(**names | {"model": scores.model_label})
    values = {axis: distinct(named, axis) for axis in _COMPARED}
    if not pairs:
        # A study's many variants of a task would bury the comparison on its usual prompts.
        usual = named[(named.variant == "") | ~named.task.isin(without_variants(named).task)]
        found = [
            _table(scores, usual, axis, *pair)
            for axis in _COMPARED_UNASKED
            for pair in itertools.combinations(values[axis], 2)
        ]
        return [table for table in found if table.notes]
    tables = []
    for first, second in pairs:
        tables.append(_table(scores, named, _axis_of(first, second, values), first, second))
        if not tables[-1].notes:
            raise RunError(
                f"{first} and {second} were never run on the same task, shots and seeds, so they "
                "cannot be paired. Run both with the same flags."
            )
    return tables


def _axis_of(first: str, second: str, values: dict[str, list[str]]) -> str:
    for axis, known in values.items():
        if first != second and first in known and second in known:
            return axis
    listed = {a: names for a, names in values.items() if a not in (*WAYS, "shots") or names[1:]}
    choices = "; ".join(f"{axis}: {', '.join(names)}" for axis, names in listed.items())
    raise RunError(
        f"--compare {first},{second} needs two of one kind, such as two models or two methods. "
        f"The runs have {choices}."
    )


def _table(scores: Frame, named: Frame, axis: str, first: str, second: str) -> Table:
    """`named` has the rows of `scores` to compare, with each axis as the text that names it."""
    varying = [key for key in _NAMES if key in ("task", "shots") or named[key].nunique() > 1]
    shown = [key for key in (*varying, "method") if key != axis]
    has_stale = any(named.stale)
    lines, unpaired = list[list[Value]](), list[tuple[str, str]]()
    for ours, theirs in _counterparts(named, axis, first, second):
        one, other = next(iter(ours.values())), next(iter(theirs.values()))
        if reasons := " and ".join(_other_differences(one, other, axis)):
            unpaired.append((reasons, f"{one.task} at {shots_text(int(one.shots))}"))
            continue
        for a, b in [(first, second)] if axis == "method" else [(m, m) for m in ours]:
            if a in ours and b in theirs and (interval := difference(ours[a], theirs[b])):
                names = ours[a] | {"shots": int(one.shots)}
                names["attention"] = _both(one.attention, other.attention)
                line = [*(names[key] for key in shown), _both(ours[a].uses, theirs[b].uses)]
                marks = [stale_mark(one) or stale_mark(other)] if has_stale else []
                lines.append([*line, *interval_values(interval), *marks])
    same = "shots and items" if _SHOTS in _UNAFFECTED.get(axis, ()) else "items"
    notes = [f"Differences are in points of accuracy, on the same {same}."] if lines else []
    if lines and axis == "model":
        notes += same_weights_notes(scores[scores.model_label.isin([first, second])])
    for reasons, where in grouped(unpaired, lambda pair: pair[0]).items():
        tasks = listing(list(dict.fromkeys(task for _, task in where)))
        notes.append(f"Not paired, because the runs differ in {reasons}: {tasks}.")
    columns = [*shown, "uses", "difference", *INTERVAL_COLUMNS, *[""] * has_stale]
    return Table(f"{shortened(second)} minus {shortened(first)}", columns, lines, notes)


def _both(ours: str, theirs: str) -> str:
    return ours if ours == theirs else f"{ours} / {theirs}"


def _counterparts(
    named: Frame, axis: str, first: str, second: str
) -> Iterator[tuple[dict[str, Row], dict[str, Row]]]:
    """Yields the pairs of conditions to compare, each as its rows by method."""
    involved = named if axis == "method" else named[named[axis].isin([first, second])]
    by_method: dict[int, dict[str, Row]] = {}
    for row in rows(involved):
        by_method.setdefault(row.condition, {})[row.method] = row
    if axis == "method":
        yield from ((same, same) for same in by_method.values())
        return
    pairs = _matches(named.drop_duplicates("condition"), axis, first, second)
    for ours, theirs in zip(pairs.condition, pairs.condition_other, strict=True):
        yield by_method[ours], by_method[theirs]


def _matches(each: Frame, axis: str, first: str, second: str) -> Frame:
    """Joins the conditions whose names differ only in having `first` and `second` on the axis."""
    sides = [each[axis] == first, each[axis] == second]
    # Where each side has just one way of prompting, a mismatch deserves a note and not silence.
    fixed = [way for way in WAYS if all(each[way][side].nunique() < 2 for side in sides)]
    keys = [key for key in _NAMES if key not in (axis, "task", "attention", *fixed)]
    tasks = each.cells.map(lambda cells: tuple(dict.fromkeys(c.info["task"] for c in cells)))
    match = each.assign(tasks=tasks).groupby([*keys, "tasks"], sort=False).ngroup()
    brief = each[["condition", "attention"]].assign(match=match, trained=each.trained_for_attention)
    pairs = brief[sides[0]].merge(brief[sides[1]], on="match", suffixes=("", "_other"))
    pairs["crosses"] = (pairs.attention != pairs.attention_other) & (axis != "attention")
    is_kept = ~pairs.crosses
    if axis == "model":  # a layout that only one was trained for meets the other's own
        are_trained = pairs.trained & pairs.trained_other
        met = pairs[are_trained & ~pairs.crosses]
        have_met = pairs.condition.isin(met.condition)
        have_met &= pairs.condition_other.isin(met.condition_other)
        is_kept |= are_trained & ~have_met
    return pairs[is_kept].sort_values(["match", "crosses", "condition", "condition_other"])


def _other_differences(one: Row, other: Row, axis: str) -> list[str]:
    """Lists what besides the axis could explain a difference between two conditions."""
    entries = [
        (ours[seed].info, theirs[seed].info)
        for ours, theirs in zip(one.members, other.members, strict=True)
        for seed in ours.keys() & theirs.keys()
    ]

    def differs(key: str) -> bool:
        return any(option(ours, key) != option(theirs, key) for ours, theirs in entries)

    reasons = [key for key in SETTINGS if key not in CHANGE_WITH.get(axis, ()) and differs(key)]
    ways = [way for way in WAYS if way != axis and one[way] != other[way]]
    reasons += [way for way in ways if way not in ("select", "verbalizer", "probe_set")]
    unexplained = set(filter(differs, _UNAFFECTED.get(axis, ())))
    if differs("rows_digest"):
        reasons.append("their data, or the order of its classes")
    elif "select" in ways or _SHOTS in unexplained:
        reasons.append("their shots")
    elif "verbalizer" in ways or unexplained:
        reasons.append("their prompt (label words, template or instruction)")
    return reasons
