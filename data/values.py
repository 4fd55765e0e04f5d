"""Converts table values to text, normalises text, and formats lists for messages."""

import datetime
import math
import re
import unicodedata
from collections.abc import Iterator, Sequence
from typing import Any

Rows = Iterator[tuple[int, dict[str, Any]]]
"""Each row's number in its file, and its values by column."""

_INVISIBLE = " \t\n\r\0\ufeff\u200b"
_AMOUNT = re.compile(r"[-+]( ?[$¢-¥₠-₿]? ?\.?[0-9][0-9.,]*([eE][-+]?[0-9]+)?\s?[%$¢-¥₠-₿]?)?")
"""A signed number, percentage or sum of money, or a sign alone."""


class Numeral(str):
    """The text of a number from a typed format such as JSON. It keeps the digits as written."""

    __slots__ = ()


def as_text(value: Any) -> Any:
    """Converts a value, or each value in a list, to text. None and mappings are left alone."""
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


def unwrap_single(value: Any) -> Any:
    """Annotation tools write one label as a list of one, and no label as an empty list."""
    return next(iter(value), None) if isinstance(value, list) and len(value) < 2 else value


def is_blank(value: Any) -> bool:
    return value is None or (isinstance(value, str) and not value.strip().strip(_INVISIBLE))


def tidy(text: str) -> str:
    """Strips the text, replaces no-break spaces, and composes accents (Unicode NFC)."""
    if not text.isascii():
        text = unicodedata.normalize("NFC", text).replace("\xa0", " ")
    return text.strip().strip(_INVISIBLE)


def folded(text: str) -> str:
    """A key for comparing names that ignores case, character width and spacing."""
    return " ".join(tidy(unicodedata.normalize("NFKC", text)).casefold().split())


def escape_formula(text: str) -> str:
    """Prefixes an apostrophe if a spreadsheet would otherwise run the text as a formula."""
    start = text.strip()
    is_formula = start.startswith(("=", "+", "-", "@")) and not _AMOUNT.fullmatch(start)
    return "'" + text if is_formula else text


def listing(values: Sequence[object], most: int = 8) -> str:
    more = f" and {len(values) - most:,} more" if len(values) > most else ""
    return ", ".join(map(str, values[:most])) + more


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def cite_rows(unit: str, numbers: Sequence[int]) -> str:
    """A phrase such as `line 3` or `lines 3, 5`."""
    return f"{unit}s {listing(numbers, 20)}" if len(numbers) > 1 else f"{unit} {listing(numbers)}"


def is_number(text: str) -> bool:
    """Digits with a leading zero, such as `007`, count as a name and not as a number."""
    return bool(re.fullmatch(r"[-+]?(0|[1-9][0-9]*)(\.[0-9]+)?", text))
