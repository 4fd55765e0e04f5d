"""The entry point. Exit status: 0 done, 2 bad input, 1 anything else."""

import atexit
import gc
import io
import logging
import sys
from collections.abc import Sequence

from experiments.cli import model_commands
from experiments.cli.commands import app
from experiments.cli.errors import explained, hide_repeated_tracebacks

app.add_typer(model_commands.app)


class _ToStandardError(logging.Handler):
    """Looks up `sys.stderr` each time, since the progress bar replaces it."""

    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        print(prefix + record.getMessage(), file=sys.stderr, flush=True)


def main(arguments: Sequence[str] | None = None) -> None:
    if arguments is None:
        # The libraries' objects live to the end, and searching them for garbage costs a second.
        gc.set_threshold(50_000)
        atexit.register(gc.freeze)
        hide_repeated_tracebacks()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a label may not fit the locale
    log = logging.getLogger("tare")
    log.handlers, log.propagate = [_ToStandardError()], False
    log.setLevel(logging.INFO)
    try:
        app(arguments, prog_name="tare")
    except (ValueError, OSError, MemoryError) as error:
        if (told := explained(error)) is None:
            raise
        print(told[0], file=sys.stderr)
        sys.exit(told[1])
