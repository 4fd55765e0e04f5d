"""Finds tasks by name or path, and reads their YAML files."""

import collections
import difflib
import os
from pathlib import Path
from typing import Any

from data import limits
from data.errors import DataError
from data.files.yaml_files import read_yaml
from data.loaders import glm_files
from data.schema.task import (
    BUILT_IN_TASKS,
    FORMAT_VERSION,
    HARNESS_PREFIX,
    PLAIN_FORMAT,
    Task,
    TaskFile,
    validate,
)
from data.values import is_number

_MOST_GROUP_CHARACTERS = 10 * limits.TASK_CHARACTERS
_LOADER_KEYS = Task.model_fields.keys() - TaskFile.model_fields.keys()


def task_names() -> list[str]:
    """Lists the built-in tasks.

    Returns:
        The names in alphabetical order. A group such as `mmlu` is listed once, without its members.

    Examples:
        >>> import data
        >>> "sst2" in data.task_names()
        True
    """
    return sorted(path.stem for path in BUILT_IN_TASKS.glob("*.yaml"))


def find_tasks(name: str | os.PathLike[str]) -> list[Task]:
    """Returns the tasks that one of the names of `load_datasets` refers to."""
    name = os.fspath(name)
    group, _, member = name.partition("/")
    if name.lower().endswith((".yaml", ".yml")):
        return _read(Path(name).expanduser())
    if name.lower().endswith(".json"):
        return [_bigbench_file(Path(name).expanduser().absolute())]
    if group not in task_names():
        close = difflib.get_close_matches(name.lower(), task_names(), n=1)
        hint = f" Did you mean {close[0]}?" if close else ""
        raise DataError(
            f"Unknown task {name!r}.{hint} Give a .yaml file, {HARNESS_PREFIX}NAME for a task of "
            f"lm-evaluation-harness, or one of {', '.join(task_names())}."
        )
    tasks = _read(BUILT_IN_TASKS / f"{group}.yaml")
    chosen = [task for task in tasks if not member or name == task.name or member == task.category]
    parent = name.rpartition("/")[0]
    chosen += [
        task.model_copy(update={"name": name, "category": parent.partition("/")[2]})
        for task in tasks
        if task.reader == "bigbench" and task.name == parent
    ]
    if not chosen:
        raise DataError(f"Unknown task {name!r}; choose from {', '.join(t.name for t in tasks)}.")
    return chosen


def _bigbench_file(path: Path) -> Task:
    if not path.is_file():
        raise DataError(f"Cannot read {path}: there is no such file. Check the path.")
    name = path.parent.name if path.stem == "task" else path.stem
    content = {"name": name, "path": path, "test": path.name, "reader": "bigbench"}
    model = _read(BUILT_IN_TASKS / "bigbench-lite.yaml")[0]
    shared = model.model_dump(include={"benchmark", "shots_from", "defaults", "average"})
    return validate(Task, shared | content, path)


def _read(path: Path) -> list[Task]:
    content = read_yaml(path)
    if not isinstance(content, dict):
        raise DataError(f"{path} must hold keys and values; see docs/tasks.md.")
    if glm_files.is_glm_task(content):
        pile = _read(BUILT_IN_TASKS / "pile.yaml")[0].documents
        return [glm_files.read_task(content, path, pile.weights if pile else {})]
    if content.keys() & {"doc_to_text", "dataset_path", "aggregate_metric_list"}:
        raise DataError(f"{path} is a file for lm-evaluation-harness. Give {HARNESS_PREFIX}{path}.")
    version = content.pop("format_version", "1")
    if version != str(FORMAT_VERSION):
        raise DataError(
            f"{path} has format version {version}, but this tare reads {FORMAT_VERSION}. "
            "Upgrade tare."
        )
    _refuse_loader_keys(content, path)
    content = {"name": path.stem, "path": path.absolute(), **content}
    if "members" not in content:
        return [_task(content, path)]
    members = content.pop("members")
    if not members or not all(isinstance(m, dict) for m in _as_dict(members).values()):
        raise DataError(f"{path}: members must map each name to its keys, or to {{}}.")
    size = len(members) * len(repr(content))
    limits.check(path, size, _MOST_GROUP_CHARACTERS, "characters over all members", "Split it")
    group = {**content, "group": content["name"], "group_size": len(members)}
    group["group_description"] = content.get("description", "")
    tasks = [_task(_member(group, name, member), path) for name, member in members.items()]
    sizes = collections.Counter(task.category for task in tasks)
    return [task.model_copy(update={"category_size": sizes[task.category]}) for task in tasks]


def _refuse_loader_keys(content: dict[str, Any], path: Path) -> None:
    if reserved := _LOADER_KEYS & set(content):
        raise DataError(f"{path}: unknown key {reserved.pop()}; see docs/tasks.md.")


def _as_dict(value: Any) -> dict[str, Any]:
    """`value` if it is a mapping; otherwise a mapping that validation will refuse."""
    return value if isinstance(value, dict) else {"default": str(value)}


def _member(group: dict[str, Any], name: str, member: dict[str, Any]) -> dict[str, Any]:
    """Merges a member's keys into its group's."""
    _refuse_loader_keys(member, group["path"])
    content = {**group, **member, "name": f"{group['name']}/{name}"}
    if all(isinstance(each.get("defaults"), dict) for each in (group, member)):
        content["defaults"] = group["defaults"] | member["defaults"]
    formats = _as_dict(group.get("formats", {})) | _as_dict(member.get("formats", {}))
    if formats:
        words, keys = name.replace("_", " "), ["instruction"]
        content["formats"] = {k: _fill_member(f, keys, words) for k, f in formats.items()}
    return _fill_member(content, ["train", "test", "fallback"], name)


def _fill_member(content: Any, keys: list[str], name: str) -> Any:
    """Replaces `{member}` with `name` in the values of `keys`."""
    if not isinstance(content, dict):
        return content
    texts = [key for key in keys if isinstance(content.get(key), str)]
    return content | {key: content[key].replace("{member}", name) for key in texts}


def _task(content: dict[str, Any], path: Path) -> Task:
    """Validates a task, after each format has inherited the missing keys of `default`."""
    formats = content.get("formats", {"default": PLAIN_FORMAT})
    if isinstance(formats, dict) and all(isinstance(each, dict) for each in formats.values()):
        base = {"labels": content.get("classes"), **formats.get("default", {})}
        content = {**content, "formats": {name: base | keys for name, keys in formats.items()}}
    task = validate(Task, content, path)
    if task.classes and all(map(is_number, task.classes)) and "labels" not in formats["default"]:
        raise DataError(
            f"{path}: the classes are numbers, which mean nothing to a model. Give a word for each "
            "under formats.default.labels."
        )
    return task
