"""What the command line does, as one call each."""

import dataclasses
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Unpack

from data.files.buckets import as_path
from data.loaders.user_data import Labels, UserDataFlags, user_data_from_flags
from experiments import studies
from experiments.backends import MeshLike
from experiments.commands.argument_types import type_checked
from experiments.commands.execution import execute, rows_to_learn_from
from experiments.commands.loading import Results, load
from experiments.commands.runner import OnCell
from experiments.commands.sweep_file import reading_config, sweep_text
from experiments.commands.warn_once import warning_once
from experiments.errors import RunError
from experiments.evaluate.methods.builtin import RECOMMENDED, MethodLike, resolve
from experiments.reporting.accuracy import harm_warnings
from experiments.reporting.options import ReportOptions, as_figure_size
from experiments.reporting.writing import write_report
from experiments.results.scans import Scan, scan
from experiments.spec.grid import Counts, Grid, Layouts, Limit, Names, PathLike, listed
from experiments.spec.selection import SelectorLike, as_selectors
from experiments.spec.settings import (
    DEFAULT_MODEL,
    Labelled,
    Prior,
    chat_from_flags,
    endpoint_from_flags,
    settings_from_flags,
)
from experiments.spec.ways import Ways
from experiments.studies.study import StudyRequest

_DEFAULT_METHODS = ("contextual", "batch")
_NEED_SHARED_ANSWERS = ("bias", "content-free", "oracle")
_STUDIES_OF_FLAG = {"--orders": ("order", "attention"), "--corpus": ("bias",)}
_log = logging.getLogger("tare")


@warning_once
@reading_config
@type_checked
def run(
    *,
    model: Names = DEFAULT_MODEL,
    task: Names | None = None,
    out: PathLike = "runs/default",
    shots: Counts | None = None,
    seeds: Counts | None = None,
    limit: Limit | None = None,
    methods: MethodLike | Sequence[MethodLike] | None = None,
    format: str | Sequence[str] | None = None,
    attention: Layouts | None = None,
    select: SelectorLike | Sequence[SelectorLike] | None = None,
    scoring: str | Sequence[str] | None = None,
    verbalizer: str | Mapping[Any, str | Sequence[str]] | Sequence[Labels] | None = None,
    probe_set: str | Sequence[str | Sequence[str]] | None = None,
    ensemble: str | Sequence[str] | None = None,
    data_dir: PathLike | None = None,
    dtype: str = "float32",
    overflow: str | None = None,
    probes: str | Sequence[str] | None = None,
    prior: Prior | None = None,
    labelled: Labelled | None = None,
    window: int | None = None,
    stride: int | None = None,
    contamination: PathLike | None = None,
    report: bool = True,
    dry_run: bool = False,
    mesh: MeshLike = None,
    chat: bool | None = None,
    chat_prefill: bool = False,
    no_chat: bool = False,
    endpoint: str | None = None,
    tokenizer: PathLike | None = None,
    concurrency: int | None = None,
    config: PathLike | None = None,
    on_cell: OnCell | None = None,
    **user_data: Unpack[UserDataFlags],
) -> Results:
    """Evaluates every combination of model, task, format, attention layout, shots and seed.

    Each argument is the flag of `tare run` with the same name (`docs/command-line.md`), and takes
    one value or a list. None stands for the task's default.

    Args:
        model: Hugging Face ids, each with an optional `@REVISION`, or folders.
        task: built-in tasks' names, or task files.
        out: the run folder. Calling again resumes it, and scores nothing twice.
        shots: the numbers of labelled examples in the prompt.
        seeds: each draws one set of shots.
        limit: how many test items to draw, or "all".
        methods: calibration methods, as names, functions or `Method`s. `none` always runs. The
            default is `contextual` and `batch`, and with `train` or `test` also `recommended`.
        format: the task's named prompt formats, or "all".
        attention: layouts' names, such as "causal" or "window:64+4", mask functions or
            `gpt.Layout`s (`docs/attention.md`).
        select: how shots are chosen: "random", "balanced", "nearest", "nearest-states", or a
            function that gives similarities (`docs/sweeps.md`).
        scoring: "direct" scores each label given the input, and "channel" the reverse.
        verbalizer: values of `labels` to compare. "default" stands for the task's own words.
        probe_set: values of `probes` to compare.
        ensemble: also average the probabilities over "seeds", over "formats", or over each.
        data_dir: where the tasks' files are; otherwise they are downloaded.
        dtype: "float32" or "bfloat16".
        overflow: what to do with a prompt that is too long: "drop-shots", "truncate" or "error".
        probes: content-free inputs in place of the paper's.
        prior: the classes' known shares, or "train" for their shares in the training file.
        labelled: how many training rows `hidden` fits on, or "all". By default, up to 1,000.
        window, stride: how documents are cut into windows, in tokens.
        contamination: a file from `contamination`, to score clean items separately.
        report: whether to write the HTML report.
        dry_run: only show the first prompt and the work ahead.
        mesh: the device mesh, such as "data=2,model=4".
        chat: write prompts in the model's chat template (`docs/chat.md`).
        chat_prefill: the same, with each example's last line opening the assistant's turn. For a
            task with classes, an instruction-tuned model gets this by default.
        no_chat: write plain prompts for every model, as `chat=False` does.
        endpoint: the address of a completions server that runs `model` (`docs/endpoints.md`).
        tokenizer, concurrency: for a server, the model's tokenizer, and the most requests at once.
        config: a sweep file, which supplies the arguments that are not given here.
        on_cell: a function that gets each `CellResult` as soon as it is finished and stored.
        **user_data: `train`, `test`, `labels` and the other flags of `docs/your-data.md`.

    Returns:
        The evaluated cells. Print them to see the accuracy tables.
    """
    sweep = sweep_text(run, locals())
    turns = chat_from_flags(chat, chat_prefill, no_chat)
    server = endpoint_from_flags(endpoint, tokenizer, concurrency)
    settings = settings_from_flags(dtype, overflow, probes, prior, mesh, turns, server, labelled)
    overlap = None if contamination is None else Scan.read(Path(contamination).expanduser())
    settings = dataclasses.replace(settings, window=window, stride=stride, contamination=overlap)
    if ensemble is not None:
        settings = dataclasses.replace(settings, ensemble=tuple(listed(ensemble, "--ensemble")))
    if probes is not None and probe_set is not None:
        raise RunError("--probe-set takes the place of --probe. Give only one of the two.")
    own = user_data_from_flags(user_data)
    usual = [*_DEFAULT_METHODS, RECOMMENDED.name] if own.files else _DEFAULT_METHODS
    chosen = resolve(usual if methods is None else listed(methods, "--methods"))
    grid = Grid(
        task=task,
        shots=shots,
        seeds=seeds,
        limit=limit,
        format=format,
        attention=attention,
        data_dir=data_dir,
        user_data=own,
        rows_to_learn_from=rows_to_learn_from(chosen, settings),
        ways=_ways_from_flags(select, scoring, verbalizer, probe_set),
    )
    results = execute(
        model,
        grid.cells(),
        chosen,
        settings,
        out,
        report=report,
        dry_run=dry_run,
        methods_given=methods is not None,
        sweep=sweep,
        on_cell=on_cell,
    )
    for warning in harm_warnings(results.series):
        _log.warning("%s", warning)
    return results


