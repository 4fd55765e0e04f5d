"""Evaluates a run's cells on each of its models, writes the results, and shows the progress."""

import logging
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from experiments import backends
from experiments.backends import ModelLike
from experiments.commands import cell_steps
from experiments.evaluate.job import Job
from experiments.evaluate.methods.method import Method
from experiments.evaluate.prompts.conversations import check_chat
from experiments.evaluate.scoring.scorer import Scorer
from experiments.evaluate.scoring.state_similarity import StateSimilarity
from experiments.evaluate.scoring.store import ScoreStore
from experiments.results.cell_result import CellResult
from experiments.results.scans import Scan
from experiments.results.titles import describe
from experiments.spec.cell import Cell
from experiments.spec.options import Spec
from experiments.store.folder import RunFolder
from experiments.store.keys import name_of
from experiments.store.resuming import remaining_work
from gpt.devices import hosts

CellsWithMethods = Sequence[tuple[Cell, Sequence[Method]]]
OnCell = Callable[[CellResult], object]

_SHOWN_METHODS = 3
_log = logging.getLogger("tare")


def check_models(models: Sequence[ModelLike], cells: Sequence[Cell], settings: Spec) -> None:
    hosts.check_same("number of cells", [len(models), len(cells)])
    if settings.chat:
        check_chat(cells, settings.chat)
    if _endpoint_of(settings):
        return
    layouts = dict.fromkeys(cell.attention for cell in cells)
    backends.check_models(models, layouts, settings.dtype, settings.mesh)
    if settings.chat and not hosts.are_several():  # several hosts would load the weights
        for model in models[1:]:
            backends.open_backend(model, chat=True)


def scan_of(settings: Spec) -> Scan | None:
    path = settings.contamination
    return None if path is None else Scan.read(Path(path).expanduser())


def _endpoint_of(settings: Spec) -> backends.Endpoint | None:
    if settings.endpoint is None:
        return None
    return backends.Endpoint(settings.endpoint, settings.tokenizer, settings.concurrency)


def open_model(model: ModelLike, settings: Spec) -> backends.Backend:
    _log.info("Model: %s", getattr(model, "name", model))
    backend = backends.open_backend(
        model,
        dtype=settings.dtype,
        mesh=settings.mesh,
        endpoint=_endpoint_of(settings),
        chat=settings.chat is not None,
    )
    template = backend.model.chat_template
    if template and not (settings.chat or settings.no_chat) and template.is_instruction_tuned:
        _log.info("It is instruction-tuned, so --chat-prefill is the default for classes.")
    return backend


def run_cells(
    models: Sequence[ModelLike],
    cells: CellsWithMethods,
    settings: Spec,
    folder: RunFolder,
    on_cell: OnCell | None = None,
) -> list[CellResult]:
    results: dict[str, CellResult] = {}
    warned = {_kind_of(c.dataset.task.name, note) for c, _ in cells for note in c.dataset.notes}
    scan = scan_of(settings)
    console, total = Console(stderr=True), len(models) * len(cells)
    columns = [*Progress.get_default_columns(), MofNCompleteColumn()]
    is_live = console.is_terminal or console.is_jupyter
    with Progress(*columns, console=console, transient=True, disable=not is_live) as progress:
        bar = progress.add_task("Cells", total=total)
        for model in models:
            for result, seconds in _evaluate(model, cells, settings, folder):
                if scan:
                    result = scan.marked(result)
                results[name_of(result.info)] = result = folder.put(result)
                progress.advance(bar)
                _log.info("[%d/%d] %s", len(results), total, _summary(result, seconds))
                for note in result.info["notes"]:
                    if (kind := _kind_of(result.info["task"], note)) not in warned:
                        warned.add(kind)
                        _log.warning("%s: %s", describe(result.info), note)
                if on_cell and hosts.is_first():
                    on_cell(result)
    return list(results.values())


def _evaluate(
    model: ModelLike, cells: CellsWithMethods, settings: Spec, folder: RunFolder
) -> Iterator[tuple[CellResult, float]]:
    """The model lives only as long as this iterator, so two are never in memory together."""
    backend = open_model(model, settings)
    scorer = Scorer(backend, ScoreStore(folder.path, backend.model.digest))
    similarity = StateSimilarity(scorer)
    jobs = ((Job(similarity.given_to(cell), settings, backend), methods) for cell, methods in cells)
    return cell_steps.evaluate(remaining_work(jobs, folder, scorer), scorer)


def _kind_of(task: str, note: str) -> tuple[str, str]:
    """Notes that differ only in their counts are said once. The report lists each of them."""
    return task, re.sub(r"\d[\d, ]*", "", note)


def _summary(result: CellResult, seconds: float) -> str:
    shown = list(result.info["metrics"].items())[:_SHOWN_METHODS]
    scores = ", ".join(
        f"{name} {100 * metrics['accuracy']:.1f}"
        if "accuracy" in metrics
        else f"{metrics['bits_per_byte']:.4f} bits per byte"
        for name, metrics in shown
    )
    cost = f"{seconds:.1f} s" if seconds else "stored scores"
    return f"{describe(result.info)}: {scores} ({cost})"
