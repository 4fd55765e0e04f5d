"""The commands. Results go to standard output; progress and warnings to standard error.

To keep `--help` fast, heavy modules are imported only when a command runs.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import experiments
from experiments.cli import cluster, flags
from experiments.cli.flags import Text

STUDIES = "paper, order, format, bias, content-free, oracle, attention"
_EVALUATION_OPTIONS = (flags.ScoringOptions, flags.ModelOptions, flags.DeviceOptions)

app = typer.Typer(
    help="Evaluate language models on few-shot tasks, calibrate their predictions, and measure "
    "whether the calibration helped. To try it, run `tare run --task demo`.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def call(function: Callable[..., object], context: typer.Context) -> None:
    """Calls `function` with the command's flags as keywords, and prints what it returns."""
    from experiments.commands.flag_text import keyword_arguments

    given = context.params
    if given.get("config"):  # a flag's default must not override the file
        sources = {name: context.get_parameter_source(name) for name in given}
        given = {name: given[name] for name, s in sources.items() if s and s.name != "DEFAULT"}
    single_valued = flags.SINGLE_VALUED.get(str(context.command.name), ())
    with cluster.joined(keyword_arguments(given, single_valued)) as keywords:
        print(str(function(**keywords)).rstrip("\n"))


@app.command(cls=flags.CheckedCommand)
@flags.including(
    flags.UserDataOptions, flags.GridOptions, flags.PromptingOptions, *_EVALUATION_OPTIONS
)
def run(
    context: typer.Context,
    model: flags.Models = "gpt2",
    task: flags.Tasks = None,
    out: Annotated[str, Option(help="Store the results in this folder.")] = "runs/default",
    dry_run: flags.DryRun = False,
    window: Annotated[
        int | None, Option(help="Score long documents in windows of this many tokens.")
    ] = None,
    stride: Annotated[
        int | None, Option(help="Move the window over a document by this many tokens at a time.")
    ] = None,
    contamination: Annotated[
        Path | None,
        Option(
            help="Split the scores into clean and contaminated items, using this file from "
            "`tare contamination`."
        ),
    ] = None,
    **_: Any,
) -> None:
    """Evaluate models with and without calibration.

    Give a built-in task as --task, or your own tables as --train and --test. The shots are the
    labelled examples in the prompt. The task sets the defaults of --shots, --seeds and --limit.
    The default methods are contextual and batch, and the uncalibrated baseline, none, always runs.
    On your own tables it also measures recommended, the default method of `tare predict`.

    To resume an interrupted run, repeat the command.
    """
    call(experiments.run, context)


@app.command(cls=flags.CheckedCommand)
@flags.including(flags.UserDataOptions, *_EVALUATION_OPTIONS)
def predict(
    context: typer.Context,
    out: Annotated[
        Text, Option(help="Write this .csv, .tsv, .xlsx, .jsonl, .json or .parquet file.")
    ] = None,
    model: Annotated[
        Text, Option(help="Use this model, a Hugging Face id or a folder. The default is gpt2.")
    ] = None,
    task: Annotated[Text, Option(help="Take the prompt and the shots from this task.")] = None,
    dry_run: flags.DryRun = False,
    shots: Annotated[int | None, Option(help="Use this many shots. The default is 4.")] = None,
    seed: Annotated[
        int | None, Option("--seed", "--seeds", help="Seed the draw of shots. The default is 0.")
    ] = None,
    method: Annotated[
        Text,
        Option(
            "--method",
            "--methods",
            help="Calibrate with this method. The default, recommended, chooses one by the number "
            "of rows and by the results on labelled rows.",
        ),
    ] = None,
    max_error: Annotated[
        float | None,
        Option(
            help="Add the column accepted, which marks the most confident rows, as many as keep "
            "their error rate under this share, such as 0.1."
        ),
    ] = None,
    save_calibration: Annotated[
        Text, Option(help="Save the prompt and the fitted calibration in this .json file.")
    ] = None,
    calibration: Annotated[
        Text, Option(help="Apply a file from --save-calibration, instead of using --train.")
    ] = None,
    format: Annotated[Text, Option(help="Choose one of the task's prompt formats.")] = None,
    attention: Annotated[Text, Option(help="Use one of `tare run`'s attention masks.")] = None,
    **_: Any,
) -> None:
    """Label every row of a table, with calibrated probabilities.

    The output is a copy of --test with each row's prediction and class probabilities added. The
    shots are the labelled examples in the prompt, and come from --train.
    """
    if out is None and not dry_run:
        raise experiments.RunError("--out is missing. Name the file to write, such as out.csv.")
    call(experiments.predict, context)


