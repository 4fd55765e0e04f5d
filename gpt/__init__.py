"""A Flax decoder that scores and continues prompts, computing every shared token once."""

from gpt.errors import ModelError
from gpt.language_model import LanguageModel, Prompt
from gpt.loading import convert, load

__all__ = ["LanguageModel", "ModelError", "Prompt", "convert", "load"]
