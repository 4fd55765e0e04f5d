"""Reads YAML with every scalar as a string, so that `no`, `007` and `None` stay as typed.

Tags are ignored, so a file cannot build objects or run code.
"""

import collections
from pathlib import Path
from typing import Any

import yaml

from data import limits
from data.errors import DataError
from data.files.text import read_text


def read_yaml(path: Path) -> Any:
    text = read_text(path)
    _check_size(path, 0, len(text))
    try:
        _check_limits(text, path)
        return yaml.load(text, _TextLoader)
    except yaml.MarkedYAMLError as error:
        if "nesting depth" in str(error.problem):  # libyaml's own limit can be hit before ours
            raise limits.nested_too_deeply(path) from None
        mark, last = error.problem_mark, text.rstrip().count("\n")
        line = f", line {min(mark.line, last) + 1}" if mark else ""
        raise DataError(
            f"{path}{line}: {error.problem}. Correct the YAML: use plain spaces, not tabs or "
            "no-break spaces, and put text with braces or colons in quotes."
        ) from None
    except (yaml.YAMLError, UnicodeError):
        raise DataError(f"{path} is not readable as YAML. Save it as plain text.") from None


class _TextLoader(getattr(yaml, "CBaseLoader", yaml.BaseLoader)):  # type: ignore[misc]
    """Refuses a repeated key, and understands `<<: *name`."""

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        seen = set()
        for key, _ in node.value:
            if isinstance(key.value, str) and key.value in seen:
                problem = f"the key {key.value} appears twice"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            if isinstance(key.value, str) and key.value.startswith("\xa0"):
                problem = "the line is indented with no-break spaces"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            seen.add(key.value if isinstance(key.value, str) else None)
        mapping = super().construct_mapping(node, deep)
        merged = mapping.get("<<", [])
        parents = merged if isinstance(merged, list) else [merged]
        if not all(isinstance(parent, dict) for parent in parents):
            return mapping
        mapping.pop("<<", None)
        return dict(collections.ChainMap(mapping, *parents))


def _check_limits(text: str, path: Path) -> None:
    """Counts from the parser's events, so that an oversized file is never expanded."""
    values = characters = 0
    anchored: dict[str, tuple[int, int]] = {}
    unclosed: list[tuple[str, int, int]] = []
    for event in yaml.parse(text, _TextLoader):
        size = (0, 0)
        if isinstance(event, yaml.AliasEvent):
            size = anchored.get(str(event.anchor), size)
        elif isinstance(event, yaml.ScalarEvent):
            size = anchored[str(event.anchor)] = (1, len(event.value))
        elif isinstance(event, yaml.CollectionStartEvent):
            unclosed.append((str(event.anchor), values, characters))
            if len(unclosed) > limits.NESTING:
                raise limits.nested_too_deeply(path)
            size = (1, 0)
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, values_before, characters_before = unclosed.pop()
            anchored[anchor] = (values - values_before, characters - characters_before)
        values, characters = values + size[0], characters + size[1]
        _check_size(path, values, characters)


def _check_size(path: Path, values: int, characters: int) -> None:
    remedy = "Shorten it, or use fewer aliases"
    limits.check(path, values, limits.TASK_VALUES, "values, with aliases written out", remedy)
    limits.check(path, characters, limits.TASK_CHARACTERS, "characters in a task file", remedy)
