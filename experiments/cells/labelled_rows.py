"""Chooses the training rows that methods may fit on."""

import dataclasses
import itertools
from collections.abc import Iterator

import numpy as np

from data.schema.dataset import Example
from data.values import folded
from experiments.cells.cell import Cell
from experiments.cells.job import Job
from experiments.cells.settings import Settings


def spare_rows(cell: Cell) -> list[int]:
    """The training rows that are neither shots nor evaluated, in the seed's random order."""
    taken = {*cell.demo_indices, *(cell.test_indices if cell.dataset.shares_rows else ())}
    order = np.random.RandomState(cell.seed).permutation(len(cell.dataset.train)).tolist()
    return [row for row in order if row not in taken]


def labelled_rows(cell: Cell, settings: Settings) -> list[int]:
    """As many spare rows as --labelled allows.

    A row is passed over if its text repeats that of a shot, an evaluated item or an earlier row,
    since a repeat would make out-of-fold and test results look better than they are.
    """
    dataset = cell.dataset
    seen = {_text(dataset.train[row]) for row in cell.demo_indices}
    if cell.is_graded:
        seen.update(_text(dataset.test[row]) for row in cell.test_indices)

    def distinct() -> Iterator[int]:
        for row in spare_rows(cell):
            if (text := _text(dataset.train[row])) not in seen:
                seen.add(text)
                yield row

    return list(itertools.islice(distinct(), settings.most_labelled_rows))


def job_on_training_rows(job: Job, rows: list[int]) -> Job:
    """A job whose items are these training rows, so that they get prompts just as items do."""
    dataset = dataclasses.replace(job.dataset, test=job.dataset.train, test_file=None)
    # A fit on these rows must not learn the evaluated items' answers from their shots.
    barred = frozenset(job.cell.test_indices if job.dataset.shares_rows else ())
    cell = dataclasses.replace(
        job.cell, dataset=dataset, test_indices=tuple(rows), barred_shots=barred
    )
    return Job(cell, dataclasses.replace(job.settings, overflow="truncate"), job.backend)


def _text(example: Example) -> tuple[str, ...]:
    return tuple(map(folded, example.fields.values()))
