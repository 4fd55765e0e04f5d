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
from data.schema.task import BUILT_IN_TASKS, FORMAT_VERSION, PLAIN_FORMAT, Task, validate
from data.values import is_number

_MOST_GROUP_CHARACTERS = 10 * limits.TASK_CHARACTERS
_LOADER_KEYS = {
    "path",
    "group",
    "group_description",
    "group_size",
    "category_size",
    "glm",
    "is_inferred",
    "known_as",
    "metric",
}


def task_names() -> list[str]:
    return sorted(path.stem for path in BUILT_IN_TASKS.glob("*.yaml"))


def find_tasks(name: str | os.PathLike[str]) -> list[Task]:
    """A built-in task, a group, one member (`lama/P19`) or category (`mmlu/stem`), or a file's.

    A file is one of tare's task files, one of GLM-130B's, or a BIG-bench `task.json`.
    """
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
            f"Unknown task {name!r}.{hint} Give a .yaml file or one of {', '.join(task_names())}."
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
    like = _read(BUILT_IN_TASKS / "bigbench-lite.yaml")[0]
    shared = like.model_dump(include={"benchmark", "shots_from", "defaults", "average"})
    return validate(shared | content, path)


def _read(path: Path) -> list[Task]:
    content = read_yaml(path)
    if not isinstance(content, dict):
        raise DataError(f"{path} must hold keys and values; see docs/tasks.md.")
    if glm_files.is_theirs(content):
        pile = _read(BUILT_IN_TASKS / "pile.yaml")[0].documents
        return [glm_files.task(content, path, pile.weights if pile else {})]
    version = content.pop("format_version", "1")
    if version != str(FORMAT_VERSION):
        raise DataError(
            f"{path} has format version {version}, but this tare reads {FORMAT_VERSION}. "
            "Upgrade tare."
        )
    if reserved := _LOADER_KEYS & set(content):
        raise DataError(f"{path}: unknown key {reserved.pop()}; see docs/tasks.md.")
    content = {"name": path.stem, "path": path.absolute(), **content}
    if "members" not in content:
        return [_with_formats(content, path)]
    members = content.pop("members")
    if not members or not all(isinstance(m, dict) for m in _as_dict(members).values()):
        raise DataError(f"{path}: members must map each name to its own keys, or to {{}}.")
    size = len(members) * len(repr(content))
    limits.check(path, size, _MOST_GROUP_CHARACTERS, "characters over all members", "Split it")
    group = {**content, "group": content["name"], "group_size": len(members)}
    group["group_description"] = content.get("description", "")
    tasks = [_with_formats(_member(group, name, own), path) for name, own in members.items()]
    sizes = collections.Counter(task.category for task in tasks)
    return [task.model_copy(update={"category_size": sizes[task.category]}) for task in tasks]


def _as_dict(value: Any) -> dict[str, Any]:
    """`value` if it is a mapping; otherwise a mapping that validation will refuse."""
    return value if isinstance(value, dict) else {"default": str(value)}


def _member(group: dict[str, Any], name: str, own: dict[str, Any]) -> dict[str, Any]:
    if reserved := _LOADER_KEYS & set(own):
        raise DataError(f"{group['path']}: unknown key {reserved.pop()}; see docs/tasks.md.")
    content = {**group, **own, "name": f"{group['name']}/{name}"}
    if all(isinstance(keys.get("defaults"), dict) for keys in (group, own)):
        content["defaults"] = group["defaults"] | own["defaults"]
    formats = _as_dict(group.get("formats", {})) | _as_dict(own.get("formats", {}))
    if formats:
        words = name.replace("_", " ")
        content["formats"] = {k: _named(f, ["instruction"], words) for k, f in formats.items()}
    return _named(content, ["train", "test", "fallback"], name)


def _named(content: Any, keys: list[str], name: str) -> Any:
    """With `name` for `{member}` in the values of `keys`."""
    if not isinstance(content, dict):
        return content
    texts = [key for key in keys if isinstance(content.get(key), str)]
    return content | {key: content[key].replace("{member}", name) for key in texts}


def _with_formats(content: dict[str, Any], path: Path) -> Task:
    """Each format takes what it leaves out from the default one."""
    formats = content.get("formats", {"default": PLAIN_FORMAT})
    if isinstance(formats, dict) and all(isinstance(each, dict) for each in formats.values()):
        base = {"labels": content.get("classes"), **formats.get("default", {})}
        content = {**content, "formats": {name: base | own for name, own in formats.items()}}
    task = validate(content, path)
    if task.classes and all(map(is_number, task.classes)) and "labels" not in formats["default"]:
        raise DataError(
            f"{path}: the classes are numbers, which mean nothing to a model. Give a word for each "
            "under formats.default.labels."
        )
    return task
