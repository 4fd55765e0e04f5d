"""The back end that scores through a completions server, such as llama.cpp, vLLM or SGLang."""

from experiments.backends.backend import Backend
from experiments.backends.endpoint.address import Endpoint

__all__ = ["Endpoint", "open_endpoint"]


def open_endpoint(endpoint: Endpoint, model: str, *, chat: bool = False) -> Backend:
    """Opens the model that the server knows as `model`. This sends no completion request."""
    raise NotImplementedError
