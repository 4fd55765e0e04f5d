"""Writes a copy of a table with added columns. Text stays text in every format."""

import csv
import io
import itertools
import json
import logging
import math
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, Any

from data.errors import DataError
from data.schema.dataset import check_encodable
from data.tables.table import DataTable
from data.values import Numeral, as_text, escape_formula, folded

SUFFIXES = (".csv", ".tsv", ".jsonl", ".json", ".parquet", ".xlsx")
_log = logging.getLogger("tare")


def check_suffix(path: Path) -> None:
    if path.suffix.lower() not in SUFFIXES:
        raise DataError(f"Cannot write a table as {path}. End its name in {', '.join(SUFFIXES)}.")


def check_fits(table: DataTable, path: Path) -> None:
    """Checks that the format of `path` can hold the table, before time is spent on scoring."""
    is_workbook = path.suffix.lower() == ".xlsx"
    for number, row in zip(table.numbers, table.rows, strict=True):
        texts = [_cell_text(value) for value in row]
        check_encodable(texts, f"{table.source}, {table.unit} {number}")
        if is_workbook:
            from data.tables import workbook

            if len(table.rows) > workbook.MOST_ROWS or not all(map(workbook.fits_in_cell, texts)):
                raise DataError(
                    f"{table.source}, {table.unit} {number} does not fit a workbook, which holds "
                    "1,048,576 rows and 32,767 characters a cell. Write a .csv file."
                )


def unused_name(name: str, taken: Collection[str]) -> str:
    """The first of `name`, `name_2`, `name_3`… whose folded form is not in `taken`."""
    numbered = (f"{name}_{number}" for number in itertools.count(2))
    return next(each for each in itertools.chain([name], numbered) if folded(each) not in taken)


def write_table(
    file: IO[bytes],
    suffix: str,
    table: DataTable,
    added: Mapping[str, list[Any]],
    labels: Collection[str] = (),
) -> None:
    """Writes `table` and the `added` columns. `labels` are the names of the classes."""
    by_row = zip(table.rows, zip(*added.values(), strict=True), strict=True)
    rows = (original + new for original, new in by_row)
    header = [*table.header, *added]
    match suffix.lower():
        case ".csv" | ".tsv" as kind:
            csv_delimiter = table.delimiter if table.delimiter in (";", "|") else ","
            delimiter = csv_delimiter if kind == ".csv" else "\t"
            every = itertools.chain([header], rows)
            _write_delimited(file, every, delimiter, table.from_spreadsheet, labels)
        case ".jsonl":
            file.writelines(line + b"\n" for line in _json_lines(_unique_names(header), rows))
        case ".json":
            for number, line in enumerate(_json_lines(_unique_names(header), rows)):
                file.write((b",\n" if number else b"[\n") + line)
            file.write(b"\n]\n")
        case ".xlsx":
            from data.tables import workbook

            def cell(value: Any) -> Any:
                value = _number(value)
                return value if value is None or workbook.can_hold(value) else _cell_text(value)

            workbook.write(file, ([*map(cell, row)] for row in itertools.chain([header], rows)))
        case _:
            from data.tables import parquet

            original = [[_number(row[n]) for row in table.rows] for n in range(len(table.header))]
            parquet.write(file, _unique_names(header), [*original, *added.values()], table.arrow)


def _write_delimited(
    file: IO[bytes],
    rows: Iterable[Sequence[Any]],
    delimiter: str,
    with_bom: bool,
    labels: Collection[str],
) -> None:
    # A label such as -ve must keep its spelling, and a single word cannot call a function.
    plain = {label for label in labels if re.fullmatch(r"[-+]+\w*", label)}
    text = io.TextIOWrapper(file, "utf-8-sig" if with_bom else "utf-8", newline="")
    writer, changed = csv.writer(text, delimiter=delimiter), 0
    for row in rows:
        cells = [_cell_text(value) for value in row]
        writer.writerow(safe := [cell if cell in plain else escape_formula(cell) for cell in cells])
        changed += sum(map(str.__ne__, cells, safe))
    text.detach()
    if changed:
        _log.warning(
            "An apostrophe was put before %d cell(s) that begin with =, +, - or @, so that no "
            "spreadsheet runs them as formulas. Other formats, such as .xlsx, keep them unchanged.",
            changed,
        )


def _unique_names(header: Sequence[str]) -> list[str]:
    """A sheet may have repeated or empty column names, but JSON and Parquet may not."""
    keys: dict[str, None] = {}
    for number, name in enumerate(header, start=1):
        is_free = name and name not in keys
        taken = () if is_free else {folded(each) for each in (*header, *keys)}
        keys[unused_name(name or f"column {number}", taken)] = None
    return list(keys)


def _json_lines(keys: Sequence[str], rows: Iterable[Sequence[Any]]) -> Iterator[bytes]:
    return (_json(dict(zip(keys, row, strict=True))).encode() for row in rows)


def _json(value: Any) -> str:
    """Like `json.dumps`, but numbers keep the digits with which they were written."""
    if isinstance(value, Numeral):
        return value
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_json(k)}: {_json(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(_json, value)) + "]"
    is_nan = isinstance(value, float) and math.isnan(value)
    return json.dumps(None if is_nan else value, ensure_ascii=False, default=as_text)


def _cell_text(value: Any) -> str:
    return _json(value) if isinstance(value, dict | list) else as_text(value) or ""


def _number(value: Any) -> Any:
    """Converts a `Numeral` to a Python number, unless that would lose digits."""
    return json.loads(value) if isinstance(value, Numeral) and len(value) <= 15 else value
