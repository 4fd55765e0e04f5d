"""The one exception that `gpt` raises for a user's mistake."""


class ModelError(ValueError):
    """Raised when a model, its files or a request to it cannot be used.

    It is a `ValueError`, and its message gives the cause and the remedy.
    """
