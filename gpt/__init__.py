"""A Flax decoder that scores and continues prompts, computing every shared token once."""

from gpt.checkpoints.conversion import convert
from gpt.errors import ModelError
from gpt.language_model import LanguageModel
from gpt.loading import load
from gpt.text.prompts import BLANK, Prompt

__all__ = ["BLANK", "LanguageModel", "ModelError", "Prompt", "convert", "load"]
