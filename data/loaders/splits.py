"""Loads a task whose files hold one example a row."""

import collections
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from data.errors import DataError
from data.files.sources import DataDir
from data.loaders import columns
from data.loaders.examples import RowSource, Split, check_gold_answers, read_examples
from data.loaders.lettering import with_letters
from data.loaders.locating import is_same_file, is_table, locate_files, locate_split
from data.loaders.nested import with_nested_columns
from data.loaders.readers import READERS
from data.loaders.user_data import UserData
from data.schema.dataset import Dataset, Example, digest_of, fewer_than_published
from data.schema.task import Task
from data.tables import annotations
from data.tables.reading import file_of, split_sheet
from data.tables.table import DataTable
from data.values import cite_rows, counted, is_blank, is_number, listing

_log = logging.getLogger("tare")


class Unlabelled(NamedTuple):
    """The rows that `predict` labels, with the table that they came from."""

    dataset: Dataset
    table: DataTable
    spellings: tuple[str, ...]
    """Each class as the training file writes it."""
    train_files: list[Path]


def load_dataset(task: Task, data_dir: DataDir, user_data: UserData) -> Dataset:
    files = locate_files(task, data_dir)
    test = read_examples(task, _row_source(task, files.test, user_data))
    check_gold_answers(task, test)
    is_one_file = is_same_file(files.train[0], files.test[0])
    train = test if is_one_file else read_examples(task, _row_source(task, files.train, user_data))
    shortfall = files.shortfall or fewer_than_published(len(test.examples), task.size)
    _report_classes(task, train, user_data)
    if task.shows_letters:
        task = with_letters(
            task, [test.examples] if is_one_file else [train.examples, test.examples]
        )
    return _dataset(task, train, test, shortfall)


def load_unlabelled(
    task: Task, data_dir: DataDir, user_data: UserData, shots: list[Example] | None = None
) -> Unlabelled:
    """Loads test rows that need no labels. `shots` replace a training file."""
    name = user_data.test or user_data.train
    assert name is not None
    train = Split(examples=shots or [])
    files = [name] if user_data.in_memory else []
    if task.train and not files:
        files = locate_split(task, task.train, data_dir)
    if files:
        train = read_examples(task, _row_source(task, files, user_data))
        _report_classes(task, train, user_data)
    table = user_data.table(name, [*(user_data.text_column or task.columns)])
    test = read_examples(task, _table_source(task, table, user_data, is_labelled=False))
    commonest = {number: counts.most_common(1)[0][0] for number, counts in train.spellings.items()}
    spellings = [commonest.get(number, name) for number, name in enumerate(task.classes or ())]
    if not user_data.train and all(map(is_number, spellings)):  # bare numbers would say nothing
        spellings = [words[0] for words in task.formats["default"].labels or ()]
    paths = [path for source in files if (path := file_of(source))]
    return Unlabelled(_dataset(task, train, test), table, tuple(spellings), paths)


def _row_source(task: Task, files: Sequence[str], user_data: UserData) -> RowSource:
    name = files[0]
    if len(files) == 1 and (is_table(task, name) or user_data.is_declared_table(name)):
        wanted = [*(user_data.text_column or task.columns), user_data.label_column or task.answer]
        return _table_source(task, user_data.table(name, wanted, task.reader), user_data)
    reader = READERS[task.reader]
    rows = reader.read(task, *map(Path, files))
    return RowSource(name, Path(name).name, reader.unit, rows, is_table=False)


def _table_source(
    task: Task, table: DataTable, user_data: UserData, is_labelled: bool = True
) -> RowSource:
    named = [*task.columns, task.answer, *_option_columns(task)]
    table = with_nested_columns(table, named, task.blank)
    name, chosen = table.file_name, _columns(task, table, user_data, is_labelled)
    if _is_from_flag(table, user_data):
        shown = " and ".join(repr(table.names[chosen[field]]) for field in task.columns)
        label = f", labels in {table.names[chosen[task.answer]]!r}" if is_labelled else ""
        _log.info("%s: %s, text in %s%s", name, counted(len(table.rows), "row"), shown, label)
    notes = list(table.notes)
    if is_labelled and (unaccepted := annotations.unaccepted_rows(table, chosen[task.answer])):
        table = table.without_rows(unaccepted)
        notes.append(
            f"{name}: {counted(len(unaccepted), 'row')} whose answer is not 'accept', left out "
            f"({cite_rows(table.unit, sorted(unaccepted))})."
        )
    stray = set(columns.stray_columns(table)) - set(chosen.values())
    if stray and (numbers := table.numbers_where(lambda r: not all(is_blank(r[n]) for n in stray))):
        notes.append(
            f"{name}: prompts leave out the cells in columns that have no name and are mostly "
            f"empty ({cite_rows(table.unit, numbers)})."
        )

    def is_example(row: Sequence[Any]) -> bool:
        is_gap = table.unit != "record" and all(map(is_blank, row))
        return not (is_labelled and (is_gap or table.repeats_header(row)))

    rows = (
        (number, {field: table.text(row[column]) for field, column in chosen.items()})
        for number, row in zip(table.numbers, table.rows, strict=True)
        if is_example(row)
    )
    return RowSource(table.source, name, table.unit, rows, True, is_labelled, tuple(notes))


