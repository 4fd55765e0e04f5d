"""A task's examples, read and checked."""

import functools
import hashlib
import json
import os
from dataclasses import dataclass
from pathlib import Path

from data import readers, sources, templates
from data.errors import DataError
from data.task import Task


@dataclass(frozen=True)
class Example:
    """`answer` is the class's number, or the text of a free answer."""

    fields: dict[str, str]
    answer: int | str


@dataclass(frozen=True, eq=False)
class Dataset:
    """Without a training file, `train` is `test`, and a cell's shots are not evaluated."""

    task: Task
    train: list[Example]
    test: list[Example]
    digest: str

    @property
    def shares_rows(self) -> bool:
        return self.train is self.test

    @functools.cached_property
    def repeated_rows(self) -> frozenset[int]:
        """The test rows whose input also stands in a separate training file."""
        known = set() if self.shares_rows else {tuple(e.fields.values()) for e in self.train}
        return frozenset(n for n, e in enumerate(self.test) if tuple(e.fields.values()) in known)


def load_dataset(task: Task, data_dir: str | os.PathLike[str] | None = None) -> Dataset:
    train_files = readers.files_of(task, task.train or task.test)
    test_files = readers.files_of(task, task.test)
    paths = sources.locate(
        list(dict.fromkeys(train_files + test_files)),
        task.path.parent,
        None if data_dir is None else Path(data_dir).expanduser(),
    )
    test = _examples(task, [paths[name] for name in test_files])
    one_file = paths[train_files[0]].samefile(paths[test_files[0]])
    train = test if one_file else _examples(task, [paths[name] for name in train_files])
    for name, format in task.formats.items():
        for column in format.constants:
            if len({example.fields[column] for example in train + test}) > 1:
                raise DataError(
                    f"{task.path}: the template of format {name} uses {{{column}}}, which differs "
                    "between rows. Move it into input."
                )
    content = json.dumps([[(e.fields, e.answer) for e in split] for split in (train, test)])
    return Dataset(task, train, test, hashlib.sha256(content.encode()).hexdigest())


def _examples(task: Task, paths: list[Path]) -> list[Example]:
    columns = task.columns
    input_columns = templates.fields(task.formats["default"].input)
    examples = []
    for line, row in readers.read_rows(task, paths):
        place = f"{paths[0]}, line {line}"
        if absent := [column for column in (*columns, task.answer) if column not in row]:
            raise DataError(f"{place}: no text under {absent[0]!r}. Fill it in or remove the row.")
        fields = {c: row[c].strip() if c in task.strip else row[c] for c in columns}
        if not row[task.answer].strip() or not any(fields[c].strip() for c in input_columns):
            raise DataError(f"{place}: the input or answer is empty. Fill it in or remove the row.")
        try:
            "".join([*fields.values(), row[task.answer]]).encode()
        except UnicodeEncodeError:
            raise DataError(f"{place}: half of a surrogate pair. Correct the \\u escape.") from None
        examples.append(Example(fields, _answer(task, row[task.answer].strip(), place)))
    if not examples:
        raise DataError(f"{paths[0]} has no examples for {task.name}. Check the file.")
    return examples


def _answer(task: Task, value: str, place: str) -> int | str:
    if task.classes is None:
        return value
    if value in task.classes:
        return task.classes.index(value)
    alike = [n for n, name in enumerate(task.classes) if name.casefold() == value.casefold()]
    if len(alike) != 1:
        raise DataError(
            f"{place}: the label {value[:60]!r} is not one of {', '.join(task.classes)}. "
            f"Correct it, or classes in {task.path.name}."
        )
    return alike[0]
