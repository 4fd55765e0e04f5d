"""The one exception that `gpt` raises for a user's mistake."""


class ModelError(ValueError):
    """A model, its files or a request to it cannot be used; the message gives cause and remedy."""
