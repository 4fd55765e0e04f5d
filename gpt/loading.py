"""From a model's name to a model in memory. JAX is loaded only with the weights."""

import dataclasses
import os
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any

from gpt.checkpoints import checkpoint, conversion, hub
from gpt.config import ModelConfig
from gpt.devices import hosts, memory, meshes
from gpt.errors import ModelError
from gpt.language_model import LanguageModel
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
    """Loads a hub id, a source folder or a converted one; sources are converted once, into a cache.

    Args:
        dtype: of the weights and products: `float32`, or `bfloat16` with float32 sums.
        mesh: as `--mesh`, a dictionary of the same, or a JAX mesh with those axes.
        overrides: config fields to replace, such as `num_heads`.
    """
    meshes.requested(mesh)  # a wrong one should not wait for a download
    lm = open_model(model, dtype=dtype, mesh=mesh, **overrides)
    _ = lm.engine
    return lm


def open_model(
    model: str | os.PathLike[str],
    *,
    dtype: str = "float32",
    mesh: meshes.MeshLike = None,
    **overrides: Any,
) -> LanguageModel:
    """As `load`, but JAX and the weights are loaded only when the engine is first used."""
    check_dtype(dtype)
    meshes.check_syntax(mesh)
    fields = [field.name for field in dataclasses.fields(ModelConfig)]
    if unknown := sorted(set(overrides) - set(fields)):
        raise ModelError(f"Unknown setting {unknown[0]!r}; choose from {', '.join(fields)}.")
    found = find_checkpoint(model, overrides.get("num_heads"))
    config = dataclasses.replace(found.config, **overrides)
    as_layout(config.trained_attention)  # fails early if the name is unknown
    tokenizer = open_tokenizer(found.folder, config)
    hosts.check_same(
        "model", [found.weights_digest, config.choices(), tokenizer and tokenizer.digest]
    )

    def start_engine() -> "Engine":
        with ThreadPoolExecutor(1) as pool:  # the files are read while JAX is imported
            verifying = pool.submit(found.verify)
            from gpt.checkpoints import weights
            from gpt.inference import programs
            from gpt.inference.engine import Engine
        whole = conversion.verified(found) if verifying.exception() else found
        programs.enable_compilation_cache()
        devices, fsdp = meshes.choose(
            mesh, lambda shape: sum(memory.footprint(config, dtype, shape.model))
        )
        hosts.check_same("--mesh or --dtype", [dict(devices.shape), fsdp, dtype])
        return Engine(weights.restore(whole, config, dtype, devices, fsdp), devices)

    return LanguageModel(found, config, dtype, tokenizer, start_engine)


def find_checkpoint(
    model: str | os.PathLike[str], num_heads: int | None = None
) -> checkpoint.Checkpoint:
    """Downloads and converts as far as needed, but loads nothing."""
    folder = hub.locate(model)
    if (folder / checkpoint.MANIFEST).exists():
        return checkpoint.inspect(folder)
    if (folder / checkpoint.UNFINISHED).is_dir() and not (folder / "config.json").exists():
        raise ModelError(f"{folder} is not trained to the end. Repeat its `tare adapt` command.")
    return conversion.cached_copy(model, folder, num_heads)


def check_dtype(dtype: str) -> None:
    if dtype not in DTYPES:
        raise ModelError(f"Unknown dtype {dtype!r}; choose from {', '.join(DTYPES)}.")
