"""The frame that tables are made from: each method's scores over seeds, in each condition.

A condition is a task under one value of every axis and setting, at all its seeds. A group of
tasks, such as MMLU, is a condition too, whose scores are weighted means over its members.
"""

import collections
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from operator import itemgetter
from typing import Any

import numpy as np

from calib.choice import is_skewed
from experiments.results.cell_result import CellResult
from experiments.results.grouping import Frame, Row, frame_of, grouped
from experiments.results.titles import (
    SHOT_RULES,
    Named,
    model_label,
    option,
    shortened,
    step_of,
    value_name,
)
from experiments.spec.roles import AXES, DEFAULTS, SETTINGS

Member = dict[int, CellResult]
"""One task's cells, by seed."""

WAYS = tuple(a for a in AXES if a not in ("model", "task", "format", "attention", "shots", "seed"))
"""The further axes, such as how shots are chosen and labels are scored."""
OPTIONS = tuple(key for key in (*AXES, "variant", *SETTINGS) if key != "seed")
VERSIONS = (
    *("model_digest", "tokenizer_digest", "attention_digest", "chat_digest", "selector_digest"),
    *("methods_version", "step"),
)
"""With the data's digest, these tell apart cells whose options have the same names."""
_DIGESTS = ("data_digest", "rows_digest", "template_digest", "weights_digest")
_FACTS = (
    *("group", "category", "average", "benchmark", "description", "credit"),
    "trained_for_attention",
)
_MEANS = ("majority", "label_mass", "mean_shots_kept")
_METRICS = (
    *("accuracy", "balanced_accuracy", "macro_f1", "ece", "brier", "ties"),
    *("right_probability", "f1", "perplexity", "normalised_score"),
)
_BIASED_IN_SMALL_CELLS = ("macro_f1", "ece")
# A title shows these only if two conditions would otherwise have the same title.
_MARKS = {
    "verbalizer": "labels {}",
    "limit": "limit {}",
    "data_digest": "data {:.6}",
    "model_digest": "weights {:.6}",
}
_COLUMNS = (
    # About the condition, and so the same in the rows of all its methods.
    "condition",  # a number that no other condition has
    *OPTIONS,  # `task` also says if only some of a group's tasks ran, or their shots differ
    "name",  # the task or group, without that remark
    "model_label",  # the model, with its step, server and chat mode
    "parameters",  # None if it is not known
    *VERSIONS,
    *_DIGESTS,
    *_FACTS,
    *_MEANS,  # over the cells, and NaN if one lacks the value
    "stale",  # what has changed since the cells ran
    "told_apart_by",  # phrases for conditions that would otherwise have one title
    "is_group",
    "part_of",  # the condition of the group whose mean includes this task, or None
    "members",  # a `Member` for each task
    "weights",  # each member's share in a mean
    "cells",
    "labels",  # empty for a task without classes
    "size",  # the number of distinct items, over all members
    "has_small_cells",  # whether a rotation gives a seed too few items for metrics of one cell
    "chance",
    "partial_because",
    "is_skewed",  # whether methods must be judged by balanced accuracy
    "has_one_prompt",  # whether all seeds have the same shots
    "baseline_seeds",  # the seeds of the method `none`
    # About the method.
    "method",
    "uses",
    "has_result",
    "seeds",  # those at which every member has a result
    "stopped",  # why --precision added no more of them, or None
    "prompts",  # how many were graded at those seeds
    "by_seed",  # for each of `_METRICS`, its value at each of `seeds`
    "accuracies",  # `by_seed["accuracy"]`
    *_METRICS,  # means over `seeds`, and NaN if a cell lacks the metric
    "metric",  # what `pairing` measures: accuracy, unless a copy of the row says otherwise
    "gains",  # where `pairing.gain` keeps its results
    "gains_judged",  # how many gains in the whole frame get a verdict
)
_FLAGS = ("benchmark", "is_group", "is_skewed", "has_one_prompt", "has_result")
FEW_ITEMS = 100
_new_condition = itertools.count().__next__


def score_frame(cells: Sequence[CellResult]) -> Frame:
    """Returns the scores of each task, and then of each group of which several members ran.

    Every requested method has a row, with or without a result. Cells with different settings or
    data never share one, and stale cells come last. Tasks of documents have no row.
    """
    answered = [cell for cell in cells if cell.info["kind"] != "documents"]
    named = [_names(cell.info) | {"cell": cell} for cell in answered]
    named.sort(key=lambda row: bool(row["stale"]))
    by_task = grouped(named, itemgetter(*OPTIONS, *VERSIONS, "data_digest", "stale")).values()
    tasks = [_condition([{r["cell"].info["seed"]: r["cell"] for r in same}]) for same in by_task]
    conditions = tasks + list(_groups(tasks))
    _tell_apart(conditions)
    return _frame(conditions)


def categories(group: Row) -> Frame:
    """Returns the scores of a group's categories, such as MMLU's STEM."""
    found = []
    for category, members in grouped(group.members, lambda m: info_of(m)["category"]).items():
        name = category if category == group.group else f"{group.group}/{category}"
        if category and name != group.name:
            coverage = len(members), info_of(members[0])["category_size"]
            found.append(_condition(members, name, coverage))
    return _frame(found)


