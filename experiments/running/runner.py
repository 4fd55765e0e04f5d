"""Evaluates cells on models, skipping what the run folder already has."""

import dataclasses
import functools
import logging
import os
from collections.abc import Iterator, Sequence
from typing import Any

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

import gpt
from data.contamination.scanning import item_texts
from experiments.cells.cell import Cell, Settings
from experiments.cells.grid import PathLike
from experiments.evaluators.classification import classify
from experiments.evaluators.documents import score_documents
from experiments.evaluators.generation import generate_answers
from experiments.evaluators.options import match_greedily, rank_options
from experiments.methods.builtin import BUILT_IN
from experiments.methods.method import Recipe
from experiments.results.cell_result import CellResult, describe, identity
from experiments.results.merging import combine
from experiments.results.series import grouped
from experiments.results.staleness import marked
from experiments.running import corrections, seen_text
from experiments.running.folder import RunFolder
from experiments.running.pooling import Clock, Work, pooled
from experiments.running.provenance import cell_header, coverage, data_digest, machine
from experiments.scoring.store import Store
from gpt import loading
from gpt.devices import hosts, meshes
from gpt.text.layouts import check_layout, check_name

Job = tuple[Cell, Sequence[Recipe]]

_EVALUATORS = {
    "classes": classify,
    "options": rank_options,
    "generation": generate_answers,
    "greedy_match": match_greedily,
    "documents": score_documents,
}
_SHOWN_METHODS = 3
_log = logging.getLogger("tare")


def check_models(models: Sequence[PathLike], jobs: Sequence[Job], settings: Settings) -> None:
    """So that a fault in the last model does not wait for the first model's hours."""
    loading.check_dtype(settings.dtype)
    meshes.requested(settings.mesh)
    hosts.check_same("number of cells", [len(models), len(jobs)])
    layouts = {cell.attention for cell, _ in jobs if cell.attention is not None}
    for attention in layouts:
        check_name(attention)
    for model in models:
        config = loading.find_checkpoint(model).config
        for attention in layouts:
            check_layout(config, attention)


def open_model(model: PathLike, settings: Settings) -> gpt.LanguageModel:
    """The weights load at the first prompt that is not stored; on several hosts, at once."""
    _log.info("Model: %s", os.fspath(model))
    opener = gpt.load if hosts.are_several() else loading.open_model
    return opener(model, dtype=settings.dtype, mesh=settings.mesh)


def run_jobs(
    models: Sequence[PathLike], jobs: Sequence[Job], settings: Settings, folder: RunFolder
) -> list[CellResult]:
    results: dict[tuple[Any, ...], CellResult] = {}
    said = {(cell.dataset.task.name, note) for cell, _ in jobs for note in cell.dataset.notes}
    console = Console(stderr=True)
    columns = [*Progress.get_default_columns(), MofNCompleteColumn()]
    live = console.is_terminal or console.is_jupyter
    with Progress(*columns, console=console, transient=True, disable=not live) as progress:
        total = len(models) * len(jobs)
        bar = progress.add_task("Cells", total=total)
        for model in models:
            lm = open_model(model, settings)
            for cell, seconds in pooled(lm, _works(model, jobs, settings, lm, folder)):
                if settings.contamination:
                    cell = settings.contamination.marked(cell)
                results[identity(cell.info)] = cell = folder.put(cell)
                progress.advance(bar)
                _log.info("[%d/%d] %s", len(results), total, _line(cell, seconds))
                for note in cell.info["notes"]:
                    if (cell.info["task"], note) not in said:
                        said.add((cell.info["task"], note))
                        _log.warning("%s: %s", describe(cell.info), note)
            del lm  # before the next model's weights arrive
    return list(results.values())


def _works(
    model: PathLike,
    jobs: Sequence[Job],
    settings: Settings,
    lm: gpt.LanguageModel,
    folder: RunFolder,
) -> Iterator[Work[tuple[CellResult, float]]]:
    store, compared = Store(folder.path, lm.digest), set()
    for drawn, recipes in jobs:
        cell = on_model(drawn, lm)
        header = cell_header(cell, settings, model, lm)
        deciding = [identity(header)[1:], header["fingerprint"], [r.name for r in recipes]]
        hosts.check_same(f"data or flags for {header['task']}", deciding)
        if (dataset := cell.dataset) not in compared:
            compared.add(dataset)
            digests = {name: data_digest(dataset, name) for name in dataset.task.formats}
            folder.mark_stale(
                [header | {"format": f, "data_digest": d} for f, d in digests.items()]
            )
        earlier = _refreshed(found, header) if (found := folder.earlier(header)) else None
        yield functools.partial(_finish, (cell, recipes), header, earlier, settings, store)


