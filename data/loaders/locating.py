"""Which files a task reads, and whether each is a table or has a layout of its own."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from data.errors import DataError, MissingFilesError
from data.files import sources, tfds
from data.files.sources import DataDir
from data.loaders import readers
from data.loaders.user_data import file_of
from data.schema.task import Task
from data.tables.reading import format_of, split_sheet

_PLAIN_LINES = ("label-first", "mit-slots", "atis-slots")


class Located(NamedTuple):
    """Every file that each split takes."""

    train: list[str]
    test: list[str]
    shortfall: str
    """What to say if the test file is the fallback."""


def locate_files(task: Task, data_dir: DataDir) -> Located:
    test = task.test or task.train
    if test is None:
        raise DataError(f"{task.path} names no test file. Add the key test, or give --test.")

    def locate(test: str, shortfall: str = "") -> Located:
        names = [task.train or test, test]
        paths = _paths([name for own in names for name in _files_of(task, own)], task, data_dir)
        first, second = ([paths[name] for name in _files_of(task, own)] for own in names)
        return Located(first, second, shortfall)

    try:
        return locate(test)
    except MissingFilesError as error:
        if task.fallback is None:
            raise
        try:
            return locate(task.fallback, f"{test} is missing, so {task.fallback} was read instead")
        except MissingFilesError:
            raise error from None


def locate_split(task: Task, name: str, data_dir: DataDir) -> list[str]:
    return list(_paths(_files_of(task, name), task, data_dir).values())


def uses_data_folder(task: Task) -> bool:
    """Whether one of the task's files is looked for in `--data-dir`."""
    paths = (file_of(name) for name in (task.train, task.test) if name)
    return bool(task.glm) or any(path and not (task.path.parent / path).exists() for path in paths)


def _paths(names: Sequence[str], task: Task, data_dir: DataDir) -> dict[str, str]:
    """A sheet's name stays behind its file's."""
    files = {name: split_sheet(name)[0] for name in names if not name.startswith(tfds.PREFIX)}
    found = sources.locate([*dict.fromkeys(files.values())], task.path.parent, data_dir)
    return {n: str(found[files[n]]) + n[len(files[n]) :] if n in files else n for n in names}


def _files_of(task: Task, name: str) -> list[str]:
    return [name] if is_table(task, name) else readers.files_of(task, name)


def is_table(task: Task, name: str) -> bool:
    """A table may replace a file that has a layout of its own, unless that looks like a table."""
    format = format_of(name)
    if task.reader in (None, "csv", "jsonl") or format in ("xlsx", "parquet", "tfds"):
        return True
    is_users = Path(name).is_absolute() and not name.lower().endswith((".txt", ".query.csv"))
    return task.reader in _PLAIN_LINES and is_users and format is not None


def is_same_file(first: str, second: str) -> bool:
    one, other = file_of(first), file_of(second)
    if one is None or other is None:
        return first == second
    return one.samefile(other) and split_sheet(first)[1] == split_sheet(second)[1]
