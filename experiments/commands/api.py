"""What the command line does, as one call each."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

from data.files.buckets import as_path
from experiments import studies
from experiments.commands.execution import execute
from experiments.commands.loading import Results, load, write_report
from experiments.commands.scanning import ScanResult, scan
from experiments.commands.sweep_file import sweep_text, with_config
from experiments.commands.warn_once import warning_once
from experiments.errors import RunError
from experiments.evaluate.methods.builtin import DEFAULT_METHODS, RECOMMENDED, resolve, usual_for
from experiments.evaluate.methods.recommending import rows_to_learn_from
from experiments.reporting.advice import harm_warnings
from experiments.reporting.comparisons import comparison_tables
from experiments.reporting.options import ReportOptions, as_figure_size
from experiments.spec.cell import CHANNEL, Cell
from experiments.spec.grid import PathLike, cells_of
from experiments.spec.options import Spec
from experiments.spec.other_commands import Reporting, Scanning
from experiments.spec.signatures import taking_options_of
from experiments.studies.study import StudyPlan

if TYPE_CHECKING:
    from experiments.commands import keywords as types

_log = logging.getLogger("tare")


@warning_once
@taking_options_of("run")
def run(**keywords: Unpack["types.Run"]) -> Results:
    """Evaluates every combination of model, task, way of prompting, shots and seed.

    Where a flag of `tare run` takes a list, its keyword takes one value or a list. `methods`,
    `attention` and `select` also take functions. Calling again resumes the run, and scores nothing
    twice.

    Args:
        **keywords: the flags of `tare run`.

    Returns:
        The evaluated cells. Print them to see the accuracy tables.
    """
    given = {"out": "runs/default"} | with_config("run", keywords)
    spec = Spec.of("run", **given)
    usual = [*DEFAULT_METHODS, RECOMMENDED.name] if spec.train or spec.test else DEFAULT_METHODS
    methods = resolve(spec.methods or usual)
    cells = cells_of(spec, rows_to_learn_from(methods, spec))
    if not spec.methods or "all" in spec.methods:
        added = (name for cell in cells for name in usual_for(cell.dataset.task))
        methods = resolve([*added, *methods])
    results = execute(spec, StudyPlan(cells), methods, sweep_text(given))
    for warning in harm_warnings(results.scores):
        _log.warning("%s", warning)
    return results


@warning_once
@taking_options_of("study")
def study(name: str, **keywords: Unpack["types.Study"]) -> Results:
    """Runs one of the studies of `docs/experiments.md`, which has its own default tasks and shots.

    Args:
        name: the study, such as "order" or "bias". `tare study --help` lists them all.
        **keywords: the flags of `tare study`.

    Returns:
        The evaluated cells. Print them to see the study's tables.
    """
    chosen, given = studies.find(str(name)), with_config("study", keywords)
    for option in given:
        owners = [each for each in studies.NAMES if option in studies.find(each).options]
        if owners and name not in owners:
            raise RunError(
                f"--{option} belongs to the study {' or '.join(owners)}, not {name}. Leave it out."
            )
    defaults = {**chosen.defaults, "out": f"runs/{name}"}
    if given.keys() & {"train", "test"}:
        defaults["task"] = None
    if given.keys() & {"precision", "budget"}:
        defaults |= {"seeds": None, "limit": None}
    spec = Spec.of("study", **defaults | given)
    methods = resolve(spec.methods or chosen.methods)
    cells = cells_of(spec, rows_to_learn_from(methods, spec))
    _check_tasks(name, cells)
    plan = chosen.plan(spec, cells)
    _check_ways(name, plan.all_cells)
    methods = resolve([*methods, *plan.methods])
    return execute(spec, plan, methods, sweep_text(given, name), name)


@taking_options_of("contamination")
def contamination(**keywords: Unpack["types.Contamination"]) -> ScanResult:
    """Finds the test items that share 13 consecutive words with a corpus.

    `run(contamination=...)` reads the file that it writes.

    Args:
        **keywords: the flags of `tare contamination`.

    Returns:
        The overlapping rows of each task. Print it to see a table.
    """
    given = Scanning.of("contamination", **keywords)
    out = Path(given.out).expanduser()
    return scan(given.task, given.corpus, given.crawl_date, out, given.data_dir)


@taking_options_of("report")
def report(*runs: PathLike, **keywords: Unpack["types.Report"]) -> Path:
    """Writes the report of one or more run folders.

    Args:
        *runs: run folders. Several need `out`.
        **keywords: the flags of `tare report`.

    Returns:
        The path of the HTML page.
    """
    return write_report(*_to_report(runs, Reporting.of("report", **keywords)))


def report_as_text(*runs: PathLike, **keywords: Unpack["types.Report"]) -> str:
    """Writes the report, and returns what `tare report` prints of it."""
    results, folder, options = _to_report(runs, Reporting.of("report", **keywords))
    page, shown = write_report(results, folder, options), options.shown(results)
    compared = [table.text() for table in comparison_tables(shown.scores, options.compare)]
    return "\n\n".join([str(shown), *compared, f"Report: {page}"])


def _to_report(runs: Sequence[PathLike], given: Reporting) -> tuple[Results, Path, ReportOptions]:
    if not runs or (given.out is None and len(runs) > 1):
        raise RunError("Give one run folder, or several and --out for their joint report.")
    options = ReportOptions(
        compare=given.compare,
        methods=None if given.methods == ("all",) else given.methods,
        figure_size=as_figure_size(given.figure_size),
        figure_formats=given.figure_format,
    )
    results = load(*runs)
    return results, as_path(given.out) if given.out else as_path(runs[0]) / "report", options


def _check_tasks(name: str, cells: Sequence[Cell]) -> None:
    needs_shared_answers = studies.find(name).needs_shared_answers
    for task in (cell.dataset.task for cell in cells):
        has_shared_answers = (task.classes or task.generation) and not task.glm
        if task.documents or (needs_shared_answers and not has_shared_answers):
            raise RunError(f"The study {name} cannot use {task.name}. Give it to `tare run`.")


def _check_ways(name: str, cells: Sequence[Cell]) -> None:
    """A study that arranges the shots, or inspects the attention to them, needs usual prompts."""
    for cell in cells:
        if cell.has_own_shots and (cell.variant or cell.inspected_items):
            raise RunError(
                f"The study {name} needs the same shots for every item, but --select "
                f"{cell.selector.name} gives each its own. Choose random or balanced."
            )
        if cell.scoring == CHANNEL and cell.inspected_items:
            raise RunError(
                f"The study {name} inspects the attention before the label, which comes first "
                "under --scoring channel. Leave that out."
            )
