"""From the tasks that a user names to their examples, whatever the layout of the files."""

import dataclasses
import logging
import os
from collections.abc import Iterable

from data.errors import DataError, MissingFilesError, warn_unused
from data.files.sources import DataDir, missing_files
from data.loaders import bigbench, documents, glm_files
from data.loaders.catalog import find_tasks
from data.loaders.locating import uses_data_folder
from data.loaders.splits import Unlabelled, load_dataset, load_unlabelled
from data.loaders.user_data import UserData
from data.loaders.user_task import inferred_task, overlaid_task
from data.schema.dataset import Dataset
from data.schema.task import Task

_log = logging.getLogger("tare")


def load_datasets(
    names: Iterable[str | os.PathLike[str]],
    data_dir: DataDir = None,
    *,
    own: UserData | None = None,
) -> list[Dataset]:
    """A group goes on, with a warning, while any of its members has its files.

    Without names, the user's own files make the task.
    """
    own = own or UserData()
    datasets: dict[str, Dataset] = {}
    every: list[Task] = []
    for tasks in [_own_tasks(name, own) for name in names] or [[inferred_task(own)]]:
        absent: list[MissingFilesError] = []
        every += tasks
        for task in tasks:
            try:
                loaded = _load(task, data_dir, own)
            except MissingFilesError as error:
                absent.append(error)
                continue
            finally:
                own.forget()
            for dataset in loaded:
                name = dataset.task.name
                if datasets.setdefault(name, dataset).task != dataset.task:
                    raise DataError(f"Two tasks are called {name}. Set name in {task.path}.")
        files = list(dict.fromkeys(name for error in absent for name in error.files))
        if len(absent) == len(tasks):
            raise absent[0] if len(tasks) == 1 else missing_files(files, task.path.parent, data_dir)
        if absent:
            _log.warning(
                "%s: running the %d of %d members whose files are present. Missing: %s.",
                *(tasks[0].group, len(tasks) - len(absent), len(tasks), ", ".join(files)),
            )
    _warn_of_unused_flags(every, data_dir, own)
    return list(datasets.values())


def load_for_prediction(
    name: str | os.PathLike[str] | None, format: str | None, data_dir: DataDir, own: UserData
) -> Unlabelled:
    """The task has one format, `default`. Its labelled rows, wherever they are, are for shots."""
    if name is None:
        task = inferred_task(own, labelled_test=False)
    else:
        task, *others = _own_tasks(name, dataclasses.replace(own, test=None))
        if others or not task.classes or task.reader == "bigbench":
            raise DataError(f"{os.fspath(name)} is not one task with classes, as predict needs.")
    chosen = task.format(
        format or (task.defaults.format if task.defaults.format in task.formats else "default")
    )
    shots_from = task.train or task.test if name or own.train else None
    known_as = task.known_as or task.formats["default"].labels
    changes = {"formats": {"default": chosen}, "train": shots_from, "known_as": known_as}
    task = task.model_copy(update=changes)
    loaded = load_unlabelled(task, data_dir, own)
    if own.label_column and not own.train:
        warn_unused("--label-column", "predict reads labels only from --train")
    _warn_of_unused_flags([task.model_copy(update={"test": None})], data_dir, own)
    return loaded


def _warn_of_unused_flags(tasks: Iterable[Task], data_dir: DataDir, own: UserData) -> None:
    own.warn_of_unused_flags()
    if data_dir and not any(map(uses_data_folder, tasks)):
        warn_unused("--data-dir", "every file was given by a flag, or lies beside its task file")


def _own_tasks(name: str | os.PathLike[str], own: UserData) -> list[Task]:
    tasks = find_tasks(name)
    if len(tasks) > 1 and (own.train or own.test):
        raise DataError(
            f"--train and --test replace one task's files, but {os.fspath(name)} is a group. Name "
            f"a member, such as {tasks[0].name}."
        )
    return [overlaid_task(task, own) for task in tasks]


def _load(task: Task, data_dir: DataDir, own: UserData) -> list[Dataset]:
    if task.glm:
        return glm_files.load(task, data_dir)
    if task.reader == "bigbench":
        return bigbench.load(task, data_dir)
    return [documents.load(task, data_dir) if task.documents else load_dataset(task, data_dir, own)]
