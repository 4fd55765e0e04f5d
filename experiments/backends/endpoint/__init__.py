"""The back end that scores through a completions server, such as llama.cpp, vLLM or SGLang."""

from experiments.backends.endpoint.address import Endpoint
from experiments.backends.endpoint.limits import check_supported

__all__ = ["Endpoint", "check_supported"]
