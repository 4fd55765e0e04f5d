"""Finds tasks by name or path, and reads their YAML files."""

import difflib
import os
from pathlib import Path
from typing import Any

import pydantic
import yaml

from data.errors import DataError
from data.task import FORMAT_VERSION, Task
from data.text import read_text

_BUILT_IN = Path(__file__).parent / "tasks"
_LOADER_KEYS = {"path", "group", "group_size"}
_PLAIN_CAUSES = {
    "extra_forbidden": "unknown key",
    "missing": "this key is required",
    "string_pattern_mismatch": "it must not be empty",
    "tuple_type": "it must be a list, such as [a, b]",
}


def task_names() -> list[str]:
    return sorted(path.stem for path in _BUILT_IN.glob("*.yaml"))


def find_tasks(name: str | os.PathLike[str]) -> list[Task]:
    """A built-in task, all members of a group, one member (`lama/P19`) or a YAML file's tasks."""
    name = os.fspath(name)
    group, _, member = name.partition("/")
    if name.lower().endswith((".yaml", ".yml")):
        return _read(Path(name).expanduser())
    if group not in task_names():
        close = difflib.get_close_matches(name.lower(), task_names(), n=1)
        hint = f" Did you mean {close[0]}?" if close else ""
        raise DataError(
            f"Unknown task {name!r}.{hint} Give a .yaml file or one of {', '.join(task_names())}."
        )
    tasks = _read(_BUILT_IN / f"{group}.yaml")
    chosen = [task for task in tasks if not member or task.name == name]
    if not chosen:
        raise DataError(f"Unknown task {name!r}; choose from {', '.join(t.name for t in tasks)}.")
    return chosen


class _TextLoader(yaml.BaseLoader):
    """Keeps `no`, `007` and `None` as typed, and refuses what would silently change a file."""

    def compose_node(self, parent: Any, index: Any) -> Any:
        if self.check_event(yaml.AliasEvent):
            mark = self.peek_event().start_mark
            raise yaml.MarkedYAMLError(problem="aliases are not supported", problem_mark=mark)
        return super().compose_node(parent, index)

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                problem = f"the key {key.value} stands twice"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


def _read(path: Path) -> list[Task]:
    try:
        content = yaml.load(read_text(path), _TextLoader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise DataError(
            f"{path}{line}: {error.problem}. Correct the YAML; text with braces needs quotes."
        ) from None
    except (yaml.YAMLError, RecursionError):
        raise DataError(f"{path} is not readable as YAML. Save it as plain text.") from None
    if not isinstance(content, dict):
        raise DataError(f"{path} must hold keys and values; see docs/tasks.md.")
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
        return [_validate(content, path)]
    members = content.pop("members")
    if not members or not all(isinstance(m, dict) for m in _as_dict(members).values()):
        raise DataError(f"{path}: members must map each name to its own keys, or to {{}}.")
    group = {**content, "group": content["name"], "group_size": len(members)}
    return [_validate(_member(group, name, own), path) for name, own in members.items()]


def _as_dict(value: Any) -> dict[str, Any]:
    """`value` if it is a mapping; otherwise a mapping that validation will refuse."""
    return value if isinstance(value, dict) else {"default": str(value)}


def _member(group: dict[str, Any], name: str, own: dict[str, Any]) -> dict[str, Any]:
    formats = _as_dict(group.get("formats", {})) | _as_dict(own.get("formats", {}))
    content = {**group, **own, "name": f"{group['name']}/{name}", "formats": formats}
    files = [key for key in ("train", "test") if isinstance(content.get(key), str)]
    return content | {key: content[key].replace("{member}", name) for key in files}


def _validate(content: dict[str, Any], path: Path) -> Task:
    formats = content.get("formats")
    if isinstance(formats, dict) and all(isinstance(each, dict) for each in formats.values()):
        base = {"labels": content.get("classes"), **formats.get("default", {})}
        content = {**content, "formats": {name: base | own for name, own in formats.items()}}
    try:
        return Task.model_validate(content)
    except pydantic.ValidationError as error:
        # A misspelt key also shows as a missing one; the misspelling is the cause.
        first = min(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
        place = ".".join(map(str, first["loc"]))
        cause = _PLAIN_CAUSES.get(first["type"], first["msg"].removeprefix("Value error, "))
        raise DataError(
            f"{path}: {place + ': ' if place else ''}{cause}. See docs/tasks.md."
        ) from None
