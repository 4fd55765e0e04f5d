"""The flags that several commands share. To keep `--help` fast, this imports nothing heavy."""

import copy
import inspect
import re
from collections.abc import Callable
from typing import Annotated, Any, NamedTuple

from typer import Option
from typer.core import TyperCommand

from experiments.errors import RunError

Command = Callable[..., None]
Text = str | None
Texts = list[str] | None

_LISTS = {
    *("model", "task", "shots", "seeds", "methods", "format", "attention"),
    *("select", "scoring", "ensemble", "corpus", "text", "figure_format"),
}
"""The flags that take a comma-separated list."""
SINGLE_VALUED = {
    "predict": ("model", "task", "shots", "format", "attention"),
    "adapt": ("model",),
    "plan": ("model",),
}
"""For each command, the flags that take one value there, although they take a list elsewhere."""

Models = Annotated[
    str,
    Option(
        help="Evaluate these models, comma-separated: folders, or Hugging Face ids as OWNER/NAME "
        "or OWNER/NAME@REVISION."
    ),
]
Tasks = Annotated[
    Text, Option(help="Use these tasks: names from `tare tasks` or task files, comma-separated.")
]
DataDir = Annotated[
    Text, Option(help="Read data sets from this folder (or TARE_DATA_DIR) instead of downloading.")
]
Dtype = Annotated[str, Option(help="Compute in float32 or bfloat16.")]
DryRun = Annotated[
    bool, Option("--dry-run", help="Print the first prompt and the size of the run, and stop.")
]


class UserDataOptions(NamedTuple):
    train: Annotated[
        Text, Option(help="Draw the shots from this labelled table, or from tfds:NAME:SPLIT.")
    ] = None
    test: Annotated[
        Text, Option(help="Evaluate or label the rows of this table. The default is --train.")
    ] = None
    text_column: Annotated[
        Texts, Option(help="Name the text column, or two for a pair. By default it is inferred.")
    ] = None
    label_column: Annotated[
        Text, Option(help="Name the label column. By default it is inferred.")
    ] = None
    train_columns: Annotated[
        Text, Option(help="Name the columns of a --train file with no header, as in label,text.")
    ] = None
    test_columns: Annotated[
        Text, Option(help="Name the columns of a --test file with no header.")
    ] = None
    file_type: Annotated[
        Text, Option(help="Read the files as csv, quoted-csv, tsv, txt, json, jsonl and so on.")
    ] = None
    labels: Annotated[
        Texts, Option(help="Set the label words (the verbalizer), as in '0=bad,1=good|great'.")
    ] = None
    instruction: Annotated[Text, Option(help="Start every prompt with this text.")] = None
    template: Annotated[
        Text,
        Option(help=r"Set how an example is written, as in 'Review: {input}\nMood: {answer}'."),
    ] = None
    encoding: Annotated[
        Text, Option(help="Read files that are not Unicode in this encoding, such as cp1250.")
    ] = None
    balanced: Annotated[
        bool, Option("--balanced", help="Draw the shots evenly from the classes.")
    ] = False


class GridOptions(NamedTuple):
    shots: Annotated[
        Text, Option(help="Put this many labelled examples in the prompt, as in 0,1,4,8.")
    ] = None
    seeds: Annotated[
        Text, Option(help="Draw one set of shots with each of these seeds, as in 0-4.")
    ] = None
    limit: Annotated[Text, Option(help="Evaluate this many random test rows, or all.")] = None
    methods: Annotated[
        Text, Option(help="Apply these calibration methods, as in contextual,batch, or all.")
    ] = None
    format: Annotated[Text, Option(help="Choose the task's prompt formats by name, or all.")] = None
    attention: Annotated[
        Text,
        Option(
            help="Use these attention masks: causal, prefix, prefix-sink, block, parallel, "
            "window:W, window:W+S, infill, gmask, or your own function as FILE.py:NAME."
        ),
    ] = None
    report: Annotated[bool, Option(help="Write the HTML report at the end.")] = True
    config: Annotated[
        Text,
        Option(help="Take flags from the keys of this YAML file. Flags given here override it."),
    ] = None


class PromptingOptions(NamedTuple):
    select: Annotated[
        Text,
        Option(
            help="Choose the shots in these ways: random, balanced, nearest, nearest-states, or by "
            "your own similarity as FILE.py:NAME."
        ),
    ] = None
    scoring: Annotated[
        Text,
        Option(help="Score labels given the input (direct), the reverse (channel), or both."),
    ] = None
    verbalizer: Annotated[
        Texts,
        Option(
            help="Compare sets of label words. Repeat the flag, each time with a value of --labels "
            "such as bad,good, or with default."
        ),
    ] = None
    probe_set: Annotated[
        Texts,
        Option(help="Compare sets of content-free inputs. Repeat the flag, each comma-separated."),
    ] = None
    ensemble: Annotated[
        Text, Option(help="Also average the probabilities over seeds, over formats, or over each.")
    ] = None


