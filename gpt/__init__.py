"""A Flax decoder that scores and continues prompts, computing every shared token once."""

from gpt.checkpoints.conversion import convert
from gpt.errors import ModelError
from gpt.in_memory import from_function
from gpt.language_model import LanguageModel
from gpt.loading import load
from gpt.text.layouts import Layout
from gpt.text.prompts import BLANK, Input, Label, Prompt
from gpt.text.roles import TokenRoles

__all__ = [
    "BLANK",
    "Input",
    "Label",
    "LanguageModel",
    "Layout",
    "ModelError",
    "Prompt",
    "TokenRoles",
    "convert",
    "from_function",
    "load",
]
