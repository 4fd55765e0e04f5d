"""Reads a table in whatever format its name says."""

import dataclasses
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from data.errors import DataError
from data.files import tfds
from data.files.compression import plain_suffix
from data.tables import delimited, first_row, records
from data.tables.header import familiar
from data.tables.table import DataTable
from data.values import folded

FORMATS = {
    **dict.fromkeys([".csv", ".tsv", ".tab", ".txt"], "csv"),
    **dict.fromkeys([".json", ".jsonl", ".ndjson"], "jsonl"),
    **dict.fromkeys([".xlsx", ".xlsm"], "xlsx"),
    **dict.fromkeys([".parquet", ".pq"], "parquet"),
}
FILE_TYPES = ("csv", "tsv", "txt", "json", "jsonl", "xlsx", "parquet")


def split_sheet(source: str) -> tuple[str, str | None]:
    """`book.xlsx#Sheet` as the file and its sheet, and `data.json#train` likewise."""
    match = re.fullmatch(
        r"(.*?\.(?:xls[xm]|json)(?:\.[a-z2]{2,3})?)#([^/]+)", source, re.IGNORECASE
    )
    return (match[1], match[2]) if match else (source, None)


def format_of(source: str) -> str | None:
    if source.startswith(tfds.PREFIX):
        return "tfds"
    return FORMATS.get(plain_suffix(Path(split_sheet(source)[0])))


def read_table(
    source: str,
    wanted: Iterable[str] = (),
    encoding: str | None = None,
    file_type: str | None = None,
    names: Sequence[str] = (),
    naming_flag: str | None = None,
) -> DataTable:
    """Reads a file, a sheet or a prepared TFDS data set.

    Args:
        source: a file's name, perhaps with `#` and a sheet or key, or `tfds:NAME:SPLIT`.
        wanted: names of columns that should be there, which help to find the header.
        encoding: that of a text file that is not Unicode.
        file_type: an ending such as `tsv`, for a file whose name does not tell its format.
        names: the columns' names, for a file that has no header.
        naming_flag: the flag that gives `names`, for messages.

    Returns:
        The table, which has at least one row.
    """
    hints = {folded(name) for name in wanted}
    table = _read(source, hints, encoding, file_type, names)
    table = dataclasses.replace(table, naming_flag=naming_flag)
    if not table.header:
        raise DataError(f"{source} is empty. Check the file.")
    if names:
        table = _checked_against(table, names)
    if not table.rows:
        may_be_data = table.header_number and not familiar(table.header, hints)
        remedy = f"If it is data, {table.naming_remedy()}" if may_be_data else "Check the file"
        raise DataError(f"{source} has a header, but no rows below it. {remedy}.")
    return first_row.settled(table, hints)


def _read(
    source: str, wanted: set[str], encoding: str | None, file_type: str | None, names: Sequence[str]
) -> DataTable:
    if source.startswith(tfds.PREFIX):
        return records.read_tfds(source)
    name, sheet = split_sheet(source)
    path = Path(name)
    suffix = plain_suffix(path) if format_of(source) else f".{file_type}"
    match FORMATS.get(suffix):
        case "csv":
            return delimited.read(path, suffix, wanted, encoding, names)
        case "jsonl":
            return records.read_json(path, suffix, sheet, encoding, names)
        case "xlsx":
            from data.tables import workbook  # its library is slow to load, as is Parquet's

            return workbook.read(path, sheet, wanted, names)
        case "parquet":
            from data.tables import parquet

            return parquet.read(path)
    raise DataError(
        f"The name of {source} does not tell its format. If it is one of "
        f"{', '.join(FILE_TYPES)}, say which with --file-type; if not, save it as one of those."
    )


def _checked_against(table: DataTable, names: Sequence[str]) -> DataTable:
    """Without a first row that only repeats the `names` that the user gave."""
    if [*table.header[: len(names)]] != [*names]:
        raise DataError(f"{table.source} names its columns itself. Leave out {table.naming_flag}.")
    first = [folded(str(cell)) for row in table.rows[:1] for cell in row[: len(names)]]
    if first != [*map(folded, names)]:
        return table
    return dataclasses.replace(table, rows=table.rows[1:], numbers=table.numbers[1:])
