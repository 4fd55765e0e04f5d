"""A cell is the unit of work: one task, prompt format, attention layout and list of shots."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from data.prompting.sampling import draw_items, draw_shots, rotating_items, spare_shots
from data.schema.dataset import Dataset
from experiments.spec.roles import AXES, DEFAULTS
from experiments.spec.selection import RANDOM, Selector
from gpt.text.layouts import Layout

DIRECT, CHANNEL = "direct", "channel"
_RESOLVED_AXES = {
    *("model", "task", "format", "attention", "shots", "seed"),
    *("select", "scoring", "verbalizer", "probe_set"),
}
OTHER_AXES = tuple(key for key in AXES if key not in _RESOLVED_AXES)
"""The axes whose values a cell holds just as they were given, in `Cell.axes`."""


@dataclass(frozen=True, kw_only=True)
class Cell:
    """Which rows to show and which to evaluate. A run evaluates it on each of its models."""

    dataset: Dataset
    format: str
    attention: Layout | None
    """None stands for the task's default, or else the model's."""
    seed: int
    limit: int | None
    rotates: bool = False
    """Whether each seed has items of its own, and not the same ones as every other seed."""
    demo_indices: tuple[int, ...]
    """The training rows that the seed drew as shots, in the prompt's order."""
    test_indices: tuple[int, ...]
    selector: Selector = RANDOM
    """If it has a similarity, each item gets as many shots of its own, not the drawn ones."""
    barred_shots: frozenset[int] = frozenset()
    """Training rows that another cell evaluates, so that this one may not show them."""
    scoring: str = DIRECT
    verbalizer: str | None = None
    """Names the label words, if a flag gave them."""
    probes: tuple[str, ...] | None = None
    """The cell's own content-free inputs, where a run compares several sets."""
    axes: Mapping[str, Any] = field(
        default_factory=lambda: {key: DEFAULTS[key] for key in OTHER_AXES}, hash=False
    )
    """The cell's value of each axis that has no field here."""
    variant: str = ""
    """Names a study's own choice of shots or items, such as one order of the seed's shots."""
    inspected_items: int = 0
    """On how many items to record what the last token attends to."""
    is_graded: bool = True
    """Whether the items' answers are compared with predictions, so that no fit may see them."""

    @property
    def has_own_shots(self) -> bool:
        """Whether each item has shots of its own."""
        return bool(self.selector.similarity and self.demo_indices)

    @property
    def has_one_prompt(self) -> bool:
        """Whether an item has the same shots at every seed."""
        return not self.demo_indices or self.has_own_shots or self.select == "first"

    @property
    def family(self) -> str:
        """The task's name, or its group's."""
        return self.dataset.task.group or self.dataset.task.name

    def at(self, seed: int, limit: int | None) -> "Cell":
        """The same cell with the shots and the rotating items of this seed."""
        drawn = draw_cell(
            self.dataset, shots=len(self.demo_indices), seed=seed, limit=limit, rotates=True
        )
        shots, items = drawn.demo_indices, drawn.test_indices
        return replace(self, seed=seed, limit=limit, demo_indices=shots, test_indices=items)

    @property
    def select(self) -> str:
        """Names the way in which the shots are chosen."""
        rule, name = self.dataset.task.shots_from, self.selector.name
        if not self.selector.similarity:
            return rule
        return f"balanced {name}" if rule == "balanced" else name

    @functools.cached_property
    def unreadable_rows(self) -> frozenset[int]:
        """The training rows whose labels are evaluated, and so may be neither shown nor fitted."""
        is_own = self.is_graded and self.dataset.shares_rows
        return self.barred_shots.union(self.test_indices if is_own else ())

    @functools.cached_property
    def class_counts(self) -> list[int]:
        """How many training rows each class has, among those that are not evaluated."""
        return self.dataset.class_counts(self.unreadable_rows)

    @property
    def training_shares(self) -> tuple[float, ...]:
        """The classes' shares of those rows. A class with none counts as having half a row."""
        counts = [count or 0.5 for count in self.class_counts]
        return tuple(count / sum(counts) for count in counts)

    def drawn_shots_for(self, test_row: int) -> tuple[int, ...]:
        """The drawn shots, with other rows in place of any that would give this item's answer away.

        If no other row is left, the item goes without that shot.
        """
        if not (self.is_graded and self.demo_indices):
            return self.demo_indices
        question, train = self.dataset.test[test_row].question, self.dataset.train
        if question not in self._shot_questions:
            return self.demo_indices
        spares = (row for row in self._spare_shots if train[row].question != question)
        rows = (
            next(spares, None) if train[row].question == question else row
            for row in self.demo_indices
        )
        return tuple(row for row in rows if row is not None)

    @functools.cached_property
    def _shot_questions(self) -> set[tuple[object, ...]]:
        return {self.dataset.train[row].question for row in self.demo_indices}

    @functools.cached_property
    def _spare_shots(self) -> list[int]:
        barred = self.unreadable_rows if self.dataset.has_one_file else ()
        rows = spare_shots(self.dataset, self.demo_indices, self.seed)
        return [row for row in rows if row not in barred]


def draw_cell(
    dataset: Dataset,
    *,
    shots: int,
    seed: int,
    limit: int | None,
    rotates: bool = False,
    format: str = "default",
    attention: Layout | None = None,
) -> Cell:
    dataset.task.format(format)  # raises for an unknown name
    draw = functools.partial(draw_items, dataset, limit)
    if rotates and limit:
        draw = functools.partial(rotating_items, dataset, limit, seed)
    demo_indices = tuple(draw_shots(dataset, shots, seed, draw() if limit else ()))
    return Cell(
        dataset=dataset,
        format=format,
        attention=attention,
        seed=seed,
        limit=limit,
        rotates=rotates,
        demo_indices=demo_indices,
        test_indices=draw(demo_indices),
    )
