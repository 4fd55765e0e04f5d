"""Loads the tasks that a user names, with the loader that fits the files of each."""

import dataclasses
import itertools
import logging
import os
from collections.abc import Iterable, Iterator

from data.errors import DataError, MissingFilesError, warn_unused
from data.files.sources import DataDir, missing_files
from data.loaders import bigbench, documents, glm_files
from data.loaders.catalog import find_tasks
from data.loaders.locating import uses_data_folder
from data.loaders.splits import Unlabelled, load_dataset, load_unlabelled
from data.loaders.user_data import UserData
from data.loaders.user_task import apply_flags, inferred_task
from data.schema.dataset import Dataset
from data.schema.task import HARNESS_PREFIX, Task

_log = logging.getLogger("tare")


def load_datasets(
    names: Iterable[str | os.PathLike[str]], data_dir: DataDir = None
) -> list[Dataset]:
    """Loads tasks with their training and test examples.

    Args:
        names: each is a built-in task (`sst2`), a group (`mmlu`), a group's member (`lama/P19`) or
            category (`mmlu/stem`), the path of a task file of tare, GLM-130B or BIG-bench, or a
            task of lm-evaluation-harness (`harness:piqa`).
        data_dir: the folder that holds the data files. The default is `TARE_DATA_DIR`; without
            that, the built-in tasks' files are downloaded to the cache.

    Returns:
        A data set for each task or member of a group, with the attributes `task`, `train` and
        `test`. Members whose files are missing are skipped with a warning, unless all are.

    Raises:
        DataError: if a name is unknown, or a file is missing or malformed.

    Examples:
        >>> import data
        >>> (demo,) = data.load_datasets(["demo"])
        >>> len(demo.train), len(demo.test), demo.task.classes
        (72, 120, ('Politics', 'Sports', 'Business', 'Science'))
    """
    return load_with_flags(names, data_dir, UserData())


def load_with_flags(
    names: Iterable[str | os.PathLike[str]], data_dir: DataDir, user_data: UserData
) -> list[Dataset]:
    """The user's files and flags override the named tasks'. Without names, a task is inferred."""
    given = [os.fspath(name) for name in names]
    own = {name: _tasks_with_flags(name, user_data) for name in given if not _is_harness(name)}
    groups = own if given else {"": [inferred_task(user_data)]}
    datasets: dict[str, Dataset] = {}
    for name in given or groups:
        if _is_harness(name):
            loaded = _load_from_harness(name, user_data)
        else:
            loaded = list(_load_group(groups[name], data_dir, user_data))
        for dataset in loaded:
            task = dataset.task
            if datasets.setdefault(task.name, dataset).task != task:
                raise DataError(
                    f"Two tasks are called {task.name}. Leave one out, or rename it in {task.path}."
                )
    _warn_of_unused_flags(itertools.chain(*groups.values()), data_dir, user_data)
    return list(datasets.values())


def load_for_prediction(
    name: str | os.PathLike[str] | None, format: str | None, data_dir: DataDir, user_data: UserData
) -> Unlabelled:
    """Loads the rows to label. The task keeps one format, and its labelled rows supply shots."""
    if name is None:
        task = inferred_task(user_data, labelled_test=False)
    else:
        task, *others = _tasks_with_flags(name, dataclasses.replace(user_data, test=None))
        if others or not task.classes or task.reader == "bigbench":
            raise DataError(f"{os.fspath(name)} is not one task with classes, as predict needs.")
    default = task.defaults.format if task.defaults.format in task.formats else "default"
    chosen = task.format(format or default)
    shot_file = task.train or task.test if name or user_data.train else None
    known_as = task.known_as or task.formats["default"].labels
    changes = {"formats": {"default": chosen}, "train": shot_file, "known_as": known_as}
    task = task.model_copy(update=changes)
    loaded = load_unlabelled(task, data_dir, user_data)
    if user_data.label_column and not user_data.train:
        warn_unused("--label-column", "predict reads labels only from --train")
    _warn_of_unused_flags([task.model_copy(update={"test": None})], data_dir, user_data)
    return loaded


def _warn_of_unused_flags(tasks: Iterable[Task], data_dir: DataDir, user_data: UserData) -> None:
    user_data.warn_of_unused_flags()
    if data_dir and not any(map(uses_data_folder, tasks)):
        warn_unused("--data-dir", "every file was given by a flag, or lies beside its task file")


def _tasks_with_flags(name: str | os.PathLike[str], user_data: UserData) -> list[Task]:
    if _is_harness(name):
        raise DataError(f"{name} can be evaluated, but not used to label rows. Give a task file.")
    tasks = find_tasks(name)
    if len(tasks) > 1 and user_data.files:
        raise DataError(
            f"--train and --test replace one task's files, but {os.fspath(name)} is a group. Name "
            f"a member, such as {tasks[0].name}."
        )
    return [apply_flags(task, user_data) for task in tasks]


def _is_harness(name: str | os.PathLike[str]) -> bool:
    return os.fspath(name).startswith(HARNESS_PREFIX)


def _load_from_harness(name: str, user_data: UserData) -> list[Dataset]:
    try:
        from data.loaders.harness.loading import load  # imported late: the harness loads slowly
    except ImportError as error:
        raise DataError(
            f"{name} needs lm-evaluation-harness, which is missing or too old ({error}). Install "
            "the extra `harness`, which needs no PyTorch: in tare's folder, run "
            "pip install -e '.[harness]'."
        ) from error
    return load(name, user_data)


def _load_group(tasks: list[Task], data_dir: DataDir, user_data: UserData) -> Iterator[Dataset]:
    absent: list[MissingFilesError] = []
    for task in tasks:
        try:
            if task.glm:
                yield from glm_files.load(task, data_dir)
            elif task.reader == "bigbench":
                yield from bigbench.load(task, data_dir)
            elif task.documents:
                yield documents.load(task, data_dir)
            else:
                yield load_dataset(task, data_dir, user_data)
        except MissingFilesError as error:
            absent.append(error)
        finally:
            user_data.clear_cache()
    files = list(dict.fromkeys(name for error in absent for name in error.files))
    if len(absent) == len(tasks):
        raise absent[0] if len(tasks) == 1 else missing_files(files, task.path.parent, data_dir)
    if absent:
        _log.warning(
            "%s: running the %d of %d members whose files are present. Missing: %s.",
            *(task.group, len(tasks) - len(absent), len(tasks), ", ".join(files)),
        )
