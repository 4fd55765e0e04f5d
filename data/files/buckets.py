"""Paths that may lie in a Google Cloud Storage bucket."""

import importlib.util
import os
import shutil
from pathlib import Path
from typing import Any, cast

from data.errors import DataError
from data.files.atomic import replacing


def is_remote(name: str | os.PathLike[str]) -> bool:
    return os.fspath(name).startswith("gs://")


def as_path(name: str | os.PathLike[str]) -> Path:
    """A path in a bucket has most of `Path`'s methods, but cannot be renamed or locked."""
    if not is_remote(name):
        return Path(name).expanduser()
    if not importlib.util.find_spec("gcsfs"):
        raise DataError(f"{name} is in a bucket, which needs the gcs extra: `pip install gcsfs`.")
    from etils import epath  # `tare --help` should not wait for it

    return cast(Path, epath.Path(name))


def local_copy(path: Any, cache: Path) -> Path:
    """Mirrors a bucket's file or folder under `cache`, and returns the path of the copy."""
    copy = cache / os.fspath(path).removeprefix("gs://")
    if path.is_dir():
        kept = {local_copy(entry, cache) for entry in path.iterdir() if entry != path}
        gone = set(copy.glob("*")) - kept
    elif path.exists():
        remote, local = path.stat(), copy.stat() if copy.is_file() else None
        if local is None or (local.st_size, int(local.st_mtime)) != (remote.length, remote.mtime):
            with path.open("rb") as source, replacing(copy) as target:
                shutil.copyfileobj(source, target)
            os.utime(copy, (remote.mtime, remote.mtime))
        gone = set()
    else:
        gone = {copy}
    for stale in gone:
        shutil.rmtree(stale) if stale.is_dir() else stale.unlink(missing_ok=True)
    return copy
