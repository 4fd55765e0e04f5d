"""Scores that span cells: of a group, of its categories, and over a task's prompts."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from experiments.results.cell_result import IDENTITY, CellResult
from experiments.results.series import Series, grouped, series_of, setting

ALL_PROMPTS = "all prompts"


class Prompts(NamedTuple):
    """One task under several prompts: its formats, or the files of one of GLM-130B's patterns."""

    task: str
    series: list[Series]

    def spread(self, method: str, seed: int | None = None) -> dict[str, float]:
        """The mean weighs each prompt by its items. Without `seed`, of the means over seeds."""
        values = [one.values(method) for one in self.series]
        if seed is not None:
            pairs = zip(values, self.series, strict=True)
            values = [own[one.seeds(method).index(seed)] for own, one in pairs]
        scores = [np.mean(own) for own in values]
        mean = np.average(scores, weights=[one.size for one in self.series])
        return {"max": float(max(scores)), "median": float(np.median(scores)), "mean": float(mean)}

    def methods(self, seed: int | None = None) -> list[str]:
        """Those that every prompt has."""
        seeds = {m: [one.seeds(m) for one in self.series] for m in self.series[0].consumes}
        return [
            m for m, each in seeds.items() if all(seed in s or (seed is None and s) for s in each)
        ]


def prompt_sets(series: Iterable[Series]) -> list[Prompts]:
    benchmarks = [one for one in series if one.info["benchmark"]]
    alike = grouped(benchmarks, lambda one: setting(one, "format")).values()
    sets = [Prompts(same[0].task, same) for same in alike if len(same) > 1]
    files = [one for one in benchmarks if one.info["average"] == "files"]
    return sets + [
        Prompts(category.task, category.split())
        for one in files
        for category in one.categories()
        if len(one.members) > 1
    ]


def aggregates(cells: Iterable[CellResult]) -> list[dict[str, Any]]:
    """For `results.json`: one entry a seed."""
    series = series_of(cells)
    groups = [one for one in series if len(one.members) > 1]
    categories = [part for one in groups for part in one.categories() if len(part.members) > 1]
    entries = [entry for one in groups + categories for entry in _means(one)]
    return entries + [entry for prompts in prompt_sets(series) for entry in _spreads(prompts)]


def _means(series: Series) -> Iterator[dict[str, Any]]:
    for seed in series.seeds():
        infos = [member[seed].info for member in series.members]
        metrics = {}
        for method in (m for m in infos[0]["metrics"] if seed in series.seeds(m)):
            place = series.seeds(method).index(seed)
            names = [n for n in ("accuracy", "f1", "normalised_score") if series.has(method, n)]
            metrics[method] = {name: float(series.values(method, name)[place]) for name in names}
        yield _entry([series], seed) | {"metrics": metrics}


def _spreads(prompts: Prompts) -> Iterator[dict[str, Any]]:
    for seed in prompts.series[0].seeds():
        if metrics := {method: prompts.spread(method, seed) for method in prompts.methods(seed)}:
            own = {"format": ALL_PROMPTS, "prompts": len(prompts.series), "metrics": metrics}
            entry = _entry(prompts.series, seed) | own
            yield entry | {"task": prompts.task} if entry["average"] == "files" else entry


def _entry(series: Sequence[Series], seed: int) -> dict[str, Any]:
    infos = {m[seed].info["task"]: m[seed].info for one in series for m in one.members}
    return {key: series[0].info.get(key) for key in (*IDENTITY, "average")} | {
        "task": series[0].name,
        "seed": seed,
        "members": list(infos),
        "partial": any(one.partial_because for one in series),
        "size": sum(info["size"] for info in infos.values()),
    }
