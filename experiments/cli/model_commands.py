"""The commands that work on a model without evaluating it: `convert`, `adapt` and `plan`."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import experiments
from experiments.cli import flags
from experiments.cli.commands import call

app = typer.Typer()


@app.command(cls=flags.CheckedCommand)
def convert(
    source: Annotated[str, Argument(help="Convert this Hugging Face id or checkpoint folder.")],
    out: Annotated[str, Option(help="Write the model into this new or empty folder.")],
    num_heads: Annotated[int | None, Option(help="Override the number of attention heads.")] = None,
    tokenizer: Annotated[
        Path | None, Option(help="Use this tokenizer.json or SentencePiece file.")
    ] = None,
) -> None:
    """Convert a checkpoint to tare's format.

    It reads GPT-2, GPT-NeoX, Llama, Mistral, Qwen, Gemma, GLM and GLM-130B. `tare run` converts
    automatically, into a cache; use this command to keep the result or to move it elsewhere.
    """
    import gpt

    print(gpt.convert(source, out, num_heads=num_heads, tokenizer=tokenizer))


@app.command(cls=flags.CheckedCommand)
@flags.including(flags.DeviceOptions)
def adapt(
    context: typer.Context,
    model: Annotated[str, Option(help="Start from this Hugging Face id or model folder.")],
    attention: Annotated[str, Option(help="Train with these attention masks, comma-separated.")],
    text: Annotated[str, Option(help="Train on these files or tfds:NAME:SPLIT, comma-separated.")],
    out: Annotated[str, Option(help="Write the new model into this folder.")],
    steps: Annotated[int, Option(help="Take this many optimiser steps.")] = 1000,
    batch: Annotated[int, Option(help="Put this many sequences in a batch.")] = 8,
    length: Annotated[int, Option(help="Cut the text into sequences of this many tokens.")] = 256,
    learning_rate: Annotated[float, Option(help="Set the peak learning rate.")] = 1e-4,
    warmup: Annotated[
        int | None, Option(help="Warm up for this many steps. The default is a tenth of --steps.")
    ] = None,
    weight_decay: Annotated[float, Option(help="Set AdamW's weight decay.")] = 0.1,
    clip: Annotated[float, Option(help="Clip the gradient to this norm.")] = 1.0,
    held_out: Annotated[int, Option(help="Hold out this many sequences for validation.")] = 128,
    seed: Annotated[int, Option(help="Seed the data order and the choice of target tokens.")] = 0,
    dtype: flags.Dtype = "float32",
    accumulate: Annotated[int, Option(help="Split each batch into this many micro-batches.")] = 1,
    rematerialise: Annotated[bool, Option(help="Recompute activations to save memory.")] = False,
    save_every: Annotated[int, Option(help="Set the number of steps between checkpoints.")] = 50,
    gate: Annotated[
        bool, Option(help="Start as the causal model, with a learned gate on later tokens.")
    ] = True,
    **_: Any,
) -> None:
    """Fine-tune a model for another attention mask.

    It takes the masks of `tare run --attention`. If you give several, they alternate from
    one sequence to the next. To resume an interrupted run, repeat the command.
    """
    call(experiments.adapt, context)


@app.command(cls=flags.CheckedCommand)
def plan(
    context: typer.Context,
    model: Annotated[str, Option(help="Plan for this preset, Hugging Face id or model folder.")],
    topology: Annotated[
        str, Option(help="Name the hardware, such as v5e-64, v4-32, 8xh100, 8xa100-40 or 4x48GB.")
    ],
    dtype: flags.Dtype = "bfloat16",
    tokens: Annotated[
        int | None,
        Option(
            help="Plan for prompts of this many tokens. The default is the model's "
            "context window, up to 2048."
        ),
    ] = None,
    mesh: Annotated[flags.Text, Option(help="Show only this mesh, as in data=2,model=4.")] = None,
) -> None:
    """Estimate whether a model fits on given TPUs or GPUs.

    It prints the memory per chip for each device mesh, and needs neither weights nor devices. The
    presets are gpt2-xl, glm-10b, glm-130b, glm-130b-int8 and glm-130b-int4.
    """
    call(experiments.plan, context)
