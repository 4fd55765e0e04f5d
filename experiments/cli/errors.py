"""Which errors are told in one line, and with what exit status."""

import errno

from experiments.errors import RunError

RESUMES = "The same command resumes."


def explained(error: Exception) -> tuple[str, int] | None:
    """The line, with 2 for bad input or 1 for a fault of the system; None for a bug of ours."""
    from data import DataError  # only now, so that `--help` is quick
    from gpt import ModelError

    if isinstance(error, RunError | DataError | ModelError | PermissionError | NotADirectoryError):
        return f"Error: {error}", 2
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        place = error.filename or "a temporary file"
        return f"Error: cannot write {place}: {error.strerror}. Make room. {RESUMES}", 1
    if isinstance(error, MemoryError):
        return f"Error: out of memory. Use fewer rows or a smaller model. {RESUMES}", 1
    return (f"Error: {error}", 1) if isinstance(error, OSError) else None
