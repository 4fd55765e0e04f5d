"""The back end that scores through a completions server, such as llama.cpp, vLLM or SGLang."""

from experiments.backends.backend import Backend
from experiments.backends.endpoint.address import Endpoint
from experiments.backends.endpoint.limits import check_supported

__all__ = ["Endpoint", "check_supported", "open_endpoint"]


def open_endpoint(endpoint: Endpoint, model: str, *, chat: bool = False) -> Backend:
    """Opens the model that the server knows as `model`. This sends no completion request."""
    from experiments.backends.endpoint.backend import EndpointBackend  # urllib3 is slow to import

    return EndpointBackend(endpoint, model, chat)
