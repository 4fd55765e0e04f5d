"""Atomic writes: a crash or a full disk leaves the old file or the new one, never part of one."""

import contextlib
import functools
import glob
import os
import shutil
import time
from collections.abc import Iterator
from pathlib import Path
from typing import IO

TEMPORARY_FILES = ".*.draft"
"""A glob for the temporary files that a killed process leaves behind."""


@contextlib.contextmanager
def replacing(path: Path, like: Path | None = None) -> Iterator[IO[bytes]]:
    """Yields a temporary file that replaces `path` if the block ends without an error.

    It gets the permissions of `like`, or else those of the file that it replaces.
    """
    temporary = path.with_name(f".{path.name[:100]}.{os.getpid()}.draft")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        original = like or path
        has_original = original.exists()
        opener = functools.partial(os.open, mode=0o600 if has_original else 0o666)
        with open(temporary, "wb", opener=opener) as file:
            if has_original:
                _copy_permissions(original, temporary)
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    except OSError as error:
        if error.errno and error.filename in (None, str(temporary)):
            error.filename = str(path)
        raise
    finally:
        with contextlib.suppress(OSError):
            temporary.unlink()


def _copy_permissions(source: Path, target: Path) -> None:
    """Some file systems have no permissions, and only root may give a file to another user."""
    status = source.stat()
    if hasattr(os, "chown"):
        for owner in (-1, status.st_uid):
            with contextlib.suppress(OSError):
                os.chown(target, owner, status.st_gid)
    with contextlib.suppress(OSError):
        shutil.copymode(source, target)


def remove_temporary_files(path: Path, idle_seconds: float = 0) -> None:
    """Removes the temporary files of `path` that nobody has written to for `idle_seconds`."""
    for temporary in path.parent.glob(f".{glob.escape(path.name[:100])}.[0-9]*.draft"):
        with contextlib.suppress(OSError):
            if time.time() - temporary.stat().st_mtime >= idle_seconds:
                temporary.unlink()