class ScoringOptions(NamedTuple):
    data_dir: DataDir = None
    dtype: Annotated[Text, Option(help="Compute in float32 (the default) or bfloat16.")] = None
    overflow: Annotated[
        Text, Option(help="Choose what to do with long prompts: drop-shots, truncate or error.")
    ] = None
    probes: Annotated[
        Texts,
        Option(
            "--probe",
            help="Estimate the prompt's bias from this content-free input, instead of N/A, [MASK] "
            "and the empty string. Repeat the flag to give several.",
        ),
    ] = None
    prior: Annotated[
        Text,
        Option(
            help="Tell the methods auto, batch, cluster and hidden the class proportions, as in "
            "0.8,0.2. With train, they are counted in the training file."
        ),
    ] = None
    labelled: Annotated[
        Text,
        Option(
            help="Fit the method hidden, and predict's confidences, on this many training rows, or "
            "all. The default is all, up to 1,000."
        ),
    ] = None


class ModelOptions(NamedTuple):
    chat: Annotated[
        bool | None,
        Option("--chat", help="Write prompts as conversations, in the model's chat template."),
    ] = None
    chat_prefill: Annotated[
        bool,
        Option(
            "--chat-prefill",
            help="Do as --chat, but open the assistant's turn with each example's last line. "
            "For a task with classes, an instruction-tuned model gets this by default.",
        ),
    ] = False
    no_chat: Annotated[
        bool, Option("--no-chat", help="Write plain prompts, even for an instruction-tuned model.")
    ] = False
    endpoint: Annotated[
        Text,
        Option(
            help="Score through this completions server, as in http://127.0.0.1:8080/v1, which "
            "knows the model as --model. Any key is read from TARE_API_KEY."
        ),
    ] = None
    tokenizer: Annotated[
        Text,
        Option(help="With --endpoint, take the tokenizer from this Hugging Face id or folder."),
    ] = None
    concurrency: Annotated[
        int | None, Option(help="With --endpoint, keep at most this many requests in flight.")
    ] = None


class DeviceOptions(NamedTuple):
    mesh: Annotated[
        Text, Option(help="Shard over this device mesh (or TARE_MESH), as in data=2,model=4.")
    ] = None
    coordinator: Annotated[
        Text, Option(help="Join a multi-host run whose first host is at this HOST:PORT.")
    ] = None
    hosts: Annotated[int | None, Option(help="Say how many hosts run this command.")] = None
    rank: Annotated[int | None, Option(help="Give this host's number, counting from 0.")] = None
    detect: Annotated[
        bool,
        Option("--detect-cluster", help="Find the other hosts from a TPU pod, Slurm or Open MPI."),
    ] = False


def including(*groups: Callable[..., object]) -> Callable[[Command], Command]:
    """Makes a decorator that adds the flags of `groups` to a command's signature."""

    def extended(command: Command) -> Command:
        signatures = [inspect.signature(each) for each in (command, *groups)]
        parameters = [
            p for s in signatures for p in s.parameters.values() if p.kind != p.VAR_KEYWORD
        ]
        command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        command.__annotations__ = {p.name: p.annotation for p in parameters}
        return command

    return extended


class CheckedCommand(TyperCommand):
    """A command that loses no value of a repeated flag: a list grows, and a conflict is refused."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        lists = _LISTS.difference(SINGLE_VALUED.get(str(self.name), ()))
        joined = {}
        for option, values in self._given_values(ctx, args):
            flag = option.opts[0]
            if option.name == "labels" and len(values) > 1 and all(map(_is_label_set, values)):
                raise RunError(
                    "Each repeated --labels names one class. To compare sets of label words, "
                    "repeat --verbalizer."
                )
            if option.multiple:
                continue
            if "" in values and option.name != "instruction":
                raise RunError(f"{flag} is empty. Give it a value, or leave it out.")
            first, *others = dict.fromkeys(values)
            if others and option.name in lists:
                joined[option.name] = ",".join([first, *others])
            elif others:
                raise RunError(
                    f"{flag} takes one value, but was given as {first!r} and as {others[0]!r}. "
                    "Leave one out."
                )
        rest = super().parse_args(ctx, args)
        ctx.params.update(joined)
        return rest

    def _given_values(self, ctx: Any, args: list[str]) -> list[tuple[Any, list[Any]]]:
        """Pairs each given flag with all its values, of which the usual parser keeps the last."""
        keeping_all = copy.copy(self)
        keeping_all.params = [copy.copy(parameter) for parameter in self.params]
        for parameter in keeping_all.params:
            parameter.multiple = True
        values, _, _ = keeping_all.make_parser(ctx).parse_args(list(args))
        options = (each for each in self.params if each.param_type_name == "option")
        return [(option, values[option.name]) for option in options if option.name in values]


def _is_label_set(text: str) -> bool:
    """A comma in a label's own words is followed by a space, and its entry has one = at most."""
    return text.count("=") > 1 or ("=" not in text and bool(re.search(r",\S", text)))
