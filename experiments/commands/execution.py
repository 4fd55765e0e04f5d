"""What `run` and `study` share: checking the flags against the cells, evaluating, and reporting."""

import functools
import gc
import logging
from collections.abc import Iterator, Sequence

from data.errors import warn_unused
from data.files.buckets import as_path
from data.values import counted
from experiments import studies
from experiments.commands import pods, runner
from experiments.commands.checks import check_cells, check_compared, warn_of_options
from experiments.commands.loading import Results, update_report
from experiments.commands.precision.limits import first_seeds
from experiments.commands.precision.loop import PrecisionRun
from experiments.commands.preview import preview
from experiments.commands.sweep_file import keep_sweep
from experiments.evaluate.methods.method import Method
from experiments.reporting.writing import check_report_folder
from experiments.results.grouping import Frame
from experiments.results.targets import Target, can_compare, of_run
from experiments.spec.cell import CHANNEL, Cell
from experiments.spec.grid import check_size
from experiments.spec.options import Spec
from experiments.store.folder import RunFolder
from experiments.studies.study import StudyPlan
from gpt.devices import hosts

_log = logging.getLogger("tare")


def execute(
    spec: Spec, plan: StudyPlan, methods: Sequence[Method], sweep: str, study: str | None = None
) -> Results:
    """Runs a plan into the folder `spec.out`, where `sweep` is kept to repeat the command."""
    assert spec.out is not None
    out = as_path(spec.out)
    spec = _with_implied_options(spec, plan.all_cells)
    if spec.report:
        check_report_folder(out / "report")
    _check(spec, plan.all_cells, methods)
    if plan.search:
        with pods.open_folder(out) as folder:
            plan = plan.search(
                spec, runner.OpenModel(spec.model[0], spec, folder).scorer, folder.path
            )
    check_compared(spec, plan.all_cells, methods)
    if spec.dry_run:
        cells = first_seeds(plan.cells, methods, spec) if spec.adds_seeds else plan.cells
        return Results([], preview=preview(spec, plan.cells_for(cells), methods))
    with pods.open_folder(out) as folder:
        keep_sweep(folder.path, sweep)
        results = _evaluate(spec, plan, methods, study, folder)
        _report(spec, results, folder)
    if not all(isinstance(model, str) for model in spec.model):
        gc.collect()  # reference cycles among the prompts would keep old parameters on the devices
    return results


def _with_implied_options(spec: Spec, cells: Sequence[Cell]) -> Spec:
    steps = {getattr(model, "step", None) for model in spec.model} - {None}
    if len(steps) == 1 and "report" not in spec.model_fields_set:
        # A training loop would wait for a report of all its earlier steps at each new one.
        spec = spec.model_copy(update={"report": False})
    if any(c.scoring == CHANNEL or (c.attention and c.attention.has_blank) for c in cells):
        # These cannot be conversations, and the cells that they are compared with must be alike.
        spec = spec.model_copy(update={"no_chat": True})
    return spec


def _check(spec: Spec, cells: Sequence[Cell], methods: Sequence[Method]) -> None:
    check_size(len(spec.model) * len(cells))
    check_cells(spec, cells)
    if scan := runner.scan_of(spec):
        scan.check(list(dict.fromkeys(cell.dataset for cell in cells)))
    warn_of_options(spec, cells, methods)
    runner.check_models(spec.model, cells, spec)


def _evaluate(
    spec: Spec, plan: StudyPlan, methods: Sequence[Method], study: str | None, folder: RunFolder
) -> Results:
    if study:
        folder.note_study(study, plan.facts)
    if spec.adds_seeds:
        targets = functools.partial(_targets, spec, study)
        finished = PrecisionRun(spec, folder, plan, methods, targets).run()
    else:
        finished = runner.run_cells(plan.all_cells, methods, spec, folder)
    return Results(finished, {study: plan.facts} if study else {}, compared=spec.compare)


def _targets(spec: Spec, study: str | None, scores: Frame) -> Iterator[Target]:
    """A comparison of two models waits until both have results."""
    has_every_model = scores.model_label.nunique() >= len(spec.model)
    pairs = [pair for pair in spec.compare if has_every_model or can_compare(scores, *pair)]
    yield from of_run(scores, pairs)
    if study:
        yield from studies.find(study).targets(scores, pairs)


def _report(spec: Spec, results: Results, folder: RunFolder) -> None:
    """The warnings and the report are of the whole folder, with the cells of earlier runs."""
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
        page = update_report(results if is_same else stored, folder.path / "report", spec.compare)
        _log.info("Report: %s", page)
