"""Faults of earlier releases that left wrong results in run folders.

A cell records, for each method, how many of `CORRECTIONS` had been made when the method ran. A
rerun redoes the methods that a later correction affects, from stored scores where it can. Every
other result stays as it is, so a fix never costs anyone their finished runs.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from experiments.cells.job import Job
from experiments.cells.labelled_rows import spare_rows
from experiments.evaluators.generation import pattern_needs_regrading
from experiments.prompts.answer_ends import options_need_ends
from experiments.prompts.label_words import LabelWords
from experiments.results.entry import CellInfo

MAX_ERROR = "--max-error"
"""Stands among the methods for a saved calibration's threshold, if that is asked for."""
_MOST_REPEATED_SHARE = 0.05


class Correction(NamedTuple):
    fault: str
    affects: Callable[[Job], object] = lambda job: False
    methods: tuple[str, ...] = ()
    """Empty stands for every method."""
    shows_in: Callable[[CellInfo], object] | None = None
    """Tells it by the stored cell, where the job alone cannot."""


def _has_users_answer_rules(job: Job) -> bool:
    rules = None if job.task.has_published_rules else job.task.generation
    return rules is not None and (bool(rules.stop) or rules.match == "normalised")


def _beams_could_write_a_mask(job: Job) -> bool:
    return bool(job.task.generation and job.task.generation.beams and job.model.never_generated)


def _repeats_a_shot(job: Job) -> bool:
    """An item that is itself a shot was always swapped, and one that only repeats it was not."""
    cell, train, test = job.cell, job.dataset.train, job.dataset.test
    changed = (row for row in cell.test_indices if cell.drawn_shots_for(row) != cell.demo_indices)
    return not cell.has_own_shots and any(
        train[shot] is not test[row] and train[shot].question == test[row].question
        for row in changed
        for shot in cell.demo_indices
    )


def _training_rows_repeat_items(job: Job) -> bool:
    cell = job.cell
    others = len(job.dataset.train) - len(cell.unreadable_rows.union(cell.demo_indices))
    return len(spare_rows(cell)) < others


def _scores_the_answers_ends(job: Job) -> bool:
    options = (job.dataset.test[row].options for row in job.cell.test_indices)
    return LabelWords(job).have_ends or any(options_need_ends(job, each) for each in options)


def _has_many_repeats(job: Job) -> bool:
    rows = job.dataset.test
    return len({row.question for row in rows}) < (1 - _MOST_REPEATED_SHARE) * len(rows)


# Only ever append to this, since cells store a count of its entries.
CORRECTIONS = (
    Correction(
        "the tokenizer truncated or padded prompts",
        lambda job: job.model.has_tokenizer and job.backend.tokenizer.has_training_settings,
    ),
    Correction("batch ignored --prior", lambda job: job.settings.prior, ("batch",)),
    Correction(
        "auto took long labels for rare classes",
        lambda job: len(set(LabelWords(job).lengths)) > 1 and not job.settings.prior,
        ("auto",),
    ),
    Correction("a label that starts another was counted twice", lambda job: LabelWords(job).nested),
    Correction(
        "answers kept the stop string, or lost their numbers' marks", _has_users_answer_rules
    ),
    Correction("beams took GLM's mask token for text", _beams_could_write_a_mask),
    Correction(
        "the nearest shots of labelled rows depended on the test items",
        lambda job: job.cell.has_own_shots and job.cell.limit,
        ("hidden", "linear"),
    ),
    Correction("an item's own text could be among its shots", _repeats_a_shot),
    Correction(
        "linear was fitted on repeats of the items", _training_rows_repeat_items, ("linear",)
    ),
    Correction("--max-error counted a repeated text only once", _has_many_repeats, (MAX_ERROR,)),
    Correction(
        "items that kept few shots were left uncalibrated",
        shows_in=lambda info: any(" of the items uncalibrated: " in n for n in info["notes"]),
    ),
    Correction(
        "batch balanced a few items that kept the same shots",
        methods=("batch",),
        shows_in=lambda info: len(info.get("calibrations", {}).get("batch", ())) > 1,
    ),
    Correction(
        "a prediction was guessed where a server listed too few labels",
        shows_in=lambda info: any(found.get("undecided") for found in info["metrics"].values()),
    ),
    Correction(
        "a pattern gave its optional group, or skipped the gold answer", pattern_needs_regrading
    ),
    Correction("a label or option that starts another always won", _scores_the_answers_ends),
    Correction(
        "generation ran past an end token",
        lambda job: job.task.generation and job.model.added_end_tokens,
    ),
)


def outdated(made: Mapping[str, int], job: Job, stored: CellInfo | None = None) -> dict[str, str]:
    """Returns the methods whose results a fault may have touched, each with that fault.

    `made` has, for each method, how many corrections had been made when it ran.
    """
    faults: dict[str, str] = {}
    for number, (fault, affects, only, shows_in) in enumerate(CORRECTIONS):
        earlier = (name for name, count in made.items() if count <= number)
        methods = [name for name in earlier if name in only or not only]
        if methods and (affects(job) or (stored and shows_in and shows_in(stored))):
            faults |= dict.fromkeys(methods, fault)
    return faults
