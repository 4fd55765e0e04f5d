"""Checks a file's rows, and turns them into a task's examples."""

import logging
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from data.errors import DataError
from data.loaders.options import Candidates, candidates_of, options_of, resolve_answers
from data.prompting.answers import why_unmatchable
from data.schema import labels, templates
from data.schema.dataset import Example, check_encodable
from data.schema.task import Task
from data.tables.annotations import has_fasttext_label
from data.values import Rows, cite_rows, counted, is_blank, listing, tidy, unwrap_single

_log = logging.getLogger("tare")


class RowSource(NamedTuple):
    """A file's rows, with what messages need in order to cite them."""

    path: str
    name: str
    unit: str
    rows: Rows
    is_table: bool
    """A user's table may have empty cells and stray spaces. A published file may not."""
    is_labelled: bool = True
    notes: tuple[str, ...] = ()


@dataclass
class Split:
    name: str = ""
    unit: str = ""
    examples: list[Example] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    spellings: dict[int, Counter[str]] = field(default_factory=dict)
    """How often the file uses each spelling, by class."""


def read_examples(task: Task, source: RowSource) -> Split:
    name, unit = source.name, source.unit
    split, reader = Split(name, unit), _RowReader(task, source)
    skipped: dict[str, list[int]] = defaultdict(list)
    for number, row in source.rows:
        where = f"{source.path}, {unit} {number}"
        fields, answers = reader.fields(row, where), reader.answers(row, where)
        texts = [fields[column] for column in reader.input_columns]
        has_input = not (texts and all(map(is_blank, texts)))
        if has_input and (answers or not source.is_labelled):
            if answers and answers[0].strip() == task.unlabelled:
                skipped[f"the label {task.unlabelled}"].append(number)
            else:
                split.examples.append(reader.example(fields, answers, row, number, where))
        elif source.is_table:
            skipped["no label" if has_input else "no text"].append(number)
        else:
            raise DataError(f"{where}: the input or answer is empty. Fill it in or remove the row.")
    outcome = "left out" if source.is_labelled else "kept without a prediction"
    split.notes = [
        f"{name}: {counted(len(numbers), 'row')} with {reason}, {outcome} "
        f"({cite_rows(unit, numbers)})."
        for reason, numbers in skipped.items()
    ]
    if not split.examples:
        causes = "".join(f" {note.partition(': ')[2]}" for note in split.notes)
        raise DataError(f"{source.path} has no examples for {task.name}.{causes} Check the file.")
    if reader.candidates:
        split.examples = resolve_answers(split.examples, reader.candidates, name, unit)
    split.spellings = reader.spellings
    split.notes[:0] = source.notes
    for counts in reader.spellings.values():
        if len(counts) > 1:
            _log.info("%s: %s count as one label", name, listing([*map(repr, counts)]))
    return split


def check_gold_answers(task: Task, split: Split) -> None:
    """Refuses rules under which a model that wrote the gold answers would mostly score nothing."""
    rules = task.generation
    if rules is None or task.has_published_rules:
        return
    faults = [(e, why_unmatchable(e.accepted or [str(e.answer)], rules)) for e in split.examples]
    failing = [(example, fault) for example, fault in faults if fault]
    if len(failing) > len(faults) / 2:
        example, fault = failing[0]
        raise DataError(
            f"{task.path}: {len(failing):,} of {len(faults):,} gold answers could never be "
            f"matched, such as {str(example.answer)[:60]!r} ({split.name}, {split.unit} "
            f"{example.line}). {fault}."
        )


class _RowReader:
    def __init__(self, task: Task, source: RowSource) -> None:
        default = task.formats["default"]
        self._task, self._source, self._columns = task, source, task.columns
        slots = [*templates.fields(default.input), *templates.fields(default.after)]
        self.input_columns = [name for name in slots if name in self._columns]
        self._should_tidy = source.is_table and not task.keeps_spaces
        self._class_of = labels.Matcher(task.classes or (), default.labels or (), task.known_as)
        self.spellings: dict[int, Counter[str]] = defaultdict(Counter)
        self.candidates: list[Candidates] = []
        """An entry for each row with options. Only the whole file shows what its answers mean."""

    def fields(self, row: dict[str, Any], where: str) -> dict[str, str]:
        texts = {column: self._text(row.get(column), column, where) for column in self._columns}
        if self._source.is_table and any(map(has_fasttext_label, texts.values())):
            raise DataError(
                f"{where}: the text holds a __label__ of fastText, which the prompt would show. "
                "Remove it, or give a .txt file in which every line has one, and no column names."
            )
        if self._should_tidy:
            return {column: str(tidy(text)) for column, text in texts.items()}
        return {c: text.strip() if c in self._task.strip else text for c, text in texts.items()}

    def answers(self, row: dict[str, Any], where: str) -> list[str]:
        """The row's non-blank answers. Only a generation task may have several."""
        if not self._source.is_labelled:
            return []
        given = row.get(self._task.answer)
        is_list = self._task.generation and isinstance(given, list)
        values: Any = given if is_list and given else [unwrap_single(given)]
        texts = [self._text(value, self._task.answer, where) for value in values]
        return [text for text in texts if not is_blank(text)]

    def example(
        self, fields: dict[str, str], answers: list[str], row: dict[str, Any], line: int, where: str
    ) -> Example:
        task, options = self._task, options_of(self._task, row, where)
        check_encodable([*fields.values(), *answers, *options], where)
        if not answers:
            return Example(fields, "", line=line)
        if options:
            self.candidates.append(candidates_of(task, answers[0], options, row, where))
            return Example(fields, "", options, line=line)
        if task.classes:
            return Example(fields, self._class_index(tidy(answers[0]), where), line=line)
        accepted = tuple(dict.fromkeys(t if task.greedy_match else t.strip() for t in answers))
        return Example(fields, accepted[0], accepted=accepted if accepted[1:] else (), line=line)

    def _text(self, value: Any, column: str, where: str) -> str:
        if value is None and self._source.is_table:
            return ""
        if not isinstance(value, str):
            found = "no text" if value is None else "a list or object, not text,"
            raise DataError(f"{where}: {found} under {column!r}. Correct it or remove the row.")
        return value

    def _class_index(self, label: str, where: str) -> int:
        if (number := self._class_of(label)) is None:
            raise DataError(
                f"{where}: the label {label[:60]!r} is not one of "
                f"{listing(self._task.classes or (), 20)[:300]}. Correct it, or list every label "
                "with --labels or under classes in a task file."
            )
        self.spellings[number][label] += 1
        return number
