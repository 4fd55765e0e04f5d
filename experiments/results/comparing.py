"""Pairs the conditions that differ only on one axis, and gives their differences as a frame."""

from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import Any

from data.values import listing
from experiments.errors import RunError
from experiments.results.consumes import is_oracle
from experiments.results.grouping import Frame, Row, distinct, frame_of, grouped, rows
from experiments.results.pairing import RISK, common_seeds, sign_of
from experiments.results.pooling import Pool, pools
from experiments.results.scores import WAYS
from experiments.results.subsets import CHANGE_WITH, without_variants
from experiments.results.titles import option, shots_text, value_name
from experiments.spec.roles import SETTINGS

NAMES = ("model", "task", "format", "attention", "variant", *WAYS, "shots")
BETTER, WORSE = "better", "WORSE"
_COLUMNS = (
    *(*NAMES, "method", "uses", "difference", "low", "high"),
    *("verdict", "is_main", "items", "stale"),
)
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
        one, other = (_in_full(scores, axis, name) for name in (first, second))
        if one != other and one in known and other in known:
            return axis
    listed = {a: names for a, names in values.items() if a not in (*WAYS, "shots") or names[1:]}
    choices = "; ".join(f"{axis}: {', '.join(names)}" for axis, names in listed.items())
    raise RunError(
        f"--compare {first},{second} needs two of one kind, such as two models or two methods. "
        f"The runs have {choices}."
    )


def _in_full(scores: Frame, axis: str, name: str) -> str:
    """A model's own name stands for its label, such as `NAME (chat)`, if it has only one."""
    labels = distinct(scores[scores.model == name], "model_label") if axis == "model" else []
    return labels[0] if len(labels) == 1 else name


def keeps_shots(axis: str) -> bool:
    return _SHOTS in _UNAFFECTED.get(axis, ())


def comparisons(scores: Frame, axis: str, first: str, second: str) -> list[Pool]:
    """Pairs each method's rows that have `first` and `second` on the axis, and pools the pairs."""
    pairs = []
    for ours, theirs in _counterparts(scores, axis, first, second):
        if not _other_differences(ours["none"], theirs["none"], axis):
            for a, b in [(first, second)] if axis == "method" else [(m, m) for m in ours]:
                if a in ours and b in theirs and common_seeds(ours[a], theirs[b]):
                    pairs.append((ours[a], theirs[b]))
    return pools(pairs)


def main_comparison(found: Sequence[Pool]) -> Pool:
    """The one with the most tasks and shots, and the usable method that suits both sides best.

    The choice never looks at the difference, so it does not favour a lucky one.
    """

    def rank(pool: Pool) -> tuple[float, ...]:
        row, tasks = pool.rows[0], sum(len(formats[0][0].members) for formats in pool.tasks)
        accuracy = fmean(each.accuracy for each in pool.rows)
        return not row.stale, not is_oracle(row.method, row.uses), tasks, row.shots, accuracy

    return max(found, key=rank)


def differences(found: Sequence[Pool], questions: int = 1) -> Frame:
    """Returns a row for each of these `comparisons`, with its 95% interval and its verdict.

    The verdicts share one risk of 5% with those of the other `questions`. The main comparison
    gets half of their part, and the others divide a quarter (a weighted Bonferroni correction).
    The last quarter allows for the far tails of the intervals being approximate.
    """
    main, lines = main_comparison(found) if found else None, []
    for pool in found:
        if interval := pool.interval():
            share = 1 if len(found) == 1 else 1 / 2 if pool is main else 1 / 4 / (len(found) - 1)
            sign = sign_of(interval) and sign_of(pool.interval(1 - RISK * share / questions))
            verdict = {1: BETTER, -1: WORSE}.get(sign, "")
            ends = {"difference": interval.mean, "low": interval.low, "high": interval.high}
            lines.append(_names(pool) | ends | {"verdict": verdict, "is_main": pool is main})
    return frame_of(lines, _COLUMNS)


def unpaired_notes(scores: Frame, axis: str, first: str, second: str) -> list[str]:
    """Says which conditions have no counterpart because something else differs too."""
    pairs = [(a["none"], b["none"]) for a, b in _counterparts(scores, axis, first, second)]
    by_reason = grouped(pairs, lambda pair: " and ".join(_other_differences(*pair, axis)))
    met = {row.condition for pair in by_reason.pop("", []) for row in pair}
    notes = []
    for reasons, same in by_reason.items():
        left = (one for one, other in same if not {one.condition, other.condition} <= met)
        if where := list(dict.fromkeys(f"{one.task} at {shots_text(one.shots)}" for one in left)):
            notes.append(f"Not paired, because the runs differ in {reasons}: {listing(where)}.")
    return notes


def never_paired(first: str, second: str) -> str:
    return (
        f"{first} and {second} were never run on the same task, shots and seeds, so they cannot be "
        "paired. Run both with the same flags."
    )


def _names(pool: Pool) -> dict[str, Any]:
    one, other = pool.pairs[0]
    names = {key: _both(one[key], other[key]) for key in ("attention", "method", "uses")}
    names |= {"model": one.model_label, "task": pool.task, "stale": one.stale or other.stale}
    for key in ("format", "variant"):
        if len({sides[0][key] for sides in pool.pairs}) > 1:
            names[key] = "all"
    return one | names | {"items": pool.prompts}


def _both(ours: str, theirs: str) -> str:
    return ours if ours == theirs else f"{ours} / {theirs}"


def _counterparts(
    scores: Frame, axis: str, first: str, second: str
) -> Iterator[tuple[dict[str, Row], dict[str, Row]]]:
    """Yields the pairs of conditions to compare, each as its rows by method.

    A study's many variants of a task would bury its usual prompts, so they count only without any.
    """
    first, second = (_in_full(scores, axis, name) for name in (first, second))
    scores = scores[(scores.variant == "") | ~scores.task.isin(without_variants(scores).task)]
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
