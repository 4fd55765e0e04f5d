"""The commands. Results go to standard output; progress and warnings to standard error.

To keep `--help` fast, heavy modules are imported only when a command runs.
"""

import inspect
import sys
from collections.abc import Callable
from typing import Annotated, Any

import typer
from typer import Argument

import experiments
from experiments import studies
from experiments.cli import cluster, flags
from experiments.errors import RunError
from experiments.spec.other_commands import Converting

app = typer.Typer(
    help="Evaluate language models on few-shot tasks, calibrate their predictions, and measure "
    "whether the calibration helped. To try it, run `tare run --task demo`.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _command(function: Callable[..., object]) -> None:
    """Adds a command that gets its flags as `**keywords`, and prints what it returns."""
    name = function.__name__
    *arguments, _ = inspect.signature(function).parameters.values()

    def invoke(**given: Any) -> None:
        with cluster.joined(flags.keywords(name, given)) as keywords:
            result = function(*(given[argument.name] for argument in arguments), **keywords)
            print(str(result).rstrip("\n"))

    parameters = [*arguments, *flags.parameters(name)]
    invoke.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    invoke.__annotations__ = {each.name: each.annotation for each in parameters}
    app.command(name, help=inspect.getdoc(function))(invoke)


@_command
def run(**keywords: Any) -> object:
    """Evaluate models with and without calibration.

    Give a built-in task as --task, or your own tables as --train and --test. The shots are the
    labelled examples in the prompt. A LIST is comma-separated, as in --shots 0,1,4,8, and every
    combination of the values is evaluated.

    To resume an interrupted run, repeat the command.
    """
    return experiments.run(**keywords)


@_command
def predict(**keywords: Any) -> object:
    """Label every row of a table, with calibrated probabilities.

    The output is a copy of --test with each row's prediction and class probabilities added. The
    shots are the labelled examples in the prompt, and come from --train.
    """
    if not keywords.keys() & {"out", "dry_run"}:
        raise RunError("--out is missing. Name the file to write, such as out.csv.")
    return experiments.predict(**keywords)


@_command
def study(
    name: Annotated[
        str,
        Argument(metavar="NAME", help=f"Choose from {', '.join(studies.NAMES)}."),
    ],
    **keywords: Any,
) -> object:
    """Reproduce an experiment from Calibrate Before Use.

    The paper is Zhao et al. 2021. Two more studies, attention and heads, compare attention masks
    and find the heads behind a bias. Each study has its own default tasks, shots (labelled examples
    in the prompt), seeds and methods.
    """
    return experiments.study(name, **keywords)


@_command
def contamination(**keywords: Any) -> object:
    """Find the test items that also occur in a training corpus.

    An item counts as contaminated if it shares 13 consecutive words with the corpus.
    """
    return experiments.contamination(**keywords)


@_command
def report(
    runs: Annotated[
        list[str], Argument(metavar="RUN", help="Read these folders, which `tare run` wrote.")
    ],
    **keywords: Any,
) -> object:
    """Write an HTML report of one or more runs.

    Its tables and figures are also saved as separate files.
    """
    from experiments.commands.api import report_as_text

    return report_as_text(*runs, **keywords)


@app.command()
def tasks() -> None:
    """List the built-in tasks."""
    from experiments.commands.catalogue import task_table

    print(task_table().text(), end="")


@_command
def convert(
    source: Annotated[
        str, Argument(metavar="SOURCE", help="Convert this Hugging Face id or checkpoint folder.")
    ],
    **keywords: Any,
) -> object:
    """Convert a checkpoint to tare's format.

    It reads GPT-2, GPT-NeoX, Llama, Mistral, Qwen, Gemma, GLM and GLM-130B. `tare run` converts
    automatically, into a cache; use this command to keep the result or to move it elsewhere.
    """
    import gpt

    return gpt.convert(source, **dict(Converting.of("convert", **keywords)))


@_command
def adapt(**keywords: Any) -> object:
    """Fine-tune for an attention mask, or train from scratch.

    It takes the masks of `tare run --attention`. If you give several, they alternate from
    one sequence to the next. To resume an interrupted run, repeat the command.
    """
    return experiments.adapt(**keywords)


@_command
def plan(**keywords: Any) -> object:
    """Estimate whether a model fits on given TPUs or GPUs.

    It prints the memory per chip for each device mesh, and needs neither weights nor devices. The
    presets are gpt2-xl, glm-10b, glm-130b, glm-130b-int8 and glm-130b-int4.
    """
    return experiments.plan(**keywords)


@_command
def check(**keywords: Any) -> object:
    """Check that the devices compute correctly, and time them.

    It compares scoring, generation, long attention and training of random models with a reference
    on the CPU, and needs no network or data. Run it first on new hardware, and paste its output
    into any bug report. The exit status is 1 if anything fails.
    """
    from gpt.devices import hosts

    checked = experiments.check(**keywords)
    if hosts.is_first():
        print(checked, flush=True)
    sys.exit(0 if checked.passed else 1)
