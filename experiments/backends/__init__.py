"""Opens models. The rest of `experiments` uses a model only through the `Backend` protocol."""

from experiments.backends.backend import (
    Backend,
    InspectingBackend,
    ModelFacts,
    StateBackend,
    VocabularyBackend,
)
from experiments.backends.endpoint import Endpoint
from experiments.backends.local import ModelLike, check_models, is_function, supported_layouts
from experiments.backends.opening import open_backend
from gpt.devices.meshes import MeshLike
from gpt.inference.beams import Search
from gpt.inference.generation import Decoding
from gpt.inference.states import WantedStates

__all__ = [
    "Backend",
    "Decoding",
    "Endpoint",
    "InspectingBackend",
    "MeshLike",
    "ModelFacts",
    "ModelLike",
    "Search",
    "StateBackend",
    "VocabularyBackend",
    "WantedStates",
    "check_models",
    "is_function",
    "open_backend",
    "supported_layouts",
]
