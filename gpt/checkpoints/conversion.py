"""Converts other projects' models to checkpoints, in a named folder or once in the cache."""

import dataclasses
import hashlib
import logging
import os
import shutil
import subprocess
import sys
from pathlib import Path

import filelock

from gpt import paths
from gpt.checkpoints import checkpoint, converters, hub
from gpt.checkpoints.converters import glm130b
from gpt.checkpoints.converters.source import SourceModel
from gpt.devices import hosts
from gpt.errors import ModelError
from gpt.text.chat import chat_files

_SOURCE_FILES = (".json", ".txt", ".safetensors", ".bin", ".model")
_log = logging.getLogger("tare")


def convert(
    source: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    num_heads: int | None = None,
    tokenizer: str | os.PathLike[str] | None = None,
) -> Path:
    """Converts a model of a family in `docs/models.md` to a checkpoint that loads on any mesh.

    Args:
        source: A Hugging Face id, or a folder with the model as it was released.
        out: A new or empty folder, on a disk or in a `gs://` bucket.
        num_heads: The number of attention heads, if the source records none or a wrong one.
        tokenizer: A `tokenizer.json` or a SentencePiece model, to use in place of the source's.

    Returns:
        The path of `out`, which `gpt.load` accepts.
    """
    target = paths.as_path(out)
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise ModelError(
            f"{target} exists and is not an empty folder. Choose another or remove it."
        )
    folder = hub.locate(source)
    if (folder / checkpoint.MANIFEST).exists():
        raise ModelError(f"{folder} is converted already. Give it as the model.")
    vocabulary = None if tokenizer is None else paths.as_path(tokenizer)
    contents = converters.read(SourceModel(folder, num_heads, vocabulary))
    contents = dataclasses.replace(contents, files={**contents.files, **chat_files(folder)})
    _log.info("Converting %s", source)
    if hosts.are_several():
        _convert_in_subprocess(folder, target, num_heads, vocabulary)
    else:
        checkpoint.write(contents, target)
    return target


def cached_copy(
    model: str | os.PathLike[str], source: Path, num_heads: int | None
) -> checkpoint.Checkpoint:
    """Converts `source` once. Editing a source file changes its ctime, and so the cache key."""
    files = [path for path in sorted(source.iterdir()) if path.suffix in _SOURCE_FILES]
    if glm130b.is_checkpoint(source):
        files += glm130b.rank_files(source)
    else:
        num_heads = None  # only GLM-130B's tensors are split by head
    signature = hashlib.sha256(repr((checkpoint.FORMAT_VERSION, num_heads)).encode())
    for path in filter(Path.is_file, files):
        status = path.stat()
        facts = (path.name, path.resolve(), status.st_size, status.st_ctime_ns)
        signature.update(repr(facts).encode())
    target = paths.cache_folder() / "models" / signature.hexdigest()[:24]
    return _convert_once(model, source, target, num_heads, verify=False)


def verified(found: checkpoint.Checkpoint) -> checkpoint.Checkpoint:
    """Checks the weights' files. A damaged copy in the cache is converted again."""
    if found.source is None:
        found.verify()
        return found
    return _convert_once(found.source, found.source, found.folder, found.config.num_heads, True)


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


def _convert_in_subprocess(
    folder: Path, target: Path, num_heads: int | None, tokenizer: Path | None
) -> None:
    """In a multi-host run Orbax lets only host 0 write, so each host converts in a subprocess."""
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
