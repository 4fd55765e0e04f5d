"""Finds the harness's definition of a task, or of each member of a group. It downloads nothing."""

import difflib
import functools
import hashlib
import inspect
import json
import logging
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import lm_eval.tasks
from lm_eval.config.group import GroupConfig
from lm_eval.tasks._index import TaskIndex
from lm_eval.tasks._yaml_loader import load_yaml

from data.errors import DataError
from data.files.atomic import replacing
from data.files.sources import cache_folder
from data.schema.task import HARNESS_PREFIX

Config = dict[str, Any]
Index = dict[str, str | list[str]]
"""The file of each task and group, and the tasks of each tag."""

HARNESS_TASKS = Path(lm_eval.tasks.__file__).parent
_log = logging.getLogger("tare")


class Definition(NamedTuple):
    """A task's file, and the keys that its groups override. A group may define a whole task."""

    path: Path
    overrides: Config
    is_inline: bool = False
    group: str | None = None
    average: str = "members"

    def config(self, runs_python: bool = True) -> Config:
        """Without `runs_python`, the file's `!function` entries remain names."""
        written = {} if self.is_inline else _read(self.path, runs_python)
        # Without this mark the harness imports a module again, which resets its random generators.
        for function in filter(inspect.isfunction, written.values()):
            function.__globals__.pop("__mtime__", None)
        return written | self.overrides


def find_definitions(name: str) -> list[Definition]:
    """`name` is that of a task, a group or a tag, or the path of a YAML file."""
    if not name.lower().endswith((".yaml", ".yml")):
        return list(_named(name, {}, _harness_index()))
    path = Path(name).expanduser().absolute()
    if not path.is_file():
        raise DataError(f"Cannot read {path}: there is no such file. Check the path.")
    if "task" not in _read(path, runs_python=False):
        raise DataError(
            f"{path} has no key `task`. Add the task's name, or if this is a task file of tare's "
            f"own, leave out `{HARNESS_PREFIX}`."
        )
    if not _is_group(path):
        return [Definition(path, {})]
    return _group(_read(path), path, {}, _harness_index() | _index_of(path.parent))


def _is_group(path: str | Path) -> bool:
    """The key `group` does not tell, since older task files use it for their tags."""
    return isinstance(_read(path, runs_python=False).get("task"), list)


def _named(name: str, overrides: Config, index: Index) -> Iterator[Definition]:
    if name not in index:
        close = difflib.get_close_matches(name, index, n=1)
        hint = f" Did you mean {HARNESS_PREFIX}{close[0]}?" if close else ""
        raise DataError(f"The harness has no task {name!r}.{hint} `lm-eval ls tasks` lists them.")
    if isinstance(found := index[name], list):
        for member in found:
            yield from _named(member, overrides, index)
    elif _is_group(found):
        yield from _group(_read(found), Path(found), overrides, index)
    else:
        yield Definition(Path(found), overrides)


def _group(config: Config, path: Path, overrides: Config, index: Index) -> list[Definition]:
    """The harness averages a group over all the tasks below it, if the group asks for a mean."""
    group = GroupConfig(**{k: v for k, v in config.items() if k in GroupConfig.__annotations__})
    overrides = {k: v for k, v in config.items() if not hasattr(group, k)} | overrides
    members: list[Definition] = []
    for entry in group.task or ():
        keys = {"task": entry} if isinstance(entry, str) else dict(entry)
        name = keys.pop("group" if "group" in keys else "task")
        if name in index or not keys:
            members += _named(name, overrides | keys, index)
        elif "group" in entry:
            members += _group(entry, path, overrides, index)
        else:
            named = {"task": f"{group.group}::{name}"}
            members.append(Definition(path, overrides | keys | named, is_inline=True))
    if not (means := group.aggregate_metric_list):
        return members
    kinds = {member.config(runs_python=False).get("output_type") for member in members}
    weightings = {(mean.aggregation, mean.weight_by_size) for mean in means}
    if len(kinds) > 1 or weightings not in ({("mean", True)}, {("mean", False)}):
        _log.warning("%s gets no overall score, as the harness's is not one mean.", group.group)
        return members
    average = "items" if means[0].weight_by_size else "members"
    return [m._replace(group=HARNESS_PREFIX + group.group, average=average) for m in members]


def _read(path: str | Path, runs_python: bool = True) -> Config:
    """Writes no bytecode of the task's Python, since that misses an edit made within a second."""
    before, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        return dict(load_yaml(path, resolve_func=runs_python))
    finally:
        sys.dont_write_bytecode = before


def _index_of(folder: Path) -> Index:
    entries = TaskIndex.build([folder]).items()
    return {name: str(e.yaml_path) if e.yaml_path else sorted(e.tags) for name, e in entries}


@functools.cache
def _harness_index() -> Index:
    """Parsing the harness's many files takes ten seconds, so it is done only when they change."""
    paths = [f"{folder}/{name}" for folder, _, names in os.walk(HARNESS_TASKS) for name in names]
    state = sorted((path, os.path.getmtime(path)) for path in paths if not path.endswith(".pyc"))
    file = cache_folder() / "harness" / f"{hashlib.sha256(repr(state).encode()).hexdigest()}.json"
    if not file.exists():
        _log.info("Listing the harness's tasks, which is done only once")
        index = _index_of(HARNESS_TASKS)
        with replacing(file) as written:
            written.write(json.dumps(index).encode())
    return dict(json.loads(file.read_bytes()))
