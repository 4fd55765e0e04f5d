"""Evaluates a run's cells on each of its models, writes the results, and shows the progress."""

import gc
import logging
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from statistics import fmean

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, ProgressColumn

from experiments import backends
from experiments.backends import ModelLike
from experiments.commands import cell_steps
from experiments.evaluate.job import Job
from experiments.evaluate.methods.method import Method
from experiments.evaluate.methods.recommending import methods_for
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
from experiments.store.resuming import Resumer
from gpt.devices import hosts

_SHOWN_METHODS = 3
_log = logging.getLogger("tare")


def check_models(models: Sequence[ModelLike], cells: Sequence[Cell], settings: Spec) -> None:
    hosts.check_same("number of cells", [len(models), len(cells)])
    # Choosing shots, limits or heads divides work before any cell is compared.
    hosts.check_same("data", sorted({cell.dataset.digest for cell in cells}))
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


def open_model(model: ModelLike, settings: Spec, cells: Sequence[Cell] = ()) -> backends.Backend:
    """If all the `cells` are known, the default mesh is the one that suits them."""
    _log.info("Model: %s", getattr(model, "name", model))
    backend = backends.open_backend(
        model,
        dtype=settings.dtype,
        mesh=settings.mesh,
        endpoint=_endpoint_of(settings),
        chat=settings.chat is not None,
        prefix_share=prefix_share(cells),
    )
    template = backend.model.chat_template
    if template and not (settings.chat or settings.no_chat) and template.is_instruction_tuned:
        _log.info("It is instruction-tuned, so --chat-prefill is the default for classes.")
    return backend


def prefix_share(cells: Sequence[Cell]) -> float:
    """The share of all tokens that one cell's shots have, if a shot is as long as an item."""
    shots = [0 if cell.has_own_shots else len(cell.demo_indices) for cell in cells]
    examples = sum(shots) + sum(len(cell.test_indices) for cell in cells)
    return fmean(shots) / examples if examples else 0


class OpenModel:
    """Evaluates cells on one model. Let go of it before opening another, to free its memory."""

    def __init__(
        self, model: ModelLike, settings: Spec, folder: RunFolder, cells: Sequence[Cell] = ()
    ) -> None:
        if len(settings.model) > 1:
            gc.collect()  # the last model's cells may hold on to it in reference cycles
        self.backend, self._settings = open_model(model, settings, cells), settings
        self.scorer = Scorer(self.backend, ScoreStore(folder.path, self.backend.model.digest))
        self._similarity = StateSimilarity(self.scorer)
        self._resumer, self._seconds_before = Resumer(folder, self.scorer), self.backend.seconds

    @property
    def has_computed(self) -> bool:
        return self.backend.seconds > self._seconds_before

    def evaluate(
        self, cells: Iterable[Cell], methods: Sequence[Method]
    ) -> Iterator[tuple[CellResult, float]]:
        """Yields each cell's result in order, with the seconds that the model spent on it."""
        jobs = (Job(self._similarity.given_to(c), self._settings, self.backend) for c in cells)
        works = (self._resumer.work(job, methods_for(job, methods)) for job in jobs)
        return cell_steps.evaluate(works, self.scorer)


class Recorder:
    """Stores each result as it arrives, and tells the user of it."""

    def __init__(self, settings: Spec, folder: RunFolder, cells: Iterable[Cell]) -> None:
        self._folder, self._scan, self._on_cell = folder, scan_of(settings), settings.on_cell
        self._warned = {_kind_of(c.dataset.task.name, n) for c in cells for n in c.dataset.notes}

    def keep(self, result: CellResult) -> CellResult:
        """Returns the result as it will load."""
        result = self._folder.put(self._scan.marked(result) if self._scan else result)
        for note in result.info["notes"]:
            if (kind := _kind_of(result.info["task"], note)) not in self._warned:
                self._warned.add(kind)
                _log.warning("%s: %s", describe(result.info), note)
        if self._on_cell and hosts.is_first():
            self._on_cell(result)
        return result


def progress_bar(*columns: ProgressColumn) -> Progress:
    """It is disabled unless a terminal or a notebook shows it."""
    console = Console(stderr=True)
    is_live = console.is_terminal or console.is_jupyter
    return Progress(*columns, console=console, transient=True, disable=not is_live)


def run_cells(
    cells: Sequence[Cell], methods: Sequence[Method], settings: Spec, folder: RunFolder
) -> list[CellResult]:
    results: dict[str, CellResult] = {}
    recorder, total = Recorder(settings, folder, cells), len(settings.model) * len(cells)
    with progress_bar(*Progress.get_default_columns(), MofNCompleteColumn()) as progress:
        bar = progress.add_task("Cells", total=total)
        for model in settings.model:
            for result, seconds in OpenModel(model, settings, folder, cells).evaluate(
                cells, methods
            ):
                results[name_of(result.info)] = result = recorder.keep(result)
                progress.advance(bar)
                _log.info("[%d/%d] %s", len(results), total, _summary(result, seconds))
    return list(results.values())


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
