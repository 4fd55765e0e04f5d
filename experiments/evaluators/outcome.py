"""What evaluating a cell yields, and the parts that classification and generation share."""

import functools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, Generic

from data.prompting.prompts import Item
from data.prompting.sampling import spare_shot
from data.schema.dataset import Dataset
from data.values import folded, listing
from experiments.cells.cell import Cell
from experiments.prompts.window import Encoded, Shots, Window


@dataclass
class Outcome:
    """One record an item, and the cell's other entries for `results.json`."""

    records: Iterable[dict[str, Any]]
    facts: dict[str, Any]
    metrics: dict[str, dict[str, float]] = field(default_factory=dict)
    not_applicable: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    shortfall: str = ""
    """How much of an item was left out."""

    def add_normalised_scores(self, dataset: Dataset) -> None:
        """As BIG-bench reports them: 0 at chance and 100 at best, and under its metric's name."""
        for values in self.metrics.values():
            values[dataset.task.metric] = accuracy = values["accuracy"]
            values["normalised_score"] = 100 * (accuracy - dataset.chance) / (1 - dataset.chance)


class Items(Generic[Encoded]):
    """A cell's test items, each fitted into the window."""

    def __init__(self, cell: Cell, window: Window[Encoded], overflow: str | None) -> None:
        self._cell, self.window = cell, window
        self.shots = self._shots_for(None)
        rule = overflow or cell.dataset.task.defaults.overflow
        self.fitted = [
            window.fit_item(cell.dataset.test[row], self._shots_for(row), rule, row)
            for row in cell.test_indices
        ]

    def groups(self) -> dict[Shots, list[int]]:
        """The places of the items that kept the same shots; the largest group comes first."""
        places: dict[Shots, list[int]] = {}
        for place, fit in enumerate(self.fitted):
            places.setdefault(fit.shots, []).append(place)
        return dict(sorted(places.items(), key=lambda group: -len(group[1])))

    def records(self) -> Iterator[dict[str, Any]]:
        """With no scores or predictions yet."""
        return (
            {"index": row, "answer": fit.item.answer, "logprobs": None, "predictions": {}}
            | {"shots_kept": len(fit.shots)}
            | ({f"{self.window.unit}_cut": fit.cut} if fit.cut else {})
            | ({"spare_shot": self._spare()} if self._is_own_shot(row) else {})
            for row, fit in zip(self._cell.test_indices, self.fitted, strict=True)
        )

    def outcome(self, records: Iterable[dict[str, Any]]) -> Outcome:
        dropped = sum(len(fit.shots) < len(self.shots) for fit in self.fitted)
        facts = {
            "labels": self.window.prompter.labels or None,
            "demo_answers": [shot.answer for shot in self.shots],
            "first_prompt": str(self.window.prompt(self.fitted[0].item, self.fitted[0].shots)),
            "mean_shots_kept": sum(len(fit.shots) for fit in self.fitted) / len(self.fitted),
            "items_with_dropped_shots": dropped,
        }
        return Outcome(records, facts, notes=self._notes(dropped) + self.window.notes())

    def _is_own_shot(self, row: int | None) -> bool:
        return self._cell.dataset.shares_rows and row in self._cell.demo_indices

    def _spare(self) -> int:
        return spare_shot(self._cell.dataset, self._cell.demo_indices, self._cell.seed)

    def _shots_for(self, row: int | None) -> Shots:
        if row is not None and not self._is_own_shot(row):
            return self.shots
        rows = (self._spare() if shot == row else shot for shot in self._cell.demo_indices)
        return tuple(self.window.prompter.shot(self._cell.dataset.train[shot]) for shot in rows)

    def _notes(self, dropped: int) -> list[str]:
        questions = functools.cache(lambda shots: set(map(_question, shots)))
        repeated = [
            row
            for row, fit in zip(self._cell.test_indices, self.fitted, strict=True)
            if _question(fit.item) in questions(self._shots_for(row))
        ]
        fewest = min(len(fit.shots) for fit in self.fitted)
        dataset, rows = self._cell.dataset, self._cell.test_indices
        cut = [row for row, fit in zip(rows, self.fitted, strict=True) if fit.cut]
        in_train = sorted(dataset.repeated_rows.intersection(rows))
        notes = []
        if dropped:
            notes.append(
                f"{dropped} of {len(self.fitted)} items overflow the window, so shots were dropped "
                f"from the front (the fewest kept is {fewest}). They have probes of their own."
            )
        if cut:
            notes.append(
                f"{len(cut)} of the inputs had to be cut from the left to fit the window"
                f"{dataset.place(cut)}."
            )
        for found, what in [
            (in_train, "also stand in the training file"),
            (repeated, "have the same input as a shot"),
        ]:
            if found:
                notes.append(f"These test rows {what}: {listing(found)}{dataset.place(found)}.")
        return notes


def _question(item: Item) -> tuple[str, ...]:
    """Without an input, as in some of BIG-bench, the options are the question."""
    return tuple(map(folded, (item.input, item.after) if item.input else item.options))


def cut_note(count: int) -> list[str]:
    note = f"{count} of the methods' own inputs were cut from the left to fit beside the shots."
    return [note] if count else []
