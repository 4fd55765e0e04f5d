"""Parses the text of flags, from the command line or a sweep file, into keyword arguments."""

import re
from collections.abc import Callable, Collection
from typing import Any

from experiments.errors import RunError
from experiments.spec.grid import Limit, check_size


def names(text: str, flag: str) -> list[str]:
    parts = [part.strip() for part in text.split(",")]
    if not all(parts):
        raise RunError(f"{flag} {text!r} has an empty entry. Separate names with single commas.")
    return parts


def _entries(texts: list[str], flag: str) -> list[str]:
    """Splits a flag at commas, unless it was repeated: then each value is one entry."""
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


def _proportions(text: str, flag: str) -> list[float] | str:
    if text == "train":
        return text
    parts = names(text, flag)
    try:
        return [float(part) for part in parts]
    except ValueError:
        raise RunError(f"{flag} takes numbers, such as 0.8,0.2, or train, not {text!r}.") from None


def _unescaped(text: str, flag: str) -> str:
    """Expands escaped line breaks and tabs, which are awkward to type in a shell."""
    return re.sub(r"\\([nt\\])", lambda m: {"n": "\n", "t": "\t"}.get(m[1], m[1]), text)


ESCAPED = ("instruction", "template")
PARSERS: dict[str, Callable[[Any, str], Any]] = {
    **dict.fromkeys(["model", "task", "methods", "format", "attention", "corpus", "text"], names),
    **dict.fromkeys(["select", "scoring", "ensemble"], names),
    **dict.fromkeys(["text_column", "labels"], _entries),
    **dict.fromkeys(ESCAPED, _unescaped),
    **dict.fromkeys(["shots", "seeds"], _counts),
    **dict.fromkeys(["limit", "labelled"], _limit),
    "prior": _proportions,
}


def keyword_arguments(flags: dict[str, Any], single_valued: Collection[str]) -> dict[str, Any]:
    """Parses the flags that were given. Those in `single_valued` are not split into lists."""
    given = {name: value for name, value in flags.items() if value not in (None, (), [])}
    for name, value in given.items():
        if name in PARSERS and name not in single_valued:
            given[name] = PARSERS[name](value, "--" + name.replace("_", "-"))
    return given
