"""Tells apart users' data sets of one name, such as two files that are both `test.csv`."""

from collections.abc import Iterable, Sequence
from typing import TypeVar, cast

from experiments.results.entry import CellHeader

Entry = TypeVar("Entry", bound=CellHeader)


def with_distinct_task(info: Entry, others: Iterable[CellHeader], is_known: bool = True) -> Entry:
    """Gives a cell's task a suffix if another data set among `others` has its name.

    A data set stays the same one if its files are edited, or if they move, but not both at once.

    Args:
        info: a cell's entry.
        others: the entries of the cells that it joins.
        is_known: whether its data set is the one of that name in cells that record no source.

    Returns:
        The entry, with `task` and `group` as the data set is called among `others`.
    """
    if "source" not in info:
        return info
    name = _plain(info, info["task"])
    namesakes = [other for other in others if _plain(other, other["task"]) == name]
    same = [other for other in namesakes if other.get("source_digest") == info["source_digest"]]
    same += [other for other in namesakes if other["rows_digest"] == info["rows_digest"]]
    same += [other for other in namesakes if is_known and "source" not in other]
    suffix = same[0].get("task_suffix", "") if same else _new_suffix(info, name, namesakes)
    renamed = cast(Entry, {key: value for key, value in info.items() if key != "task_suffix"})
    renamed["task"] = name + suffix
    renamed["group"] = info["group"] and _plain(info, info["group"]) + suffix
    if suffix:
        renamed["task_suffix"] = suffix
    return renamed


def _plain(info: CellHeader, name: str) -> str:
    return name.removesuffix(info.get("task_suffix", ""))


def _new_suffix(info: CellHeader, name: str, namesakes: Sequence[CellHeader]) -> str:
    """Says how the source differs from that of the first data set of this name."""
    if not namesakes:
        return ""
    # Of a source that was not recorded, assume that only the file behind the name differs.
    shared = namesakes[0].get(
        "source", [part for part in info["source"] if f"/{name}." not in part]
    )
    differences = [part for part in info["source"] if part not in shared]
    suffix = f" ({' '.join(differences)})"
    is_telling = differences and all(other.get("task_suffix") != suffix for other in namesakes)
    return suffix if is_telling else f" ({info['source_digest'][:6]})"
