"""Faults of earlier releases that left wrong results in run folders.

A cell records, for each method, how many of `CORRECTIONS` had been made when the method ran. A
rerun redoes the methods that a later correction affects, from stored scores where it can. Every
other result stays as it is, so a fix never costs anyone their finished runs.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from experiments.cells.job import Job
from experiments.prompts.label_words import LabelWords


class Correction(NamedTuple):
    fault: str
    affects: Callable[[Job], object]
    method: str | None = None
    """None stands for every method."""


def _has_users_answer_rules(job: Job) -> bool:
    rules = None if job.task.has_published_rules else job.task.generation
    return rules is not None and (bool(rules.stop) or rules.match == "normalised")


def _beams_could_write_a_mask(job: Job) -> bool:
    return bool(job.task.generation and job.task.generation.beams and job.model.never_generated)


# Only ever append to this, since cells store a count of its entries.
CORRECTIONS = (
    Correction(
        "the tokenizer truncated or padded prompts",
        lambda job: job.model.has_tokenizer and job.backend.tokenizer.has_training_settings,
    ),
    Correction("batch ignored --prior", lambda job: job.settings.prior, "batch"),
    Correction(
        "auto took long labels for rare classes",
        lambda job: len(set(LabelWords(job).lengths)) > 1 and not job.settings.prior,
        "auto",
    ),
    Correction("a label that starts another was counted twice", lambda job: LabelWords(job).nested),
    Correction(
        "answers kept the stop string, or lost their numbers' marks", _has_users_answer_rules
    ),
    Correction("beams took GLM's mask token for text", _beams_could_write_a_mask),
)


def outdated(made: Mapping[str, int], job: Job) -> dict[str, str]:
    """Returns the methods whose results a fault may have touched, each with that fault.

    `made` has, for each method, how many corrections had been made when it ran.
    """
    faults: dict[str, str] = {}
    for number, (fault, affects, only) in enumerate(CORRECTIONS):
        methods = [name for name, count in made.items() if count <= number and only in (None, name)]
        if methods and affects(job):
            faults |= dict.fromkeys(methods, fault)
    return faults
