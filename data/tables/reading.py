"""Reads a table in whatever format its name says."""

import re
from collections.abc import Iterable
from pathlib import Path

from data import tfds
from data.compression import plain_suffix
from data.errors import DataError
from data.tables import delimited, records
from data.tables.table import Table
from data.values import folded

FORMATS = {
    **dict.fromkeys([".csv", ".tsv", ".tab", ".txt"], "csv"),
    **dict.fromkeys([".json", ".jsonl", ".ndjson"], "jsonl"),
    **dict.fromkeys([".xlsx", ".xlsm"], "xlsx"),
    **dict.fromkeys([".parquet", ".pq"], "parquet"),
}


def split_sheet(source: str) -> tuple[str, str | None]:
    """`book.xlsx#Sheet` as the file and its sheet."""
    match = re.fullmatch(r"(.*?\.xls[xm])#([^/]+)", source, re.IGNORECASE)
    return (match[1], match[2]) if match else (source, None)


def format_of(source: str) -> str | None:
    if source.startswith(tfds.PREFIX):
        return "tfds"
    return FORMATS.get(plain_suffix(Path(split_sheet(source)[0])))


def read_table(
    source: str,
    wanted: Iterable[str] = (),
    encoding: str | None = None,
    fallback: str | None = None,
) -> Table:
    """`wanted` names help to find the header. `fallback` is the format if the name tells none."""
    name, sheet = split_sheet(source)
    path, names = Path(name), {folded(name) for name in wanted}
    match format_of(source) or fallback:
        case "csv":
            table = delimited.read(path, names, encoding)
        case "jsonl":
            table = records.read_json(path, encoding)
        case "tfds":
            table = records.read_tfds(source)
        case "xlsx":
            from data.tables import workbook  # its library is slow to load, as is Parquet's

            table = workbook.read(path, sheet, names)
        case "parquet":
            from data.tables import parquet

            table = parquet.read(path)
        case _:
            raise DataError(
                f"The layout of {source} is unknown. Save it as .csv, .tsv, .json, .jsonl, "
                ".parquet or .xlsx; compress with gzip, bzip2, xz or zstd."
            )
    if not table.header:
        raise DataError(f"{source} is empty. Check the file.")
    return table
