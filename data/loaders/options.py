"""Reads the options of multiple-choice rows, and finds the one that each answer refers to."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from data.errors import DataError
from data.loaders.lettering import LETTERS
from data.schema.dataset import Example
from data.schema.task import Task
from data.values import cite_rows

_REMEDIES = {
    "column": "answer_gives: column",
    "text": "answer_gives: text",
    "number from 0": "numbered_from: 0",
    "number from 1": "numbered_from: 1",
    "letter": "answer_gives: letter",
    "name": "option_names: COLUMN",
}
"""The notations in which an answer can refer to an option, each with the key that selects it."""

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


def candidates_of(
    task: Task, answer: str, options: tuple[str, ...], row: dict[str, Any], where: str
) -> Candidates:
    names: dict[str, Sequence[str]] = {"column": (task.options or ())[: len(options)]}
    names["text"] = options
    for first in (0, 1) if task.numbered_from is None else (task.numbered_from,):
        names[f"number from {first}"] = [str(first + index) for index in range(len(options))]
    names["letter"] = LETTERS[: len(options)]
    allowed = task.answer_gives or ("" if task.numbered_from is None else "number")
    names = {n: values for n, values in names.items() if n.startswith(allowed) and values[1:]}
    if task.option_names:
        given = row.get(task.option_names)
        if not (isinstance(given, list) and len(given) == len(options)):
            raise DataError(f"{where}: {task.option_names} must list a name for each option.")
        names = {"name": given}
    answer = answer.strip()
    found = {n: values.index(answer) for n, values in names.items() if answer in values}
    if not found:
        raise DataError(
            f"{where}: the answer {answer[:60]!r} is none of the row's {len(options)} options. To "
            f"name an option, give its {' or its '.join(names) or 'text'}."
        )
    return found


def resolve_answers(
    examples: Sequence[Example], candidates: Sequence[Candidates], name: str, unit: str
) -> list[Example]:
    """Fills in the answers, or raises if the file leaves more than one reading of them."""
    common = [notation for notation in _REMEDIES if all(notation in found for found in candidates)]
    # Only a file that numbers every answer can show that it counts from 1.
    notations = common or ["column", "text", "number from 0"]
    rows = [
        (example, [found[notation] for notation in notations if notation in found])
        for example, found in zip(examples, candidates, strict=True)
    ]
    if unclear := [e.line for e, meant in rows if len({e.options[n] for n in meant}) != 1]:
        cause = (
            f"each answer could be its option's {' or its '.join(common)}"
            if common
            else "the answers are not all written in one way, so some are unclear"
        )
        keys = " or ".join(f"`{_REMEDIES[notation]}`" for notation in common or _REMEDIES)
        remedy = "Add" if common else "Write them alike, and add"
        raise DataError(
            f"{name}: {cause} ({cite_rows(unit, unclear)}). {remedy} {keys} to the task file."
        )
    return [_with_answer(example, meant[0]) for example, meant in rows]


def _with_answer(example: Example, answer: int) -> Example:
    """An option with the correct one's text is correct too, as no model can tell them apart."""
    credits = tuple(float(option == example.options[answer]) for option in example.options)
    return dataclasses.replace(example, answer=answer, credits=credits)
