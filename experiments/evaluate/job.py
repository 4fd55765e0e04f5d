"""A cell on one model."""

import dataclasses
import functools
from typing import Any

import numpy as np

from data.prompting.prompts import Prompter
from data.prompting.sampling import shot_pool
from data.schema.dataset import Example
from experiments.backends import Backend
from experiments.errors import RunError
from experiments.spec.cell import DIRECT, Cell
from experiments.spec.names import probe_set_name
from experiments.spec.options import Spec
from experiments.spec.parsers import plain
from experiments.spec.roles import RECORDED, SETTINGS
from experiments.spec.selection import NEAREST_STATES, nearest_shots
from gpt.text.documents import Windows


class Job:
    """A cell with the model that evaluates it, and with every default filled in."""

    def __init__(self, cell: Cell, settings: Spec, backend: Backend) -> None:
        if cell.probes:
            settings = settings.model_copy(update={"probes": cell.probes})
        self.cell, self.settings, self.backend = cell, settings, backend
        self.dataset, self.task, self.model = cell.dataset, cell.dataset.task, backend.model
        defaults = self.task.defaults
        preferred = defaults.attention if defaults.attention in self.model.trained_layouts else None
        self.layout = backend.choose_layout(cell.attention or preferred)
        self.overflow = settings.overflow or defaults.overflow
        if not (settings.chat or settings.no_chat) and self._suits_prefill():
            self.settings = settings.model_copy(update={"chat": "chat-prefill"})
        self.chat_template = self.model.chat_template if self.settings.chat else None
        self.chat_digest = self.chat_template.digest if self.chat_template else None

    def options(self) -> dict[str, Any]:
        """The value of every axis and setting, as the cell's entry records it."""
        cell, settings, windows = self.cell, self.settings, self.windows
        given = {key: getattr(settings, RECORDED[key].name) for key in SETTINGS} | dict(cell.axes)
        resolved = {
            "model": self.model.name,
            "task": self.task.name,
            "format": cell.format,
            "attention": self.layout.name,
            "shots": len(cell.demo_indices),
            "seed": cell.seed,
            "select": cell.select,
            "scoring": cell.scoring,
            "verbalizer": cell.verbalizer,
            "probe_set": probe_set_name(settings.probes) if settings.probes else None,
            "limit": cell.limit or "all",
            "dtype": self.model.dtype,
            "overflow": self.overflow,
            "probes": settings.probe_texts,
            "prior": self.prior,
            "window": windows.size if windows else None,
            "stride": windows.stride if windows else None,
            "endpoint": self.model.endpoint or None,
        }
        values = given | resolved
        return {key: plain(values[key]) for key in RECORDED}

    @functools.cached_property
    def windows(self) -> Windows | None:
        """How the task's documents are cut, if it has any."""
        task, settings = self.task, self.settings
        if task.documents is None:
            return None
        size, task_stride = settings.window, task.documents.stride
        if task.glm and not size:
            size = min(self.model.context_window, task.glm.max_length)
        windows = self.backend.document_windows(self.layout, size, settings.stride, task_stride)
        if task.glm is None:
            return windows
        # GLM-130B's files name their stride, and it holds under every layout.
        if settings.stride is None and task_stride <= windows.most_stride:
            windows = dataclasses.replace(windows, stride=task_stride)
        recounts = task.glm.recounts and not self.layout.has_blocks and windows.is_glm
        return dataclasses.replace(windows, recounts=recounts)

    def _suits_prefill(self) -> bool:
        """An instruction-tuned model picks a class best when its own turn opens with the cue."""
        template, task = self.model.chat_template, self.task
        if not (template and task.classes) or task.glm or self.layout.has_blank:
            return False
        is_possible = self.prompter.has_several_lines and self.cell.scoring == DIRECT
        return is_possible and template.is_instruction_tuned

    @functools.cached_property
    def prompter(self) -> Prompter:
        return Prompter(self.dataset, self.cell.format)

    @property
    def scores_text_after_blank(self) -> bool:
        """A model that cannot see a row's text after the blank scores it after each answer."""
        if self.task.kind not in ("classes", "options") or self.cell.scoring != DIRECT:
            return False
        return bool(self.prompter.columns_after) and not self.layout.shows_text_after_blank

    @functools.cached_property
    def prior(self) -> tuple[float, ...] | None:
        """The classes' known shares."""
        return self.cell.training_shares if self.settings.prior == "train" else self.settings.prior

    def shot_rows_for(self, test_row: int) -> tuple[int, ...]:
        """The training rows that are shown before this test row."""
        if self.cell.has_own_shots:
            return self.own_shots[test_row]
        return self.cell.drawn_shots_for(test_row)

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
        cell = self.cell
        barred = cell.unreadable_rows if self.dataset.has_one_file else cell.barred_shots
        rows = [row for row in shot_pool(self.dataset) if row not in barred]
        if self.cell.selector.name == NEAREST_STATES.name:
            kept = np.random.RandomState(0).permutation(rows)[: self.settings.most_labelled_rows]
            rows = sorted(kept.tolist())
        if len(rows) < len(self.cell.demo_indices):
            raise RunError(
                f"--select {self.cell.selector.name} has {len(rows)} rows to choose from. Lower "
                "--shots, or raise --labelled."
            )
        return rows

    def _compared_text(self, example: Example) -> str:
        """Some of BIG-bench's items have only options."""
        return self.prompter.input(example.fields).strip() or "\n".join(example.options)

    def spaced(self, answer: str) -> str:
        """An answer as it follows the prompt. It has no leading space if it opens a chat turn."""
        return answer.lstrip(" ") if self.settings.chat == "chat" else self.prompter.gap + answer
