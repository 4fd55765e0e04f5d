"""`tare adapt`: reads the text, has `gpt` train on it, and draws the losses."""

import io
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from data.contamination import corpus
from experiments.commands.argument_types import type_checked
from experiments.reporting.table import Number, Table, Value
from experiments.spec.grid import Names, PathLike, listed
from gpt import paths
from gpt.devices import hosts
from gpt.devices.meshes import MeshLike
from gpt.loading import find_checkpoint
from gpt.text.layouts import LayoutLike, as_layouts
from gpt.training.recipe import Pacing, Recipe

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@type_checked
def adapt(
    *,
    model: PathLike,
    attention: LayoutLike | Sequence[LayoutLike],
    text: Names,
    out: PathLike,
    steps: int = 1000,
    batch: int = 8,
    length: int = 256,
    learning_rate: float = 1e-4,
    warmup: int | None = None,
    weight_decay: float = 0.1,
    clip: float = 1.0,
    held_out: int = 128,
    seed: int = 0,
    dtype: str = "float32",
    accumulate: int = 1,
    rematerialise: bool = False,
    save_every: int = 50,
    gate: bool = True,
    mesh: MeshLike = None,
) -> Path:
    """Fine-tunes a model for another attention mask. The same call resumes a stopped run.

    Args:
        model: a Hugging Face id or a folder.
        attention: the layout or mask function to train for; several take turns.
        text: training text, as files or `tfds:NAME:SPLIT`.
        out: the new model's folder.
        steps: the number of optimiser steps.
        batch, length: the rows in each step, and the tokens in each row.
        learning_rate: the peak, from which it decays to a tenth.
        warmup: the steps until the peak; by default a tenth of `steps`.
        weight_decay, clip: AdamW's weight decay, and the largest gradient norm.
        held_out: the number of rows that are kept apart to measure the loss.
        seed: decides the order of the rows, and which of their tokens are predicted.
        dtype: "float32" or "bfloat16".
        accumulate: computes each step in this many parts, to save memory.
        rematerialise: recomputes layers in the backward pass, to save memory.
        save_every: the steps between saved training states.
        gate: whether a causal model gets a learned gate on later tokens, which starts closed.
        mesh: the device mesh, such as "data=2,model=4".

    Returns:
        The folder `out`, which loads as a model and has the losses in `loss.csv` and `loss.png`.
    """
    names: list[PathLike] = listed(text, "--text")
    sources = {os.fspath(name): corpus.documents([name]) for name in names}

    recipe = Recipe(
        attention=tuple(as_layouts(listed(attention, "--attention"))),
        steps=steps,
        batch=batch,
        length=length,
        learning_rate=learning_rate,
        warmup=steps // 10 if warmup is None else warmup,
        weight_decay=weight_decay,
        clip=clip,
        held_out=held_out,
        seed=seed,
        dtype=dtype,
        gate=gate,
    )
    pacing = Pacing(
        accumulate=accumulate, rematerialise=rematerialise, save_every=save_every, mesh=mesh
    )

    from gpt.training import loop  # loads JAX, so only once the flags have passed their checks

    folder = paths.as_path(out)
    record = loop.adapt(find_checkpoint(model), sources, recipe, pacing, folder)
    if hosts.is_first():
        picture = io.BytesIO()
        _draw(record).savefig(picture, format="png", dpi=130)
        paths.write_whole(folder / "loss.png", picture.getvalue())
        paths.write_whole(folder / "loss.csv", _losses(record).csv().encode())
    return folder


def _losses(record: dict[str, Any]) -> Table:
    layouts = record["settings"]["attention"]
    held_out = {(e["step"], e["attention"]): Number(e["loss"]) for e in record["held_out"]}
    rows: list[list[Value]] = [
        [step, loss, *(held_out.get((step, layout)) for layout in layouts)]
        for step, loss in enumerate([None, *map(Number, record["loss"])])
    ]
    return Table("Loss", ["step", "training", *(f"held-out {name}" for name in layouts)], rows)


def _draw(record: dict[str, Any]) -> "Figure":
    from matplotlib.figure import Figure  # takes half a second, which `tare --help` should not pay

    panels = 2 if "gates" in record else 1
    figure = Figure(figsize=(2.4 + 4 * panels, 3.6), layout="constrained")
    axes = figure.add_subplot(1, panels, 1)
    steps = np.arange(1, len(record["loss"]) + 1)
    axes.plot(steps, record["loss"], color="0.65", linewidth=1, label="training batch")
    for layout in record["settings"]["attention"]:
        points = [(e["step"], e["loss"]) for e in record["held_out"] if e["attention"] == layout]
        label = f"held-out, {layout}: {points[0][1]:.2f} to {points[-1][1]:.2f}"
        axes.plot(*zip(*points, strict=True), marker="o", label=label)
    axes.set(xlabel="Step", ylabel="Loss (nats per token)")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    if "gates" in record:
        axes = figure.add_subplot(1, panels, 2, xlabel="Head", ylabel="Layer")
        image = axes.imshow(record["gates"], cmap="Blues", vmin=0, origin="lower", aspect="auto")
        axes.locator_params(integer=True)
        figure.colorbar(image, label="Gate on later tokens (0 is causal)")
    return figure
