"""Cells that differ only in their seed, and the statistics over them."""

import json
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

import calib
from calib.intervals import Interval
from experiments.results import IDENTITY, SETTINGS, CellResult

T = TypeVar("T")
K = TypeVar("K", bound=Hashable)
_SHARED = tuple(key for key in (*IDENTITY, *SETTINGS) if key != "seed")


def grouped(values: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    """Groups in order of first appearance."""
    groups: dict[K, list[T]] = {}
    for value in values:
        groups.setdefault(key(value), []).append(value)
    return groups


@dataclass(frozen=True, eq=False)
class Series:
    """One task's cells by seed, or those of several members of a group, which weigh the same."""

    task: str
    members: list[dict[int, CellResult]]
    _gains: dict[str, Interval | None] = field(default_factory=dict, repr=False)

    @property
    def cells(self) -> list[CellResult]:
        return [cell for member in self.members for cell in member.values()]

    @property
    def info(self) -> dict[str, Any]:
        """The first cell's entry, under this series' name."""
        return self.cells[0].info | {"task": self.task}

    @property
    def consumes(self) -> dict[str, str]:
        """What each method that was asked for consumes, applicable or not."""
        return {name: use for cell in self.cells for name, use in cell.info["consumes"].items()}

    def seeds(self, method: str = "none") -> list[int]:
        """The seeds at which every member has a result for the method."""
        having = [{s for s, c in m.items() if method in c.info["metrics"]} for m in self.members]
        return sorted(set.intersection(*having))

    def values(self, method: str, metric: str = "accuracy") -> np.ndarray:
        """One value a seed."""
        seeds = self.seeds(method)
        table = [[m[s].info["metrics"][method][metric] for s in seeds] for m in self.members]
        return np.mean(table, axis=0)

    def gain(self, method: str) -> Interval | None:
        """The method's accuracy less that of `none`."""
        if method != "none" and method not in self._gains:
            self._gains[method] = difference(self, "none", self, method)
        return self._gains.get(method)

    def records(self, method: str) -> list[dict[str, Any]]:
        """The items of all seeds and members that have a prediction of the method."""
        seeds = self.seeds(method)
        return [record for m in self.members for seed in seeds for record in m[seed].records]

    def why_not(self, method: str) -> str:
        reasons = (cell.info["not_applicable"].get(method) for cell in self.cells)
        return next(filter(None, reasons), "it was not run on every member")


def series_of(cells: Iterable[CellResult]) -> list[Series]:
    """A series for each task, then one for each group of which several members ran.

    Cells with different settings or data never share a series.
    """
    by_task = grouped(cells, lambda cell: _key(cell.info, (*_SHARED, "data_digest")))
    tasks = [
        Series(same[0].info["task"], [{cell.info["seed"]: cell for cell in same}])
        for same in by_task.values()
    ]
    group_keys = [key for key in (*_SHARED, "group") if key != "task"]
    by_group = grouped((s for s in tasks if s.info["group"]), lambda s: _key(s.info, group_keys))
    groups = [
        Series(_group_name(members), [series.members[0] for series in members])
        for members in by_group.values()
        if len(members) == len({series.task for series in members}) > 1
    ]
    return tasks + [group for group in groups if group.seeds()]


def setting(series: Series, *varying: str) -> str:
    """Equal for series that differ in nothing but the entries `varying`."""
    data = "rows_digest" if "format" in varying else "data_digest"
    return _key(series.info, [key for key in (*_SHARED, data) if key not in varying])


def methods_of(series: Sequence[Series]) -> dict[str, str]:
    """The methods that have a result in any of `series`, with what they consume."""
    asked = {method: use for one in series for method, use in one.consumes.items()}
    return {m: use for m, use in asked.items() if any(one.seeds(m) for one in series)}


def difference(first: Series, method: str, second: Series, other_method: str) -> Interval | None:
    """Accuracy of the second less that of the first, over the seeds and items that both have."""
    seeds = sorted(set(first.seeds(method)) & set(second.seeds(other_method)))
    if not seeds:
        return None
    parts = []
    for ours, theirs in zip(first.members, second.members, strict=True):
        rows = [
            (_by_row(ours[seed], method), _by_row(theirs[seed], other_method)) for seed in seeds
        ]
        items = sorted({row for before, _ in rows for row in before})
        part = np.array([[b.get(i, np.nan) - a.get(i, np.nan) for i in items] for a, b in rows])
        if np.isnan(part).all(1).any():
            return None
        parts.append(part)
    if has_one_prompt(first) and has_one_prompt(second):
        parts = [part.mean(0, keepdims=True) for part in parts]
    mean, low, high = calib.paired_interval(*parts)
    return Interval(mean, max(low, -1), min(high, 1))


def has_one_prompt(series: Series) -> bool:
    """True at 0 shots or with one seed: the seeds then say nothing about the luck of shots."""
    return all(
        len({tuple(cell.info["demo_indices"]) for cell in member.values()}) == 1
        for member in series.members
    )


def aggregates(cells: Iterable[CellResult]) -> list[dict[str, Any]]:
    """For `results.json`: each group's mean accuracy over its members, at each seed."""
    entries = []
    for series in series_of(cells):
        for seed in series.seeds() if len(series.members) > 1 else ():
            infos = [member[seed].info for member in series.members]
            methods = [m for m in infos[0]["metrics"] if all(m in i["metrics"] for i in infos)]
            entries.append(
                {key: infos[0][key] for key in IDENTITY}
                | {
                    "task": infos[0]["group"],
                    "members": [info["task"] for info in infos],
                    "partial": len(infos) < infos[0]["group_size"],
                    "size": sum(info["size"] for info in infos),
                    "metrics": {
                        m: {
                            "accuracy": float(np.mean([i["metrics"][m]["accuracy"] for i in infos]))
                        }
                        for m in methods
                    },
                }
            )
    return entries


def _key(info: dict[str, Any], keys: Sequence[str]) -> str:
    return json.dumps([info[key] for key in keys])


def _group_name(members: Sequence[Series]) -> str:
    group, size = members[0].info["group"], members[0].info["group_size"]
    return str(group) if len(members) == size else f"{group} ({len(members)} of {size})"


def _by_row(cell: CellResult, method: str) -> dict[int, float]:
    rows = (record["index"] for record in cell.records)
    return dict(zip(rows, cell.correct(method).astype(float).tolist(), strict=True))
