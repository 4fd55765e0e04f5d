"""A cell on one model."""

import dataclasses
import functools

import numpy as np

from data.prompting.prompts import Prompter
from data.prompting.sampling import shot_pool
from data.schema.dataset import Example
from experiments.backends import Backend
from experiments.cells.cell import Cell
from experiments.cells.selection import NEAREST_STATES, nearest_shots
from experiments.cells.settings import Settings
from experiments.errors import RunError


class Job:
    """A cell with the model that evaluates it, and with every default filled in."""

    def __init__(self, cell: Cell, settings: Settings, backend: Backend) -> None:
        if cell.probes:
            settings = dataclasses.replace(settings, probes=cell.probes)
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

    def shot_rows_for(self, test_row: int) -> tuple[int, ...]:
        """The training rows that are shown before this test row."""
        if self.cell.has_own_shots:
            return self.own_shots[test_row]
        spare, drawn = self.cell.spare_shot_for(test_row), self.cell.demo_indices
        return drawn if spare is None else tuple(spare if row == test_row else row for row in drawn)

    @functools.cached_property
    def own_shots(self) -> dict[int, tuple[int, ...]]:
        """For each test row, the training rows that the cell's selector finds nearest."""
        cell, train, rows = self.cell, self.dataset.train, self.candidate_shots
        is_balanced = self.task.shots_from == "balanced"
        chosen = nearest_shots(
            cell.selector,
            tuple(self._compared_text(self.dataset.test[row]) for row in cell.test_indices),
            tuple(self._compared_text(train[row]) for row in rows),
            len(cell.demo_indices),
            tuple(train[row].answer for row in rows) if is_balanced else None,
        )
        by_item = (tuple(rows[number] for number in numbers) for numbers in chosen)
        return dict(zip(cell.test_indices, by_item, strict=True))

    @functools.cached_property
    def candidate_shots(self) -> list[int]:
        """To compare states, the model must read every candidate, so --labelled limits those."""
        rows = [row for row in shot_pool(self.dataset) if row not in self._barred_shots]
        if self.cell.selector.name == NEAREST_STATES.name:
            kept = np.random.RandomState(0).permutation(rows)[: self.settings.most_labelled_rows]
            rows = sorted(kept.tolist())
        if len(rows) < len(self.cell.demo_indices):
            raise RunError(
                f"--select {self.cell.selector.name} has {len(rows)} rows to choose from. Lower "
                "--shots, or raise --labelled."
            )
        return rows

    @functools.cached_property
    def _barred_shots(self) -> frozenset[int]:
        """As for random shots, one file's items are no shots if --limit leaves other rows."""
        cell, rows = self.cell, len(self.dataset.train)
        has_others = cell.limit and rows - len(cell.test_indices) > len(cell.demo_indices)
        if self.dataset.shares_rows and has_others and self.task.shots_from != "others":
            return frozenset(cell.test_indices)
        return cell.barred_shots

    def _compared_text(self, example: Example) -> str:
        """Some of BIG-bench's items have only options."""
        return self.prompter.input(example.fields).strip() or "\n".join(example.options)

    def spaced(self, answer: str) -> str:
        """An answer as it follows the prompt. It has no leading space if it opens a chat turn."""
        return answer.lstrip(" ") if self.settings.chat == "chat" else self.prompter.gap + answer
