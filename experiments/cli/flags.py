"""The flags that commands share. Nothing heavy is imported here, so that `--help` is quick."""

import inspect
import logging
from collections.abc import Callable
from typing import Annotated, Any, NamedTuple

from typer import Option
from typer.core import TyperCommand

Command = Callable[..., None]
Text = str | None
Texts = list[str] | None

Models = Annotated[str, Option(help="Hub ids (or gpt2, distilgpt2) or folders, comma-separated.")]
Tasks = Annotated[Text, Option(help="Names from `tare tasks` or task files, comma-separated.")]
DataDir = Annotated[
    Text, Option(help="Where the data files are; also TARE_DATA_DIR. Otherwise they download.")
]
Dtype = Annotated[str, Option(help="float32 or bfloat16.")]
DryRun = Annotated[
    bool, Option("--dry-run", help="Show the prompt, its label tokens and the work; score nothing.")
]


class UserDataOptions(NamedTuple):
    train: Annotated[Text, Option(help="Your labelled table, or tfds:NAME:SPLIT.")] = None
    test: Annotated[Text, Option(help="Your table to evaluate or label; default: --train.")] = None
    text_column: Annotated[Texts, Option(help="Its text; two for a pair. Default: inferred.")] = (
        None
    )
    label_column: Annotated[Text, Option(help="Its labels. Default: inferred.")] = None
    train_columns: Annotated[
        Text, Option(help="If --train has no header: its columns' names, as label,text.")
    ] = None
    test_columns: Annotated[Text, Option(help="The same for --test.")] = None
    file_type: Annotated[
        Text, Option(help="If a file's name does not tell: csv, tsv, txt, json, jsonl and so on.")
    ] = None
    labels: Annotated[Texts, Option(help="Words for the labels, as 0=bad,1=good|great.")] = None
    instruction: Annotated[Text, Option(help="Text before the shots.")] = None
    template: Annotated[Text, Option(help=r"Such as 'Review: {input}\nMood: {answer}'.")] = None
    encoding: Annotated[Text, Option(help="Of files that are not Unicode, as cp1250.")] = None
    balanced: Annotated[bool, Option("--balanced", help="Draw equal shots of each class.")] = False


class GridOptions(NamedTuple):
    shots: Annotated[Text, Option(help="Numbers of shots, such as 0,1,4,8.")] = None
    seeds: Annotated[Text, Option(help="Seeds that draw the shots, such as 0-4.")] = None
    limit: Annotated[Text, Option(help="How many test items to draw, or all.")] = None
    methods: Annotated[Text, Option(help="Calibration methods, or all. none always runs.")] = None
    format: Annotated[Text, Option(help="Named prompt formats of the task, or all.")] = None
    attention: Annotated[Text, Option(help="Layouts: causal, prefix, block, infill, gmask.")] = None
    report: Annotated[bool, Option(help="Write the HTML report at the end.")] = True


class ScoringOptions(NamedTuple):
    data_dir: DataDir = None
    dtype: Annotated[Text, Option(help="float32 (the default) or bfloat16.")] = None
    overflow: Annotated[
        Text, Option(help="For prompts that are too long: drop-shots, truncate or error.")
    ] = None
    probes: Annotated[
        Texts, Option("--probe", help="A content-free input, in place of the paper's; repeatable.")
    ] = None
    prior: Annotated[
        Text, Option(help="For auto and batch: the classes' known shares, as 0.8,0.2.")
    ] = None


class DeviceOptions(NamedTuple):
    mesh: Annotated[
        Text, Option(help="Such as data=2,model=4; also TARE_MESH. By default, all devices.")
    ] = None
    coordinator: Annotated[Text, Option(help="With several hosts: the first's HOST:PORT.")] = None
    hosts: Annotated[int | None, Option(help="How many hosts run this command.")] = None
    rank: Annotated[int | None, Option(help="This host's number, from 0.")] = None
    detect: Annotated[
        bool,
        Option("--detect-cluster", help="Learn those three from a TPU pod, Slurm or Open MPI."),
    ] = False


def including(*groups: Callable[..., object]) -> Callable[[Command], Command]:
    """Gives a command the groups' flags. They arrive in its `**` parameter."""

    def extended(command: Command) -> Command:
        signatures = [inspect.signature(each) for each in (command, *groups)]
        parameters = [
            p for s in signatures for p in s.parameters.values() if p.kind != p.VAR_KEYWORD
        ]
        command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        command.__annotations__ = {p.name: p.annotation for p in parameters}
        return command

    return extended


class Watchful(TyperCommand):
    """A command that says when the parser drops a flag's value."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        values, _, given = self.make_parser(ctx).parse_args(list(args))
        log = logging.getLogger("tare")
        for option in dict.fromkeys(given):
            flag, value = option.opts[0], values.get(str(option.name))
            if given.count(option) > 1 and isinstance(value, str):
                log.warning("%s is given more than once; only %r counts.", flag, value)
            if value == "" and option.name != "instruction":
                log.warning("%s is empty.", flag)
        return super().parse_args(ctx, args)
