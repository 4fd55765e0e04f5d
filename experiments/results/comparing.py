"""Pairs the conditions that differ only on one axis, and gives their differences as a frame."""

from collections.abc import Iterator
from typing import Any

from experiments.errors import RunError
from experiments.results.grouping import Frame, Row, frame_of, rows
from experiments.results.pairing import difference
from experiments.results.scores import WAYS
from experiments.results.subsets import CHANGE_WITH
from experiments.results.titles import option, value_name
from experiments.spec.roles import SETTINGS

NAMES = ("model", "task", "format", "attention", "variant", *WAYS, "shots")
_COLUMNS = (*NAMES, "method", "uses", "difference", "low", "high", "stale", "not_paired")
_COMPARED = ("model", "attention", *WAYS, "format", "method", "shots")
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


def names_on(scores: Frame, axis: str) -> Frame:
    """Each row's value on an axis, as `--compare` takes it."""
    return scores.model_label if axis == "model" else scores[axis].map(value_name)


def axis_of(scores: Frame, first: str, second: str) -> str:
    """Finds the axis that has both values. Two methods count too."""
    values = {axis: list(names_on(scores, axis).unique()) for axis in _COMPARED}
    for axis, known in values.items():
        if first != second and first in known and second in known:
            return axis
    listed = {a: names for a, names in values.items() if a not in (*WAYS, "shots") or names[1:]}
    choices = "; ".join(f"{axis}: {', '.join(names)}" for axis, names in listed.items())
    raise RunError(
        f"--compare {first},{second} needs two of one kind, such as two models or two methods. "
        f"The runs have {choices}."
    )


def keeps_shots(axis: str) -> bool:
    return _SHOTS in _UNAFFECTED.get(axis, ())


def differences(scores: Frame, axis: str, first: str, second: str) -> Frame:
    """Returns the accuracy with `second` on the axis minus that with `first`.

    There is a row for each pair of conditions and each method, with `difference`, `low` and `high`.
    A pair that differs in something else too has one row instead, and `not_paired` says in what.
    """
    found = []
    for ours, theirs in _counterparts(scores, axis, first, second):
        one, other = next(iter(ours.values())), next(iter(theirs.values()))
        names: dict[str, Any] = one | {
            "model": one.model_label,
            "attention": _both(one.attention, other.attention),
            "stale": one.stale or other.stale,
            "not_paired": " and ".join(_other_differences(one, other, axis)),
        }
        if names["not_paired"]:
            found.append(names)
            continue
        for a, b in [(first, second)] if axis == "method" else [(m, m) for m in ours]:
            if a in ours and b in theirs and (interval := difference(ours[a], theirs[b])):
                about = {"method": a, "uses": _both(ours[a].uses, theirs[b].uses)}
                ends = {"difference": interval.mean, "low": interval.low, "high": interval.high}
                found.append(names | about | ends)
    return frame_of(found, _COLUMNS)


def _both(ours: str, theirs: str) -> str:
    return ours if ours == theirs else f"{ours} / {theirs}"


def _counterparts(
    scores: Frame, axis: str, first: str, second: str
) -> Iterator[tuple[dict[str, Row], dict[str, Row]]]:
    """Yields the pairs of conditions to compare, each as its rows by method."""
    involved = scores if axis == "method" else scores[names_on(scores, axis).isin([first, second])]
    by_method: dict[int, dict[str, Row]] = {}
    for row in rows(involved):
        by_method.setdefault(row.condition, {})[row.method] = row
    if axis == "method":
        yield from ((same, same) for same in by_method.values())
        return
    pairs = _matches(scores.drop_duplicates("condition"), axis, first, second)
    for ours, theirs in zip(pairs.condition, pairs.condition_other, strict=True):
        yield by_method[ours], by_method[theirs]


def _matches(each: Frame, axis: str, first: str, second: str) -> Frame:
    """Joins the conditions whose names differ only in having `first` and `second` on the axis."""
    each = each.assign(**{key: names_on(each, key) for key in NAMES})
    sides = [each[axis] == first, each[axis] == second]
    # Where each side has just one way of prompting, a mismatch deserves a note and not silence.
    fixed = [way for way in WAYS if all(each[way][side].nunique() < 2 for side in sides)]
    keys = [key for key in NAMES if key not in (axis, "task", "attention", *fixed)]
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
