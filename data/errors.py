"""The errors and warnings that `data` gives for bad input."""

import logging
from collections.abc import Sequence


class DataError(ValueError):
    """A task, a data file or a flag that describes one cannot be used.

    The message names the file, row or flag, the cause and the remedy.

    Examples:
        >>> import data
        >>> data.load_datasets(["sst-2"])  # doctest: +ELLIPSIS
        Traceback (most recent call last):
        data.errors.DataError: Unknown task 'sst-2'. Did you mean sst2? ...
    """


class MissingFilesError(DataError):
    """Files are absent from the data folder; a group skips the members that need them."""

    def __init__(self, message: str, files: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.files = files


def warn_unused(flag: str, reason: str) -> None:
    """An unused flag is only a warning, because a sweep may pass the same flags to every run."""
    logging.getLogger("tare").warning("%s has no effect: %s.", flag, reason)
