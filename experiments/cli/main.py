"""The entry point. It exits with 0 on success, 2 for bad input and 1 for any other failure."""

import atexit
import gc
import io
import logging
import sys
from collections.abc import Sequence

from experiments.cli import model_commands
from experiments.cli.commands import app
from experiments.cli.errors import hide_repeated_tracebacks, message_and_status

app.add_typer(model_commands.app)


class _ToStandardError(logging.Handler):
    """A log handler that looks up `sys.stderr` each time, because the progress bar replaces it."""

    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        print(prefix + record.getMessage(), file=sys.stderr, flush=True)


def main(arguments: Sequence[str] | None = None) -> None:
    if arguments is None:
        hide_repeated_tracebacks()
        # Searching the objects of JAX and Matplotlib for cycles takes a fifth of a short run.
        gc.set_threshold(50_000)
        atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # the locale may lack a label's letters
    log = logging.getLogger("tare")
    log.handlers, log.propagate = [_ToStandardError()], False
    log.setLevel(logging.INFO)
    try:
        app(arguments, prog_name="tare")
    except (ValueError, OSError, MemoryError) as error:
        if (expected := message_and_status(error)) is None:
            raise
        print(expected[0], file=sys.stderr)
        sys.exit(expected[1])