def _frame(conditions: Sequence[Row]) -> Frame:
    methods = [row for condition in conditions for row in _with_methods(condition)]
    gains = [row for row in methods if row["has_result"] and row["method"] != "none"]
    judged = max(sum(row["part_of"] is None and not row["variant"] for row in gains), 1)
    methods = [row | {"gains_judged": judged} for row in methods]
    types = dict.fromkeys(_FLAGS, bool) | dict.fromkeys((*_MEANS, *_METRICS), float)
    return frame_of(methods, _COLUMNS).astype(types).copy()  # a copy is compact, and quick to slice


def _names(info: Named) -> dict[str, Any]:
    names = {key: option(info, key) for key in (*OPTIONS, *VERSIONS, *_DIGESTS, "parameters")}
    names["step"] = step_of(info)
    if names["select"] in SHOT_RULES:
        names["select"] = DEFAULTS["select"]
    # A group's tasks have different shares of the classes, but the same setting.
    names["prior"] = info.get("prior_from", names["prior"])
    return names | {"model_label": model_label(info), "stale": tuple(info.get("stale", ()))}


def info_of(member: Member) -> Named:
    """The entry of one seed, for what all of them have in common."""
    return next(iter(member.values())).info


def _over_all_seeds(member: Member) -> Named:
    """The first entry, with the items of all the seeds if those rotate."""
    info = info_of(member)
    if not info.get("rotate") or info["size"] == info["test_rows"]:
        return info
    size = len(np.unique(np.concatenate([cell.rows for cell in member.values()])))
    reasons = info["partial_because"][1:]  # the first is about one seed's items
    reasons[:0] = [f"{size:,} of {info['test_rows']:,} items"] * (size < info["test_rows"])
    return {**info, "size": size, "partial": bool(reasons), "partial_because": reasons}


def _condition(members: list[Member], name: str = "", coverage: tuple[int, int] = (1, 1)) -> Row:
    """`coverage` is how many of a group's tasks ran, and how many it has."""
    infos = [_over_all_seeds(member) for member in members]
    cells = [cell for member in members for cell in member.values()]
    first, (ran, wanted), weights = infos[0], coverage, _weights(infos)
    name = name or first["task"]
    shots = ({tuple(cell.info["demo_indices"]) for cell in each.values()} for each in members)
    entries: list[Named] = [cell.info for cell in cells]
    means = {key: float(np.mean([each.get(key, math.nan) for each in entries])) for key in _MEANS}
    has_small_cells = first.get("rotate", False) and entries[0]["size"] < FEW_ITEMS
    if first.get("rotate") and first["labels"] and len(members) == 1:
        counts = _class_counts(cells)
        means["majority"] = counts.max() / counts.sum()
    return Row(
        _names(first) | {key: first[key] for key in _FACTS} | means,
        condition=_new_condition(),
        name=name,
        task=name if ran >= wanted else f"{name} ({ran} of {wanted})",
        stale=tuple(dict.fromkeys(part for each in entries for part in each.get("stale", ()))),
        told_apart_by=(),
        is_group=len(members) > 1,
        part_of=None,
        members=members,
        weights=weights,
        cells=cells,
        labels=tuple(first["labels"] or ()),
        size=sum(info["size"] for info in infos),
        has_small_cells=has_small_cells,
        chance=float(weights @ [info["chance"] for info in infos]),
        partial_because=_partial_because(infos, ran, wanted),
        is_skewed=len(members) == 1 and _is_skewed(cells),
        has_one_prompt=all(len(sets) == 1 for sets in shots),
        baseline_seeds=_seeds(members, "none"),
    )


def _with_methods(condition: Row) -> Iterator[dict[str, Any]]:
    asked = {name: use for cell in condition.cells for name, use in cell.info["consumes"].items()}
    for method, uses in asked.items():
        seeds = _seeds(condition.members, method)
        found = [[each[s].metrics[method] for s in seeds] for each in condition.members]
        values = [[[at.get(name) for at in member] for name in _METRICS] for member in found]
        table = np.array(values, float)  # [members, metrics, seeds]
        weighted = np.average(table, 0, condition.weights) if condition.is_group else table[0]
        means = weighted.mean(1).tolist() if seeds else [math.nan] * len(_METRICS)
        if seeds and condition.rotate and condition.has_one_prompt:
            accuracies = [_accuracy_over_items(each, seeds, method) for each in condition.members]
            means[_METRICS.index("accuracy")] = float(condition.weights @ accuracies)
        prompts = sum(each[s].info["size"] for each in condition.members for s in seeds)
        reasons = (each[s].info.get("stopped") for each in condition.members for s in seeds[-1:])
        by_seed = dict(zip(_METRICS, weighted, strict=True))
        yield (
            condition
            | dict(zip(_METRICS, means, strict=True))
            | dict.fromkeys(_BIASED_IN_SMALL_CELLS * condition.has_small_cells, math.nan)
            | {"method": method, "uses": uses, "has_result": bool(seeds), "seeds": seeds}
            | {"by_seed": by_seed, "accuracies": by_seed["accuracy"], "gains": {}}
            | {
                "metric": "accuracy",
                "prompts": prompts,
                "stopped": next(filter(None, reasons), None),
            }
        )


