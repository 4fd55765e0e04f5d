"""The commands. Results go to standard output; progress and warnings to standard error.

Each imports what it needs when it runs, so that `--help` is quick.
"""

from collections.abc import Collection
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import experiments
from experiments.cli import cluster, flags
from experiments.cli.flags import Text

STUDIES = "paper, order, format, bias, content-free, oracle, attention"

app = typer.Typer(
    help="Few-shot results of language models, calibrated and with honest intervals.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def call(function: str, context: typer.Context, single: Collection[str] = ()) -> None:
    """Prints what the function of `experiments` returns for the command's flags."""
    from experiments.cli.arguments import arguments

    with cluster.joined(arguments(context.params, single)) as given:
        print(str(getattr(experiments, function)(**given)).rstrip("\n"))


@app.command(cls=flags.Watchful)
@flags.including(
    flags.UserDataOptions, flags.GridOptions, flags.ScoringOptions, flags.DeviceOptions
)
def run(
    context: typer.Context,
    model: flags.Models = "gpt2",
    task: flags.Tasks = None,
    out: Annotated[str, Option(help="The run folder. Running again resumes it.")] = "runs/default",
    dry_run: flags.DryRun = False,
    window: Annotated[
        int | None, Option(help="For documents: tokens a window (the model's, at most 2048).")
    ] = None,
    stride: Annotated[
        int | None, Option(help="For documents: tokens that each later window scores.")
    ] = None,
    contamination: Annotated[
        Path | None, Option(help="From `tare contamination`: score clean items apart.")
    ] = None,
    **_: Any,
) -> None:
    """Evaluate models on tasks or your own data, with and without calibration.

    Shots, seeds and limit default to the task's own; methods to none, contextual and auto.
    """
    call("run", context)


@app.command(cls=flags.Watchful)
@flags.including(flags.UserDataOptions, flags.ScoringOptions, flags.DeviceOptions)
def predict(
    context: typer.Context,
    out: Annotated[Text, Option(help="The .csv, .tsv, .xlsx, .jsonl, .json or .parquet.")] = None,
    model: Annotated[Text, Option(help="A hub id or a folder. Default: gpt2.")] = None,
    task: Annotated[Text, Option(help="A task whose prompt and shots to use.")] = None,
    dry_run: flags.DryRun = False,
    shots: Annotated[int | None, Option(help="Labelled rows to show. Default: 4.")] = None,
    seed: Annotated[int | None, Option("--seed", "--seeds", help="Draws the shots.")] = None,
    method: Annotated[
        Text,
        Option(
            "--method",
            "--methods",
            help="Default: auto; under 10 rows and without --prior, contextual.",
        ),
    ] = None,
    save_calibration: Annotated[Text, Option(help="A .json file to keep the fit in.")] = None,
    calibration: Annotated[Text, Option(help="Such a file, in place of --train.")] = None,
    format: Annotated[Text, Option(help="A named prompt format of the task.")] = None,
    attention: Annotated[Text, Option(help="A layout; by default the model's own.")] = None,
    **_: Any,
) -> None:
    """Label every row of your table, with calibrated probabilities."""
    if out is None and not dry_run:
        raise experiments.RunError("--out is missing. Name the file to write, such as out.csv.")
    call("predict", context, single=["model", "task", "shots", "format", "attention"])


@app.command(cls=flags.Watchful)
@flags.including(
    flags.UserDataOptions, flags.GridOptions, flags.ScoringOptions, flags.DeviceOptions
)
def study(
    context: typer.Context,
    name: Annotated[str, Argument(help=STUDIES)],
    model: flags.Models = "gpt2",
    task: flags.Tasks = None,
    out: Annotated[Text, Option(help="The run folder. Default: runs/NAME.")] = None,
    dry_run: flags.DryRun = False,
    orders: Annotated[int | None, Option(help="For order: the most orders a set (24).")] = None,
    corpus: Annotated[Text, Option(help="For bias: text files to count words in.")] = None,
    **_: Any,
) -> None:
    """Redo a table or figure of Calibrate Before Use, or compare attention layouts.

    Flags left out take the study's defaults.
    """
    call("study", context)


@app.command(cls=flags.Watchful)
def contamination(
    context: typer.Context,
    task: Annotated[str, Option(help="Names from `tare tasks` or task files, comma-separated.")],
    corpus: Annotated[
        Text, Option(help="Text, JSON-lines or CSV files, or tfds:NAME:SPLIT, comma-separated.")
    ] = None,
    crawl_date: Annotated[
        Text, Option(help="Such as 2021-06: marks the tasks released after it.")
    ] = None,
    out: Annotated[Path, Option(help="The file to write.")] = Path("runs/contamination.json"),
    data_dir: flags.DataDir = None,
) -> None:
    """Find the test items that share 13 words in a row with a corpus."""
    call("contamination", context)


@app.command(cls=flags.Watchful)
def report(
    runs: Annotated[list[str], Argument(help="Run folders.")],
    out: Annotated[Text, Option(help="Where to write; for one run, RUN/report.")] = None,
    compare: Annotated[
        flags.Texts, Option(help="Two models, layouts, formats or methods, as A,B; repeatable.")
    ] = None,
) -> None:
    """Merge run folders into one page, with tables and figures as files."""
    from experiments.cli.arguments import names
    from experiments.commands.api import compared_pairs, report_folder
    from experiments.page.writing import write_report
    from experiments.reporting.comparisons import comparison_tables

    pairs = compared_pairs([names(pair, "--compare") for pair in compare or ()])
    folder, results = report_folder(runs, out), experiments.load(*runs)
    page = write_report(results, folder, pairs)
    compared = [table.text() for table in comparison_tables(results.series, pairs)]
    print(results, *compared, f"Report: {page}", sep="\n\n")


@app.command(cls=flags.Watchful)
def tasks() -> None:
    """List the built-in tasks."""
    from experiments.commands.catalogue import task_table

    print(task_table().text(), end="")
