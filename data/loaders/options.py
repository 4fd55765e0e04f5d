"""Reads the options of multiple-choice rows, and finds the one that each answer refers to."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from data.errors import DataError
from data.schema.dataset import Example
from data.schema.task import Task
from data.values import Numeral, cite_rows

NOTATIONS = ("column", "text", "number")
"""The ways in which an answer can refer to an option. The first that fits every row is used."""

Candidates = dict[str, int]
"""For each notation that fits a row's answer, the index of the option that it would mean."""


def options_of(task: Task, row: dict[str, Any], where: str) -> tuple[str, ...]:
    """Reads one column that holds a list, or several columns of which the last may be empty."""
    if not task.options:
        return ()
    options = [row.get(column) for column in task.options]
    if isinstance(options[0], list):
        options = options[0]
    while options and len(task.options) > 1 and not options[-1]:
        options.pop()
    if len(options) < 2 or not all(isinstance(text, str) and text.strip() for text in options):
        raise DataError(
            f"{where}: {', '.join(task.options)} must hold two or more options, none of them "
            "empty. Fill them in or remove the row."
        )
    return tuple(str(text).strip() for text in options)


def candidates_of(task: Task, answer: str, options: tuple[str, ...], where: str) -> Candidates:
    """Unless the task says how to read answers, a JSON number is always the option's number."""
    names = {
        "column": (task.options or ())[: len(options)],
        "text": options,
        "number": tuple(map(str, range(len(options)))),
    }
    allowed = task.answer_gives or ("number" if isinstance(answer, Numeral) else None)
    found = {
        notation: values.index(answer.strip())
        for notation, values in names.items()
        if allowed in (None, notation) and len(values) > 1 and answer.strip() in values
    }
    if not found:
        ways = f"its {allowed}" if task.answer_gives else "its text, its column, or its number"
        raise DataError(
            f"{where}: the answer {answer[:60]!r} is none of the row's {len(options)} options. To "
            f"name an option, give {ways}; numbers count from 0."
        )
    return found


def resolve_answers(
    examples: Sequence[Example], candidates: Sequence[Candidates], name: str, unit: str
) -> tuple[list[Example], list[str]]:
    """Fills in the answers, by one notation for the whole file. Also returns any warnings."""
    common = [notation for notation in NOTATIONS if all(notation in found for found in candidates)]
    rows = list(zip(examples, candidates, strict=True))
    unclear = [
        example.line
        for example, found in rows
        if len({example.options[found[notation]] for notation in common or found}) > 1
    ]
    remedy = f"Set answer_gives in the task file to one of {', '.join(NOTATIONS)}"
    if unclear and not common:
        raise DataError(
            f"{name}: the answers are not all written in one way, so some could name either of two "
            f"options ({cite_rows(unit, unclear)}). Write them alike. {remedy}."
        )
    notes = []
    if unclear:
        notes.append(
            f"{name}: each answer was read as its option's {common[0]}, but could be its "
            f"{common[1]}, which is another option in {cite_rows(unit, unclear)}. {remedy}."
        )
    return [_with_answer(e, found[(common or [*found])[0]]) for e, found in rows], notes


def _with_answer(example: Example, answer: int) -> Example:
    """An option with the correct one's text is correct too, as no model can tell them apart."""
    credits = tuple(float(option == example.options[answer]) for option in example.options)
    return dataclasses.replace(example, answer=answer, credits=credits)
