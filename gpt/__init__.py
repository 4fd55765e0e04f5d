"""A Flax decoder that scores and continues prompts, computing every shared token once."""

from typing import TYPE_CHECKING, Any

from gpt.checkpoints.conversion import convert
from gpt.config import ModelConfig
from gpt.errors import ModelError
from gpt.in_memory import from_decoder, from_function
from gpt.language_model import LanguageModel
from gpt.loading import load
from gpt.text.knock_outs import without_heads
from gpt.text.layouts import Layout
from gpt.text.prompts import BLANK, Input, Label, Prompt
from gpt.text.roles import TokenRoles

if TYPE_CHECKING:
    from gpt.decoder.model import Decoder

__all__ = [
    "BLANK",
    "Decoder",
    "Input",
    "Label",
    "LanguageModel",
    "Layout",
    "ModelConfig",
    "ModelError",
    "Prompt",
    "TokenRoles",
    "convert",
    "from_decoder",
    "from_function",
    "load",
    "without_heads",
]


def __getattr__(name: str) -> Any:
    """`Decoder` loads JAX, which a run whose scores are all stored does without."""
    if name != "Decoder":
        raise AttributeError(f"module 'gpt' has no attribute {name!r}")
    from gpt.decoder.model import Decoder

    return Decoder