def on_model(cell: Cell, lm: gpt.LanguageModel) -> Cell:
    """With its layout settled: the run's, else the task's if the model knows it, else its own."""
    wish = cell.dataset.task.defaults.attention
    usual = wish if wish and lm.config.is_trained_for(wish) else None
    return dataclasses.replace(cell, attention=lm.layout(cell.attention or usual))


def _finish(
    job: Job,
    header: dict[str, Any],
    earlier: CellResult | None,
    settings: Settings,
    store: Store,
    lm: gpt.LanguageModel,
    clock: Clock,
) -> tuple[CellResult, float]:
    """The cell, and the model's seconds that it took now."""
    cell, recipes = job
    stored = earlier.info if earlier else {"consumes": {}}
    made = {name: stored.get("corrections", {}).get(name, 0) for name in stored["consumes"]}
    faults = corrections.outdated(made, corrections.Case(cell, settings, lm))
    done = made.keys() - faults.keys()
    asked = {name: BUILT_IN[name] for name in faults if name in BUILT_IN}
    asked |= {recipe.name: recipe for recipe in recipes}
    # A user's function may have changed under the same name, so it always runs.
    wanted = [recipe for name, recipe in asked.items() if recipe.is_users or name not in done]
    _warn_of_faults(header, faults, left=faults.keys() - asked.keys())
    if earlier and not wanted:
        return earlier, 0.0
    task = cell.dataset.task
    unsuited = {recipe.name: why for recipe in wanted if (why := recipe.unsuited(task))}
    suited = [recipe for recipe in wanted if recipe.name not in unsuited]
    outcome = _EVALUATORS[task.kind](cell, suited, settings, lm, store)
    if task.average == "normalised":
        outcome.add_normalised_scores(cell.dataset)
    inputs = item_texts(cell.dataset, cell.test_indices)
    info = {
        **header,
        **machine(lm, earlier.info if earlier else {}),
        **outcome.facts,
        **coverage(cell, outcome.shortfall),
        "metrics": outcome.metrics,
        "consumes": {recipe.name: recipe.consumes for recipe in wanted},
        "corrections": {recipe.name: len(corrections.CORRECTIONS) for recipe in wanted},
        "not_applicable": unsuited | outcome.not_applicable,
        "notes": [*header["standing_notes"], *outcome.notes, *seen_text.notes(inputs, lm)],
        "score_seconds": round(clock(), 3),
    }
    result = CellResult.of(info, outcome.records)
    return combine(earlier, result) if earlier else result, clock()


def _warn_of_faults(header: dict[str, Any], faults: dict[str, str], left: set[str]) -> None:
    """`left` are users' or studies' methods that this run does not have, and so cannot redo."""
    for fault, methods in grouped(faults, faults.__getitem__).items():
        redone = ", ".join(method for method in methods if method not in left) or "nothing"
        _log.warning("%s: in an earlier release %s. Redoing %s.", describe(header), fault, redone)
    if left:
        _log.warning("%s: run %s again too.", describe(header), ", ".join(sorted(left)))


def _refreshed(cell: CellResult, header: dict[str, Any]) -> CellResult:
    """With what the task and its files say now, as far as that changes no score."""
    own = [note for note in cell.info["notes"] if note not in cell.info["standing_notes"]]
    notes = [*header["standing_notes"], *own]
    return cell.with_info(marked(cell.info, header) | header | {"notes": notes})


def _line(cell: CellResult, seconds: float) -> str:
    shown = list(cell.info["metrics"].items())[:_SHOWN_METHODS]
    scores = ", ".join(
        f"{name} {100 * values['accuracy']:.1f}"
        if "accuracy" in values
        else f"{values['bits_per_byte']:.4f} bits per byte"
        for name, values in shown
    )
    cost = f"{seconds:.1f} s" if seconds else "stored scores"
    return f"{describe(cell.info)}: {scores} ({cost})"
