"""Which errors are told in one line, and with what exit status."""

import errno
import logging
import os
import sys

from experiments.errors import RunError

RESUMES = "The same command resumes."


def explained(error: Exception) -> tuple[str, int] | None:
    """The line, with 2 for bad input or 1 for a fault of the system; None for a bug of ours."""
    from data import DataError  # only now, so that `--help` is quick
    from gpt import ModelError, paths

    if isinstance(error, RunError | DataError | ModelError):
        return f"Error: {error}", 2
    if isinstance(error, OSError):
        place = error.filename or "a temporary file"
        if error.errno in paths.NO_ROOM:
            return f"Error: cannot write {place}: {error.strerror}. Make room. {RESUMES}", 1
        if error.errno in (*paths.WRITE_FAULTS, errno.ENOTDIR, errno.EEXIST, errno.ENAMETOOLONG):
            remedy = "Check its permissions, or choose another --out"
            if os.fspath(place).startswith(os.fspath(paths.cache_folder())):
                remedy = "Set TARE_CACHE_DIR to a folder that you may write to"
            return f"Error: cannot use {place}: {error.strerror}. {remedy}.", 2
    if isinstance(error, MemoryError):
        return f"Error: out of memory. Use fewer rows or a smaller model. {RESUMES}", 1
    return (f"Error: {error}", 1) if isinstance(error, OSError) else None


def hide_repeated_tracebacks() -> None:
    """When Orbax fails it raises one error, and each of its unfinished tasks prints a traceback."""
    for name in ("absl", "asyncio"):
        logging.getLogger(name).addFilter(_has_no_traceback)
    sys.unraisablehook = _print_unraisable


def _has_no_traceback(record: logging.LogRecord) -> bool:
    return not record.exc_info


def _print_unraisable(unraisable: "sys.UnraisableHookArgs") -> None:
    if str(unraisable.exc_value) != "Event loop is closed":
        sys.__unraisablehook__(unraisable)
