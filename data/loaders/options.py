"""Multiple-choice rows: their options, and which of them the answer column names."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from data.errors import DataError
from data.schema.dataset import Example
from data.schema.task import Task
from data.values import Numeral, places

READINGS = ("column", "text", "number")
"""What an answer may give of its option. Where several fit a whole file, the first is taken."""

Readings = dict[str, int]
"""The option that one row's answer names, under each reading that fits it."""


def options_of(task: Task, row: dict[str, Any], place: str) -> tuple[str, ...]:
    """From one column that holds a list, or from several, of which the last may be empty."""
    if not task.options:
        return ()
    options = [row.get(column) for column in task.options]
    if isinstance(options[0], list):
        options = options[0]
    while options and len(task.options) > 1 and not options[-1]:
        options.pop()
    if len(options) < 2 or not all(isinstance(text, str) and text.strip() for text in options):
        raise DataError(
            f"{place}: {', '.join(task.options)} must hold two or more options, none of them "
            "empty. Fill them in or remove the row."
        )
    return tuple(str(text).strip() for text in options)


def readings_of(task: Task, answer: str, options: tuple[str, ...], place: str) -> Readings:
    """Unless the task says how to read answers, a JSON number is always the option's number."""
    names = {
        "column": (task.options or ())[: len(options)],
        "text": options,
        "number": tuple(map(str, range(len(options)))),
    }
    allowed = task.answer_gives or ("number" if isinstance(answer, Numeral) else None)
    found = {
        reading: own.index(answer.strip())
        for reading, own in names.items()
        if allowed in (None, reading) and len(own) > 1 and answer.strip() in own
    }
    if not found:
        ways = f"its {allowed}" if task.answer_gives else "its text, its column, or its number"
        raise DataError(
            f"{place}: the answer {answer[:60]!r} is none of the row's {len(options)} options. To "
            f"name an option, give {ways}; numbers count from 0."
        )
    return found


def answered(
    examples: Sequence[Example], readings: Sequence[Readings], name: str, unit: str
) -> tuple[list[Example], list[str]]:
    """The examples with their answers, read in one way throughout the file, and any warning."""
    common = [reading for reading in READINGS if all(reading in own for own in readings)]
    rows = list(zip(examples, readings, strict=True))
    unclear = [
        example.line
        for example, own in rows
        if len({example.options[own[reading]] for reading in common or own}) > 1
    ]
    remedy = f"Set answer_gives in the task file to one of {', '.join(READINGS)}"
    if unclear and not common:
        raise DataError(
            f"{name}: the answers are not all written in one way, so some could name either of two "
            f"options ({places(unit, unclear)}). Write them alike. {remedy}."
        )
    notes = []
    if unclear:
        notes.append(
            f"{name}: each answer was read as its option's {common[0]}, but could be its "
            f"{common[1]}, which is another option in {places(unit, unclear)}. {remedy}."
        )
    return [_with_answer(e, own[(common or [*own])[0]]) for e, own in rows], notes


def _with_answer(example: Example, answer: int) -> Example:
    """An option that repeats the right one's text is right too: no model can tell them apart."""
    credits = tuple(float(option == example.options[answer]) for option in example.options)
    return dataclasses.replace(example, answer=answer, credits=credits)
