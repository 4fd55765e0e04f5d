"""Converts other projects' models to checkpoints, in a named folder or once in the cache."""

import dataclasses
import hashlib
import logging
import os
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
from gpt.text.end_tokens import GENERATION_FILE

_SOURCE_FILES = (".json", ".txt", ".safetensors", ".bin", ".model")
_RULES_MARK = "conversion-rules-2"
"""Marks a cached copy. Raise its number when a fix changes a config or tokenizer that is stored."""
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
    # The end tokens are read from the source, so a copy made before they were downloaded serves.
    without_ends = [path for path in files if path.name != GENERATION_FILE]
    targets = [_cache_entry(each, num_heads) for each in (files, without_ends)]
    target = next(filter(Path.exists, targets), targets[0])
    return _convert_once(model, source, target, num_heads, verify=False)


def _cache_entry(files: list[Path], num_heads: int | None) -> Path:
    signature = hashlib.sha256(repr((checkpoint.FORMAT_VERSION, num_heads)).encode())
    for path in filter(Path.is_file, files):
        status = path.stat()
        facts = (path.name, path.resolve(), status.st_size, status.st_ctime_ns)
        signature.update(repr(facts).encode())
    return paths.cache_folder() / "models" / signature.hexdigest()[:24]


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
        found = _intact(target, verify)
        if found and not (target / _RULES_MARK).exists():
            found = found if _is_up_to_date(found, SourceModel(source, num_heads)) else None
        if found is None:
            paths.remove_tree(target)
            found = checkpoint.inspect(convert(model, target, num_heads=num_heads))
        (target / _RULES_MARK).touch()
        return dataclasses.replace(found, source=source)


def _intact(target: Path, verify: bool) -> checkpoint.Checkpoint | None:
    if not target.exists():
        return None
    try:
        found = checkpoint.inspect(target)
        if verify:
            found.verify()
    except ModelError:
        _log.warning("The cached conversion %s is damaged; converting again.", target)
        return None
    return found


def _is_up_to_date(found: checkpoint.Checkpoint, source: SourceModel) -> bool:
    """Whether converting `source` now would give the same config and tokenizer. It may refuse."""
    now = converters.read(source)
    return now.config == found.config and all(
        (found.folder / name).is_file() and (found.folder / name).read_bytes() == content
        for name, content in now.files.items()
    )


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
