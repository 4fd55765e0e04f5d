"""The training loop, which writes a new checkpoint and resumes where a killed run stopped.

Until the run ends, the output folder holds `training/`, with the settings and the latest saved
state. A step's samples depend only on the seed and the step, so resuming needs nothing else.
"""

import contextlib
import dataclasses
import json
import logging
import math
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from gpt import paths
from gpt.checkpoints import array_files, checkpoint, weights
from gpt.checkpoints.checkpoint import Checkpoint
from gpt.checkpoints.conversion import verified
from gpt.config import ModelConfig
from gpt.decoder.model import Decoder
from gpt.devices import hosts, memory, meshes
from gpt.devices.sharding import fetch
from gpt.errors import ModelError
from gpt.in_memory import snapshot
from gpt.inference import dispatch
from gpt.language_model import LanguageModel
from gpt.loading import check_dtype
from gpt.text.chat import chat_files
from gpt.text.hooks import suspects
from gpt.text.tokenizer import Tokenizer, open_tokenizer
from gpt.training import objectives, saved_state, text
from gpt.training.extension import extended_config, extended_weights
from gpt.training.recipe import Pacing, Recipe
from gpt.training.steps import Stepper, TrainState, gates_of

Record = dict[str, Any]
"""One entry of a checkpoint's `adaptations`."""

OnCheckpoint = Callable[[LanguageModel], object]

_SETTINGS = "tare-run.json"
_VERSION = 2
_EVALUATIONS = 4
_log = logging.getLogger("tare")


def adapt(
    base: Checkpoint,
    sources: Mapping[str, Iterable[str]],
    recipe: Recipe,
    pacing: Pacing,
    out: Path,
    on_checkpoint: OnCheckpoint | None = None,
) -> Record:
    """Trains `base` into the folder `out`. `sources` maps each corpus's name to its documents.

    `on_checkpoint` gets the model at each checkpoint. A resumed run begins with the one that it
    restores, so that none is skipped.
    """
    _check_folder(out)
    if (earlier := _earlier_settings(out)) and "gate" not in earlier:
        recipe = dataclasses.replace(recipe, gate=False)  # it was begun before there were gates
    config, tokenizer = _checked(base, recipe)
    layouts = tuple(layout.for_model(config) for layout in recipe.attention)
    recipe = dataclasses.replace(recipe, attention=layouts)
    rows = text.cut_rows(sources, tokenizer, config.end_token, recipe)
    rows.check_fit(base.config.vocab_size)
    settings = vars(recipe) | {"attention": [layout.name for layout in layouts]}
    settings |= {"model": base.weights_digest, "text": rows.digest}
    if functions := [layout.behaviour for layout in layouts if layout.behaviour]:
        settings["attention function"] = functions
    hosts.check_same("model, text or flags", [settings, repr(pacing)])
    work = out / checkpoint.UNFINISHED
    with paths.sole_writer(out) if hosts.is_first() else contextlib.nullcontext():
        if (out / checkpoint.MANIFEST).exists():
            record = checkpoint.inspect(out).adaptations[-1]
            _check_same(record["settings"], settings, out)
            _log.info("%s is finished already.", out)
            if on_checkpoint:
                _log.info("Its checkpoints are gone, so only `tare run` can still evaluate it.")
        else:
            _claim(work, settings)
            run = _TrainingRun(config, tokenizer, rows, recipe, pacing)
            record = {"sources": list(sources), "settings": settings}
            record = run.train_into(out, base, record, on_checkpoint)
        if hosts.is_first():
            paths.remove_tree(work)
    return record


