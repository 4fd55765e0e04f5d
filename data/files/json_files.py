"""JSON and JSON Lines, with errors that name the place."""

import json
from pathlib import Path
from typing import Any

from data import limits
from data.errors import DataError
from data.files.text import filled_lines, read_text
from data.values import Numeral, Rows, as_text

_DECODERS = {
    None: json.JSONDecoder(),
    Numeral: json.JSONDecoder(parse_int=Numeral, parse_float=Numeral),
}
Numbers = type[Numeral] | None


def text_rows(path: Path) -> Rows:
    for number, row in json_objects(path):
        yield number, {name: as_text(value) for name, value in row.items()}


def json_objects(path: Path, text: str | None = None) -> Rows:
    for number, line in filled_lines(read_text(path) if text is None else text, path):
        yield number, json_object(line, f"{path}, line {number}", Numeral)


def json_object(line: str, place: str, numbers: Numbers = None) -> dict[str, Any]:
    try:
        row = _parse(line, place, numbers)
    except json.JSONDecodeError:
        row = None
    if not isinstance(row, dict):
        raise DataError(f"{place}: not a JSON object. Write one object a line.")
    return row


def json_file(path: Path, numbers: Numbers = None, text: str | None = None) -> Any:
    text = read_text(path) if text is None else text
    values = sum(map(text.count, ",[{"))
    limits.check(path, values, limits.JSON_VALUES, "commas and brackets", "Use JSON Lines")
    try:
        return _parse(text, path, numbers)
    except json.JSONDecodeError as error:
        raise DataError(
            f"{path}, line {error.lineno}: not JSON ({error.msg}). Correct the file."
        ) from None


def _parse(text: str, place: object, numbers: Numbers) -> Any:
    try:
        value = _DECODERS[numbers].decode(text)
    except RecursionError:
        limits.check_nesting(place, len(text))
        raise
    except json.JSONDecodeError:
        raise
    except ValueError:
        raise DataError(f"{place}: a number has too many digits. Put it in quotes.") from None
    if text.count("[") + text.count("{") > limits.NESTING:
        level, depth = [value], 0
        while level := [each for each in level if isinstance(each, dict | list)]:
            limits.check_nesting(place, depth := depth + 1)
            level = [v for each in level for v in (each.values() if type(each) is dict else each)]
    return value
