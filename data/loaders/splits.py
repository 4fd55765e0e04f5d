"""Loads a task whose files hold one example a row."""

import collections
import functools
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from data.errors import DataError
from data.files.sources import DataDir
from data.loaders import columns, readers
from data.loaders.examples import Source, Split, read_examples
from data.loaders.locating import is_same_file, is_table, locate_files, locate_split
from data.loaders.user_data import UserData, file_of
from data.schema.dataset import Dataset, Example, digest_of, fewer_than_published
from data.schema.task import Task
from data.tables.reading import split_sheet
from data.tables.table import DataTable
from data.values import counted, is_blank, is_number, listing, places

_log = logging.getLogger("tare")


class Unlabelled(NamedTuple):
    dataset: Dataset
    table: DataTable
    spellings: tuple[str, ...]
    """Each class as the training file writes it."""
    train_files: list[Path]


def load_dataset(task: Task, data_dir: DataDir = None, own: UserData | None = None) -> Dataset:
    """For tasks whose files hold one example a row; `load_datasets` takes any task."""
    own = own or UserData()
    files = locate_files(task, data_dir)
    test = read_examples(task, _open(task, files.test, own))
    is_one_file = is_same_file(files.train[0], files.test[0])
    train = test if is_one_file else read_examples(task, _open(task, files.train, own))
    shortfall = files.shortfall or fewer_than_published(len(test.examples), task.size)
    _show_classes(task, train, own)
    return _dataset(task, train, test, shortfall)


def load_unlabelled(
    task: Task, data_dir: DataDir, own: UserData, shots: list[Example] | None = None
) -> Unlabelled:
    """The test rows need no labels, and come with their table. `shots` stand for a train file."""
    name = own.test or own.train
    assert name is not None
    train = Split(examples=shots or [])
    files = locate_split(task, task.train, data_dir) if task.train else []
    if files:
        train = read_examples(task, _open(task, files, own))
        _show_classes(task, train, own)
    table = own.table(name, [*(own.text_column or task.columns)])
    test = read_examples(task, _table_source(task, table, own, is_labelled=False))
    usual = {number: counts.most_common(1)[0][0] for number, counts in train.spellings.items()}
    spellings = [usual.get(number, name) for number, name in enumerate(task.classes or ())]
    if not own.train and all(map(is_number, spellings)):  # a built-in task's numbers tell nothing
        spellings = [words[0] for words in task.formats["default"].labels or ()]
    paths = [path for source in files if (path := file_of(source))]
    return Unlabelled(_dataset(task, train, test), table, tuple(spellings), paths)


def _open(task: Task, files: Sequence[str], own: UserData) -> Source:
    name = files[0]
    if len(files) == 1 and (is_table(task, name) or own.calls_a_table(name)):
        wanted = [*(own.text_column or task.columns), own.label_column or task.answer]
        return _table_source(task, own.table(name, wanted, task.reader), own, is_labelled=True)
    unit = "question" if task.reader in ("c3", "squad") else "line"
    return Source(name, Path(name).name, unit, readers.read_rows(task, [*map(Path, files)]), False)


def _table_source(task: Task, table: DataTable, own: UserData, is_labelled: bool) -> Source:
    name, chosen = table.file_name, _columns(task, table, own, is_labelled)
    if _is_given(table, own):
        shown = " and ".join(repr(table.names[chosen[field]]) for field in task.columns)
        label = f", labels in {table.names[chosen[task.answer]]!r}" if is_labelled else ""
        _log.info("%s: %s, text in %s%s", name, counted(len(table.rows), "row"), shown, label)
    numbered = functools.partial(zip, table.numbers, table.rows, strict=True)
    headers = [number for number, row in numbered() if is_labelled and table.is_header(row)]
    notes = [f"{name}: left out the column names in {places(table.unit, headers)}."] * bool(headers)
    stray = set(columns.stray(table)) - set(chosen.values())
    spilt = (number for number, row in numbered() if not all(is_blank(row[n]) for n in stray))
    if stray and (numbers := list(spilt)):
        notes.append(
            f"{name}: prompts leave out the cells in columns that have no name and are mostly "
            f"empty ({places(table.unit, numbers)})."
        )

    def is_example(row: Sequence[Any]) -> bool:
        is_gap = table.unit != "record" and all(map(is_blank, row))
        return not (is_labelled and (is_gap or table.is_header(row)))

    rows = (
        (number, {field: table.text(row[place]) for field, place in chosen.items()})
        for number, row in numbered()
        if is_example(row)
    )
    return Source(table.source, name, table.unit, rows, True, is_labelled, (*table.notes, *notes))


