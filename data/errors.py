"""How `data` tells users of their mistakes."""

import logging
from collections.abc import Sequence


class DataError(ValueError):
    """A task or its files cannot be used; the message gives place, cause and remedy."""


class MissingFilesError(DataError):
    """Files are absent from the data folder; a group of tasks may go on without them."""

    def __init__(self, message: str, files: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.files = files


def warn_unused(flag: str, reason: str) -> None:
    """Says that a flag was given in vain. It is no error: a sweep may give it to every run."""
    logging.getLogger("tare").warning("%s has no effect: %s.", flag, reason)