@warning_once
@reading_config
@type_checked
def study(
    name: str,
    *,
    model: Names = DEFAULT_MODEL,
    out: PathLike | None = None,
    task: Names | None = None,
    shots: Counts | None = None,
    seeds: Counts | None = None,
    limit: Limit | None = None,
    methods: MethodLike | Sequence[MethodLike] | None = None,
    format: str | Sequence[str] | None = None,
    attention: Layouts | None = None,
    data_dir: PathLike | None = None,
    dtype: str = "float32",
    overflow: str | None = None,
    probes: str | Sequence[str] | None = None,
    prior: Prior | None = None,
    labelled: Labelled | None = None,
    orders: int | None = None,
    corpus: Names | None = None,
    report: bool = True,
    dry_run: bool = False,
    mesh: MeshLike = None,
    chat: bool | None = None,
    chat_prefill: bool = False,
    no_chat: bool = False,
    endpoint: str | None = None,
    tokenizer: PathLike | None = None,
    concurrency: int | None = None,
    config: PathLike | None = None,
    on_cell: OnCell | None = None,
    **user_data: Unpack[UserDataFlags],
) -> Results:
    """Runs one of the studies of `docs/studies.md`.

    Arguments that are not listed here are those of `run`; None stands for the study's default.

    Args:
        name: "paper", "order", "format", "bias", "content-free", "oracle" or "attention".
        out: the run folder; by default `runs/NAME`.
        orders: for "order" and "attention", the most orders to try of each set of shots.
        corpus: for "bias", text files in which to count the answers' frequencies.

    Returns:
        The evaluated cells. Print them to see the study's tables.
    """
    sweep = sweep_text(study, locals())
    chosen = studies.find(name)
    for flag, value in [("--orders", orders), ("--corpus", corpus)]:
        if value is not None and name not in _STUDIES_OF_FLAG[flag]:
            owners = " or ".join(_STUDIES_OF_FLAG[flag])
            raise RunError(f"{flag} belongs to the study {owners}, not {name}. Leave it out.")
    turns = chat_from_flags(chat, chat_prefill, no_chat)
    server = endpoint_from_flags(endpoint, tokenizer, concurrency)
    settings = settings_from_flags(dtype, overflow, probes, prior, mesh, turns, server, labelled)
    study_methods = resolve(chosen.methods if methods is None else listed(methods, "--methods"))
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
    has_files = user_data.get("train") or user_data.get("test")
    grid = dataclasses.replace(grid, task=task if has_files else grid.task)
    own, useful = user_data_from_flags(user_data), rows_to_learn_from(study_methods, settings)
    drawn = dataclasses.replace(grid, user_data=own, rows_to_learn_from=useful).cells()
    for used in (cell.dataset.task for cell in drawn):
        has_shared_answers = (used.classes or used.generation) and not used.glm
        if used.documents or (name in _NEED_SHARED_ANSWERS and not has_shared_answers):
            raise RunError(f"The study {name} cannot use {used.name}. Give it to `tare run`.")
    plan = chosen.plan(StudyRequest(drawn, listed(model, "--model"), settings, orders, corpus))
    return execute(
        model,
        plan.cells,
        resolve([*study_methods, *plan.methods]),
        settings,
        Path("runs", name) if out is None else out,
        report=report,
        methods_given=methods is not None,
        sweep=sweep,
        on_cell=on_cell,
        dry_run=dry_run,
        studies={name: plan.facts},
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
    """Finds the test items that share 13 consecutive words with a corpus.

    Args:
        task: built-in tasks' names, or task files.
        corpus: text, JSON Lines or CSV files, or `tfds:NAME:SPLIT`.
        crawl_date: such as "2021-06"; tasks that were released later are marked.
        out: the file to write, which `run(contamination=...)` reads.
        data_dir: where the tasks' files are; otherwise they are downloaded.

    Returns:
        The overlapping rows of each task. Print it to see a table.
    """
    sources: list[PathLike] = [] if corpus is None else listed(corpus, "--corpus")
    names: list[PathLike] = listed(task, "--task")
    return scan(names, sources, crawl_date, Path(out).expanduser(), data_dir)


@type_checked
def report(
    *runs: PathLike,
    out: PathLike | None = None,
    compare: Sequence[Sequence[str]] = (),
    methods: str | Sequence[str] | None = None,
    figure_size: str | Sequence[float] | None = None,
    figure_format: str | Sequence[str] | None = None,
) -> Path:
    """Writes the report of one or more run folders.

    Args:
        *runs: run folders.
        out: by default `report` inside the run folder; required for several.
        compare: pairs of models, layouts, formats, ways of prompting or methods, for which to give
            paired differences.
        methods: the methods to show beside `none`. By default, all are shown.
        figure_size: in inches, the figures' width and the height of each row of their panels.
        figure_format: any of "png", "pdf" and "svg". By default, the first two.

    Returns:
        The path of the HTML page.
    """
    chosen = report_options(compare, methods, figure_size, figure_format)
    folder = report_folder(runs, out)
    return write_report(load(*runs), folder, chosen)


def report_options(
    compare: Sequence[Sequence[str]],
    methods: str | Sequence[str] | None,
    size: str | Sequence[float] | None,
    formats: str | Sequence[str] | None,
) -> ReportOptions:
    if any(len(pair) != 2 for pair in compare):
        raise RunError("--compare takes two names, such as contextual,batch.")
    return ReportOptions(
        compare=[(first, second) for first, second in compare],
        methods=None if methods in (None, "all", ["all"]) else listed(methods, "--methods"),
        figure_size=as_figure_size(size),
        figure_formats=listed(formats or ReportOptions.figure_formats, "--figure-format"),
    )


def report_folder(runs: Sequence[PathLike], out: PathLike | None) -> Path:
    if not runs or (out is None and len(runs) > 1):
        raise RunError("Give one run folder, or several and --out for their joint report.")
    return as_path(runs[0]) / "report" if out is None else as_path(out)


def _ways_from_flags(select: Any, scoring: Any, verbalizer: Any, probe_set: Any) -> Ways:
    def several(value: Any) -> list[Any]:
        return [value] if isinstance(value, str | Mapping) else list(value or ())

    probe_sets = (each.split(",") if isinstance(each, str) else each for each in several(probe_set))
    return Ways(
        selectors=() if select is None else as_selectors(listed(select, "--select")),
        scorings=() if scoring is None else listed(scoring, "--scoring"),
        verbalizers=several(verbalizer),
        probe_sets=list(dict.fromkeys(tuple(dict.fromkeys(each)) for each in probe_sets)),
    )
