"""What `run` and `study` share: checking the flags against the cells, evaluating, and reporting."""

import logging
from collections.abc import Sequence
from typing import Any

from data.errors import warn_unused
from data.files.buckets import as_path
from data.values import counted
from experiments.commands import pods, runner
from experiments.commands.checks import check_cells, warn_of_options
from experiments.commands.loading import Results, update_report
from experiments.commands.preview import preview
from experiments.commands.sweep_file import keep_sweep
from experiments.evaluate.methods.builtin import RECOMMENDED
from experiments.evaluate.methods.method import Method
from experiments.evaluate.methods.recommending import ROWS_TO_PREFER_HIDDEN, preferred
from experiments.reporting.writing import check_report_folder
from experiments.results.consumes import LABELS
from experiments.spec.cell import CHANNEL, Cell
from experiments.spec.grid import check_size
from experiments.spec.options import Spec
from gpt.devices import hosts

_log = logging.getLogger("tare")


def execute(
    spec: Spec,
    cells: Sequence[Cell],
    methods: Sequence[Method],
    sweep: str,
    studies: dict[str, dict[str, Any]] | None = None,
) -> Results:
    """Unless the user gave the methods, those that do not suit a task are silently left out."""
    assert spec.out is not None
    out = as_path(spec.out)
    check_size(len(spec.model) * len(cells))
    if spec.report:
        check_report_folder(out / "report")
    check_cells(spec, cells)
    if scan := runner.scan_of(spec):
        scan.check(list(dict.fromkeys(cell.dataset for cell in cells)))
    warn_of_options(spec, cells, methods)
    if any(c.scoring == CHANNEL or (c.attention and c.attention.has_blank) for c in cells):
        # These cannot be conversations, and the cells that they are compared with must be alike.
        spec = spec.model_copy(update={"no_chat": True})
    runner.check_models(spec.model, cells, spec)
    if spec.dry_run:
        return Results([], preview=preview(spec, cells, methods))
    with_methods = [
        (cell, methods if spec.methods else _defaults_for(cell, methods, spec)) for cell in cells
    ]
    with pods.open_folder(out) as folder:
        for name, facts in (studies or {}).items():
            folder.note_study(name, facts)
        keep_sweep(folder.path, sweep)
        finished = runner.run_cells(spec.model, with_methods, spec, folder, spec.on_cell)
        results = Results(finished, studies or {})
        stored = folder.results()
        for over in spec.ensemble:
            if over not in set(stored.ensembles.over):
                warn_unused(f"--ensemble {over}", f"no task with classes has {over} that differ")
        if stale := sum("stale" in cell.info for cell in stored.cells):
            _log.warning(
                "%s holds %s from before the data, prompt, weights, mask or selector changed. "
                "Reports mark such cells as stale until they are run again.",
                *(spec.out, counted(stale, "cell")),
            )
        if spec.report and hosts.is_first():
            # With one object for both, the report and the terminal compute each interval once.
            is_same = (stored.cells, stored.studies) == (results.cells, results.studies)
            page = update_report(results if is_same else stored, folder.path / "report")
            _log.info("Report: %s", page)
    return results


def rows_to_learn_from(methods: Sequence[Method], spec: Spec) -> int | None:
    """The fewest training rows besides the shots that the run could use, if it can use any."""
    if spec.prior == "train":
        return 1
    learns = any(m.consumes == LABELS and not m.traits.reads_answers for m in methods)
    return ROWS_TO_PREFER_HIDDEN if learns else None


def _defaults_for(cell: Cell, methods: Sequence[Method], spec: Spec) -> list[Method]:
    """Beside `recommended`, the method that it prefers is shown under its own name."""
    suited = [method for method in methods if not method.why_unsuited(cell.dataset.task)]
    if RECOMMENDED in suited:
        has_states = not spec.endpoint and cell.scoring != CHANNEL
        first, *_ = preferred(cell, spec, has_states)
        if first.method not in suited and first.prior is None:
            suited.insert(-1, first.method)
    return suited
