"""Finds the files that a task reads, and decides which of them are ordinary tables."""

from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from data.errors import DataError, MissingFilesError
from data.files import sources, tfds
from data.files.sources import DataDir
from data.loaders.readers import READERS
from data.schema.task import Task
from data.tables.reading import file_of, format_of, split_sheet


class TaskFiles(NamedTuple):
    """The paths of all the files that each split needs."""

    train: list[str]
    test: list[str]
    shortfall: str
    """A warning if the fallback replaced the test file, and otherwise empty."""


def locate_files(task: Task, data_dir: DataDir) -> TaskFiles:
    test = task.test or task.train
    if test is None:
        raise DataError(f"{task.path} names no test file. Add the key test, or give --test.")

    def locate(test: str, shortfall: str = "") -> TaskFiles:
        splits = _files_of(task, task.train or test), _files_of(task, test)
        paths = _paths([*splits[0], *splits[1]], task, data_dir)  # one error lists all missing
        train_paths, test_paths = ([paths[name] for name in split] for split in splits)
        return TaskFiles(train_paths, test_paths, shortfall)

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
    """Maps each name to its local path, keeping any `#sheet` at its end."""
    files = {name: split_sheet(name)[0] for name in names if not name.startswith(tfds.PREFIX)}
    found = sources.locate([*dict.fromkeys(files.values())], task.path.parent, data_dir)
    paths = {name: f"{found[file]}{name.removeprefix(file)}" for name, file in files.items()}
    return {name: paths.get(name, name) for name in names}


def _files_of(task: Task, name: str) -> list[str]:
    if is_table(task, name):
        return [name]
    return [name, *map(str, READERS[task.reader].companions(PurePosixPath(name)))]


def is_table(task: Task, name: str) -> bool:
    """Whether to read the file as an ordinary table, instead of with the task's own reader.

    A user's CSV or JSON file counts as a table only if the task's reader expects plain text.
    """
    format = format_of(name)
    if task.reader not in READERS or format in ("xlsx", "parquet", "tfds"):
        return True
    from_flag = Path(name).is_absolute() and not name.lower().endswith((".txt", ".query.csv"))
    return READERS[task.reader].is_plain_text and from_flag and format is not None


def is_same_file(first: str, second: str) -> bool:
    one, other = file_of(first), file_of(second)
    if one is None or other is None:
        return first == second
    return one.samefile(other) and split_sheet(first)[1] == split_sheet(second)[1]
