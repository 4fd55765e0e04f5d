"""The entry point. It exits with 0 on success, 2 for bad input and 1 for any other failure."""

import io
import logging
import sys
from collections.abc import Sequence

from experiments.cli.commands import app
from experiments.cli.errors import hide_repeated_tracebacks, message_and_status


class _ToStandardError(logging.Handler):
    """A log handler that looks up `sys.stderr` each time, because the progress bar replaces it."""

    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        print(prefix + record.getMessage(), file=sys.stderr, flush=True)


def main(arguments: Sequence[str] | None = None) -> None:
    if arguments is None:
        hide_repeated_tracebacks()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # the locale may lack a label's letters
    log = logging.getLogger("tare")
    log.handlers, log.propagate = [_ToStandardError()], False
    log.setLevel(logging.INFO)
    try:
        app(arguments, prog_name="tare")
    except Exception as error:
        if (expected := message_and_status(error)) is None:
            raise
        print(expected[0], file=sys.stderr)
        sys.exit(expected[1])
