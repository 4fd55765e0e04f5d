"""What the command line does, as one call each."""

import dataclasses
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Unpack

from data.files.buckets import as_path
from data.loaders.user_data import UserDataFlags, user_data_from_flags
from data.values import counted
from experiments import studies
from experiments.cells.cell import USUAL_MODEL, Cell, Settings, settings_of
from experiments.cells.grid import Counts, Grid, Limit, Names, PathLike, check_size, listed
from experiments.commands.argument_types import type_checked
from experiments.commands.loading import Results, load
from experiments.commands.preview import preview
from experiments.commands.unused_flags import warn_of_unused_flags
from experiments.errors import RunError
from experiments.methods.builtin import MethodLike, resolve
from experiments.methods.method import Recipe
from experiments.page.writing import check_report_folder, update_report, write_report
from experiments.reporting.accuracy import harm_warnings
from experiments.results.scans import Scan, scan
from experiments.running import pods, runner
from experiments.studies.study import StudyRequest
from gpt.devices import hosts
from gpt.devices.meshes import MeshLike

_DEFAULT_METHODS = ("contextual", "auto")
_NEED_SHARED_ANSWERS = ("bias", "content-free", "oracle")
_log = logging.getLogger("tare")


@type_checked
def run(
    *,
    model: Names = USUAL_MODEL,
    task: Names | None = None,
    out: PathLike = "runs/default",
    shots: Counts | None = None,
    seeds: Counts | None = None,
    limit: Limit | None = None,
    methods: MethodLike | Sequence[MethodLike] | None = None,
    format: str | Sequence[str] | None = None,
    attention: str | Sequence[str] | None = None,
    data_dir: PathLike | None = None,
    dtype: str = "float32",
    overflow: str | None = None,
    probes: str | Sequence[str] | None = None,
    prior: Sequence[float] | None = None,
    window: int | None = None,
    stride: int | None = None,
    contamination: PathLike | None = None,
    report: bool = True,
    dry_run: bool = False,
    mesh: MeshLike = None,
    **own: Unpack[UserDataFlags],
) -> Results:
    """Evaluates every combination and returns those cells. The arguments are `tare run`'s flags.

    `methods` may also hold a user's functions and `Method`s.
    """
    settings = dataclasses.replace(
        settings_of(dtype, overflow, probes, prior, mesh),
        window=window,
        stride=stride,
        contamination=None
        if contamination is None
        else Scan.read(Path(contamination).expanduser()),
    )
    recipes = resolve(_DEFAULT_METHODS if methods is None else listed(methods, "--methods"))
    grid = Grid(
        task=task,
        shots=shots,
        seeds=seeds,
        limit=limit,
        format=format,
        attention=attention,
        data_dir=data_dir,
        own=user_data_from_flags(own),
    )
    results = execute(model, grid.cells(), recipes, settings, out, report, methods is None, dry_run)
    for warning in harm_warnings(results.series):
        _log.warning("%s", warning)
    return results


@type_checked
def study(
    name: str,
    *,
    model: Names = USUAL_MODEL,
    out: PathLike | None = None,
    task: Names | None = None,
    shots: Counts | None = None,
    seeds: Counts | None = None,
    limit: Limit | None = None,
    methods: MethodLike | Sequence[MethodLike] | None = None,
    format: str | Sequence[str] | None = None,
    attention: str | Sequence[str] | None = None,
    data_dir: PathLike | None = None,
    dtype: str = "float32",
    overflow: str | None = None,
    probes: str | Sequence[str] | None = None,
    prior: Sequence[float] | None = None,
    orders: int | None = None,
    corpus: Names | None = None,
    report: bool = True,
    dry_run: bool = False,
    mesh: MeshLike = None,
    **own: Unpack[UserDataFlags],
) -> Results:
    """Runs one of the studies; what is left out takes the study's default.

    `orders` belongs to the study `order`, and `corpus` to `bias`. The rest is as for `run`.
    """
    chosen = studies.find(name)
    for flag, value, owner in [("--orders", orders, "order"), ("--corpus", corpus, "bias")]:
        if value is not None and name != owner:
            raise RunError(f"{flag} belongs to the study {owner}, not {name}. Leave it out.")
    settings = settings_of(dtype, overflow, probes, prior, mesh)
    recipes = resolve(chosen.methods if methods is None else listed(methods, "--methods"))
    given: dict[str, Any] = {
        "task": task,
        "shots": shots,
        "seeds": seeds,
        "limit": limit,
        "format": format,
        "attention": attention,
        "data_dir": data_dir,
    }
    grid = dataclasses.replace(chosen.grid, **{k: v for k, v in given.items() if v is not None})
    has_files = own.get("train") or own.get("test")
    drawn = dataclasses.replace(
        grid, task=task if has_files else grid.task, own=user_data_from_flags(own)
    ).cells()
    for used in (cell.dataset.task for cell in drawn):
        if used.documents or (
            name in _NEED_SHARED_ANSWERS and (used.glm or not (used.classes or used.generation))
        ):
            raise RunError(f"The study {name} cannot use {used.name}. Give it to `tare run`.")
    plan = chosen.plan(StudyRequest(drawn, listed(model, "--model"), settings, orders, corpus))
    return execute(
        model,
        plan.cells,
        resolve([*recipes, *plan.recipes]),
        settings,
        Path("runs", name) if out is None else out,
        report,
        quietly=methods is None,
        dry_run=dry_run,
        studied={name: plan.facts},
    )


