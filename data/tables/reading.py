"""Reads a table in the format that its name indicates."""

import dataclasses
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from data.errors import DataError
from data.files import tfds
from data.files.compression import format_suffix
from data.tables import delimited, first_row, records
from data.tables.header import name_score
from data.tables.stray_quotes import TRUSTED
from data.tables.table import DataTable
from data.values import folded

FORMATS = {
    **dict.fromkeys([".csv", ".tsv", ".tab", ".txt", f".{TRUSTED}"], "csv"),
    **dict.fromkeys([".json", ".jsonl", ".ndjson"], "jsonl"),
    **dict.fromkeys([".xlsx", ".xlsm"], "xlsx"),
    **dict.fromkeys([".parquet", ".pq"], "parquet"),
}
FILE_TYPES = ("csv", TRUSTED, "tsv", "txt", "json", "jsonl", "xlsx", "parquet")


def split_sheet(source: str) -> tuple[str, str | None]:
    """Splits `book.xlsx#Sheet` or `data.json#train` into the file and its sheet or key."""
    match = re.fullmatch(r"(?i)(.*?\.(?:xls[xm]|json)(?:\.[a-z2]{2,3})?)#([^/]+)", source)
    return (match[1], match[2]) if match else (source, None)


def file_of(source: str) -> Path | None:
    """The file that a source names, or None for a TFDS data set."""
    return None if source.startswith(tfds.PREFIX) else Path(split_sheet(source)[0])


def format_of(source: str) -> str | None:
    path = file_of(source)
    return FORMATS.get(format_suffix(path)) if path else "tfds"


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
        encoding: the encoding to use if the file is text but not Unicode.
        file_type: a suffix such as `tsv`, for a file whose name does not tell its format.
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
        table = _apply_given_names(table, names)
    if not table.rows:
        may_be_data = table.header_number and not name_score(table.header, hints)
        remedy = f"If it is data, {table.naming_remedy()}" if may_be_data else "Check the file"
        raise DataError(f"{source} has a header, but no rows below it. {remedy}.")
    return first_row.resolve(table, hints)


def _read(
    source: str, wanted: set[str], encoding: str | None, file_type: str | None, names: Sequence[str]
) -> DataTable:
    if source.startswith(tfds.PREFIX):
        return records.read_tfds(source)
    name, sheet = split_sheet(source)
    path = Path(name)
    suffix = format_suffix(path) if format_of(source) else f".{file_type}"
    match FORMATS.get(suffix):
        case "csv":
            return delimited.read(
                path, suffix, wanted, encoding, names, trusts_quotes=file_type == TRUSTED
            )
        case "jsonl":
            return records.read_json(path, suffix, sheet, encoding, names)
        case "xlsx":
            from data.tables import workbook  # imported late: openpyxl and pyarrow load slowly

            return workbook.read(path, sheet, wanted, names)
        case "parquet":
            from data.tables import parquet

            return parquet.read(path)
    raise DataError(
        f"The name of {source} does not tell its format. If it is one of "
        f"{', '.join(FILE_TYPES)}, say which with --file-type; if not, save it as one of those."
    )


def _apply_given_names(table: DataTable, names: Sequence[str]) -> DataTable:
    """Checks the column names that the user gave, and drops a first row that repeats them."""
    if [*table.header[: len(names)]] != [*names]:
        raise DataError(f"{table.source} names its columns itself. Leave out {table.naming_flag}.")
    first = [folded(str(cell)) for row in table.rows[:1] for cell in row[: len(names)]]
    if first != [*map(folded, names)]:
        return table
    return dataclasses.replace(table, rows=table.rows[1:], numbers=table.numbers[1:])
