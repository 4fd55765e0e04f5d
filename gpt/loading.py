"""Finds a model by its name and loads it. JAX is imported only when the weights are needed."""

import dataclasses
import functools
import os
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any

from gpt.checkpoints import checkpoint, conversion, hub
from gpt.config import ModelConfig
from gpt.devices import hosts, memory, meshes
from gpt.errors import ModelError
from gpt.language_model import LanguageModel
from gpt.text.end_tokens import generation_end_tokens
from gpt.text.layouts import as_layout
from gpt.text.tokenizer import open_tokenizer

if TYPE_CHECKING:
    from gpt.inference.engine import Engine

DTYPES = ("float32", "bfloat16")


def load(
    model: str | os.PathLike[str],
    *,
    dtype: str = "float32",
    mesh: meshes.MeshLike = None,
    **overrides: Any,
) -> LanguageModel:
    """Loads a language model. It is downloaded and converted once, into the cache, if need be.

    Args:
        model: A Hugging Face id such as `gpt2`, a folder in a supported format, or a checkpoint.
        dtype: The type of weights and matrix products: `float32`, or `bfloat16` with float32 sums.
        mesh: A string such as `data=2,model=4`, a dictionary of the same, or a JAX mesh with those
            two axes. By default, all devices with the smallest `model` axis that fits.
        **overrides: Config fields to replace, such as `num_heads`.

    Returns:
        The model, with its weights on the devices.
    """
    meshes.requested(mesh)  # refuses a wrong mesh before any download
    lm = open_model(model, dtype=dtype, mesh=mesh, **overrides)
    _ = lm.engine
    return lm


def open_model(
    model: str | os.PathLike[str],
    *,
    dtype: str = "float32",
    mesh: meshes.MeshLike = None,
    prefix_share: float = 0,
    **overrides: Any,
) -> LanguageModel:
    """Like `load`, but imports JAX and loads the weights only when the engine is first used.

    The default mesh suits work in which one shared prefix has `prefix_share` of the tokens.
    """
    check_dtype(dtype)
    meshes.check_syntax(mesh)
    fields = [field.name for field in dataclasses.fields(ModelConfig)]
    if unknown := sorted(set(overrides) - set(fields)):
        raise ModelError(f"Unknown setting {unknown[0]!r}; choose from {', '.join(fields)}.")
    found = find_checkpoint(model, overrides.get("num_heads"))
    config = dataclasses.replace(with_generation_ends(found), **overrides)
    if "trained_attention" in overrides:
        as_layout(config.trained_attention)  # fails early if the name is unknown
    tokenizer = open_tokenizer(found.folder, config)
    hosts.check_same(
        "model", [found.weights_digest, config.choices(), tokenizer and tokenizer.digest]
    )

    def start_engine() -> "Engine":
        with ThreadPoolExecutor(1) as pool:  # checks the files while JAX is imported
            verifying = pool.submit(found.verify, found.own_part())
            from gpt.checkpoints import weights
            from gpt.inference import dispatch, engine
        is_damaged = hosts.on_any(verifying.exception() is not None)
        intact = conversion.verified(found) if is_damaged else found
        dispatch.enable_compilation_cache()
        devices, fsdp = meshes.choose(
            mesh,
            lambda shape: sum(memory.footprint(config, dtype, shape.model)),
            meshes.scoring_work(config, prefix_share),
        )
        hosts.check_same("--mesh or --dtype", [dict(devices.shape), fsdp, dtype])
        return engine.Engine(weights.restore(intact, config, dtype, devices, fsdp), devices)

    lm = LanguageModel(found, config, dtype, tokenizer, start_engine, os.fspath(model))
    lm.reopen = functools.partial(open_model, model, dtype=dtype, mesh=mesh, **overrides)
    return lm


def with_generation_ends(found: checkpoint.Checkpoint) -> ModelConfig:
    """Returns the config, with the further end tokens that `generation_config.json` names."""
    config, ends = found.config, generation_end_tokens(found.source or found.folder)
    added = [end for end in ends if end < config.vocab_size and end not in config.end_tokens]
    return dataclasses.replace(config, other_end_tokens=(*config.other_end_tokens, *added))


def find_checkpoint(
    model: str | os.PathLike[str], num_heads: int | None = None
) -> checkpoint.Checkpoint:
    """Downloads and converts the model if need be, without loading its weights."""
    folder = hub.locate(model)
    if (folder / checkpoint.MANIFEST).exists():
        return checkpoint.inspect(folder)
    if (folder / checkpoint.UNFINISHED).is_dir() and not (folder / "config.json").exists():
        raise ModelError(f"{folder} is not trained to the end. Repeat its `tare adapt` command.")
    return conversion.cached_copy(model, folder, num_heads)


def check_dtype(dtype: str) -> None:
    if dtype not in DTYPES:
        raise ModelError(f"Unknown dtype {dtype!r}; choose from {', '.join(DTYPES)}.")
