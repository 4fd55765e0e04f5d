"""From a model's name to a converted checkpoint, and from there to a model in memory."""

import dataclasses
import hashlib
import logging
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, Any

import filelock

from gpt import checkpoint, converters, hosts, hub, memory, meshes, paths
from gpt.config import ModelConfig
from gpt.converters import glm130b
from gpt.converters.source import Source
from gpt.errors import ModelError
from gpt.language_model import LanguageModel
from gpt.tokenizer import open_tokenizer

if TYPE_CHECKING:
    from gpt.engine import Engine

DTYPES = ("float32", "bfloat16")
_SOURCE_FILES = (".json", ".txt", ".safetensors", ".bin", ".model")
_log = logging.getLogger("tare")


def convert(
    source: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    num_heads: int | None = None,
    tokenizer: str | os.PathLike[str] | None = None,
) -> Path:
    """Converts a hub id or source folder into a checkpoint in the new or empty folder `out`."""
    target = paths.as_path(out)
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise ModelError(
            f"{target} exists and is not an empty folder. Choose another or remove it."
        )
    folder = hub.locate(source)
    if (folder / checkpoint.MANIFEST).exists():
        raise ModelError(f"{folder} is converted already; use it as the model as it is.")
    vocabulary = None if tokenizer is None else Path(tokenizer).expanduser()
    contents = converters.read(Source(folder, num_heads, vocabulary))
    _log.info("Converting %s", source)
    if hosts.are_several():
        _convert_apart(folder, target, num_heads, vocabulary)
    else:
        checkpoint.write(contents, target)
    return target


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
    tokenizer = open_tokenizer(found.folder, config)
    hosts.check_same(
        "model", [found.weights_digest, config.choices(), tokenizer and tokenizer.digest]
    )

    def start_engine() -> "Engine":
        with ThreadPoolExecutor(1) as pool:  # the files are read while JAX is imported
            verifying = pool.submit(found.verify)
            from gpt import compilation_cache, weights
            from gpt.engine import Engine
        whole = verified(found) if verifying.exception() else found
        compilation_cache.enable()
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
    return _converted_copy(model, folder, num_heads)


def verified(found: checkpoint.Checkpoint) -> checkpoint.Checkpoint:
    """With its weights checked. A damaged copy in the cache is converted again."""
    if found.source is None:
        found.verify()
        return found
    return _convert_once(found.source, found.source, found.folder, found.config.num_heads, True)


def check_dtype(dtype: str) -> None:
    if dtype not in DTYPES:
        raise ModelError(f"Unknown dtype {dtype!r}; choose from {', '.join(DTYPES)}.")


def _converted_copy(
    model: str | os.PathLike[str], source: Path, num_heads: int | None
) -> checkpoint.Checkpoint:
    """Any write to a source file changes its change time, and so the cache entry."""
    files = [path for path in sorted(source.iterdir()) if path.suffix in _SOURCE_FILES]
    if glm130b.is_checkpoint(source):
        files += glm130b.rank_files(source)
    else:
        num_heads = None  # only GLM-130B's tensors are cut by head
    signature = hashlib.sha256(repr((checkpoint.FORMAT_VERSION, num_heads)).encode())
    for path in filter(Path.is_file, files):
        status = path.stat()
        facts = (path.name, path.resolve(), status.st_size, status.st_ctime_ns)
        signature.update(repr(facts).encode())
    target = paths.cache_folder() / "models" / signature.hexdigest()[:24]
    return _convert_once(model, source, target, num_heads, verify=False)


def _convert_once(
    model: str | os.PathLike[str], source: Path, target: Path, num_heads: int | None, verify: bool
) -> checkpoint.Checkpoint:
    target.parent.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(target.with_suffix(".lock")):
        if target.exists():
            try:
                found = checkpoint.inspect(target)
                if verify:
                    found.verify()
                return dataclasses.replace(found, source=source)
            except ModelError:
                _log.warning("The cached conversion %s is damaged; converting again.", target)
                shutil.rmtree(target)
        found = checkpoint.inspect(convert(model, target, num_heads=num_heads))
        return dataclasses.replace(found, source=source)


def _convert_apart(
    folder: Path, target: Path, num_heads: int | None, tokenizer: Path | None
) -> None:
    """Among several hosts Orbax lets only the first write, so each uses a process of its own."""
    names = [os.fspath(folder), os.fspath(target), tokenizer and os.fspath(tokenizer)]
    code = "import gpt; gpt.convert({!r}, {!r}, tokenizer={!r}, num_heads={!r})"
    search_path = os.pathsep.join(filter(None, sys.path))
    done = subprocess.run(
        [sys.executable, "-c", code.format(*names, num_heads)],
        env=os.environ | {"JAX_PLATFORMS": "cpu", "PYTHONPATH": search_path},
        capture_output=True,
        text=True,
    )
    if done.returncode:
        cause = done.stderr.strip().rpartition("\n")[2] or "the process was killed"
        raise ModelError(f"Converting {folder} failed: {cause}")
