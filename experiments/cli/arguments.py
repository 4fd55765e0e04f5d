"""From the text of flags to the keyword arguments of `experiments`' functions."""

import re
from collections.abc import Collection
from typing import Any

from experiments.cells.grid import Limit, check_size
from experiments.errors import RunError


def names(text: str, flag: str) -> list[str]:
    parts = [part.strip() for part in text.split(",")]
    if not all(parts):
        raise RunError(f"{flag} {text!r} has an empty entry. Separate names with single commas.")
    return parts


def _entries(texts: list[str], flag: str) -> list[str]:
    """A flag that is repeated gives one entry each time, which may then hold commas."""
    return names(texts[0], flag) if len(texts) == 1 else list(texts)


def _counts(text: str, flag: str) -> list[int]:
    values: list[int] = []
    for part in names(text, flag):
        match = re.fullmatch(r"([0-9]{1,10})(?:-([0-9]{1,10}))?", part)
        if not match or not (span := range(int(match[1]), int(match[2] or match[1]) + 1)):
            raise RunError(
                f"{flag} takes numbers and rising ranges, such as 0,4 or 0-4, not {part!r}."
            )
        check_size(len(values) + len(span))
        values += span
    return values


def _limit(text: str, flag: str) -> Limit:
    if text == "all":
        return "all"
    if not re.fullmatch(r"[0-9]{1,18}", text):
        raise RunError(f"{flag} takes a positive whole number or all, not {text!r}.")
    return int(text)


def _shares(text: str, flag: str) -> list[float]:
    parts = names(text, flag)
    try:
        return [float(part) for part in parts]
    except ValueError:
        raise RunError(f"{flag} takes numbers, such as 0.8,0.2, not {text!r}.") from None


def _unescaped(text: str, flag: str) -> str:
    """Shells make a line break awkward to type."""
    return re.sub(r"\\([nt\\])", lambda m: {"n": "\n", "t": "\t"}.get(m[1], m[1]), text)


_READERS = {
    **dict.fromkeys(["model", "task", "methods", "format", "attention", "corpus", "text"], names),
    **dict.fromkeys(["text_column", "labels"], _entries),
    **dict.fromkeys(["instruction", "template"], _unescaped),
    **dict.fromkeys(["shots", "seeds"], _counts),
    "limit": _limit,
    "prior": _shares,
}


def arguments(given: dict[str, Any], single: Collection[str] = ()) -> dict[str, Any]:
    """For the flags that were given. Those named in `single` take no list here."""
    return {
        name: _READERS[name](value, "--" + name.replace("_", "-"))  # type: ignore[operator]
        if name in _READERS and name not in single
        else value
        for name, value in given.items()
        if value not in (None, (), [])
    }
