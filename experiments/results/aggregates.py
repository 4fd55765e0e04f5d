"""Scores that span several cells: of a group, of its categories, and over a task's prompts."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from experiments.results.cell_result import IDENTITY, MODEL_USE, CellResult
from experiments.results.series import Series, alike_but_for, methods_in_all, series_of

ALL_PROMPTS = "all prompts"


class PromptSet(NamedTuple):
    """One task under several prompts: its formats, or the files that a GLM-130B pattern matches."""

    task: str
    series: list[Series]

    def summary(self, method: str, seed: int | None = None) -> dict[str, float]:
        """Summarises the prompts' accuracies at one seed, or else their means over all seeds."""
        if seed is None:
            scores = [one.values(method).mean() for one in self.series]
        else:
            scores = [one.values(method)[one.seeds(method).index(seed)] for one in self.series]
        mean = np.average(scores, weights=[one.size for one in self.series])
        return {"max": float(max(scores)), "median": float(np.median(scores)), "mean": float(mean)}


def prompt_sets(series: Iterable[Series]) -> list[PromptSet]:
    benchmarks = [one for one in series if one.info["benchmark"]]
    formats = alike_but_for(benchmarks, "format")
    sets = [PromptSet(same[0].task, same) for same in formats if len(same) > 1]
    for one in benchmarks:
        if one.is_group and one.info["average"] == "files":
            sets += [PromptSet(category.task, category.split()) for category in one.categories()]
    return sets


def aggregates(cells: Iterable[CellResult]) -> list[dict[str, Any]]:
    """Returns the `aggregates` of `results.json`, where each seed has its own entry."""
    series = series_of(cells)
    groups = [one for one in series if one.is_group]
    categories = [part for one in groups for part in one.categories() if part.is_group]
    entries = [entry for one in groups + categories for entry in _means(one)]
    return entries + [entry for prompts in prompt_sets(series) for entry in _summaries(prompts)]


def _means(series: Series) -> Iterator[dict[str, Any]]:
    for seed in series.seeds():
        metrics = {}
        for method in series.members[0][seed].info["metrics"]:
            if seed in series.seeds(method):
                index = series.seeds(method).index(seed)
                names = (n for n in ("accuracy", "f1", "normalised_score") if series.has(method, n))
                metrics[method] = {n: float(series.values(method, n)[index]) for n in names}
        yield _entry([series], seed) | {"metrics": metrics}


def _summaries(prompts: PromptSet) -> Iterator[dict[str, Any]]:
    series = prompts.series
    for seed in series[0].seeds():
        methods = [m for m in methods_in_all(series) if all(seed in one.seeds(m) for one in series)]
        if metrics := {method: prompts.summary(method, seed) for method in methods}:
            entry = _entry(series, seed) | {"format": ALL_PROMPTS, "prompts": len(series)}
            if entry["average"] == "files":
                entry["task"] = prompts.task
            yield entry | {"metrics": metrics}


def _entry(series: Sequence[Series], seed: int) -> dict[str, Any]:
    infos = {m[seed].info["task"]: m[seed].info for one in series for m in one.members}
    first = series[0].cells[0].info
    keys = [key for key in (*IDENTITY, *MODEL_USE, "average") if key in first]
    return {key: first.get(key) for key in keys} | {
        "task": series[0].name,
        "seed": seed,
        "members": list(infos),
        "partial": any(one.partial_because for one in series),
        "size": sum(info["size"] for info in infos.values()),
    }
