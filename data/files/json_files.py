"""Reads JSON and JSON Lines, with errors that name the file and the line."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from data import limits
from data.errors import DataError
from data.files.text import nonblank, read_text, split_lines
from data.values import Numeral, Rows, as_text

PLAIN = json.JSONDecoder()
NUMBERS_AS_TEXT = json.JSONDecoder(parse_int=Numeral, parse_float=Numeral)


def read_objects(path: Path, decoder: json.JSONDecoder = NUMBERS_AS_TEXT) -> Rows:
    return parse_objects(split_lines(read_text(path), path), path, decoder)


def read_text_rows(path: Path) -> Rows:
    """Reads JSON Lines, and converts the values to text."""
    for number, row in read_objects(path):
        yield number, {name: as_text(value) for name, value in row.items()}


def read_document(path: Path, decoder: json.JSONDecoder = PLAIN) -> Any:
    return parse_document(read_text(path), path, decoder)


def parse_objects(lines: Iterable[str], path: Path, decoder: json.JSONDecoder = PLAIN) -> Rows:
    for number, line in nonblank(lines):
        yield number, parse_object(line, f"{path}, line {number}", decoder)


def parse_object(line: str, where: str, decoder: json.JSONDecoder = PLAIN) -> dict[str, Any]:
    try:
        row = _parse(line, where, decoder)
    except json.JSONDecodeError:
        row = None
    if not isinstance(row, dict):
        raise DataError(f"{where}: not a JSON object. Write one object a line.")
    return row


def parse_document(text: str, path: Path, decoder: json.JSONDecoder) -> Any:
    values = sum(map(text.count, ",[{"))
    limits.check(path, values, limits.JSON_DOCUMENT_VALUES, "commas and brackets", "Use JSON Lines")
    try:
        return _parse(text, path, decoder)
    except json.JSONDecodeError as error:
        where = f"{path}, line {error.lineno}"
        raise DataError(f"{where}: not JSON ({error.msg}). Correct the file.") from None


def _parse(text: str, where: object, decoder: json.JSONDecoder) -> Any:
    try:
        value = decoder.decode(text)
    except RecursionError:
        raise limits.nested_too_deeply(where) from None
    except json.JSONDecodeError:
        raise
    except ValueError:
        raise DataError(f"{where}: a number has too many digits. Put it in quotes.") from None
    if text.count("[") + text.count("{") > limits.NESTING and _is_too_deep(value):
        raise limits.nested_too_deeply(where)
    return value


def _is_too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(limits.NESTING + 1):
        if not (nested := [each for each in level if isinstance(each, dict | list)]):
            return False
        level = [v for each in nested for v in (each.values() if type(each) is dict else each)]
    return True