def _option_columns(task: Task) -> list[str]:
    return [*(task.options or ()), *filter(None, [task.option_names])]


def _is_from_flag(table: DataTable, user_data: UserData) -> bool:
    """Whether the table came from --train or --test, so that the task cannot know its columns."""
    return split_sheet(table.source)[0] in [split_sheet(name)[0] for name in user_data.files]


def _columns(
    task: Task, table: DataTable, user_data: UserData, is_labelled: bool
) -> dict[str, int]:
    """Maps each field to its column. In a file given by a flag, columns may be inferred."""
    fields, may_infer = task.columns, _is_from_flag(table, user_data)
    # If a flag replaces one of a task's files, the column flags do not apply to the other.
    flags = user_data if may_infer or not user_data.files else UserData()
    remedy = "Rename it, or give --text-column" if may_infer else f"Correct it or {task.path.name}"
    if flags.text_column and len(flags.text_column) != len(fields):
        raise DataError(
            f"--text-column names {len(flags.text_column)} columns, but the prompt takes "
            f"{len(fields)}: {listing(fields)}. Give one for each."
        )
    text = columns.find_named(table, user_data.columns_for(table, flags.text_column), remedy)
    if may_infer and not text and not all(map(table.find, fields)):
        text = columns.infer_text(table, columns.label_by_name(table))
        is_sure = is_labelled or table.is_headerless or columns.has_common_names(table, text)
        if len(text) != len(fields) or not is_sure:
            text = []
    text, options = text or columns.find_named(table, fields, remedy), _option_columns(task)
    chosen = columns.assign_fields(table, fields, text)
    chosen |= zip(options, columns.find_named(table, options, remedy), strict=True)
    if not is_labelled:
        return chosen
    given = user_data.columns_for(table, flags.label_columns)
    if may_infer and not given and not table.find(task.answer):
        # If the task was inferred from --train, guess labels by content only in a headerless file.
        by_content = not task.is_inferred or table.is_headerless
        return chosen | {task.answer: columns.infer_label(table, text, by_content)}
    remedy = remedy.replace("--text-column", "--label-column")
    return chosen | {task.answer: columns.find_named(table, given or [task.answer], remedy)[0]}


def _report_classes(task: Task, train: Split, user_data: UserData) -> None:
    """Logs inferred classes, so that a stray row, such as a total, cannot become one unnoticed."""
    classes = task.classes or ()
    counts = [train.spellings.get(n, collections.Counter()).total() for n in range(len(classes))]
    if not task.is_inferred or not train.examples:
        return
    shown = [f"{name!r} {count:,}" for name, count in zip(classes, counts, strict=True)]
    _log.info("Classes and their labelled rows: %s", listing(shown, 30))
    lone = [e for e in train.examples if counts[int(e.answer)] == 1]
    if lone and max(counts) > 2 and not user_data.labels:
        names = listing([repr(classes[int(example.answer)]) for example in lone])
        train.notes.append(
            f"{train.name}: these labels occur only once, but each counts as a class: "
            f"{names} ({cite_rows(train.unit, [example.line for example in lone])})."
        )


def _dataset(task: Task, train: Split, test: Split, shortfall: str = "") -> Dataset:
    for name, format in task.formats.items():
        for column in format.constants:
            if len({example.fields[column] for example in train.examples + test.examples}) > 1:
                raise DataError(
                    f"{task.path}: the template of format {name} uses {{{column}}}, which differs "
                    "between rows. Move it into input."
                )
    digest = digest_of(train.examples, test.examples)
    notes, file = tuple(dict.fromkeys(train.notes + test.notes)), (test.name, test.unit)
    return Dataset(task, train.examples, test.examples, digest, shortfall, notes, test_file=file)
