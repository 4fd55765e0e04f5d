"""`--config`: a YAML file whose keys are flags. Every run folder gets the one that repeats it."""

import difflib
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from data.files.buckets import as_path
from data.files.sources import local_path
from data.files.yaml_files import read_yaml
from experiments.errors import RunError
from experiments.files import replace_and_keep
from experiments.spec.declaring import Form, Option
from experiments.spec.options import Spec
from experiments.spec.parsers import LABELS, PROMPT_TEXT, plain

_NAME, _VERSION = "sweep.yaml", 1


class _Dumper(yaml.SafeDumper):
    """Writes a list on one line, as people do, and escapes the characters that cannot be seen."""

    def represent_scalar(self, tag: str, value: Any, style: str | None = None) -> Any:
        # In any other style, a reader folds line breaks such as U+0085 into spaces.
        return super().represent_scalar(tag, value, style if value.isprintable() else '"')

    def represent_sequence(self, tag: str, sequence: Any, flow_style: Any = None) -> Any:
        return super().represent_sequence(tag, sequence, flow_style=True)


def with_config(command: str, keywords: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the keywords that were given, and for the others any values in the file `config`."""
    # An iterator can be read only once, and both the run and its sweep file need the values.
    given = {keyword: plain(value) for keyword, value in keywords.items() if value is not None}
    if "config" not in given:
        return given
    in_file = read_sweep(command, Spec.declared()["config"].parse(given.pop("config")), "--config")
    for keyword, option in _keys(command).items():
        for other in option.excludes:
            if given.get(keyword):
                in_file.pop(other, None)
            if given.get(other):
                in_file.pop(keyword, None)
    return in_file | given


def read_sweep(command: str, name: str, flag: str) -> dict[str, Any]:
    """Returns the keywords of `command` in the file that `flag` names."""
    path = as_path(name)
    if not local_path(path).is_file():
        raise RunError(f"{flag} {path}: there is no such file. Check the path.")
    content = read_yaml(local_path(path))
    try:
        return _keywords_in(content, _keys(command))
    except RunError as error:
        raise RunError(f"{path}: {error}") from None


def sweep_text(keywords: Mapping[str, Any], study: str | None = None) -> str:
    """Writes the keywords of a call of `run`, or of a study, that are not at their defaults."""
    content: dict[str, Any] = {"format_version": _VERSION}
    left_out: list[str] = []
    for keyword, option in _keys("study" if study else "run").items():
        if keyword == "model" or keywords.get(keyword, option.default) != option.default:
            value = plain(option.parse(keywords.get(keyword, option.default)))
            if (value := _for_yaml(value, left_out)) not in (None, []):
                content[keyword] = _as_in_file(option, value)
    lines = [f"# To repeat this run: tare {f'study {study}' if study else 'run'} --config {_NAME}"]
    lines += ["# Paths are relative to the folder in which the command ran."]
    lines += [f"# It also had {name}, which only Python can give." for name in left_out]
    keys = yaml.dump(content, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=math.inf)
    return "\n".join([*lines, keys.replace("\xa0", "\\xa0")])  # PyYAML leaves that one unescaped


def keep_sweep(folder: Path, text: str) -> None:
    """Writes the folder's sweep file. Each earlier command's stays, under a numbered name."""
    replace_and_keep(folder / _NAME, text.encode())


def _keys(command: str) -> dict[str, Option]:
    options = Spec.taken_by(command).items()
    return {key: option for key, option in options if key != "config" and not option.is_python_only}


def _keywords_in(content: Any, options: Mapping[str, Option]) -> dict[str, Any]:
    if not isinstance(content, dict):
        raise RunError("it must hold flags as keys, with lines such as `shots: [0, 4]`.")
    if (version := content.pop("format_version", str(_VERSION))) != str(_VERSION):
        raise RunError(f"its format version, {version}, is unknown. Upgrade tare.")
    spellings = {s: o for o in options.values() for s in (o.keyword, o.key, o.flag_name) if s}
    keywords: dict[str, Any] = {}
    for key, value in content.items():
        name = key.lower().lstrip("-").replace("-", "_")
        if (option := spellings.get(name)) is None:
            close = difflib.get_close_matches(name, options, n=1)
            remedy = f"Did you mean {close[0]}?" if close else "--help lists the flags."
            raise RunError(f"{key!r} is not a key of a sweep file. {remedy}")
        if option.keyword in keywords:
            raise RunError(f"it gives {option.keyword} twice. Put its values in one list.")
        if isinstance(value, dict) and option.parser is not LABELS:
            raise RunError(
                f"{key} takes a value or a flat list, not {value!r:.60}. Put text that holds "
                "braces or a colon in quotes."
            )
        # A text is read as the flag's would be. A list's entries are not split at commas.
        value = option.read([value]) if isinstance(value, str) else value
        keywords[option.keyword] = plain(option.parse(value))
    return keywords


def _as_in_file(option: Option, value: Any) -> Any:
    """Returns what `_keywords_in` reads back as `value`."""
    if option.parser is PROMPT_TEXT:
        return value.replace("\\", "\\\\")
    if option.name == "mesh" and isinstance(value, dict):
        return ",".join(f"{axis}={size}" for axis, size in value.items())
    if option.form is Form.LIST and len(value) == 1:
        (value,) = value
    is_split = option.form in (Form.LIST, Form.PARTS) and option.parser is not LABELS
    would_change = isinstance(value, str) and ("," in value or value != value.strip())
    return [value] if is_split and would_change else value


def _for_yaml(value: Any, left_out: list[str]) -> Any:
    """Returns what YAML can hold of a value, and adds the name of anything else to `left_out`."""
    if isinstance(value, str):
        return str(value)
    if isinstance(value, int | float):
        return value
    if isinstance(value, dict):
        return {str(key): _for_yaml(each, left_out) for key, each in value.items()}
    if isinstance(value, list):
        entries = (_for_yaml(each, left_out) for each in value)
        return [entry for entry in entries if entry is not None]
    left_out.append(ascii(getattr(value, "name", getattr(value, "__name__", type(value).__name__))))
    return None