@app.command(cls=flags.CheckedCommand)
@flags.including(flags.UserDataOptions, flags.GridOptions, *_EVALUATION_OPTIONS)
def study(
    context: typer.Context,
    name: Annotated[str, Argument(help=f"Choose one of these studies: {STUDIES}.")],
    model: flags.Models = "gpt2",
    task: flags.Tasks = None,
    out: Annotated[
        Text, Option(help="Store the results in this folder. The default is runs/NAME.")
    ] = None,
    dry_run: flags.DryRun = False,
    orders: Annotated[
        int | None,
        Option(
            help="Try at most this many orders of the shots. The default is 24 in the order study, "
            "and only the drawn order in the attention study."
        ),
    ] = None,
    corpus: Annotated[
        Text, Option(help="In the bias study, count the answers' frequencies in these text files.")
    ] = None,
    **_: Any,
) -> None:
    """Reproduce an experiment from Calibrate Before Use.

    The paper is Zhao et al. 2021. One more study, attention, compares attention masks. Each study
    has its own default tasks, shots (labelled examples in the prompt), seeds and methods.
    """
    call(experiments.study, context)


@app.command(cls=flags.CheckedCommand)
def contamination(
    context: typer.Context,
    task: Annotated[str, Option(help="Check these built-in tasks or task files, comma-separated.")],
    corpus: Annotated[
        Text, Option(help="Search these text, JSON Lines or CSV files, or tfds:NAME:SPLIT.")
    ] = None,
    crawl_date: Annotated[
        Text, Option(help="Mark the tasks that were released after this date, such as 2021-06.")
    ] = None,
    out: Annotated[Path, Option(help="Write this JSON file.")] = Path("runs/contamination.json"),
    data_dir: flags.DataDir = None,
) -> None:
    """Find the test items that also occur in a training corpus.

    An item counts as contaminated if it shares 13 consecutive words with the corpus.
    """
    call(experiments.contamination, context)


@app.command(cls=flags.CheckedCommand)
def report(
    runs: Annotated[list[str], Argument(help="Read these folders, which `tare run` wrote.")],
    out: Annotated[
        Text, Option(help="Write into this folder. For a single run, the default is RUN/report.")
    ] = None,
    compare: Annotated[
        flags.Texts,
        Option(
            help="Given A,B, show the accuracy of B minus that of A, for two models, attention "
            "masks, formats, ways of prompting or methods. Repeat the flag to compare more pairs."
        ),
    ] = None,
    methods: Annotated[
        Text, Option(help="Show only these methods beside none, comma-separated.")
    ] = None,
    figure_size: Annotated[
        Text,
        Option(help="Set the figures' width and each row's height in inches, as in 6.5x2.4."),
    ] = None,
    figure_format: Annotated[
        str, Option(help="Save the figures in these formats, of png, pdf and svg.")
    ] = "png,pdf",
) -> None:
    """Write an HTML report of one or more runs.

    Its tables and figures are also saved as separate files.
    """
    from experiments.commands.api import report_folder, report_options
    from experiments.commands.flag_text import names
    from experiments.reporting.comparisons import comparison_tables
    from experiments.reporting.sections import terminal_text
    from experiments.reporting.writing import write_report

    pairs = [names(pair, "--compare") for pair in compare or ()]
    chosen = None if methods is None else names(methods, "--methods")
    options = report_options(pairs, chosen, figure_size, names(figure_format, "--figure-format"))
    folder, results = report_folder(runs, out), experiments.load(*runs)
    page, shown = write_report(results, folder, options), options.shown(results)
    compared = [table.text() for table in comparison_tables(shown.series, options.compare)]
    print(terminal_text(shown), *compared, f"Report: {page}", sep="\n\n")


@app.command(cls=flags.CheckedCommand)
def tasks() -> None:
    """List the built-in tasks."""
    from experiments.commands.catalogue import task_table

    print(task_table().text(), end="")
