"""Scores that span several cells: of a group, of its categories, and over a task's prompts."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from experiments.results.cell_result import CellResult
from experiments.results.grouping import Frame, Row, first, rows, split
from experiments.results.scores import categories, score_frame
from experiments.results.subsets import alike_but_for, conditions, members_of, methods_in_all
from experiments.spec.roles import AXES

ALL_PROMPTS = "all prompts"
_AVERAGED_METRICS = ("accuracy", "f1", "normalised_score")


def prompt_sets(scores: Frame) -> list[tuple[str, Frame]]:
    """Returns the name and scores of each benchmark task that ran under several prompts.

    The prompts are its formats, or else the files that one of GLM-130B's patterns matches.
    """
    benchmarks = scores[scores.benchmark]
    formats = [same for same in alike_but_for(benchmarks, "format") if same.condition.nunique() > 1]
    sets = [(first(same).task, same) for same in formats]
    for group in conditions(benchmarks[benchmarks.is_group & (benchmarks.average == "files")]):
        files = members_of(benchmarks, [group.condition])
        for pattern in conditions(categories(group)):
            sets.append((pattern.task, files[files.category == pattern.category]))
    return sets


def over_prompts(accuracies: Sequence[float], sizes: Sequence[int]) -> dict[str, float]:
    mean = np.average(accuracies, weights=sizes)
    return {"max": max(accuracies), "median": float(np.median(accuracies)), "mean": float(mean)}


def aggregates(cells: Sequence[CellResult]) -> list[dict[str, Any]]:
    """Returns the `aggregates` of `results.json`, where each seed has its own entry."""
    if not any(cell.info["group"] or cell.info["benchmark"] for cell in cells):
        return []
    scores = score_frame(cells)
    groups = scores[scores.is_group]
    frames = [groups, *map(categories, conditions(groups))]
    averages = [same for each in frames for same in split(each[each.is_group], "condition")]
    return [
        *(entry for same in averages for entry in _means(same)),
        *(entry for name, prompts in prompt_sets(scores) for entry in _summaries(name, prompts)),
    ]


def _means(scores: Frame) -> Iterator[dict[str, Any]]:
    methods = rows(scores)
    for seed in methods[0].baseline_seeds:
        metrics = {
            row.method: {
                metric: _at(row, seed, metric)
                for metric in _AVERAGED_METRICS
                if not math.isnan(row[metric])
            }
            for row in methods
            if seed in row.seeds
        }
        yield _entry(methods[:1], seed) | {"metrics": metrics}


def _summaries(name: str, scores: Frame) -> Iterator[dict[str, Any]]:
    prompts = conditions(scores)
    by_method = {method: rows(scores[scores.method == method]) for method in methods_in_all(scores)}
    about = {"format": ALL_PROMPTS, "prompts": len(prompts)}
    if prompts[0].average == "files":
        about["task"] = name
    for seed in prompts[0].baseline_seeds:
        metrics = {
            method: over_prompts([_at(row, seed) for row in each], [row.size for row in each])
            for method, each in by_method.items()
            if all(seed in row.seeds for row in each)
        }
        if metrics:
            yield _entry(prompts, seed) | about | {"metrics": metrics}


def _at(row: Row, seed: int, metric: str = "accuracy") -> float:
    return float(row.by_seed[metric][row.seeds.index(seed)])


def _entry(parts: Sequence[Row], seed: int) -> dict[str, Any]:
    infos = [member[seed].info for part in parts for member in part.members]
    sizes = {info["task"]: info["size"] for info in infos}
    keys = (*AXES, "step", "variant", "chat", "endpoint", "average")
    return {key: infos[0][key] for key in keys if infos[0].get(key) is not None} | {
        "task": parts[0].name,
        "members": list(sizes),
        "partial": any(part.partial_because for part in parts),
        "size": sum(sizes.values()),
    }
