"""Reads text tables whose cells are separated by commas, tabs, semicolons or bars."""

import contextlib
import csv
import dataclasses
import itertools
import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from data import limits
from data.errors import DataError
from data.files.text import decode, split_lines
from data.tables import annotations, stray_quotes
from data.tables.header import HEADER_SEARCH_ROWS, find_header, name_score, title_notes
from data.tables.table import DataTable, NumberedRows, build_table
from data.values import is_blank

_NO_DELIMITER = "\x1f"
_SAMPLE_CHARACTERS = 200_000


def read(
    path: Path,
    suffix: str,
    wanted: Collection[str],
    encoding: str | None,
    names: Sequence[str],
    trusts_quotes: bool,
) -> DataTable:
    """Reads the file in the format of `suffix`. If `names` are given, it has no header."""
    text, used = decode(path, encoding)
    sample, source, is_legacy = text[:_SAMPLE_CHARACTERS], str(path), used != "utf-8"
    if suffix == ".txt" and not names and annotations.is_fasttext(sample):
        labelled = annotations.fasttext_rows(split_lines(text, path))
        return build_table(source, ["label", "text"], labelled, "line", from_spreadsheet=is_legacy)
    if names:
        delimiter, first_line, score = _delimiter_for_width(sample, suffix, len(names), path), 1, 0
    else:
        delimiter, first_line, score = _guess_layout(sample, suffix, wanted)
    lines = enumerate(split_lines(text, path), start=1)
    if suffix == ".txt" and not score and delimiter != "\t" and len(names) < 2:
        plain = ((number, [line.removesuffix("\n")]) for number, line in lines)
        header = names or ["text"]
        return build_table(source, header, plain, "line", from_spreadsheet=is_legacy)
    above = itertools.islice(lines, first_line - 1)
    notes = title_notes(path.name, [(n, line.split(delimiter)) for n, line in above], "line")
    rows = parse_rows(text, path, delimiter, first_line)
    header_number, header = (None, names) if names else next(rows, (None, []))
    table = build_table(source, header, _cut_to_width(rows, len(header), path), "line")
    if not trusts_quotes:
        stray_quotes.check(table, text, delimiter)
    return dataclasses.replace(
        table,
        notes=notes,
        from_spreadsheet=is_legacy,
        delimiter=None if delimiter == _NO_DELIMITER else delimiter,
        header_number=header_number,
    )


def parse_rows(text: str, path: Path, delimiter: str, first_line: int = 1) -> NumberedRows:
    """Yields each row's first line number and its cells."""

    def lines() -> Iterator[str]:
        return itertools.islice(split_lines(text, path), first_line - 1, None)

    if delimiter == "\t" and len({line.count("\t") for line in lines() if line.strip()}) == 1:
        # Such files are often unquoted, so a quotation mark must not merge the rows after it.
        for number, line in enumerate(lines(), start=first_line):
            yield number, _split_leniently(line, delimiter, quotes_protect=False)
        return
    first = line = next(lines(), "")
    is_spaced = 0 < first.count(delimiter) == first.count(delimiter + " ")
    space_before_quote = re.compile(rf'(^|{re.escape(delimiter)}) +"')
    csv.field_size_limit(max(csv.field_size_limit(), limits.FIELD_CHARACTERS))
    tracked = (line := each for each in lines())  # `line` is the last one that `reader` took
    reader = csv.reader(tracked, delimiter=delimiter, strict=True, skipinitialspace=is_spaced)
    while True:
        start, cells = reader.line_num, None
        try:
            if (cells := next(reader, None)) is None:
                return
        except csv.Error as error:
            where = f"{path}, line {first_line + start}"
            if "limit" in str(error):
                raise limits.field_too_long(where) from None
            if reader.line_num > start + 1 or "expected after" not in str(error):
                raise DataError(f"{where}: {error}. Check its double quotes.") from None
        is_one_line = reader.line_num == start + 1
        if cells is None or (is_one_line and not is_spaced and space_before_quote.search(line)):
            cells = _split_leniently(line, delimiter, quotes_protect=True)
        yield first_line + start, cells


