"""What `run` and `study` share: checking the flags against the cells, evaluating, and reporting."""

import dataclasses
import logging
from collections.abc import Sequence
from typing import Any

from data.errors import warn_unused
from data.files.buckets import as_path
from data.values import counted
from experiments.commands import pods, runner
from experiments.commands.loading import Results
from experiments.commands.preview import preview
from experiments.commands.skew import warn_of_skew
from experiments.commands.sweep_file import keep_sweep
from experiments.commands.unused_flags import warn_of_unused_flags
from experiments.errors import RunError
from experiments.evaluate.methods.builtin import RECOMMENDED
from experiments.evaluate.methods.method import Method
from experiments.evaluate.methods.recommending import ROWS_TO_PREFER_HIDDEN, preferred
from experiments.reporting.writing import check_report_folder, update_report
from experiments.results.consumes import LABELS
from experiments.spec.cell import CHANNEL, Cell
from experiments.spec.grid import Names, PathLike, check_size, listed
from experiments.spec.settings import Settings
from gpt.devices import hosts

_log = logging.getLogger("tare")


def execute(
    model: Names,
    cells: Sequence[Cell],
    methods: Sequence[Method],
    settings: Settings,
    out: PathLike,
    *,
    report: bool = False,
    dry_run: bool = False,
    methods_given: bool = True,
    studies: dict[str, dict[str, Any]] | None = None,
    sweep: str | None = None,
    on_cell: runner.OnCell | None = None,
) -> Results:
    """Unless the user gave the methods, those that do not suit a task are silently left out."""
    models: list[PathLike] = listed(model, "--model")
    check_size(len(models) * len(cells))
    if report:
        check_report_folder(as_path(out) / "report")
    _check_settings(settings, cells)
    warn_of_unused_flags(cells, methods, settings, methods_given)
    if methods_given:
        warn_of_skew(cells, methods, settings)
    if any(c.scoring == CHANNEL or (c.attention and c.attention.has_blank) for c in cells):
        # These cannot be conversations, and the cells that they are compared with must be alike.
        settings = dataclasses.replace(settings, no_chat=True)
    runner.check_models(models, cells, settings)
    if dry_run:
        return Results([], preview=preview(models, cells, settings, methods))
    with_methods = [
        (cell, methods if methods_given else _defaults_for(cell, methods, settings))
        for cell in cells
    ]
    with pods.open_folder(as_path(out)) as folder:
        for name, facts in (studies or {}).items():
            folder.note_study(name, facts)
        if sweep:
            keep_sweep(folder.path, sweep)
        finished = runner.run_cells(models, with_methods, settings, folder, on_cell)
        results = Results(finished, studies or {})
        stored = folder.results()
        for over in settings.ensemble:
            if all(ensemble.over != over for ensemble in stored.ensembles):
                warn_unused(f"--ensemble {over}", f"no task with classes has {over} that differ")
        if stale := sum("stale" in cell.info for cell in stored.cells):
            _log.warning(
                "%s holds %s from before the data, prompt, weights, mask or selector changed. "
                "Reports mark such cells as stale until they are run again.",
                *(out, counted(stale, "cell")),
            )
        if report and hosts.is_first():
            # With one object for both, the report and the terminal compute each interval once.
            is_same = (stored.cells, stored.studies) == (results.cells, results.studies)
            page = update_report(results if is_same else stored, folder.path / "report")
            _log.info("Report: %s", page)
    return results


def rows_to_learn_from(methods: Sequence[Method], settings: Settings) -> int | None:
    """The fewest training rows besides the shots that the run could use, if it can use any."""
    if settings.prior == "train":
        return 1
    learns = any(m.consumes == LABELS and not m.traits.reads_answers for m in methods)
    return ROWS_TO_PREFER_HIDDEN if learns else None


def _defaults_for(cell: Cell, methods: Sequence[Method], settings: Settings) -> list[Method]:
    """Beside `recommended`, the method that it prefers is shown under its own name."""
    suited = [method for method in methods if not method.why_unsuited(cell.dataset.task)]
    if RECOMMENDED in suited:
        has_states = not settings.endpoint and cell.scoring != CHANNEL
        first, *_ = preferred(cell, settings, has_states)
        if first.method not in suited and first.prior is None:
            suited.insert(-1, first.method)
    return suited


def _check_settings(settings: Settings, cells: Sequence[Cell]) -> None:
    datasets = list(dict.fromkeys(cell.dataset for cell in cells))
    for dataset in datasets:
        settings.check_against(dataset)
    for cell in cells:
        _check_rows_remain(cell, settings)
    if (settings.window or settings.stride) and not any(d.task.documents for d in datasets):
        raise RunError(
            "--window and --stride are for tasks of documents, such as pile. Leave them out."
        )
    if settings.contamination:
        settings.contamination.check(datasets)


def _check_rows_remain(cell: Cell, settings: Settings) -> None:
    """Nothing may read an evaluated label, so one file must have rows besides shots and items."""
    dataset = cell.dataset
    if len(dataset.train) > len(cell.test_indices) + len(cell.demo_indices):
        return
    if settings.prior == "train" and dataset.shares_rows:
        flag = "--prior train"
    elif cell.has_own_shots and dataset.has_one_file:
        flag = f"--select {cell.select}"
    else:
        return
    raise RunError(
        f"{flag} reads the labels of rows that are not evaluated, and the one file of "
        f"{dataset.task.name} has too few of them. Lower --limit or --shots, or give a second file "
        "as --test."
    )
