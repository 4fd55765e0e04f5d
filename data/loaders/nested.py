"""Finds the parts of a cell that a task names with dots, as in `choices.text`."""

import dataclasses
from collections.abc import Iterable
from typing import Any

from data.errors import DataError
from data.tables.table import DataTable

_SIDES = ("before", "after")


def with_nested_columns(table: DataTable, names: Iterable[str], blank: str | None) -> DataTable:
    """Adds a column for each name that leads into one of the table's.

    A step is an object's key, a list's index from 0, or the side of a text's `blank`.
    """
    for name in names:
        column, *steps = name.split(".")
        if table.find(name) or not (found := table.find(column)):
            continue
        cells = [row[found[0]] for row in table.rows]
        for step in steps:
            if blank and step in _SIDES:
                cells = _side_of_blank(table, cells, blank, step)
            else:
                cells = [_part(cell, step) for cell in cells]
        if any(cell is not None for cell in cells):
            rows = [(*row, cell) for row, cell in zip(table.rows, cells, strict=True)]
            table = dataclasses.replace(table, header=[*table.header, name], rows=rows)
    return table


def _part(value: Any, step: str) -> Any:
    """A key of a list is that key of each of its objects."""
    if isinstance(value, list) and step.isdecimal():
        return value[int(step)] if int(step) < len(value) else None
    if isinstance(value, list):
        return [_part(each, step) for each in value]
    return value.get(step) if isinstance(value, dict) else None


def _side_of_blank(table: DataTable, texts: list[Any], blank: str, side: str) -> list[str | None]:
    for number, text in zip(table.numbers, texts, strict=True):
        if text and str(text).count(blank) != 1:
            raise DataError(
                f"{table.source}, {table.unit} {number}: the text must hold the blank {blank!r} "
                "exactly once. Correct it or remove the row."
            )
    # The space before the blank is left to the template, since the answer's token begins with it.
    if side == "before":
        return [text and text.partition(blank)[0].rstrip(" ") for text in texts]
    return [text and text.partition(blank)[2] for text in texts]
