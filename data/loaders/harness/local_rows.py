"""Reads --train and --test for a task of the harness, which needs numbers and lists as such."""

import ast
import contextlib
import json
import re
from collections.abc import Sequence
from typing import Any

import datasets

from data.errors import DataError
from data.loaders.user_data import UserData
from data.tables.reading import format_of
from data.values import Numeral, is_blank, is_number

_LITERAL = re.compile(r"""True|False|[\[{]['"\[{].*[\]}]|\[[-\d.,\s]*\]""", re.DOTALL)
"""A truth value, a list or an object, as JSON, Python or NumPy writes it."""


def read_rows(file: str, fields: Sequence[str], user_data: UserData) -> datasets.Dataset:
    """`fields` are names that the task uses, by which a header is told from a row."""
    table = user_data.table(file, fields)
    is_delimited = (format_of(file) or format_of(f"rows.{user_data.file_type}")) == "csv"
    rows = [row for row in table.rows if not (all(map(is_blank, row)) or table.repeats_header(row))]
    if not rows:
        raise DataError(f"{file} has only empty rows. Check the file.")
    columns = {}
    for name, cells in zip(table.names, zip(*rows, strict=True), strict=True):
        where = f"{file}: {name!r}"
        columns[name] = _parsed_column(cells, where) if is_delimited else _with_numbers([*cells])
        if len({isinstance(cell, str) for cell in columns[name] if cell is not None}) > 1:
            raise DataError(f"{where} is text in only some rows. Write them all alike.")
    return datasets.Dataset.from_dict(columns)


def _parsed_column(cells: Sequence[str | None], where: str) -> list[Any]:
    """A column of a CSV file is text, unless every filled cell spells something else."""
    filled = [cell for cell in cells if cell]
    if not (filled and all(is_number(cell) or _LITERAL.fullmatch(cell) for cell in filled)):
        return list(cells)
    return [_parsed(cell, where) if cell else None for cell in cells]


def _parsed(cell: str, where: str) -> Any:
    with contextlib.suppress(ValueError):
        return json.loads(cell.removeprefix("+"))
    with contextlib.suppress(ValueError, SyntaxError, TypeError):
        # NumPy writes lists without commas, and Python would join their texts into one.
        if repr(value := ast.literal_eval(cell)) == cell:
            return value
    raise DataError(f"{where} holds {cell[:60]}, which is not JSON. Save the rows as JSON Lines.")


def _with_numbers(value: Any) -> Any:
    """tare's JSON reader keeps numbers as they were written."""
    if isinstance(value, dict):
        return {key: _with_numbers(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_with_numbers(each) for each in value]
    return json.loads(value) if isinstance(value, Numeral) else value