def _is_given(table: DataTable, own: UserData) -> bool:
    """By a flag, so that the task cannot know its columns."""
    return any(
        split_sheet(table.source)[0] == split_sheet(n or "")[0] for n in (own.train, own.test)
    )


def _columns(task: Task, table: DataTable, own: UserData, is_labelled: bool) -> dict[str, int]:
    """The column of each field. A file given by flag may have other usual names for them."""
    fields, may_infer = task.columns, _is_given(table, own)
    # Where flags replace one of a task's files, they say nothing of its other one.
    flags = own if may_infer or not (own.train or own.test) else UserData()
    remedy = "Rename it, or give --text-column" if may_infer else f"Correct it or {task.path.name}"
    if flags.text_column and len(flags.text_column) != len(fields):
        raise DataError(
            f"--text-column names {len(flags.text_column)} columns, but the prompt takes "
            f"{len(fields)}: {listing(fields)}. Give one for each."
        )
    text = [columns.named(table, name, remedy) for name in own.meant_for(table, flags.text_column)]
    if may_infer and not text and not all(map(table.find, fields)):
        text = columns.infer_text(table, columns.label_by_name(table))
        is_sure = is_labelled or table.is_headerless or columns.has_usual_names(table, text)
        if len(text) != len(fields) or not is_sure:
            text = []
    text = text or [columns.named(table, name, remedy) for name in fields]
    chosen = columns.paired(table, fields, text)
    for option in task.options or ():
        chosen[option] = columns.named(table, option, remedy)
    if not is_labelled:
        return chosen
    given = own.meant_for(table, [flags.label_column] if flags.label_column else [])
    if may_infer and not given and not table.find(task.answer):
        # A test file's column of another name is rarely the training file's labels.
        by_content = not task.is_inferred or table.is_headerless
        return chosen | {task.answer: columns.infer_label(table, text, by_content)}
    remedy = remedy.replace("--text-column", "--label-column")
    return chosen | {task.answer: columns.named(table, next(iter(given), task.answer), remedy)}


def _show_classes(task: Task, train: Split, own: UserData) -> None:
    """A stray row, such as a total, would otherwise become a class unseen."""
    classes = task.classes or ()
    counts = [train.spellings.get(n, collections.Counter()).total() for n in range(len(classes))]
    if not task.is_inferred or not train.examples:
        return
    shown = [f"{name!r} {count:,}" for name, count in zip(classes, counts, strict=True)]
    _log.info("Classes and their labelled rows: %s", listing(shown, 30))
    lone = [e for e in train.examples if counts[int(e.answer)] == 1]
    if lone and max(counts) > 2 and not own.labels:
        names = listing([repr(classes[int(example.answer)]) for example in lone])
        train.notes.append(
            f"{train.name}: each of these labels stands in one row only, yet makes a class: "
            f"{names} ({places(train.unit, [example.line for example in lone])})."
        )


def _dataset(task: Task, train: Split, test: Split, shortfall: str = "") -> Dataset:
    for name, format in task.formats.items():
        for column in format.constants:
            if len({example.fields[column] for example in train.examples + test.examples}) > 1:
                raise DataError(
                    f"{task.path}: the template of format {name} uses {{{column}}}, which differs "
                    "between rows. Move it into input."
                )
    return Dataset(
        task,
        train.examples,
        test.examples,
        digest_of(train.examples, test.examples),
        shortfall,
        notes=tuple(dict.fromkeys(train.notes + test.notes)),
        test_file=(test.name, test.unit),
    )
