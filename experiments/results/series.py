"""Gathers cells that differ only in their seed, and computes statistics over the seeds."""

import collections
import dataclasses
import functools
import json
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar, cast

import numpy as np

from calib.choice import is_skewed
from calib.intervals import Interval, gain_interval, score_interval
from experiments.results.cell_result import IDENTITY, SETTINGS, CellResult, model_label, shortened
from experiments.results.consumes import EVALUATED_LABELS
from experiments.results.entry import CellInfo, ItemRecord
from experiments.results.stored_keys import keyed_entries

T = TypeVar("T")
K = TypeVar("K", bound=Hashable)
Result = TypeVar("Result", CellResult, "Series")
_SHARED = tuple(key for key in (*IDENTITY, *SETTINGS) if key not in ("seed", "shots_digest"))
_AXIS_OF = {"probes": "probe_set", "selector_digest": "select"}
# A title shows these settings only if two series would otherwise have the same title.
_MARKS = {
    "verbalizer": "labels {}",
    "limit": "limit {}",
    "data_digest": "data {:.6}",
    "model_digest": "weights {:.6}",
}


def grouped(values: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    """Groups values by their key, in order of first appearance."""
    groups: dict[K, list[T]] = {}
    for value in values:
        groups.setdefault(key(value), []).append(value)
    return groups


@dataclass(frozen=True, eq=False)
class Series:
    """The cells of one task at all its seeds, or of several tasks that are averaged.

    The averaged tasks are the members of a group, such as MMLU, or of one of its categories.
    """

    name: str
    members: list[dict[int, CellResult]]
    """For each task, its cells by seed."""
    coverage: tuple[int, int] = (1, 1)
    """How many of the group's tasks ran, and how many it has."""
    told_apart_by: tuple[str, ...] = ()
    """The phrases that distinguish this series from others with the same title."""
    _gains: dict[tuple[str, bool], Interval | None] = field(default_factory=dict, repr=False)

    @property
    def task(self) -> str:
        ran, size = self.coverage
        return self.name if ran >= size else f"{self.name} ({ran} of {size})"

    @property
    def is_group(self) -> bool:
        return len(self.members) > 1

    @property
    def cells(self) -> list[CellResult]:
        return [cell for member in self.members for cell in member.values()]

    @functools.cached_property
    def info(self) -> CellInfo:
        """The first cell's entry, with the model's label, and the series' name and staleness."""
        cells = self.cells
        stale = dict.fromkeys(aspect for cell in cells for aspect in cell.info.get("stale", ()))
        info = cells[0].info | {"task": self.task, "stale": list(stale)}
        label = model_label(info)
        if "prior_from" in info:  # a group's tasks have different shares, but the same setting
            info["prior"] = cast(Any, info["prior_from"])
        info.pop("chat", None)
        info.pop("endpoint", None)
        info.setdefault("select", "random")
        info.setdefault("scoring", "direct")
        return info | {"model": label, "told_apart_by": self.told_apart_by}

    @property
    def labels(self) -> list[str]:
        """Each class's label word. The list is empty for a task without classes."""
        return self.info["labels"] or []

    @property
    def consumes(self) -> dict[str, str]:
        """Every requested method, with or without a result, and the data that it uses."""
        return {name: use for cell in self.cells for name, use in cell.info["consumes"].items()}

    @property
    def size(self) -> int:
        return sum(info["size"] for info in self._infos)

    @property
    def weights(self) -> np.ndarray:
        """Each member's share in the mean."""
        if self.info["average"] in ("items", "files"):
            weights = np.array([info["size"] for info in self._infos])
        else:
            subtasks = collections.Counter(map(_parent_task, self._infos))
            weights = np.array([1 / subtasks[_parent_task(info)] for info in self._infos])
        return weights / weights.sum()

    @property
    def chance(self) -> float:
        return float(self.weights @ [info["chance"] for info in self._infos])

    @property
    def partial_because(self) -> list[str]:
        """The ways in which published items were left out, if any were."""
        if not self.is_group and self.coverage == (1, 1):
            return list(self.info["partial_because"])
        reasons = []
        ran, size = self.coverage
        subtasks = collections.Counter(info["category"] for info in self._infos)
        lacks_subtasks = any(subtasks[i["category"]] < i["category_size"] for i in self._infos)
        if ran < size:
            reasons.append(f"{size - ran} of its {size} tasks did not run")
        elif lacks_subtasks and self.info["average"] == "normalised":
            reasons.append("some subtasks did not run")
        if cut := sum(info["partial"] for info in self._infos):
            reasons.append(f"{cut} of {len(self.members)} tasks ran on only some of their items")
        return reasons

    @property
    def _infos(self) -> list[CellInfo]:
        return [next(iter(member.values())).info for member in self.members]

    def split(self) -> list["Series"]:
        """Returns a series for each member."""
        return [Series(i["task"], [m]) for i, m in zip(self._infos, self.members, strict=True)]

    def categories(self) -> list["Series"]:
        """Returns a series for each of the group's categories, if it has any."""
        found = []
        for category, tasks in grouped(self.split(), lambda one: one.info["category"]).items():
            if category:
                info, members = tasks[0].info, [one.members[0] for one in tasks]
                name = category if category == info["group"] else f"{info['group']}/{category}"
                found.append(Series(name, members, (len(tasks), info["category_size"])))
        return [one for one in found if one.name != self.name]

    def has(self, method: str, metric: str) -> bool:
        return all(metric in cell.info["metrics"].get(method, ()) for cell in self.cells)

    def mean(self, key: Literal["label_mass", "majority", "mean_shots_kept"]) -> float:
        return float(np.mean([cell.info[key] for cell in self.cells]))

    def score(self, method: str, normalised: bool = False) -> Interval:
        """Returns the accuracy. If `normalised`, each member's is first scaled to 0 at chance."""
        seeds = self.seeds(method)
        parts = [_credits(member, seeds, method, _items(member, seeds)) for member in self.members]
        if has_one_prompt(self):
            parts = [part.mean(0, keepdims=True) for part in parts]
        chances = np.array([info["chance"] if normalised else 0 for info in self._infos])
        weights = self.weights / (1 - chances)
        raw = score_interval(*parts, weights=weights)
        return Interval(*(float(weights.sum() * value - weights @ chances) for value in raw))

    def seeds(self, method: str = "none") -> list[int]:
        """Returns the seeds at which every member has a result for the method."""
        having = [{s for s, c in m.items() if method in c.info["metrics"]} for m in self.members]
        return sorted(set.intersection(*having))

    def values(self, method: str, metric: str = "accuracy") -> np.ndarray:
        """Returns the metric at each of the method's seeds, averaged over the members."""
        seeds = self.seeds(method)
        table = [[m[s].info["metrics"][method][metric] for s in seeds] for m in self.members]
        return np.average(table, 0, self.weights)

    @functools.cached_property
    def is_skewed(self) -> bool:
        """Whether some classes are so common that methods must be judged by balanced accuracy.

        A benchmark is always judged by its published metric.
        """
        if self.is_group or self.info["benchmark"] or not self.labels:
            return False
        if not self.has("none", "balanced_accuracy"):  # the first release did not record it
            return False
        counts = np.bincount(self.cells[0].answers, minlength=len(self.labels))
        return is_skewed(counts) and int(np.count_nonzero(counts)) > 1

    def gain(self, method: str, balanced: bool = False) -> Interval | None:
        """Returns the method's accuracy, or balanced accuracy, minus the uncalibrated one."""
        if method != "none" and (method, balanced) not in self._gains:
            self._gains[method, balanced] = difference(self, "none", self, method, balanced)
        return self._gains.get((method, balanced))

    def by_item(self, methods: Sequence[str]) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """For one task with classes: each method's mean credit [items], and the items' classes."""
        (member,), seeds = self.members, self.seeds(methods[0])
        items = _items(member, seeds)
        credits = {m: np.nanmean(_credits(member, seeds, m, items), axis=0) for m in methods}
        return credits, _classes(member, items)

    def chosen(self, method: str) -> collections.Counter[str]:
        """Counts the cells by the method that this one stood for, as `recommended` does."""
        found = (cell.info.get("chosen", {}).get(method) for cell in self.cells)
        return collections.Counter(filter(None, found))

    def records(self, method: str) -> Iterator[ItemRecord]:
        """Yields the records of all members, at the seeds where the method has a result."""
        seeds = self.seeds(method)
        return (record for m in self.members for seed in seeds for record in m[seed].stream())

    def why_not(self, method: str) -> str:
        """Returns the reason why the method has no result."""
        reasons = (cell.info["not_applicable"].get(method) for cell in self.cells)
        return next(filter(None, reasons), "only some of the group's tasks have a result for it")


def series_of(cells: Iterable[CellResult]) -> list[Series]:
    """Returns a series for each task, then one for each group of which several members ran.

    Cells with different settings or data never share a series. Tasks of documents have no
    accuracy, so they are left out.
    """
    answered = (cell for cell in stale_last(cells) if cell.info["kind"] != "documents")
    by_task = grouped(answered, lambda cell: _key(cell.info, (*_SHARED, "data_digest")))
    tasks = [
        Series(same[0].info["task"], [{cell.info["seed"]: cell for cell in same}])
        for same in by_task.values()
    ]
    group_keys = [key for key in (*_SHARED, "group") if key not in ("task", "overflow")]
    by_group = grouped((s for s in tasks if s.info["group"]), lambda s: _key(s.info, group_keys))
    groups = [_group(same) for same in by_group.values() if _are_several_tasks(same)]
    return _told_apart(tasks + [group for group in groups if group.seeds()])


def stale_last(results: Iterable[Result]) -> list[Result]:
    return sorted(results, key=lambda result: bool(result.info.get("stale")))


def without_variants(series: Iterable[Series]) -> list[Series]:
    """Returns the series whose shots and items were drawn as usual, and not chosen by a study."""
    return [one for one in series if not one.info["variant"]]


def headline_series(series: Sequence[Series]) -> list[Series]:
    """Returns the groups, and the tasks that no group's average includes."""
    averaged = {cell for one in series if one.is_group for cell in one.cells}
    return [one for one in series if one.is_group or not averaged.issuperset(one.cells)]


def alike_but_for(series: Iterable[Series], *varying: str) -> list[list[Series]]:
    """Groups the series that differ in nothing but the keys `varying`."""
    data = ["data_digest"]
    if {"format", "select", "verbalizer"} & set(varying):
        data = ["rows_digest"] if "format" in varying else ["rows_digest", "template_digest"]
    keys = [key for key in (*_SHARED, *data, "stale") if _AXIS_OF.get(key, key) not in varying]
    return list(grouped(series, lambda one: _key(one.info, keys)).values())


def methods_in_any(series: Sequence[Series]) -> dict[str, str]:
    """Returns the methods with a result in any of the series, and the data that each uses."""
    asked = {method: use for one in series for method, use in one.consumes.items()}
    return {m: use for m, use in asked.items() if any(one.seeds(m) for one in series)}


def methods_in_all(series: Sequence[Series]) -> dict[str, str]:
    return {m: use for m, use in series[0].consumes.items() if all(s.seeds(m) for s in series)}


def difference(
    first: Series,
    method: str,
    second: Series,
    other_method: str,
    balanced: bool = False,
    level: float = 0.95,
) -> Interval | None:
    """Returns the second's accuracy minus the first's, over the seeds and items that both have.

    If `balanced`, every class has the same weight. That needs a single task with classes.
    """
    seeds = sorted(set(first.seeds(method)) & set(second.seeds(other_method)))
    if not seeds:
        return None
    before, after = [], []
    for ours, theirs in zip(first.members, second.members, strict=True):
        items = _items(ours, seeds)
        pair = np.array(
            [_credits(ours, seeds, method, items), _credits(theirs, seeds, other_method, items)]
        )
        pair[:, np.isnan(pair).any(0)] = np.nan
        if np.isnan(pair[0]).all(1).any():
            return None
        if has_one_prompt(first) and has_one_prompt(second):
            pair = pair.mean(1, keepdims=True)
        for part in _by_class(pair, _classes(ours, items)) if balanced else [pair]:
            before.append(part[0])
            after.append(part[1])
    if not before:
        return None
    mean, low, high = gain_interval(before, after, None if balanced else first.weights, level)
    if balanced:
        return Interval(mean, low, high)
    # An oracle starts its search from the uncalibrated model, so it can never do worse than that.
    if first is second and (method, second.consumes[other_method]) == ("none", EVALUATED_LABELS):
        low = max(low, 0)
    if first is second and (other_method, first.consumes[method]) == ("none", EVALUATED_LABELS):
        high = min(high, 0)
    return Interval(mean, low, high)


def has_one_prompt(series: Series) -> bool:
    """Returns whether all seeds have the same shots, as they do at 0 shots or with one seed."""
    return all(
        len({tuple(cell.info["demo_indices"]) for cell in member.values()}) == 1
        for member in series.members
    )


def _key(info: CellInfo, keys: Sequence[str]) -> str:
    return json.dumps(keyed_entries(info, keys))


def _are_several_tasks(series: Sequence[Series]) -> bool:
    return len(series) == len({one.task for one in series}) > 1


def _group(tasks: Sequence[Series]) -> Series:
    info, ran = tasks[0].info, len({_parent_task(one.info) for one in tasks})
    return Series(str(info["group"]), [one.members[0] for one in tasks], (ran, info["group_size"]))


def _parent_task(info: CellInfo) -> str:
    """BIG-bench counts a task with all its subtasks once. Any other task is its own parent."""
    return (info["category"] or info["task"]) if info["average"] == "normalised" else info["task"]


def _told_apart(series: Sequence[Series]) -> list[Series]:
    """Marks the series that would share a title with the settings in which they differ."""
    title_keys = [
        key for key in (*IDENTITY, "dtype", "stale") if key not in ("shots", "seed", *_MARKS)
    ]
    marks = {}
    for same in grouped(series, lambda one: _key(one.info, title_keys)).values():
        keys = [key for key in _MARKS if len({one.info.get(key) for one in same}) > 1]
        by_words = grouped(same, lambda one: one.info.get("verbalizer")).values()
        if all(len({one.info["data_digest"] for one in alike}) == 1 for alike in by_words):
            keys = [key for key in keys if key != "data_digest"]  # the label words explain it
        for one in same:
            names = {key: str(one.info.get(key, "default")) for key in keys}
            marks[one] = tuple(_MARKS[key].format(shortened(name)) for key, name in names.items())
    return [dataclasses.replace(one, told_apart_by=marks[one]) for one in series]


def _items(member: dict[int, CellResult], seeds: Sequence[int]) -> np.ndarray:
    return np.unique(np.concatenate([member[seed].rows for seed in seeds]))


def _classes(member: dict[int, CellResult], items: np.ndarray) -> np.ndarray:
    cells = member.values()
    answers = {row: each for c in cells for row, each in zip(c.rows, c.answers, strict=True)}
    return np.array([answers[item] for item in items])


def _by_class(pair: np.ndarray, classes: np.ndarray) -> list[np.ndarray]:
    """Divides credits [2, seeds, items] by the true class, for the classes that every seed has."""
    parts = (pair[..., classes == number] for number in np.unique(classes))
    return [part for part in parts if not np.isnan(part).all(-1).any()]


def _credits(
    member: dict[int, CellResult], seeds: Sequence[int], method: str, items: np.ndarray
) -> np.ndarray:
    """Returns the credit [seeds, items] from 0 to 1, with NaN where an item served as a shot."""
    table = np.full((len(seeds), len(items)), np.nan)
    for row, seed in zip(table, seeds, strict=True):
        _, in_table, in_cell = np.intersect1d(items, member[seed].rows, True, return_indices=True)
        row[in_table] = member[seed].correct(method)[in_cell]
    return table
