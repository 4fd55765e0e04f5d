"""Turns expected errors into a one-line message and an exit status."""

import errno
import logging
import os
import sys
import warnings

from experiments.errors import RunError

RESUMES = "The same command resumes."


def message_and_status(error: Exception) -> tuple[str, int] | None:
    """The status is 2 for bad input and 1 for a system failure. A bug in tare gives None."""
    from data import DataError  # imported here to keep `--help` fast
    from gpt import ModelError, paths

    if isinstance(error, RunError | DataError | ModelError):
        return f"Error: {error}", 2
    if type(error).__module__.startswith("gcsfs") and getattr(error, "code", None) == 401:
        remedy = "Run `gcloud auth application-default login`"
        return f"Error: gs:// paths need valid application-default credentials. {remedy}.", 2
    if isinstance(error, OSError):
        path = error.filename or "a temporary file"
        if error.errno in paths.NO_ROOM:
            return f"Error: cannot write {path}: {error.strerror}. Make room. {RESUMES}", 1
        if error.errno in (*paths.WRITE_FAULTS, errno.ENOTDIR, errno.EEXIST, errno.ENAMETOOLONG):
            remedy = "Check its permissions, or choose another --out"
            if os.fspath(path).startswith(os.fspath(paths.cache_folder())):
                remedy = "Set TARE_CACHE_DIR to a folder that you may write to"
            return f"Error: cannot use {path}: {error.strerror}. {remedy}.", 2
    if isinstance(error, MemoryError):
        return f"Error: out of memory. Use fewer rows or a smaller model. {RESUMES}", 1
    return (f"Error: {error}", 1) if isinstance(error, OSError) else None


def hide_repeated_tracebacks() -> None:
    """Silences the traceback that each unfinished Orbax task prints after Orbax has failed."""
    for name in ("absl", "asyncio"):
        logging.getLogger(name).addFilter(_has_no_traceback)
    sys.unraisablehook = _print_unraisable
    warnings.filterwarnings("ignore", "coroutine .* was never awaited")


def _has_no_traceback(record: logging.LogRecord) -> bool:
    return not record.exc_info


def _print_unraisable(unraisable: "sys.UnraisableHookArgs") -> None:
    if str(unraisable.exc_value) != "Event loop is closed":
        sys.__unraisablehook__(unraisable)
