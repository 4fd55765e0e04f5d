"""Cells that differ only in their seed, and the statistics over them."""

import collections
import dataclasses
import functools
import json
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np

from calib.intervals import Interval, gain_interval, score_interval
from experiments.results.cell_result import IDENTITY, SETTINGS, CellResult
from experiments.results.consumes import EVALUATED_LABELS
from experiments.results.entry import CellInfo, ItemRecord

T = TypeVar("T")
K = TypeVar("K", bound=Hashable)
_SHARED = tuple(key for key in (*IDENTITY, *SETTINGS) if key != "seed")
_UNSHOWN = {"limit": "limit {}", "data_digest": "data {:.6}", "model_digest": "weights {:.6}"}


def grouped(values: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    """Groups in order of first appearance."""
    groups: dict[K, list[T]] = {}
    for value in values:
        groups.setdefault(key(value), []).append(value)
    return groups


@dataclass(frozen=True, eq=False)
class Series:
    """One task's cells by seed, or those of several members of a group or of a category."""

    name: str
    members: list[dict[int, CellResult]]
    parts: tuple[int, int] = (1, 1)
    """How many of the group's members ran, and how many it has."""
    told_apart_by: tuple[str, ...] = ()
    """What its title must add, where another series would have the same one."""
    _gains: dict[str, Interval | None] = field(default_factory=dict, repr=False)

    @property
    def task(self) -> str:
        ran, size = self.parts
        return self.name if ran >= size else f"{self.name} ({ran} of {size})"

    @property
    def cells(self) -> list[CellResult]:
        return [cell for member in self.members for cell in member.values()]

    @functools.cached_property
    def info(self) -> CellInfo:
        """The first cell's entry, under this series' name and marks."""
        cells = self.cells
        stale = dict.fromkeys(aspect for cell in cells for aspect in cell.info.get("stale", ()))
        info = cells[0].info | {"task": self.task, "stale": list(stale)}
        return info | {"told_apart_by": self.told_apart_by}

    @property
    def labels(self) -> list[str]:
        """Each class's label word. The list is empty for a task without classes."""
        return self.info["labels"] or []

    @property
    def consumes(self) -> dict[str, str]:
        """What each method that was asked for consumes, applicable or not."""
        return {name: use for cell in self.cells for name, use in cell.info["consumes"].items()}

    @property
    def size(self) -> int:
        return sum(info["size"] for info in self._infos)

    @property
    def weights(self) -> np.ndarray:
        """Each member's share in the mean."""
        infos, rule = self._infos, self._infos[0]["average"]
        together = collections.Counter(map(_unit, infos))
        by_items = rule in ("items", "files")
        weights = np.array([i["size"] if by_items else 1 / together[_unit(i)] for i in infos])
        return weights / weights.sum()

    @property
    def chance(self) -> float:
        return float(self.weights @ [info["chance"] for info in self._infos])

    @property
    def partial_because(self) -> list[str]:
        """Empty only if every published item was evaluated."""
        if len(self.members) == 1 and self.parts == (1, 1):
            return list(self.info["partial_because"])
        ran, size = self.parts
        cut = sum(info["partial"] for info in self._infos)
        reasons = [f"{size - ran} of its {size} parts did not run"] * (ran < size)
        subtasks = collections.Counter(info["category"] for info in self._infos)
        if self.info["average"] == "normalised":
            lacking = any(subtasks[i["category"]] < i["category_size"] for i in self._infos)
            reasons += ["some subtasks did not run"] * (lacking and ran >= size)
        return reasons + [f"{cut} of {len(self.members)} members ran on only some items"] * bool(
            cut
        )

    @property
    def _infos(self) -> list[CellInfo]:
        return [next(iter(member.values())).info for member in self.members]

    def split(self) -> list["Series"]:
        return [Series(i["task"], [m]) for i, m in zip(self._infos, self.members, strict=True)]

    def categories(self) -> list["Series"]:
        """Empty for a group that has none."""
        found = []
        for category, own in grouped(self.split(), lambda one: one.info["category"]).items():
            info = own[0].info
            name = str(category) if category == info["group"] else f"{info['group']}/{category}"
            members = [one.members[0] for one in own]
            found += [Series(name, members, (len(own), info["category_size"]))] * bool(category)
        return [one for one in found if one.name != self.name]

    def has(self, method: str, metric: str) -> bool:
        return all(metric in cell.info["metrics"].get(method, ()) for cell in self.cells)

    def score(self, method: str, normalised: bool = False) -> Interval:
        """The accuracy; `normalised`, each member's is first scaled to be 0 at chance."""
        seeds = self.seeds(method)
        parts = [_by_seed(own, seeds, method, _items(own, seeds)) for own in self.members]
        if has_one_prompt(self):
            parts = [part.mean(0, keepdims=True) for part in parts]
        chances = np.array([info["chance"] * normalised for info in self._infos])
        weights = self.weights / (1 - chances)
        raw = score_interval(*parts, weights=weights)
        return Interval(*(float(weights.sum() * value - weights @ chances) for value in raw))

    def seeds(self, method: str = "none") -> list[int]:
        """The seeds at which every member has a result for the method."""
        having = [{s for s, c in m.items() if method in c.info["metrics"]} for m in self.members]
        return sorted(set.intersection(*having))

    def values(self, method: str, metric: str = "accuracy") -> np.ndarray:
        """One value a seed."""
        seeds = self.seeds(method)
        table = [[m[s].info["metrics"][method][metric] for s in seeds] for m in self.members]
        return np.average(table, 0, self.weights)

    def gain(self, method: str) -> Interval | None:
        """The method's accuracy less that of `none`."""
        if method != "none" and method not in self._gains:
            self._gains[method] = difference(self, "none", self, method)
        return self._gains.get(method)

    def records(self, method: str) -> Iterator[ItemRecord]:
        """The items of all seeds and members that have a prediction of the method."""
        seeds = self.seeds(method)
        return (record for m in self.members for seed in seeds for record in m[seed].stream())

    def why_not(self, method: str) -> str:
        reasons = (cell.info["not_applicable"].get(method) for cell in self.cells)
        return next(filter(None, reasons), "only some members have a result for it")


def series_of(cells: Iterable[CellResult]) -> list[Series]:
    """A series for each task, then one for each group of which several members ran.

    Cells with different settings or data never share a series. Documents have no accuracy, and
    are in none. Stale series come after the others of their kind.
    """
    in_order = sorted(cells, key=lambda cell: "stale" in cell.info)
    answered = (cell for cell in in_order if cell.info["kind"] != "documents")
    by_task = grouped(answered, lambda cell: _key(cell.info, (*_SHARED, "data_digest")))
    tasks = [
        Series(same[0].info["task"], [{cell.info["seed"]: cell for cell in same}])
        for same in by_task.values()
    ]
    group_keys = [key for key in (*_SHARED, "group") if key not in ("task", "overflow")]
    by_group = grouped((s for s in tasks if s.info["group"]), lambda s: _key(s.info, group_keys))
    groups = [
        _group([series.members[0] for series in members], [series.info for series in members])
        for members in by_group.values()
        if len(members) == len({series.task for series in members}) > 1
    ]
    return _told_apart(tasks + [group for group in groups if group.seeds()])


def _told_apart(series: Sequence[Series]) -> list[Series]:
    """Where series of one name differ in what no title shows, each gets that as a mark."""
    names = [key for key in (*IDENTITY, "dtype", "stale") if key not in ("shots", "seed")]
    alike = grouped(series, lambda one: _key(one.info, names))
    differing = {
        name: [key for key in _UNSHOWN if len({one.info.get(key) for one in same}) > 1]
        for name, same in alike.items()
    }

    def marks(info: CellInfo) -> tuple[str, ...]:
        return tuple(_UNSHOWN[key].format(info.get(key)) for key in differing[_key(info, names)])

    return [dataclasses.replace(one, told_apart_by=marks(one.info)) for one in series]


def setting(series: Series, *varying: str) -> str:
    """Equal for series that differ in nothing but the entries `varying`."""
    data = "rows_digest" if "format" in varying else "data_digest"
    return _key(series.info, [key for key in (*_SHARED, data, "stale") if key not in varying])


def methods_of(series: Sequence[Series]) -> dict[str, str]:
    """The methods that have a result in any of `series`, with what they consume."""
    asked = {method: use for one in series for method, use in one.consumes.items()}
    return {m: use for m, use in asked.items() if any(one.seeds(m) for one in series)}


def difference(first: Series, method: str, second: Series, other_method: str) -> Interval | None:
    """Accuracy of the second less that of the first, over the seeds and items that both have."""
    seeds = sorted(set(first.seeds(method)) & set(second.seeds(other_method)))
    if not seeds:
        return None
    before, after = [], []
    for ours, theirs in zip(first.members, second.members, strict=True):
        items = _items(ours, seeds)
        pair = np.array(
            [_by_seed(ours, seeds, method, items), _by_seed(theirs, seeds, other_method, items)]
        )
        pair[:, np.isnan(pair).any(0)] = np.nan
        if np.isnan(pair[0]).all(1).any():
            return None
        if has_one_prompt(first) and has_one_prompt(second):
            pair = pair.mean(1, keepdims=True)
        before.append(pair[0])
        after.append(pair[1])
    mean, low, high = gain_interval(before, after, first.weights)
    # An oracle starts its search from no calibration, and so is never below it.
    if first is second and (method, second.consumes[other_method]) == ("none", EVALUATED_LABELS):
        low = max(low, 0)
    if first is second and (other_method, first.consumes[method]) == ("none", EVALUATED_LABELS):
        high = min(high, 0)
    return Interval(mean, low, high)


def has_one_prompt(series: Series) -> bool:
    """True at 0 shots or with one seed: the seeds then say nothing about the luck of shots."""
    return all(
        len({tuple(cell.info["demo_indices"]) for cell in member.values()}) == 1
        for member in series.members
    )


def _key(info: CellInfo, keys: Sequence[str]) -> str:
    return json.dumps([info.get(key) for key in keys])


def _group(members: list[dict[int, CellResult]], infos: Sequence[CellInfo]) -> Series:
    parts = len(set(map(_unit, infos))), infos[0]["group_size"]
    return Series(str(infos[0]["group"]), members, parts)


def _unit(info: CellInfo) -> str:
    """What a group counts as one part: in BIG-bench, a task with all its subtasks."""
    return str(
        info["category"] if info["average"] == "normalised" and info["category"] else info["task"]
    )


def _items(member: dict[int, CellResult], seeds: Sequence[int]) -> np.ndarray:
    return np.unique(np.concatenate([member[seed].rows for seed in seeds]))


def _by_seed(
    member: dict[int, CellResult], seeds: Sequence[int], method: str, items: np.ndarray
) -> np.ndarray:
    """Credits [seeds, items]; NaN where an item was a shot."""
    table = np.full((len(seeds), len(items)), np.nan)
    for row, seed in zip(table, seeds, strict=True):
        _, places, own = np.intersect1d(items, member[seed].rows, True, return_indices=True)
        row[places] = member[seed].correct(method)[own]
    return table
