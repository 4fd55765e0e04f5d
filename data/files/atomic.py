"""Writes a file so that a kill or a full disk leaves the old one or the new one, never a part."""

import contextlib
import glob
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import IO

TEMPORARY_FILES = ".*.draft"
"""What a killed writer leaves behind."""


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    draft = path.with_name(f".{path.name[:100]}.{os.getpid()}.draft")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with draft.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        if error.errno and error.filename in (None, str(draft)):
            error.filename = str(path)
        raise
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def remove_temporary_files(path: Path, idle_seconds: float = 0) -> None:
    """Removes the drafts of `path` that nobody has written to for `idle_seconds`."""
    for draft in path.parent.glob(f".{glob.escape(path.name[:100])}.[0-9]*.draft"):
        with contextlib.suppress(OSError):
            if time.time() - draft.stat().st_mtime >= idle_seconds:
                draft.unlink()
