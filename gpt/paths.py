"""File operations that work both on a disk and in a Google Cloud Storage bucket."""

import contextlib
import errno
import importlib.util
import os
import re
import shutil
import tempfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, cast

import filelock
import platformdirs

from gpt.errors import ModelError

NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
WRITE_FAULTS = (*NO_ROOM, errno.EACCES, errno.EPERM, errno.EROFS)
"""The error numbers for a full disk and for a folder without write permission."""

_BLOCK_BYTES = 8 << 20


def cache_folder() -> Path:
    return Path(os.environ.get("TARE_CACHE_DIR") or platformdirs.user_cache_dir("tare"))


def is_remote(name: str | os.PathLike[str]) -> bool:
    if not isinstance(name, str | os.PathLike):
        raise ModelError(f"Expected a name or a path, not {name!r:.60}.")
    return os.fspath(name).startswith("gs://")


def as_path(name: str | os.PathLike[str]) -> Path:
    """Returns an absolute path. One in a bucket has most of `Path`'s methods, but no rename."""
    if not is_remote(name):
        return Path(name).expanduser().absolute()
    from etils import epath  # imported late, since it takes a tenth of a second

    if not importlib.util.find_spec("gcsfs"):
        raise ModelError(f"Models in a bucket ({name}) need the gcs extra: `pip install gcsfs`.")
    return cast(Path, epath.Path(name))


def sizes_below(folder: Path) -> dict[str, int]:
    """Maps each file's path within `folder` to its size. In a bucket, that takes one listing."""
    if is_remote(folder):
        import fsspec  # comes with gcsfs

        store, root = fsspec.core.url_to_fs(os.fspath(folder))
        listed = store.find(root, detail=True)
        return {name.removeprefix(f"{root}/"): listed[name]["size"] for name in sorted(listed)}
    walk = os.walk(folder, followlinks=True)
    files = sorted(Path(parent, name) for parent, _, names in walk for name in names)
    return {f.relative_to(folder).as_posix(): f.stat().st_size for f in files if f.is_file()}


def checksum(file: Path) -> int:
    crc = 0
    with file.open("rb") as stream:
        while block := stream.read(_BLOCK_BYTES):
            crc = zlib.crc32(block, crc)
    return crc


def remove_tree(folder: Path) -> None:
    if folder.is_dir() and is_remote(folder):
        cast(Any, folder).rmtree(missing_ok=True)
    elif folder.is_dir():
        shutil.rmtree(folder)


@contextlib.contextmanager
def writing_to(path: Path) -> Iterator[None]:
    """Turns any failure to write into an `OSError` that names `path`."""
    try:
        yield
    except Exception as error:
        # TensorStore raises ValueError, which Orbax may wrap, with the error number in its text.
        found = re.search(r"os_error_code='(\d+)'", f"{error} {error.__cause__}")
        number = int(found[1]) if found else getattr(error, "errno", None)
        if number not in WRITE_FAULTS:
            raise
        raise OSError(number, os.strerror(number), os.fspath(path)) from None


@contextlib.contextmanager
def plainly_named(folder: Path) -> Iterator[Path]:
    """Yields `folder`, or a link to it if Orbax or TensorStore would misread its name."""
    if not re.search(r"[\[*?\\]", folder.as_posix()):
        yield folder
        return
    if is_remote(folder):
        raise ModelError(f"{folder}: a model's path in a bucket cannot hold [, * or ?. Rename it.")
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="tare-") as scratch:
        (link := Path(scratch, "link")).symlink_to(folder, target_is_directory=True)
        yield link


def write_whole(path: Path, content: bytes) -> None:
    """Writes atomically: a crash leaves the old file or the new one, never a part."""
    with writing_to(path):
        if is_remote(path):
            path.write_bytes(content)  # a bucket shows an object only once it is complete
            return
        with (temporary := path.with_suffix(".tmp")).open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)


def sole_writer(folder: Path, shown_as: Path | None = None) -> contextlib.AbstractContextManager:
    """Creates and locks a local `folder`, or raises if another process holds its lock."""
    if is_remote(folder):
        return contextlib.nullcontext()
    try:
        return filelock.FileLock(folder / ".lock").acquire(timeout=0)
    except filelock.Timeout:
        message = f"Another run is writing to {shown_as or folder}. Choose another --out."
        raise ModelError(message) from None
