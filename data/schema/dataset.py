"""A task together with its training and test examples."""

import collections
import functools
import hashlib
import json
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from data.errors import DataError
from data.schema.task import Task
from data.values import cite_rows, folded

Ids = tuple[int, ...]


@dataclass(frozen=True, slots=True)
class Example:
    """One row. `answer` is the index of the class or option, or the text to generate."""

    fields: dict[str, str]
    answer: int | str
    options: tuple[str, ...] = ()
    credits: tuple[float, ...] = ()
    """The score for choosing each option."""
    accepted: tuple[str, ...] = ()
    """All the correct answers of a generation task, if there are several."""
    input_ids: Ids | None = None
    answer_ids: tuple[Ids, ...] | None = None
    """Token ids of the options or accepted answers. Only GLM-130B's files give token ids."""
    as_shot: tuple[str, str, str] | None = None
    """If a shot departs from the format: the text before its answer, the answer, and the rest."""
    line: int = field(default=0, compare=False)
    """Its line or row number, if its file has one example a row."""

    @property
    def question(self) -> tuple[object, ...]:
        """What two rows share if one repeats the other, whatever their case, spacing or answer."""
        return (*map(folded, [*self.fields.values(), *sorted(self.options)]), self.input_ids)


class Graded(NamedTuple):
    """The answer found in a generated text, and its scores by name. The first is its accuracy."""

    answer: str
    scores: dict[str, float]


@dataclass(frozen=True, eq=False)
class Dataset:
    """A task's examples. With no training file `train` is `test`, but no item is its own shot."""

    task: Task
    train: list[Example]
    test: list[Example]
    digest: str
    shortfall: str = ""
    """How the files fall short of the published set, if they do."""
    notes: tuple[str, ...] = ()
    source: Path | None = None
    """The file that documents are streamed from; they are not kept in `test`."""
    bytes: int = 0
    """The total size of the documents."""
    test_file: tuple[str, str] | None = None
    """The test file's name, and what `Example.line` counts in it, such as `line` or `row`."""
    grader: Callable[[int, str], Graded] | None = None
    """Grades the text generated for a test row, if the task has code of its own for that."""

    def cite_rows(self, rows: Sequence[int]) -> str:
        """Cites test rows for a message, as in ` (test.csv, line 4)`. It is empty if unknown."""
        if self.test_file is None:
            return ""
        name, unit = self.test_file
        return f" ({name}, {cite_rows(unit, [self.test[row].line for row in rows])})"

    @property
    def shares_rows(self) -> bool:
        return self.train is self.test

    @property
    def has_one_file(self) -> bool:
        """Whether shots and items come from the same rows, and a row may be only one of the two."""
        rule = self.task.shots_from
        evaluates_shots = rule == "others" or (rule == "first" and self.task.harness)
        return self.shares_rows and not evaluates_shots

    def class_counts(self, without: Collection[int] = ()) -> list[int]:
        """How many training rows each class has, apart from the rows `without`."""
        kept = (example for row, example in enumerate(self.train) if row not in without)
        counts = collections.Counter(example.answer for example in kept)
        return [counts[number] for number in range(len(self.task.classes or ()))]

    @functools.cached_property
    def chance(self) -> float:
        """The expected accuracy of guessing uniformly at random."""
        if self.task.classes:
            return 1 / len(self.task.classes)
        return fmean(fmean(example.credits or [0]) for example in self.test)


def fewer_than_published(count: int, published: int | None, unit: str = "items") -> str:
    is_short = published is not None and count < published
    return f"the files hold {count:,} of the {published:,} published {unit}" if is_short else ""


def digest_of(*splits: Sequence[Example]) -> str:
    digest = hashlib.sha256()
    for split in splits:
        digest.update(b"%d rows" % len(split))
        for e in split:
            texts = [*e.fields.values()], e.answer, e.options, e.credits, e.accepted
            digest.update(
                json.dumps([texts, e.input_ids, e.answer_ids, *(e.as_shot or ())]).encode()
            )
    return digest.hexdigest()


def check_encodable(texts: Sequence[str], where: str) -> None:
    try:
        "".join(texts).encode()
    except UnicodeEncodeError:
        raise DataError(f"{where}: half of a surrogate pair. Correct the \\u escape.") from None


def one_hot(answer: int, count: int) -> tuple[float, ...]:
    """The credits of `count` options, of which only `answer` is correct."""
    return tuple(float(option == answer) for option in range(count))
