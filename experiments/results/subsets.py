"""Picks and groups the rows of the scores, in the ways that tables and figures share."""

import collections
from collections.abc import Iterable

from experiments.results.cell_result import CellResult
from experiments.results.grouping import Frame, Row, distinct, rows, split
from experiments.results.scores import OPTIONS, VERSIONS, WAYS

CHANGE_WITH = {
    "model": ("step", "chat", "endpoint", "model_digest", "tokenizer_digest"),
    "attention": ("attention_digest",),
    "select": ("selector_digest",),
    "probe_set": ("probes",),
}
"""The settings and digests that cannot stay the same when an axis varies."""


def alike_but_for(scores: Frame, *varying: str) -> list[Frame]:
    """Groups the rows whose conditions differ in nothing but the axes `varying`."""
    data = ["data_digest"]
    if "format" in varying:
        data = ["rows_digest"]
    elif set(varying) & set(WAYS):
        data = ["rows_digest", "template_digest"]
    free = {*varying, *(key for axis in varying for key in CHANGE_WITH.get(axis, ()))}
    return split(scores, *(k for k in (*OPTIONS, *VERSIONS, *data, "stale") if k not in free))


def by_shots(scores: Frame) -> list[Frame]:
    """Groups the rows that share a table: those that differ only in shots, from fewest to most."""
    current_first = scores.sort_values("stale", key=lambda stale: stale.map(bool), kind="stable")
    return [
        same.sort_values("shots", kind="stable") for same in alike_but_for(current_first, "shots")
    ]


def headline(scores: Frame) -> Frame:
    """Keeps the groups, and the tasks that no group's mean includes."""
    return scores[~scores.part_of.isin(scores.condition)]


def members_of(scores: Frame, groups: Iterable[int]) -> Frame:
    """Keeps the tasks that these conditions average."""
    return scores[scores.part_of.isin(list(groups))]


def without_variants(scores: Frame) -> Frame:
    """Keeps the rows whose shots and items were drawn as usual, and not chosen by a study."""
    return scores[scores.variant == ""]


def scored(scores: Frame) -> Frame:
    return scores[scores.has_result]


def conditions(scores: Frame) -> list[Row]:
    """Returns the first row of each condition."""
    return rows(scores[~scores.condition.duplicated()])


def methods_in_any(scores: Frame) -> dict[str, str]:
    """Returns the methods with a result in any of the conditions, and the data that each uses."""
    having = set(scores.method[scores.has_result])
    return {m: uses for m, uses in zip(scores.method, scores.uses, strict=True) if m in having}


def methods_in_all(scores: Frame) -> dict[str, str]:
    counts = collections.Counter(scores.method[scores.has_result])
    wanted = len(distinct(scores, "condition"))
    return {m: uses for m, uses in methods_in_any(scores).items() if counts[m] == wanted}


def cells_of(scores: Frame) -> list[CellResult]:
    return list(dict.fromkeys(cell for cells in scores.cells for cell in cells))
