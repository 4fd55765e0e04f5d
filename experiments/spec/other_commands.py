"""The options of the commands that evaluate nothing, and those that connect several hosts."""

from typing import Any

from experiments.spec import parsers
from experiments.spec.declaring import Form, Options, option
from experiments.spec.options import Spec
from experiments.spec.options.precision import COMPARE_HELP, PAIR
from experiments.spec.parsers import NUMBER, PATH, SWITCH, TEXT, WHOLE

_DATA_DIR, _DTYPE, _MESH = (Spec.declared()[name].help for name in ("data_dir", "dtype", "mesh"))


class Reporting(Options):
    """A report"""

    out: str | None = option(
        "Write into this folder. For a single run, the default is RUN/report.", PATH
    )
    compare: tuple[tuple[str, str], ...] = option(
        COMPARE_HELP,
        PAIR,
        default=(),
        form=Form.REPEATED,
    )
    methods: tuple[str, ...] | None = option(
        "Show only these methods beside none.", TEXT, form=Form.LIST
    )
    figure_size: str | list[float] | None = option(
        "Set the figures' width and each row's height in inches, as in 6.5x2.4.",
        parsers.typed("a width and a height", "str | Sequence[float]", str | list[float], True),
    )
    figure_format: tuple[str, ...] = option(
        "Save the figures in these formats, of png, pdf and svg.",
        parsers.one_of("png", "pdf", "svg"),
        default=("png", "pdf"),
        form=Form.LIST,
    )


class Scanning(Options):
    """A scan for contamination"""

    task: tuple[str, ...] = option(
        "Check these built-in tasks or task files.", PATH, form=Form.LIST, is_required=True
    )
    corpus: tuple[str, ...] = option(
        "Search these text, JSON Lines or CSV files, or tfds:NAME:SPLIT.",
        PATH,
        default=(),
        form=Form.LIST,
    )
    crawl_date: str | None = option(
        "Mark the tasks that were released after this date, such as 2021-06.", TEXT
    )
    out: str = option("Write this JSON file.", PATH, default="runs/contamination.json")
    data_dir: str | None = option(_DATA_DIR, PATH)


class Converting(Options):
    """A conversion"""

    out: str = option("Write the model into this new or empty folder.", PATH, is_required=True)
    num_heads: int | None = option("Override the number of attention heads.", WHOLE)
    tokenizer: str | None = option("Use this tokenizer.json or SentencePiece file.", PATH)


class Adapting(Options):
    """Training"""

    model: str = option("Start from this Hugging Face id or model folder.", PATH, is_required=True)
    attention: tuple[Any, ...] = option(
        "Train with these attention masks, which take turns.",
        parsers.LAYOUT,
        form=Form.LIST,
        is_required=True,
    )
    text: tuple[str, ...] = option(
        "Train on these files or tfds:NAME:SPLIT.", PATH, form=Form.LIST, is_required=True
    )
    out: str = option("Write the new model into this folder.", PATH, is_required=True)
    from_scratch: bool = option(
        "Start from random weights, with only the config and tokenizer of --model.",
        SWITCH,
        default=False,
    )
    evaluate: str | None = option(
        "Run this sweep file at every checkpoint, into its `out` or else OUT/evaluation.", PATH
    )
    steps: int = option("Take this many optimiser steps.", WHOLE, default=1000)
    batch: int = option("Put this many sequences in a batch.", WHOLE, default=8)
    length: int = option("Cut the text into sequences of this many tokens.", WHOLE, default=256)
    learning_rate: float | None = option(
        "Set the peak learning rate, from which it decays to a tenth. The default is 0.0001, or "
        "from scratch 0.5 divided by the model's width, up to 0.003.",
        NUMBER,
    )
    warmup: int | None = option(
        "Warm up for this many steps. The default is a tenth of --steps.", WHOLE
    )
    weight_decay: float = option("Set AdamW's weight decay.", NUMBER, default=0.1)
    clip: float = option("Clip the gradient to this norm.", NUMBER, default=1.0)
    held_out: int = option("Hold out this many sequences for validation.", WHOLE, default=128)
    seed: int = option(
        "Seed the data order, the choice of target tokens, and any random weights.",
        WHOLE,
        default=0,
    )
    dtype: str = option(_DTYPE, TEXT, default="float32")
    accumulate: int = option("Split each batch into this many micro-batches.", WHOLE, default=1)
    rematerialise: bool = option("Recompute activations to save memory.", SWITCH, default=False)
    save_every: int = option("Set the number of steps between checkpoints.", WHOLE, default=50)
    gate: bool = option(
        "Start as the causal model, with a learned gate on later tokens, unless from scratch.",
        SWITCH,
        default=True,
    )
    mesh: Any = option(_MESH, parsers.MESH)


class Planning(Options):
    """A plan of memory"""

    model: str = option(
        "Plan for this preset, Hugging Face id or model folder.", PATH, is_required=True
    )
    topology: str = option(
        "Name the hardware, such as v5e-64, v4-32, 8xh100, 8xa100-40 or 4x48GB.",
        TEXT,
        is_required=True,
    )
    dtype: str = option(_DTYPE, TEXT, default="bfloat16")
    tokens: int | None = option(
        "Plan for prompts of this many tokens. The default is the model's context window, up to "
        "2048.",
        WHOLE,
    )
    mesh: Any = option("Show only this mesh, as in data=2,model=4.", parsers.MESH)


class Checking(Options):
    """A check of the devices"""

    mesh: Any = option(
        "Check this mesh, as in data=2,model=4. By default, both axes are tried.", parsers.MESH
    )


class Cluster(Options):
    """Several hosts"""

    coordinator: str | None = option(
        "Join a multi-host run whose first host is at this HOST:PORT.", TEXT
    )
    hosts: int | None = option("Say how many hosts run this command.", WHOLE)
    rank: int | None = option("Give this host's number, counting from 0.", WHOLE)
    detect_cluster: bool = option(
        "Find the other hosts from a TPU pod, Slurm or Open MPI.", SWITCH, default=False
    )


OPTIONS_OF: dict[str, type[Options]] = {
    **dict.fromkeys(["run", "study", "predict", "Classifier"], Spec),
    "report": Reporting,
    "contamination": Scanning,
    "convert": Converting,
    "adapt": Adapting,
    "plan": Planning,
    "check": Checking,
}
ON_SEVERAL_HOSTS = ("run", "study", "predict", "adapt", "check")
"""On the command line, these also take the options of `Cluster`."""
