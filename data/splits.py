"""Loads a task whose files hold one example a row."""

import logging
from collections.abc import Sequence
from pathlib import Path

from data import columns, readers
from data.dataset import Dataset, Example, digest_of, fewer_than_published
from data.errors import DataError
from data.examples import Source, Split, read_examples
from data.locating import is_same_file, is_table, locate_files, locate_split
from data.own import OwnData, file_of
from data.sources import DataDir
from data.tables.reading import split_sheet
from data.tables.table import Table
from data.task import Task
from data.values import is_blank, listing

_log = logging.getLogger("tare")


def load_dataset(task: Task, data_dir: DataDir = None, own: OwnData | None = None) -> Dataset:
    """For tasks whose files hold one example a row; `load_datasets` takes any task."""
    own = own or OwnData()
    files = locate_files(task, data_dir)
    source = _open(task, files.test, own)
    test = read_examples(task, source)
    is_one_file = is_same_file(files.train[0], files.test[0])
    train = test if is_one_file else read_examples(task, _open(task, files.train, own))
    shortfall = files.shortfall or fewer_than_published(len(test.examples), task.size)
    return _dataset(task, train, test, source, shortfall)


def load_unlabelled(
    task: Task, data_dir: DataDir, own: OwnData, shots: list[Example] | None = None
) -> tuple[Dataset, Table]:
    """The test rows need no labels, and come with their table. `shots` stand for a train file."""
    name = own.test or own.train
    assert name is not None
    train = Split(shots or [])
    if shots is None and task.train:
        train = read_examples(task, _open(task, locate_split(task, task.train, data_dir), own))
    table = own.table(name, [*(own.text_column or task.columns)])
    source = _table_source(task, table, own, is_labelled=False)
    return _dataset(task, train, read_examples(task, source), source), table


def _open(task: Task, files: Sequence[str], own: OwnData) -> Source:
    name = files[0]
    if len(files) == 1 and is_table(task, name):
        wanted = [*(own.text_column or task.columns), own.label_column or task.answer]
        return _table_source(task, own.table(name, wanted, task.reader), own, is_labelled=True)
    unit = "question" if task.reader in ("c3", "squad") else "line"
    return Source(name, Path(name).name, unit, readers.read_rows(task, [*map(Path, files)]), False)


def _table_source(task: Task, table: Table, own: OwnData, is_labelled: bool) -> Source:
    name = table.source if file_of(table.source) is None else Path(table.source).name
    chosen = _columns(task, table, own, is_labelled)
    if _is_given(table, own):
        shown = [repr(table.names[chosen[field]]) for field in task.columns]
        label = f", labels in {table.names[chosen[task.answer]]!r}" if is_labelled else ""
        _log.info("%s: %d rows, text in %s%s", name, len(table.rows), " and ".join(shown), label)
    rows = (
        (number, {field: table.text(row[place]) for field, place in chosen.items()})
        for number, row in zip(table.numbers, table.rows, strict=True)
        if not (is_labelled and table.unit != "record" and all(map(is_blank, row)))
    )
    return Source(table.source, name, table.unit, rows, True, is_labelled, table.notes)


def _is_given(table: Table, own: OwnData) -> bool:
    """By a flag, so that the task cannot know its columns."""
    return any(
        split_sheet(table.source)[0] == split_sheet(n or "")[0] for n in (own.train, own.test)
    )


def _columns(task: Task, table: Table, own: OwnData, is_labelled: bool) -> dict[str, int]:
    """The column of each field. A file given by flag may have other usual names for them."""
    fields, may_infer = task.columns, _is_given(table, own)
    remedy = "Rename it, or give --text-column" if may_infer else f"Correct it or {task.path.name}"
    names = list(own.text_column) if own.text_column and (may_infer or not own.test) else fields
    if len(names) != len(fields):
        raise DataError(
            f"--text-column names {len(names)} columns, but the prompt takes {len(fields)}: "
            f"{listing(fields)}. Give one for each."
        )
    text = []
    if may_infer and not own.text_column and not all(map(table.find, names)):
        text = columns.infer_text(table, columns.label_by_name(table))
        if len(text) != len(names) or not (is_labelled or columns.has_usual_names(table, text)):
            text = []
    text = text or [columns.named(table, name, remedy) for name in names]
    chosen = dict(zip(fields, text, strict=True))
    for option in task.options or ():
        chosen[option] = columns.named(table, option, remedy)
    if is_labelled:
        label = own.label_column if own.label_column and (may_infer or not own.test) else None
        if may_infer and not label and not table.find(task.answer):
            chosen[task.answer] = columns.infer_label(table, text)
        else:
            remedy = remedy.replace("--text-column", "--label-column")
            chosen[task.answer] = columns.named(table, label or task.answer, remedy)
    return chosen


def _dataset(task: Task, train: Split, test: Split, source: Source, shortfall: str = "") -> Dataset:
    for name, format in task.formats.items():
        for column in format.constants:
            if len({example.fields[column] for example in train.examples + test.examples}) > 1:
                raise DataError(
                    f"{task.path}: the template of format {name} uses {{{column}}}, which differs "
                    "between rows. Move it into input."
                )
    usual = {number: counts.most_common(1)[0][0] for number, counts in train.spellings.items()}
    return Dataset(
        task,
        train.examples,
        test.examples,
        digest_of(train.examples, test.examples),
        shortfall,
        notes=tuple(dict.fromkeys(train.notes + test.notes)),
        test_file=(source.name, source.unit),
        spellings=tuple(usual.get(n, name) for n, name in enumerate(task.classes or ())),
    )
