"""What `run` and `study` share: checking the flags against the cells, evaluating, and reporting."""

import logging
from collections.abc import Sequence
from typing import Any

from data.errors import warn_unused
from data.files.buckets import as_path
from data.values import counted
from experiments.cells.cell import Cell
from experiments.cells.grid import Names, PathLike, check_size, listed
from experiments.cells.settings import Settings
from experiments.commands.loading import Results
from experiments.commands.preview import preview
from experiments.commands.skew import warn_of_skew
from experiments.commands.sweep_file import keep_sweep
from experiments.commands.unused_flags import warn_of_unused_flags
from experiments.errors import RunError
from experiments.methods.method import Method
from experiments.page.writing import check_report_folder, update_report
from experiments.running import pods, runner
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
    warn_of_skew(cells, methods, settings)
    runner.check_models(models, cells, settings)
    if dry_run:
        return Results([], preview=preview(models, cells, settings, methods))
    with_methods = [
        (cell, [m for m in methods if methods_given or not m.why_unsuited(cell.dataset.task)])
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
                "%s holds %s from before the data, prompt, weights or mask function changed. "
                "Reports mark such cells as stale until they are run again.",
                *(out, counted(stale, "cell")),
            )
        if report and hosts.is_first():
            # With one object for both, the report and the terminal compute each interval once.
            is_same = (stored.cells, stored.studies) == (results.cells, results.studies)
            page = update_report(results if is_same else stored, folder.path / "report")
            _log.info("Report: %s", page)
    return results


def _check_settings(settings: Settings, cells: Sequence[Cell]) -> None:
    datasets = list(dict.fromkeys(cell.dataset for cell in cells))
    for dataset in datasets:
        settings.check_against(dataset)
    if (settings.window or settings.stride) and not any(d.task.documents for d in datasets):
        raise RunError(
            "--window and --stride are for tasks of documents, such as pile. Leave them out."
        )
    if settings.contamination:
        settings.contamination.check(datasets)
