"""`--config`: a YAML file whose keys are flags. Every run folder gets the one that repeats it."""

import difflib
import functools
import inspect
import itertools
import math
import numbers
import os
import typing
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

import yaml
from pydantic import TypeAdapter, ValidationError

from data.files.buckets import as_path
from data.files.sources import local_path
from data.files.yaml_files import read_yaml
from experiments.commands.flag_text import ESCAPED, PARSERS
from experiments.errors import RunError
from experiments.files import FORMAT_VERSION, replace_and_keep
from experiments.spec.grid import MOST_CELLS

P = ParamSpec("P")
T = TypeVar("T")

_NAME = "sweep.yaml"
_NOT_KEYS = ("config", "on_cell", "name")
_SPELLINGS = {"probe": "probes", "method": "methods", "seed": "seeds"}
_TYPES = dict.fromkeys((bool, bool | None), (bool, "true or false")) | {
    int | None: (int, "a whole number")
}
_OF_NUMBERS = ("shots", "seeds", "prior")
_PLAIN_LISTS = (
    "model",
    "task",
    "methods",
    "format",
    "attention",
    "select",
    "scoring",
    "ensemble",
    "shots",
    "seeds",
)
_NESTED = ("labels", "verbalizer", "probe_set")


class _Dumper(yaml.SafeDumper):
    """Writes a list on one line, as people do, and escapes the characters that cannot be seen."""

    def represent_scalar(self, tag: str, value: Any, style: str | None = None) -> Any:
        # In any other style, a reader folds line breaks such as U+0085 into spaces.
        return super().represent_scalar(tag, value, style if value.isprintable() else '"')

    def represent_sequence(self, tag: str, sequence: Any, flow_style: Any = None) -> Any:
        return super().represent_sequence(tag, sequence, flow_style=True)


def reading_config(function: Callable[P, T]) -> Callable[P, T]:
    """Makes `function` take from the file `config` each keyword that it was not given."""

    @functools.wraps(function)
    def with_config(*arguments: P.args, **keywords: P.kwargs) -> T:
        # An iterator can be read only once, and both the run and its sweep file need the values.
        given: dict[str, Any] = {
            name: list(itertools.islice(value, MOST_CELLS + 1))
            if isinstance(value, Iterator)
            else value
            for name, value in keywords.items()
        }
        if isinstance(config := given.get("config"), str | os.PathLike):
            stored = _read(as_path(config), _annotations(function))
            given = given | stored | {name: v for name, v in given.items() if v is not None}
        return function(*arguments, **given)

    return with_config


def sweep_text(function: Callable[..., object], arguments: Mapping[str, Any]) -> str:
    """Writes the arguments of a call of `run` or `study` that are not at their defaults."""
    defaults = {name: each.default for name, each in inspect.signature(function).parameters.items()}
    defaults |= {"balanced": False, "model": None, "out": None}  # a reader expects the last two
    given = {**arguments, **arguments["user_data"]}
    content: dict[str, Any] = {"format_version": FORMAT_VERSION}
    left_out: list[str] = []
    for name in (name for name in given if name not in (*_NOT_KEYS, "user_data")):
        plain = None if given[name] is None else _plain(given[name], left_out)
        if plain not in (None, [], defaults.get(name)):
            content[name] = _as_in_file(name, plain)
    command = f"study {arguments['name']}" if "name" in arguments else "run"
    lines = [f"# To repeat this run: tare {command} --config {_NAME}"]
    lines += ["# Paths are relative to the folder in which the command ran."]
    lines += [f"# It also had {name}, which only Python can give." for name in left_out]
    keys = yaml.dump(content, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=math.inf)
    return "\n".join([*lines, keys.replace("\xa0", "\\xa0")])  # PyYAML leaves that one unescaped


def keep_sweep(folder: Path, text: str) -> None:
    """Writes the folder's sweep file. Each earlier command's stays, under a numbered name."""
    replace_and_keep(folder / _NAME, text.encode())


