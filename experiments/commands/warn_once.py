"""Keeps a command from repeating a warning for each of its cells, models or tasks."""

import functools
import logging
from collections.abc import Callable
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")


def warning_once(command: Callable[P, T]) -> Callable[P, T]:
    """Within one call of `command`, each warning is logged only the first time."""

    @functools.wraps(command)
    def filtered(*arguments: P.args, **keywords: P.kwargs) -> T:
        log, said = logging.getLogger("tare"), dict[str, logging.LogRecord]()

        def is_new(record: logging.LogRecord) -> bool:
            is_warning = record.levelno >= logging.WARNING
            return not is_warning or said.setdefault(record.getMessage(), record) is record

        log.addFilter(is_new)
        try:
            return command(*arguments, **keywords)
        finally:
            log.removeFilter(is_new)

    return filtered
