"""Faults of earlier releases that left wrong results in run folders.

A cell records, for each method, how many of `CORRECTIONS` had been made when the method ran. A
rerun redoes the methods that a later one affects, from stored scores as far as those go. Every
other result stays as it is, so a fix never costs anyone their finished runs.
"""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import gpt
from data.prompting.prompts import Prompter
from experiments.cells.cell import Cell, Settings
from experiments.prompts.label_words import LabelWords
from gpt.inference.beams import never_written


@dataclass(frozen=True)
class Case:
    """All that decides whether a fault touched a cell."""

    cell: Cell
    settings: Settings
    lm: gpt.LanguageModel

    @functools.cached_property
    def label_words(self) -> LabelWords:
        return LabelWords(Prompter(self.cell.dataset, self.cell.format), self.lm, self.cell.layout)


class Correction(NamedTuple):
    fault: str
    affects: Callable[[Case], object]
    method: str | None = None
    """None stands for every method."""


def _has_own_answer_rules(case: Case) -> bool:
    task = case.cell.dataset.task
    rules = None if task.has_published_rules else task.generation
    return rules is not None and (bool(rules.stop) or rules.match == "normalised")


def _searches_past_a_mask(case: Case) -> bool:
    rules = case.cell.dataset.task.generation
    return bool(rules and rules.beams and never_written(case.lm.config))


# Append only: cells count these.
CORRECTIONS = (
    Correction(
        "the tokenizer truncated or padded prompts",
        lambda case: case.lm.has_tokenizer and case.lm.tokenizer.has_training_settings,
    ),
    Correction("batch ignored --prior", lambda case: case.settings.prior, "batch"),
    Correction(
        "auto took long labels for rare classes",
        lambda case: len(set(case.label_words.lengths)) > 1 and not case.settings.prior,
        "auto",
    ),
    Correction(
        "a label that starts another was counted twice", lambda case: case.label_words.nested
    ),
    Correction("answers kept the stop string, or lost their numbers' marks", _has_own_answer_rules),
    Correction("beams took GLM's mask token for text", _searches_past_a_mask),
)


def outdated(made: Mapping[str, int], case: Case) -> dict[str, str]:
    """The methods whose results a fault may have touched, each with that fault.

    Args:
        made: for each method, how many corrections had been made when it ran.
        case: the cell, with its settings and model.
    """
    faults: dict[str, str] = {}
    for number, (fault, affects, only) in enumerate(CORRECTIONS):
        methods = [name for name, count in made.items() if count <= number and only in (None, name)]
        if methods and affects(case):
            faults |= dict.fromkeys(methods, fault)
    return faults
