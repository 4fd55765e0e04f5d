"""The prompts of a cell's test items."""

import functools
from collections.abc import Iterator
from typing import Any, Generic

from data.prompting.sampling import shot_pool
from experiments.evaluate.job import Job
from experiments.evaluate.prompts.channel import ChannelFitter
from experiments.evaluate.prompts.continuations import ContinuationFitter
from experiments.evaluate.prompts.fitting import (
    FittedPrompt,
    Merge,
    PromptFitter,
    Shots,
    T,
    Tokenise,
    first_of,
)
from experiments.evaluate.prompts.glm_fitting import GlmPromptFitter
from experiments.spec.cell import CHANNEL
from experiments.spec.selection import NEAREST_STATES
from gpt.devices.dividing import divide, runs


class ItemPrompts(Generic[T]):
    """Writes each test item as a prompt that fits the context window.

    Attributes:
        shots: the cell's shots, before any is dropped or replaced. Empty if each item has its own.
        fitted: one prompt for each of the cell's test rows, in their order.
    """

    def __init__(
        self, job: Job, tokenise: Tokenise[T], merge: Merge[T] = first_of, in_order: bool = False
    ) -> None:
        """Several hosts divide the items, unless `tokenise` must see them all `in_order`."""
        cell, self.job = job.cell, job
        self.fitter: PromptFitter[T] = _kind_of_fitter(job)(job, tokenise, merge)
        self._shots_of = functools.cache(
            lambda rows: tuple(job.prompter.shot(job.dataset.train[row]) for row in rows)
        )
        self.shots: Shots = () if cell.has_own_shots else self._shots_of(cell.demo_indices)

        def fitted(indices: range) -> Iterator[FittedPrompt[T]]:
            for row in cell.test_indices[indices.start : indices.stop]:
                yield self.fitter.fit_test_row(row, self._shots_of(shot_rows[row]))

        # Choosing shots may need the model, and so all the hosts.
        shot_rows = {row: job.shot_rows_for(row) for row in cell.test_indices}
        # A layout's functions cannot be sent to another host.
        hosts = 1 if in_order or job.layout.rule else job.backend.parallel_hosts
        self.fitted = list(divide(fitted, runs(len(cell.test_indices), hosts)))

    @property
    def tokenised(self) -> list[T]:
        return [fit.tokenised for fit in self.fitted]

    @property
    def dropped_count(self) -> int:
        """How many items lost shots in order to fit."""
        shown = map(self.job.shot_rows_for, self.job.cell.test_indices)
        return sum(len(fit.shots) < len(rows) for fit, rows in zip(self.fitted, shown, strict=True))

    def by_shots(self) -> dict[Shots, list[int]]:
        """The indices of the items that kept the same shots. The largest group comes first."""
        groups: dict[Shots, list[int]] = {}
        for index, fit in enumerate(self.fitted):
            groups.setdefault(fit.shots, []).append(index)
        return dict(sorted(groups.items(), key=lambda group: -len(group[1])))

    def notes(self) -> list[str]:
        """Warnings of dropped shots and truncated inputs."""
        cell, dataset, notes = self.job.cell, self.job.dataset, []
        rows = list(zip(cell.test_indices, self.fitted, strict=True))
        if dropped := self.dropped_count:
            fewest = min(len(fit.shots) for fit in self.fitted)
            notes.append(
                f"{dropped} of {len(self.fitted)} items overflow the window, so shots were dropped "
                f"from the front (the fewest kept is {fewest}). They have probes of their own."
            )
        if cut := [row for row, fit in rows if fit.cut]:
            notes.append(
                f"{len(cut)} of the inputs had to be cut from the left to fit the window"
                f"{dataset.cite_rows(cut)}."
            )
        is_sampled = cell.has_own_shots and cell.selector.name == NEAREST_STATES.name
        if is_sampled and self.job.settings.most_labelled_rows < len(shot_pool(dataset)):
            notes.append(
                f"The nearest shots were sought among {len(self.job.candidate_shots):,} random "
                "training rows. --labelled sets that number."
            )
        return notes + self.fitter.notes()


def _kind_of_fitter(job: Job) -> type[PromptFitter[Any]]:
    if job.cell.scoring == CHANNEL:
        return ChannelFitter
    if job.task.shared_continuation and job.scores_text_after_blank:
        return ContinuationFitter
    return GlmPromptFitter if job.task.glm else PromptFitter


def truncated_probes_notes(count: int) -> list[str]:
    note = f"{count} of the methods' own inputs were cut from the left to fit beside the shots."
    return [note] if count else []