def _split_leniently(line: str, delimiter: str, quotes_protect: bool) -> list[str]:
    """Unquotes the cells that are wholly quoted, and keeps any other quotation marks as text.

    A quoted cell may contain the delimiter only if `quotes_protect` is set.
    """
    line, mark = line.removesuffix("\n"), re.escape(delimiter)
    if '"' not in line:
        return line.split(delimiter)
    inner = '[^"]' if quotes_protect else f'[^"{mark}]'
    cell = rf'(?: *"((?:{inner}|"")*+)" *|([^{mark}]*)){mark}'
    return [raw or quoted.replace('""', '"') for quoted, raw in re.findall(cell, line + delimiter)]


def _cut_to_width(rows: NumberedRows, width: int, path: Path) -> NumberedRows:
    """Skips blank lines, except in a file of one column, where they are empty cells."""
    for number, cells in rows:
        if not all(map(is_blank, cells[width:])):
            raise DataError(
                f"{path}, line {number}: {len(cells)} cells under {width} column names. "
                "Put text that holds the delimiter in double quotes."
            )
        if width == 1 or len(cells) > 1 or not all(map(is_blank, cells)):
            yield number, cells[:width]


def _sample_rows(sample: str, delimiter: str) -> tuple[list[list[str]], list[int]]:
    """The first rows, and the line on which each starts."""
    reader = csv.reader(sample.split("\n"), delimiter=delimiter, skipinitialspace=True)
    rows, starts = [], [1]
    with contextlib.suppress(csv.Error):  # `parse_rows` reports it later
        for row in itertools.islice(reader, HEADER_SEARCH_ROWS):
            rows.append(row)
            starts.append(reader.line_num + 1)
    return rows, starts


def _delimiters(suffix: str) -> str:
    """The candidates, with the likeliest first."""
    return ",\t;|" if suffix.endswith("csv") else "\t,;|"


def _delimiter_for_width(sample: str, suffix: str, width: int, path: Path) -> str:
    """The delimiter that cuts the most rows into `width` cells."""
    if width == 1:
        return _NO_DELIMITER

    def fitting(delimiter: str) -> int:
        rows, _ = _sample_rows(sample, delimiter)
        return sum(len(row) >= width and all(map(is_blank, row[width:])) for row in rows)

    if not fitting(best := max(_delimiters(suffix), key=fitting)):
        raise DataError(
            f"{path}: {width} column names were given, but its rows do not have {width} cells. "
            "Give one name for each column."
        )
    return best


def _guess_layout(sample: str, suffix: str, wanted: Collection[str]) -> tuple[str, int, int]:
    """Returns the most table-like delimiter, the header's line and the header's `name_score`."""
    candidates, found_lines = [], sample.split("\n")
    for delimiter in _delimiters(suffix):
        rows, starts = _sample_rows(sample, delimiter)
        if (index := find_header(rows, wanted)) is None:
            continue
        names, width = name_score(rows[index], wanted), len(rows[index])
        widths = [len(row) for row in rows[index + 1 :] if row]
        agreeing = widths.count(width) / max(len(widths), 1)
        is_tight = delimiter + " " not in found_lines[starts[index] - 1]  # prose has spaces
        is_even = agreeing > 0.9 and is_tight
        is_first = not any(any(row) for row in rows[:index])
        if suffix == ".txt":
            is_table = width > 1 and is_even and (names > 0 or delimiter == "\t")
        else:
            is_table = width > 1 and (agreeing > 0.5 or (is_first and (names > 0 or is_tight)))
        if is_table or width == 1:
            found = (delimiter if is_table else _NO_DELIMITER, starts[index], names)
            rank = (is_table and names > 1, is_table and is_even, names, is_table, agreeing)
            candidates.append((rank, found))
    return max(candidates, key=lambda candidate: candidate[0])[1] if candidates else (",", 1, 0)
