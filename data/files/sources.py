"""Finds a task's files: beside the task file, in the data folder, or in the download cache."""

import contextlib
import os
from collections.abc import Sequence
from pathlib import Path

import platformdirs

from data.errors import MissingFilesError
from data.files import buckets, origins
from data.files.downloads import download
from data.values import listing

DataDir = str | os.PathLike[str] | None


def data_folder(data_dir: DataDir) -> Path | None:
    given = data_dir or os.environ.get("TARE_DATA_DIR")
    return buckets.as_path(given) if given else None


def cache_folder() -> Path:
    return Path(os.environ.get("TARE_CACHE_DIR") or platformdirs.user_cache_dir("tare"))


def private_cache(name: str) -> Path:
    """Creates a folder in the cache that only its owner may read, for what users' texts go into.

    The rest of the cache holds public models and data sets, which a team may want to share.
    """
    folder = cache_folder() / name
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if folder.stat().st_mode & 0o077:
        with contextlib.suppress(OSError):  # some file systems have no permissions
            folder.chmod(0o700)
    return folder


def local_path(path: Path) -> Path:
    """A local path is returned as it is. A path in a bucket is copied to the cache first."""
    if not buckets.is_remote(path):
        return path
    return buckets.local_copy(path, private_cache("data/buckets"))


def locate(names: Sequence[str], task_folder: Path, data_dir: DataDir) -> dict[str, Path]:
    """Maps each name to a local file. Nothing is downloaded if there is a data folder."""
    folder = data_folder(data_dir)
    paths = _find(names, task_folder)
    rest = [name for name in names if name not in paths]
    if folder is None:
        download(rest, _cache())
    paths |= _find(rest, folder or _cache())
    if missing := [name for name in names if name not in paths]:
        raise missing_files(missing, task_folder, data_dir)
    return paths


def missing_files(names: Sequence[str], task_folder: Path, data_dir: DataDir) -> MissingFilesError:
    folder = data_folder(data_dir)
    searched = str(folder or _cache())
    if source := origins.manual_source(names[0]):
        remedy = f"Put them there, or give their folder as --data-dir; they come from {source}."
    elif origins.origin_of(names[0]):
        remedy = "Put them there, or leave out --data-dir and TARE_DATA_DIR to download them."
    else:
        searched = f"{task_folder} and {folder}" if folder else str(task_folder)
        remedy = "Put them there, or correct train and test in the task file."
    message = f"Missing data files: {listing(names)} (looked in {searched}). {remedy}"
    return MissingFilesError(message, names)


def _find(names: Sequence[str], folder: Path) -> dict[str, Path]:
    """A `.zst` file is also found if the user has decompressed it."""
    tries = [(name, folder / form) for name in names for form in (name.removesuffix(".zst"), name)]
    return {name: local_path(path) for name, path in tries if path.is_file()}


def _cache() -> Path:
    return cache_folder() / "data"