class _TrainingRun:
    def __init__(
        self,
        config: ModelConfig,
        tokenizer: Tokenizer,
        rows: text.Rows,
        recipe: Recipe,
        pacing: Pacing,
    ) -> None:
        self.config, self.rows, self.recipe, self.pacing = config, rows, recipe, pacing
        self.tokenizer, self.start = tokenizer, tokenizer.start
        self.mesh, self.fsdp = meshes.choose(
            pacing.mesh, lambda shape: memory.training_bytes(config, shape.model)
        )
        is_doubled = any(objectives.has_second_sample(config, one) for one in recipe.attention)
        samples = 2 * recipe.batch if is_doubled else recipe.batch
        self.stepper = Stepper(dataclasses.replace(recipe, batch=samples), pacing, self.mesh)
        self.losses: Record = {"loss": [], "held_out": []}

    def train_into(
        self, out: Path, base: Checkpoint, record: Record, on_checkpoint: OnCheckpoint | None
    ) -> Record:
        """Writes the model, and returns its `record` with the losses."""
        work, used = out / checkpoint.UNFINISHED, np.unique(self.rows.order(self.recipe))
        hashes = text.fingerprints(self.rows.training[used], base.folder)
        files = self.tokenizer.files | {text.FINGERPRINTS: hashes}
        files |= chat_files(base.source or base.folder)  # an older cached copy has none
        # The model in memory reads its chat template and the hashes from a folder too.
        for name, content in files.items() if on_checkpoint and hosts.is_first() else ():
            paths.write_whole(work / name, content)
        hosts.wait_for_all()
        unfinished = Checkpoint(work, self.config, "", [*base.adaptations, record], {}, {})
        with jax.set_mesh(self.mesh):
            for step, decoder in self._checkpoints(base, work):
                if on_checkpoint:
                    on_checkpoint(snapshot(decoder, unfinished, self.tokenizer, str(out), step))
        record = record | self.losses
        checkpoint.write(weights.contents_of(decoder, files), out, [*base.adaptations, record])
        return record

    def _checkpoints(self, base: Checkpoint, work: Path) -> Iterator[tuple[int, Decoder]]:
        """Trains, and yields the first state and each one that it has saved, such as the last."""
        recipe, order = self.recipe, self.rows.order(self.recipe)
        passes = order.size / len(self.rows.training)
        _log.info("%d tokens, %.2g passes over the text.", order.size * recipe.length, passes)
        evaluate_every = math.ceil(recipe.steps / _EVALUATIONS)
        dispatch.enable_compilation_cache()
        state = self._first_state(base, work)
        yield len(self.losses["loss"]), state.decoder
        for step in range(len(self.losses["loss"]), recipe.steps):
            started = time.perf_counter()
            state, loss = self.stepper.step(state, self._samples(step, order[step]))
            if not math.isfinite(loss):
                hooks = suspects(*(each.rule.hooks for each in recipe.attention if each.rule))
                advice = f"Lower --learning-rate. {hooks}".strip()
                raise ModelError(f"The loss is {loss} at step {step + 1}. {advice}")
            self.losses["loss"].append(loss)
            done, seconds = step + 1, time.perf_counter() - started
            _log.info("[%d/%d] loss %.3f (%.1f s)", done, recipe.steps, loss, seconds)
            if done == recipe.steps or done % evaluate_every == 0:
                self._evaluate(state, done)
            if done % self.pacing.save_every == 0 or done == recipe.steps:
                array_files.save_state(work, done, state, self.losses)
                yield done, state.decoder
        if by_layer := [fetch(gate[...]).ravel() for gate in gates_of(state.decoder)]:
            gates = np.array(by_layer)[:, : self.config.num_heads]
            self.losses["gates"] = gates.tolist()
            _log.info(
                "The gates on later tokens opened to %.3f on average, and %.3f at most, where "
                "0 is causal attention and 1 is the new mask.",
                *(gates.mean(), gates.max()),
            )

    def _first_state(self, base: Checkpoint, work: Path) -> TrainState:
        if array_files.latest_step(work) is None:
            state = self.stepper.start(self._first_decoder(base))
            self._evaluate(state, 0)
            return state
        decoder = weights.abstract_decoder(
            self.config, self.recipe.dtype, self.mesh, self.fsdp, "float32"
        )
        state, self.losses = saved_state.restore(work, self.stepper.abstract(decoder))
        _log.info("Resuming after step %d.", len(self.losses["loss"]))
        return state

    def _first_decoder(self, base: Checkpoint) -> Decoder:
        placement = self.mesh, self.fsdp
        if self.recipe.from_scratch:
            return weights.initialise(self.config, self.recipe.dtype, *placement, self.recipe.seed)
        old = weights.read(verified(base), base.config, "float32", *placement)
        new = extended_weights(old, base.config, self.config)
        return weights.assemble(self.config, self.recipe.dtype, new, *placement)

    def _samples(self, step: int, numbers: np.ndarray) -> list[objectives.Sample]:
        random, layouts = np.random.default_rng([self.recipe.seed, step]), self.recipe.attention
        rows = enumerate(map(tuple, self.rows.training[numbers].tolist()), step * len(numbers))
        samples = []
        for number, row in rows:
            layout = layouts[number % len(layouts)]
            samples += objectives.draw_samples(self.config, layout, row, random, self.start)
        return samples

    def _evaluate(self, state: TrainState, step: int) -> None:
        for layout in self.recipe.attention:
            samples = [
                objectives.held_out_sample(self.config, layout, tuple(row), self.start)
                for row in self.rows.held_out.tolist()
            ]
            loss = self.stepper.held_out_loss(state.decoder, samples)
            self.losses["held_out"].append({"step": step, "attention": layout.name, "loss": loss})
            _log.info("Held-out loss under %s after %d steps: %.3f", layout, step, loss)


