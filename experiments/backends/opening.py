"""Chooses the back end for a model."""

import dataclasses
import os

from experiments.backends.backend import Backend, ModelFacts
from experiments.backends.endpoint import Endpoint
from experiments.backends.local import ModelLike, open_local
from experiments.errors import RunError
from gpt.devices.meshes import MeshLike


def open_backend(
    model: ModelLike,
    *,
    dtype: str = "float32",
    mesh: MeshLike = None,
    endpoint: Endpoint | None = None,
    chat: bool = False,
    prefix_share: float = 0,
) -> Backend:
    """Opens a model on a server or in tare's decoder. With `chat`, it must have a chat template."""
    backend: Backend
    if endpoint:
        from experiments.backends.endpoint.backend import EndpointBackend  # urllib3 imports slowly

        if not isinstance(model, str | os.PathLike):
            raise RunError(
                "With endpoint=, model= is the name by which the server knows the model."
            )
        backend = EndpointBackend(endpoint, os.fspath(model), chat)
    else:
        backend = open_local(model, dtype, mesh, chat, prefix_share)
    if chat:
        backend.model = _for_chat(backend.model)
    return backend


def _for_chat(model: ModelFacts) -> ModelFacts:
    """An answer ends with the assistant's turn. Finding that token also tries the template out."""
    if model.chat_template is None:
        raise RunError(
            f"--chat needs a chat template, and {model.name} has none in chat_template.jinja or "
            "tokenizer_config.json. Choose an instruction-tuned model, or leave out --chat. If you "
            "converted such a model, copy those files from its source into its folder."
        )
    return dataclasses.replace(model, end_tokens=model.end_tokens + model.chat_template.end_tokens)
