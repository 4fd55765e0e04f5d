"""Chooses the training rows that methods may fit on."""

import dataclasses
import itertools
from collections.abc import Iterator

import numpy as np

from experiments.evaluate.job import Job
from experiments.spec.cell import Cell
from experiments.spec.options import Spec


def spare_rows(cell: Cell) -> Iterator[int]:
    """The training rows that are neither shots nor evaluated, in the seed's random order.

    A row that repeats an evaluated item is left out too, since it would give the answer away. That
    is checked only as rows are taken, because most callers need few rows of a large file.
    """
    train, taken = cell.dataset.train, cell.unreadable_rows.union(cell.demo_indices)
    evaluated = {cell.dataset.test[row].question for row in cell.test_indices if cell.is_graded}
    order = np.random.RandomState(cell.seed).permutation(len(train)).tolist()
    return (row for row in order if row not in taken and train[row].question not in evaluated)


def labelled_rows(cell: Cell, settings: Spec) -> list[int]:
    """The spare rows to fit on, as many as --labelled allows.

    Each text comes once, and none is a shot's, since a repeat would make out-of-fold results look
    better than they are.
    """
    train = cell.dataset.train
    seen = {train[row].question for row in cell.demo_indices}

    def distinct() -> Iterator[int]:
        for row in spare_rows(cell):
            if (question := train[row].question) not in seen:
                seen.add(question)
                yield row

    return list(itertools.islice(distinct(), settings.most_labelled_rows))


def held_out_rows(cell: Cell, settings: Spec) -> list[int]:
    """The spare rows to measure errors on. Repeats count, as they do among the rows to label."""
    return list(itertools.islice(spare_rows(cell), settings.most_labelled_rows))


def job_on_training_rows(job: Job, rows: list[int]) -> Job:
    """A job whose items are these training rows, so that they get prompts just as items do."""
    dataset = dataclasses.replace(job.dataset, test=job.dataset.train, test_file=None)
    # A fit on these rows must not learn the evaluated items' answers from their shots.
    cell = dataclasses.replace(
        job.cell,
        dataset=dataset,
        test_indices=tuple(rows),
        barred_shots=job.cell.unreadable_rows,
        is_graded=False,
    )
    return Job(cell, job.settings.model_copy(update={"overflow": "truncate"}), job.backend)
