"""What `run` and `study` share: checking the flags against the cells, evaluating, and reporting."""

import functools
import gc
import logging
from collections.abc import Iterator, Sequence

from data.errors import warn_unused
from data.files.buckets import as_path
from data.values import counted
from experiments import studies
from experiments.backends import is_function
from experiments.commands import pods, runner
from experiments.commands.checks import check_cells, check_compared, warn_of_options
from experiments.commands.loading import Results, update_report
from experiments.commands.precision.limits import first_seeds
from experiments.commands.precision.loop import PrecisionRun
from experiments.commands.preview import preview
from experiments.commands.sweep_file import keep_sweep
from experiments.evaluate.methods.builtin import RECOMMENDED
from experiments.evaluate.methods.method import Method
from experiments.evaluate.methods.recommending import ROWS_TO_PREFER_HIDDEN, preferred
from experiments.reporting.writing import check_report_folder
from experiments.results.consumes import LABELS
from experiments.results.grouping import Frame
from experiments.results.targets import Target, can_compare, of_run
from experiments.spec.cell import CHANNEL, Cell
from experiments.spec.grid import check_size
from experiments.spec.options import Spec
from experiments.studies.study import StudyPlan
from gpt.devices import hosts

_log = logging.getLogger("tare")


def execute(
    spec: Spec, plan: StudyPlan, methods: Sequence[Method], sweep: str, study: str | None = None
) -> Results:
    """Unless the user gave the methods, those that do not suit a task are silently left out."""
    assert spec.out is not None
    out, cells = as_path(spec.out), plan.cells_for(plan.cells)
    check_size(len(spec.model) * len(cells))
    steps = {getattr(model, "step", None) for model in spec.model} - {None}
    if len(steps) == 1 and "report" not in spec.model_fields_set:
        # A training loop would wait for a report of all its earlier steps at each new one.
        spec = spec.model_copy(update={"report": False})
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

    def methods_for(cell: Cell) -> Sequence[Method]:
        return methods if spec.methods else _defaults_for(cell, methods, spec)

    used = list(dict.fromkeys(method for cell in plan.cells for method in methods_for(cell)))
    if not plan.search:
        check_compared(spec, cells, used)
    if spec.dry_run:
        if spec.adds_seeds:
            cells = plan.cells_for(first_seeds(plan.cells, methods_for, spec))
        return Results([], preview=preview(spec, cells, methods))
    with pods.open_folder(out) as folder:
        if plan.search:
            plan = plan.search(
                spec, runner.OpenModel(spec.model[0], spec, folder).scorer, folder.path
            )
            check_compared(spec, cells := plan.cells_for(plan.cells), used)
        if study:
            folder.note_study(study, plan.facts)
        keep_sweep(folder.path, sweep)
        if spec.adds_seeds:
            targets = functools.partial(_targets, spec, study)
            finished = PrecisionRun(spec, folder, plan, methods_for, targets).run()
        else:
            finished = runner.run_cells(cells, methods_for, spec, folder)
        results = Results(finished, {study: plan.facts} if study else {}, compared=spec.compare)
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
            page = update_report(
                results if is_same else stored, folder.path / "report", spec.compare
            )
            _log.info("Report: %s", page)
    if not all(isinstance(model, str) for model in spec.model):
        gc.collect()  # reference cycles among the prompts would keep old parameters on the devices
    return results


def _targets(spec: Spec, study: str | None, scores: Frame) -> Iterator[Target]:
    """A comparison of two models waits until both have results."""
    has_every_model = scores.model_label.nunique() >= len(spec.model)
    pairs = [pair for pair in spec.compare if has_every_model or can_compare(scores, *pair)]
    yield from of_run(scores, pairs)
    if study:
        yield from studies.find(study).targets(scores, pairs)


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
        hides_states = spec.endpoint or all(map(is_function, spec.model))
        has_states = not hides_states and cell.scoring != CHANNEL
        first, *_ = preferred(cell, spec, has_states)
        if first.method not in suited and first.prior is None:
            suited.insert(-1, first.method)
    return suited
