"""Shows a row's options under letters, so that the model answers with a letter."""

import dataclasses
import string
from collections.abc import Sequence

from data.errors import DataError
from data.schema.dataset import Example
from data.schema.task import LETTERED_OPTIONS, Task

LETTERS = tuple(string.ascii_uppercase)


def with_letters(task: Task, splits: Sequence[list[Example]]) -> Task:
    """Rewrites the examples in place. If all have as many options, the letters become classes."""
    counts = {len(example.options) for examples in splits for example in examples}
    if max(counts) > len(LETTERS):
        raise DataError(f"{task.path}: a row has {max(counts)} options, too many to letter.")
    are_classes = len(counts) == 1
    for examples in splits:
        examples[:] = [_as_class(each) if are_classes else _as_options(each) for each in examples]
    if not are_classes:
        return task
    letters = LETTERS[: max(counts)]
    columns = tuple(map(_column, letters))
    lines, slot = _lines([f"{{{column}}}" for column in columns]), f"{{{LETTERED_OPTIONS}}}"
    labels = tuple((letter,) for letter in letters)
    formats = {
        name: each.model_copy(update={"input": each.input.replace(slot, lines), "labels": labels})
        for name, each in task.formats.items()
    }
    probed = [name for name in task.probe_replaces if name != LETTERED_OPTIONS]
    probed += columns if LETTERED_OPTIONS in task.probe_replaces else ()
    changes = {"options": None, "classes": letters, "lettered": columns, "formats": formats}
    return task.model_copy(update=changes | {"probe_replaces": tuple(probed)})


def _as_class(example: Example) -> Example:
    texts = dict(zip(map(_column, LETTERS), example.options, strict=False))
    return Example(example.fields | texts, example.answer, line=example.line)


def _as_options(example: Example) -> Example:
    fields = example.fields | {LETTERED_OPTIONS: _lines(example.options)}
    return dataclasses.replace(example, fields=fields, options=LETTERS[: len(example.options)])


def _column(letter: str) -> str:
    return f"option {letter}"


def _lines(options: Sequence[str]) -> str:
    return "\n".join(f"{letter}. {text}" for letter, text in zip(LETTERS, options, strict=False))
