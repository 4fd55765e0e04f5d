"""Atomic writes: a crash or a full disk leaves the old file or the new one, never part of one."""

import contextlib
import glob
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import IO

TEMPORARY_FILES = ".*.draft"
"""A glob for the temporary files that a killed process leaves behind."""


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """Yields a temporary file that replaces `path` if the block ends without an error."""
    temporary = path.with_name(f".{path.name[:100]}.{os.getpid()}.draft")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with temporary.open("wb") as file:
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


def remove_temporary_files(path: Path, idle_seconds: float = 0) -> None:
    """Removes the temporary files of `path` that nobody has written to for `idle_seconds`."""
    for temporary in path.parent.glob(f".{glob.escape(path.name[:100])}.[0-9]*.draft"):
        with contextlib.suppress(OSError):
            if time.time() - temporary.stat().st_mtime >= idle_seconds:
                temporary.unlink()
