"""From a file's rows to a task's examples, checked."""

import collections
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from data.errors import DataError
from data.loaders.options import Readings, answered, options_of, readings_of
from data.schema import labels, templates
from data.schema.dataset import Example, check_encodable
from data.schema.task import Task
from data.values import Rows, counted, is_blank, listing, places, single, tidy


class Source(NamedTuple):
    path: str
    name: str
    unit: str
    rows: Rows
    is_table: bool
    """A user's table may have holes, and stray spaces. In a published layout a hole is damage."""
    is_labelled: bool = True
    notes: tuple[str, ...] = ()


@dataclass
class Split:
    name: str = ""
    unit: str = ""
    examples: list[Example] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    spellings: dict[int, collections.Counter[str]] = field(default_factory=dict)
    """How the file writes each class."""


def read_examples(task: Task, source: Source) -> Split:
    split, reader = Split(source.name, source.unit), _RowReader(task, source)
    gaps: dict[str, list[int]] = collections.defaultdict(list)
    for number, row in source.rows:
        place = f"{source.path}, {source.unit} {number}"
        fields, answers = reader.fields(row, place), reader.answers(row, place)
        has_input = not all(is_blank(fields[column]) for column in reader.input_columns)
        if has_input and (answers or not source.is_labelled):
            if answers and answers[0].strip() == task.unlabelled:
                gaps[f"the label {task.unlabelled}"].append(number)
            else:
                split.examples.append(reader.example(fields, answers, row, number, place))
        elif source.is_table:
            gaps["no label" if has_input else "no text"].append(number)
        else:
            raise DataError(f"{place}: the input or answer is empty. Fill it in or remove the row.")
    fate = "left out" if source.is_labelled else "kept without a prediction"
    split.notes = [
        f"{source.name}: {counted(len(numbers), 'row')} with {gap}, {fate} "
        f"({places(source.unit, numbers)})."
        for gap, numbers in gaps.items()
    ]
    if not split.examples:
        causes = "".join(f" {note.partition(': ')[2]}" for note in split.notes)
        raise DataError(f"{source.path} has no examples for {task.name}.{causes} Check the file.")
    if reader.readings:
        split.examples, notes = answered(split.examples, reader.readings, source.name, source.unit)
        split.notes += notes
    split.spellings = reader.spellings
    split.notes[:0] = source.notes
    split.notes += [
        f"{source.name}: {listing([*map(repr, counts)])} count as one label."
        for counts in reader.spellings.values()
        if len(counts) > 1
    ]
    return split


class _RowReader:
    def __init__(self, task: Task, source: Source) -> None:
        default = task.formats["default"]
        self._task, self._source, self._columns = task, source, task.columns
        self.input_columns = [*templates.fields(default.input), *templates.fields(default.after)]
        self._tidies = source.is_table and not task.keeps_spaces
        self._class_of = labels.Matcher(task.classes or (), default.labels or (), task.known_as)
        self.spellings: dict[int, collections.Counter[str]] = collections.defaultdict(
            collections.Counter
        )
        self.readings: list[Readings] = []
        """For each row with options, since only the whole file shows how its answers are meant."""

    def fields(self, row: dict[str, Any], place: str) -> dict[str, str]:
        texts = {column: self._text(row.get(column), column, place) for column in self._columns}
        if self._tidies:
            return {column: str(tidy(text)) for column, text in texts.items()}
        return {c: text.strip() if c in self._task.strip else text for c, text in texts.items()}

    def answers(self, row: dict[str, Any], place: str) -> list[str]:
        """Those that are not blank. Only a free answer may be a list."""
        if not self._source.is_labelled:
            return []
        given = row.get(self._task.answer)
        values = (
            given
            if self._task.generation and isinstance(given, list) and given
            else [single(given)]
        )
        texts = [self._text(value, self._task.answer, place) for value in values]
        return [text for text in texts if not is_blank(text)]

    def example(
        self, fields: dict[str, str], answers: list[str], row: dict[str, Any], line: int, place: str
    ) -> Example:
        task, options = self._task, options_of(self._task, row, place)
        check_encodable([*fields.values(), *answers, *options], place)
        if not answers:
            return Example(fields, "", line=line)
        if options:
            self.readings.append(readings_of(task, answers[0], options, place))
            return Example(fields, "", options, line=line)
        if task.classes:
            return Example(fields, self._class_number(tidy(answers[0]), place), line=line)
        accepted = tuple(dict.fromkeys(t if task.greedy_match else t.strip() for t in answers))
        return Example(fields, accepted[0], accepted=accepted * (len(accepted) > 1), line=line)

    def _text(self, value: Any, column: str, place: str) -> str:
        if value is None and self._source.is_table:
            return ""
        if not isinstance(value, str):
            found = "no text" if value is None else "a list or object, not text,"
            raise DataError(f"{place}: {found} under {column!r}. Correct it or remove the row.")
        return value

    def _class_number(self, label: str, place: str) -> int:
        if (number := self._class_of(label)) is None:
            raise DataError(
                f"{place}: the label {label[:60]!r} is not one of "
                f"{listing(self._task.classes or (), 20)[:300]}. Correct it, or list every label "
                "with --labels or under classes in a task file."
            )
        self.spellings[number][label] += 1
        return number
