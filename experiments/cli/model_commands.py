"""The commands about models themselves: `convert`, `adapt` and `plan`."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from experiments.cli import flags
from experiments.cli.commands import call

app = typer.Typer()


@app.command(cls=flags.Watchful)
def convert(
    source: Annotated[str, Argument(help="A hub id or a folder.")],
    out: Annotated[str, Option(help="A new or empty folder.")],
    num_heads: Annotated[int | None, Option(help="In place of the config's.")] = None,
    tokenizer: Annotated[
        Path | None, Option(help="A tokenizer.json or SentencePiece file, such as ice_text.model.")
    ] = None,
) -> None:
    """Convert a GPT-2, Llama, GLM or GLM-130B checkpoint.

    `tare run` does this by itself, into a cache.
    """
    import gpt

    print(gpt.convert(source, out, num_heads=num_heads, tokenizer=tokenizer))


@app.command(cls=flags.Watchful)
@flags.including(flags.DeviceOptions)
def adapt(
    context: typer.Context,
    model: Annotated[str, Option(help="A hub id (or gpt2, distilgpt2) or a folder.")],
    attention: Annotated[str, Option(help="The layout to train for; several take turns.")],
    text: Annotated[str, Option(help="Files or tfds:NAME:SPLIT, comma-separated.")],
    out: Annotated[str, Option(help="The new model's folder. Running again resumes it.")],
    steps: int = 1000,
    batch: Annotated[int, Option(help="Rows a step.")] = 8,
    length: Annotated[int, Option(help="Tokens of text a row.")] = 256,
    learning_rate: Annotated[float, Option(help="The peak; it decays to a tenth.")] = 1e-4,
    warmup: Annotated[int | None, Option(help="Steps to the peak; by default a tenth.")] = None,
    weight_decay: float = 0.1,
    clip: Annotated[float, Option(help="The largest gradient norm.")] = 1.0,
    held_out: Annotated[int, Option(help="Rows kept for the held-out loss.")] = 128,
    seed: Annotated[int, Option(help="Decides the order of rows, cuts and spans.")] = 0,
    dtype: flags.Dtype = "float32",
    accumulate: Annotated[int, Option(help="Compute a step in this many parts.")] = 1,
    rematerialise: Annotated[bool, Option(help="Recompute layers to save memory.")] = False,
    save_every: Annotated[int, Option(help="Steps between saved states.")] = 50,
    **_: Any,
) -> None:
    """Train a model on, for another attention layout."""
    call("adapt", context, single=["model"])


@app.command(cls=flags.Watchful)
def plan(
    context: typer.Context,
    model: Annotated[
        str, Option(help="gpt2-xl, glm-10b, glm-130b, glm-130b-int8, glm-130b-int4, or any model.")
    ],
    topology: Annotated[str, Option(help="Such as v5e-64, v4-32, 8xh100, 8xa100-40 or 4x48GB.")],
    dtype: flags.Dtype = "bfloat16",
    tokens: Annotated[int | None, Option(help="The longest prompt; by default up to 2048.")] = None,
    mesh: Annotated[str | None, Option(help="One mesh to show, in place of all.")] = None,
) -> None:
    """Say whether a model fits some hardware, and on which mesh. Needs no weights or devices."""
    call("plan", context, single=["model"])
