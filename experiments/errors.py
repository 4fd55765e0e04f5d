"""The exceptions of `experiments`."""


class RunError(ValueError):
    """A run cannot go on because of its settings or folder; the message gives cause and remedy."""


class NotApplicable(Exception):
    """Raised by a method that cannot work on a cell. Tables show the message as the reason."""
