"""A cell's value as text, and when two spellings mean the same."""

import datetime
import math
import re
import unicodedata
from collections.abc import Iterator, Sequence
from typing import Any

Rows = Iterator[tuple[int, dict[str, Any]]]
"""Each row's number in its file, and its values by column."""

_EDGES = " \t\n\r\0\ufeff\u200b"
_AMOUNT = re.compile(r"[-+]( ?[$¢-¥₠-₿]? ?\.?[0-9][0-9.,]*([eE][-+]?[0-9]+)?\s?[%$¢-¥₠-₿]?)?")
"""A signed number, percentage or sum of money, or a sign alone."""


class Numeral(str):
    """A number of a file that tells numbers from text, as it was written."""

    __slots__ = ()


def as_text(value: Any) -> Any:
    """Text, a list of it, or None for nothing. A mapping stays as it is."""
    if value is None or isinstance(value, str | dict):
        return value
    if isinstance(value, list):
        return [as_text(each) for each in value]
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, float):
        return None if math.isnan(value) else Numeral(repr(value).removesuffix(".0"))
    if isinstance(value, int):
        return Numeral(value)
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")
    return str(value)


def single(value: Any) -> Any:
    """Annotation tools write one label as a list of one, and none as an empty list."""
    return next(iter(value), None) if isinstance(value, list) and len(value) < 2 else value


def is_blank(value: Any) -> bool:
    return value is None or (isinstance(value, str) and not value.strip().strip(_EDGES))


def tidy(text: str) -> str:
    """Without what nobody sees: space at the edges, no-break spaces, accents stored apart."""
    if not text.isascii():
        text = unicodedata.normalize("NFC", text).replace("\xa0", " ")
    return text.strip().strip(_EDGES)


def folded(text: str) -> str:
    """Equal for names that differ only in case, width or spaces."""
    return " ".join(tidy(unicodedata.normalize("NFKC", text)).casefold().split())


def inert(text: str) -> str:
    """With an apostrophe in front, if a spreadsheet would run it as a formula."""
    start = text.strip()
    is_formula = start.startswith(("=", "+", "-", "@")) and not _AMOUNT.fullmatch(start)
    return "'" + text if is_formula else text


def listing(values: Sequence[object], most: int = 8) -> str:
    more = f" and {len(values) - most:,} more" if len(values) > most else ""
    return ", ".join(map(str, values[:most])) + more


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def places(unit: str, numbers: Sequence[int]) -> str:
    """Such as `lines 3, 5`."""
    return f"{unit}{'s' * (len(numbers) > 1)} {listing(numbers, 20)}"


def is_number(text: str) -> bool:
    """`007` is a name."""
    return bool(re.fullmatch(r"[-+]?(0|[1-9][0-9]*)(\.[0-9]+)?", text))
