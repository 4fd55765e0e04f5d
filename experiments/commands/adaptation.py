"""`tare adapt`: reads the text, has `gpt` train on it, evaluates it, and draws the losses."""

import dataclasses
import io
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from data.contamination import corpus
from data.errors import warn_unused
from experiments.commands.api import run
from experiments.commands.sweep_file import read_sweep
from experiments.commands.warn_once import warning_once
from experiments.errors import RunError
from experiments.evaluate.methods.builtin import resolve
from experiments.reporting.table import Number, Table, Value
from experiments.spec.grid import cells_of
from experiments.spec.options import Spec
from experiments.spec.other_commands import Adapting
from experiments.spec.signatures import taking_options_of
from gpt import paths
from gpt.devices import hosts
from gpt.language_model import LanguageModel
from gpt.loading import find_checkpoint
from gpt.text.layouts import as_layout, as_layouts
from gpt.training import scratch
from gpt.training.recipe import Pacing, Recipe

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from experiments.commands import keywords as types

_FINE_TUNING_RATE = 1e-4


@warning_once
@taking_options_of("adapt")
def adapt(**keywords: Unpack["types.Adapt"]) -> Path:
    """Fine-tunes a model for another attention mask, or trains one from scratch.

    The same call resumes a stopped run.

    Args:
        **keywords: the flags of `tare adapt`.

    Returns:
        The folder `out`, which loads as a model and has the losses in `loss.csv` and `loss.png`.
    """
    options = Adapting.of("adapt", **keywords)
    sources = {name: corpus.documents([name]) for name in options.text}
    rate = options.learning_rate
    values: dict[str, Any] = dict(options) | {
        "learning_rate": _FINE_TUNING_RATE if rate is None else rate,
        "gate": options.gate and not options.from_scratch,
        "attention": tuple(as_layouts(options.attention)),
        "warmup": options.steps // 10 if options.warmup is None else options.warmup,
    }
    recipe = Recipe(**{field.name: values[field.name] for field in dataclasses.fields(Recipe)})
    pacing = Pacing(**{field.name: values[field.name] for field in dataclasses.fields(Pacing)})
    folder = paths.as_path(options.out)
    evaluate = _evaluation(options.evaluate, options) if options.evaluate else None
    if options.from_scratch:
        base = scratch.untrained(options.model, recipe.attention)
        rate = rate or scratch.learning_rate(base.config)
        recipe = dataclasses.replace(recipe, learning_rate=rate)
    else:
        base = find_checkpoint(options.model)

    from gpt.training import loop  # loads JAX, so only once the flags have passed their checks

    record = loop.adapt(base, sources, recipe, pacing, folder, evaluate)
    if hosts.is_first():
        picture = io.BytesIO()
        _draw(record).savefig(picture, format="png", dpi=130)
        paths.write_whole(folder / "loss.png", picture.getvalue())
        paths.write_whole(folder / "loss.csv", _losses(record).csv().encode())
    return folder


def _evaluation(path: str, options: Adapting) -> Callable[[LanguageModel], None]:
    """Checks the sweep file as far as it can without the model. The rest shows at step 0."""
    sweep = read_sweep("run", path, "--evaluate")
    if keys := [key for key in ("endpoint", "dry_run") if sweep.get(key)]:
        raise RunError(f"{path}: --evaluate scores the model in training. Remove {keys[0]}.")
    for key in ("model", "dtype", "mesh"):
        if sweep.pop(key, None):
            warn_unused(f"In {path}, {key}", "the model in training is evaluated as it is")
    if not (layout := as_layout(options.attention[0])).is_built_in:
        sweep.setdefault("attention", layout)  # a model's config cannot hold a function
    spec = Spec.of("run", **sweep)
    resolve(spec.methods or ())
    cells_of(spec)
    folder = paths.as_path(options.out)
    # Only a run folder that other models may share needs the whole path, whose spelling may vary.
    name = options.out.rstrip("/") if "out" in sweep else folder.name
    sweep.setdefault("out", folder / "evaluation")

    def evaluate(lm: LanguageModel) -> None:
        lm.name, sweep["report"] = name, spec.report and lm.step == options.steps
        run(model=lm, **sweep)

    return evaluate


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