@type_checked
def contamination(
    *,
    task: Names,
    corpus: Names | None = None,
    crawl_date: str | None = None,
    out: PathLike = "runs/contamination.json",
    data_dir: PathLike | None = None,
) -> Scan:
    """Finds the tasks' items in a corpus, and writes a file for `run(contamination=...)`."""
    sources: list[PathLike] = [] if corpus is None else listed(corpus, "--corpus")
    names: list[PathLike] = listed(task, "--task")
    return scan(names, sources, crawl_date, Path(out).expanduser(), data_dir)


@type_checked
def report(
    *runs: PathLike, out: PathLike | None = None, compare: Sequence[Sequence[str]] = ()
) -> Path:
    """Writes the report of one or more run folders and returns its page.

    Args:
        out: by default `report` inside the run folder; required for several.
        compare: pairs of models, layouts, formats or methods to give paired differences for.
    """
    folder = report_folder(runs, out)
    return write_report(load(*runs), folder, compared_pairs(compare))


def compared_pairs(compare: Sequence[Sequence[str]]) -> list[tuple[str, str]]:
    if any(len(pair) != 2 for pair in compare):
        raise RunError("--compare takes two names, such as contextual,batch.")
    return [(first, second) for first, second in compare]


def report_folder(runs: Sequence[PathLike], out: PathLike | None) -> Path:
    if not runs or (out is None and len(runs) > 1):
        raise RunError("Give one run folder, or several and --out for their joint report.")
    return as_path(runs[0]) / "report" if out is None else as_path(out)


def execute(
    model: Names,
    cells: Sequence[Cell],
    recipes: Sequence[Recipe],
    settings: Settings,
    out: PathLike,
    report: bool = False,
    quietly: bool = False,
    dry_run: bool = False,
    studied: dict[str, dict[str, Any]] | None = None,
) -> Results:
    """With `quietly`, methods that cannot apply to a kind of task are left out without a word."""
    models: list[PathLike] = listed(model, "--model")
    check_size(len(models) * len(cells))
    if report:
        check_report_folder(report_folder([out], None))
    datasets = list(dict.fromkeys(cell.dataset for cell in cells))
    for dataset in datasets:
        settings.check_prior(dataset.task)
    if (settings.window or settings.stride) and not any(d.task.documents for d in datasets):
        raise RunError(
            "--window and --stride are for tasks of documents, such as pile. Leave them out."
        )
    if settings.contamination:
        settings.contamination.check(datasets)
    warn_of_unused_flags(cells, recipes, settings, methods_given=not quietly)
    jobs = [
        (c, [r for r in recipes if not (quietly and r.unsuited(c.dataset.task))]) for c in cells
    ]
    runner.check_models(models, jobs, settings)
    if dry_run:
        return Results([], preview=preview(models, cells, settings))
    with pods.open_folder(as_path(out)) as folder:
        for name, facts in (studied or {}).items():
            folder.note_study(name, facts)
        finished = Results(runner.run_jobs(models, jobs, settings, folder), studied or {})
        every = folder.results()
        if stale := sum("stale" in cell.info for cell in every.cells):
            _log.warning(
                "%s holds %s from before the data, the prompt or the weights changed. Reports mark "
                "such cells as stale until they are run again.",
                *(out, counted(stale, "cell")),
            )
        if report and hosts.is_first():
            # The report and the terminal then share their intervals.
            is_same = (every.cells, every.studies) == (finished.cells, finished.studies)
            page = update_report(finished if is_same else every, folder.path / "report")
            _log.info("Report: %s", page)
    return finished