def _annotations(function: Callable[..., object]) -> dict[str, Any]:
    *named, user_data = inspect.signature(function).parameters.values()
    own = {each.name: each.annotation for each in named if each.name not in _NOT_KEYS}
    return own | dict(typing.get_args(user_data.annotation)[0].__annotations__)


def _read(path: Path, annotations: Mapping[str, Any]) -> dict[str, Any]:
    if not local_path(path).is_file():
        raise RunError(f"--config {path}: there is no such file. Check the path.")
    content = read_yaml(local_path(path))
    if not isinstance(content, dict):
        raise RunError(f"{path} must hold flags as keys, with lines such as `shots: [0, 4]`.")
    if (version := content.pop("format_version", str(FORMAT_VERSION))) != str(FORMAT_VERSION):
        raise RunError(f"{path} has format version {version}, which is unknown. Upgrade tare.")
    keywords: dict[str, Any] = {}
    for key, value in content.items():
        name = key.lower().lstrip("-").replace("-", "_")
        if (name := _SPELLINGS.get(name, name)) not in annotations:
            close = difflib.get_close_matches(name, annotations, n=1)
            remedy = f"Did you mean {close[0]}?" if close else "--help lists the flags."
            raise RunError(f"{path}: {key!r} is not a key of a sweep file. {remedy}")
        if name in keywords:
            raise RunError(f"{path} gives {name} twice. Put its values in one list.")
        try:
            keywords[name] = _parsed(name, value, annotations[name])
        except RunError as error:
            raise RunError(f"{path}: {error}") from None
    return keywords


def _parsed(name: str, value: Any, annotation: Any) -> Any:
    """A text is read as the flag's would be. A list's entries are not split at commas."""
    if annotation in _TYPES:
        kind, in_words = _TYPES[annotation]
        try:
            return TypeAdapter(kind).validate_python(value)
        except ValidationError:
            raise RunError(f"{name} takes {in_words}, not {value!r:.60}.") from None
    if isinstance(value, str):
        if not value and name not in ("instruction", "probes"):
            raise RunError(f"{name} has no value. Give one, or delete the line.")
        is_repeatable = name in ("labels", "text_column")
        return (
            PARSERS[name]([value] if is_repeatable else value, name) if name in PARSERS else value
        )
    if name not in _NESTED and not (
        isinstance(value, list) and all(isinstance(v, str) for v in value)
    ):
        raise RunError(
            f"{name} takes a value or a flat list, not {value!r:.60}. Put text that holds braces "
            "or a colon in quotes."
        )
    return PARSERS[name](",".join(value), name) if name in _OF_NUMBERS else value


def _as_in_file(name: str, value: Any) -> Any:
    """Returns what `_parsed` reads back as `value`."""
    if name in ESCAPED:
        return value.replace("\\", "\\\\")
    if name in _PLAIN_LISTS and isinstance(value, list) and len(value) == 1:
        value = value[0]
    if name == "mesh" and isinstance(value, dict):
        return ",".join(f"{axis}={size}" for axis, size in value.items())
    is_parsed = name in PARSERS and name != "labels" and isinstance(value, str)
    return [value] if is_parsed and ("," in value or value != value.strip()) else value


def _plain(value: Any, left_out: list[str]) -> Any:
    """Returns what YAML can hold of a value, and adds the name of anything else to `left_out`."""
    if isinstance(value, str | os.PathLike):
        return str(os.fspath(value))
    if isinstance(value, bool):
        return value
    if isinstance(value, numbers.Real):
        return int(value) if isinstance(value, numbers.Integral) else float(value)
    if isinstance(value, Mapping):
        return {str(key): _plain(each, left_out) for key, each in value.items()}
    if hasattr(value, "tolist"):
        return _plain(value.tolist(), left_out)
    if isinstance(value, Collection):
        entries = (_plain(each, left_out) for each in itertools.islice(value, MOST_CELLS))
        return [entry for entry in entries if entry is not None]
    left_out.append(ascii(getattr(value, "name", getattr(value, "__name__", type(value).__name__))))
    return None