def _accuracy_over_items(member: Member, seeds: Sequence[int], method: str) -> float:
    """A rotation that wraps around repeats some prompts, and each should count once."""
    rows = np.concatenate([member[seed].rows for seed in seeds])
    credit = np.concatenate([member[seed].per_item(method) for seed in seeds])
    return float(np.average(credit, weights=1 / np.bincount(rows)[rows]))


def _seeds(members: Sequence[Member], method: str) -> list[int]:
    having = [{s for s, c in each.items() if method in c.info["metrics"]} for each in members]
    return sorted(set.intersection(*having))


def _is_skewed(cells: Sequence[CellResult]) -> bool:
    """A benchmark is always judged by its published metric."""
    info = cells[0].info
    has_balanced = all("balanced_accuracy" in c.info["metrics"].get("none", ()) for c in cells)
    if info["benchmark"] or not (info["labels"] and has_balanced):
        return False
    counts = _class_counts(cells if info.get("rotate") else cells[:1])
    return is_skewed(counts) and int(np.count_nonzero(counts)) > 1


def _class_counts(cells: Sequence[CellResult]) -> np.ndarray:
    answers = np.concatenate([cell.answers for cell in cells])
    return np.bincount(answers, minlength=len(cells[0].info["labels"] or ()))


def _groups(tasks: Sequence[Row]) -> Iterator[Row]:
    free = ("task", "overflow", "shots")
    keys = [key for key in (*OPTIONS, *VERSIONS, "group") if key not in free]
    for alike in grouped((one for one in tasks if one.group), itemgetter(*keys)).values():
        for same in _averaged_together(alike):
            members = [one.members[0] for one in same]
            if len(same) == len({one.task for one in same}) > 1 and _seeds(members, "none"):
                ran = len({_parent_task(info_of(member)) for member in members})
                group = _condition(members, same[0].group, (ran, info_of(members[0])["group_size"]))
                if same[-1].shots != group.shots:
                    group["task"] += f" ({same[-1].shots} to {group.shots} shots)"
                for one in same:
                    one["part_of"] = group.condition
                yield group


def _averaged_together(tasks: Sequence[Row]) -> Iterable[list[Row]]:
    """A group has a mean at each number of shots, unless every task ran once, with its own number.

    Then the task with the most shots comes first, and so stands for the group.
    """
    if len(tasks) == len({one.task for one in tasks}) == info_of(tasks[0].members[0])["group_size"]:
        return [sorted(tasks, key=lambda one: -one.shots)]
    return grouped(tasks, lambda one: one.shots).values()


def _weights(infos: Sequence[Named]) -> np.ndarray:
    if infos[0]["average"] in ("items", "files"):
        weights = np.array([info["test_rows" if info.get("rotate") else "size"] for info in infos])
    else:
        subtasks = collections.Counter(map(_parent_task, infos))
        weights = np.array([1 / subtasks[_parent_task(info)] for info in infos])
    return np.asarray(weights / weights.sum())


def _parent_task(info: Named) -> str:
    """BIG-bench counts a task with all its subtasks once. Any other task is its own parent."""
    return str((info["average"] == "normalised" and info["category"]) or info["task"])


def _partial_because(infos: Sequence[Named], ran: int, wanted: int) -> list[str]:
    if len(infos) == ran == wanted == 1:
        return list(infos[0]["partial_because"])
    reasons = []
    subtasks = collections.Counter(info["category"] for info in infos)
    lacks_subtasks = any(subtasks[info["category"]] < info["category_size"] for info in infos)
    if ran < wanted:
        reasons.append(f"{wanted - ran} of its {wanted} tasks did not run")
    elif lacks_subtasks and infos[0]["average"] == "normalised":
        reasons.append("some subtasks did not run")
    if cut := sum(info["partial"] for info in infos):
        reasons.append(f"{cut} of {len(infos)} tasks ran on only some of their items")
    return reasons


def _tell_apart(conditions: Sequence[Row]) -> None:
    """Marks the conditions that would share a title with what they differ in."""
    shown = [key for key in AXES if key not in ("shots", "seed", *_MARKS)]
    title = itemgetter(*shown, "model_label", "variant", "dtype", "stale")
    for same in grouped(conditions, title).values():
        keys = [key for key in _MARKS if len({one[key] for one in same}) > 1]
        by_words = grouped(same, lambda one: one.verbalizer).values()
        if all(len({one.data_digest for one in alike}) == 1 for alike in by_words):
            keys = [key for key in keys if key != "data_digest"]  # the label words explain it
        for one in same:
            marks = (_MARKS[key].format(shortened(value_name(one[key]))) for key in keys)
            one["told_apart_by"] = tuple(marks)
