"""A cell on one model."""

import functools

from data.prompting.prompts import Prompter
from experiments.backends import Backend
from experiments.cells.cell import Cell
from experiments.cells.settings import Settings


class Job:
    """A cell with the model that evaluates it, and with every default filled in."""

    def __init__(self, cell: Cell, settings: Settings, backend: Backend) -> None:
        self.cell, self.settings, self.backend = cell, settings, backend
        self.dataset, self.task, self.model = cell.dataset, cell.dataset.task, backend.model
        defaults = self.task.defaults
        preferred = defaults.attention if defaults.attention in self.model.trained_layouts else None
        self.layout = backend.choose_layout(cell.attention or preferred)
        self.overflow = settings.overflow or defaults.overflow
        self.chat_template = self.model.chat_template if settings.chat else None
        self.chat_digest = self.chat_template.digest if self.chat_template else None

    @functools.cached_property
    def prompter(self) -> Prompter:
        return Prompter(self.dataset, self.cell.format)

    @functools.cached_property
    def prior(self) -> tuple[float, ...] | None:
        """The classes' known shares. A class with no training row counts as having half a row."""
        if self.settings.prior != "train":
            return self.settings.prior
        counts = [count or 0.5 for count in self.dataset.class_counts]
        return tuple(count / sum(counts) for count in counts)

    def spaced(self, answer: str) -> str:
        """An answer as it follows the prompt. It has no leading space if it opens a chat turn."""
        return answer.lstrip(" ") if self.settings.chat == "chat" else self.prompter.gap + answer