def _checked(base: Checkpoint, recipe: Recipe) -> tuple[ModelConfig, Tokenizer]:
    check_dtype(recipe.dtype)
    if base.config.weight_bits:
        raise ModelError("Quantised weights cannot be trained. Give the float16 checkpoint.")
    if (tokenizer := open_tokenizer(base.folder, base.config)) is None:
        raise ModelError(
            "This model has no tokenizer for the text. Put a tokenizer.json in its folder, or "
            "convert it with --tokenizer."
        )
    width = max(objectives.padded_sizes(layout, recipe.length)[0] for layout in recipe.attention)
    if width > base.config.window:
        raise ModelError(
            f"With special tokens, --length {recipe.length} needs up to {width} tokens, but the "
            f"model's window is {base.config.window}. Lower --length."
        )
    return extended_config(base.config, recipe.attention, recipe.gate), tokenizer


def _check_folder(out: Path) -> None:
    if (out / checkpoint.MANIFEST).exists():
        is_ours = bool(checkpoint.inspect(out).adaptations)
    else:
        work = out / checkpoint.UNFINISHED
        found = {path for pattern in ("*", "*/*") for path in out.glob(pattern)}
        leftovers = {out / ".lock", work, (work / _SETTINGS).with_suffix(".tmp")}
        is_new = not out.is_file() and found <= leftovers
        is_ours = is_new or (work / _SETTINGS).is_file()
    if not is_ours:
        raise ModelError(f"--out {out} holds something else. Choose a new or empty folder.")


def _earlier_settings(out: Path) -> Record | None:
    work = out / checkpoint.UNFINISHED
    if (out / checkpoint.MANIFEST).exists():
        return dict(checkpoint.inspect(out).adaptations[-1]["settings"])
    if array_files.latest_step(work) is not None:
        return dict(checkpoint.read_versioned(work / _SETTINGS, _VERSION)["settings"])
    return None


def _claim(work: Path, settings: Record) -> None:
    """Records the settings, or checks them against the recorded ones once a state is saved."""
    path = work / _SETTINGS
    if hosts.is_first() and array_files.latest_step(work) is None:
        work.mkdir(parents=True, exist_ok=True)
        content = {"format_version": _VERSION, "settings": settings}
        paths.write_whole(path, json.dumps(content).encode())
    hosts.wait_for_all()
    if not path.exists():
        raise ModelError(
            f"This host does not see what host 0 wrote to {work.parent}. With several hosts, "
            "--out must be a gs:// path or a folder that all of them share."
        )
    _check_same(checkpoint.read_versioned(path, _VERSION)["settings"], settings, work.parent)


def _check_same(earlier: Record, settings: Record, out: Path) -> None:
    # A setting that did not exist when the earlier run began was at its default.
    earlier = {field.name: field.default for field in dataclasses.fields(Recipe)} | earlier
    if differing := [name for name, value in settings.items() if earlier.get(name) != value]:
        flags = ", ".join("--" + name.replace("_", "-") for name in differing)
        raise ModelError(
            f"{out} holds a run with another {flags}. Repeat its command, or choose another --out."
        )
