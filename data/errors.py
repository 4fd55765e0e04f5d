"""The one exception that `data` raises for a user's mistake."""


class DataError(ValueError):
    """A task or its files cannot be used; the message gives place, cause and remedy."""


class MissingFilesError(DataError):
    """Files are absent from the data folder; a group of tasks may go on without them."""
