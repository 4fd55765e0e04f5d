"""CSV and its kin, with commas, tabs, semicolons or bars."""

import contextlib
import csv
import dataclasses
import itertools
import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from data import limits
from data.errors import DataError
from data.files.text import decode, lines
from data.tables.header import SAMPLE_ROWS, familiar, find_header, title_notes
from data.tables.table import DataTable, collect
from data.values import is_blank, places

_NO_DELIMITER = "\x1f"
_SAMPLE_CHARACTERS = 200_000

Records = Iterator[tuple[int, list[str]]]


def read(
    path: Path, suffix: str, wanted: Collection[str], encoding: str | None, names: Sequence[str]
) -> DataTable:
    """`suffix` stands for the file's ending. With `names`, the file has no header."""
    text, used, notes = decode(path, encoding)
    sample, source, is_legacy = text[:_SAMPLE_CHARACTERS], str(path), used != "utf-8"
    if names:
        delimiter, first_line, known = _delimiter_for(sample, suffix, len(names), path), 1, 0
    else:
        delimiter, first_line, known = _layout(sample, suffix, wanted)
    if suffix == ".txt" and not known and delimiter != "\t" and len(names) < 2:
        plain = ((n, [line.removesuffix("\n")]) for n, line in enumerate(lines(text, path), 1))
        header = names or ["text"]
        return collect(source, header, plain, "line", notes=notes, from_spreadsheet=is_legacy)
    above = itertools.islice(enumerate(lines(text, path), start=1), first_line - 1)
    notes += title_notes(path.name, [(n, line.split(delimiter)) for n, line in above], "line")
    rows = records(text, path, delimiter, first_line)
    header_number, header = (None, names) if names else next(rows, (None, []))
    table = collect(source, header, _fitted(rows, len(header), path), "line")
    return dataclasses.replace(
        table,
        notes=notes + _swallowed(table, path, delimiter),
        from_spreadsheet=is_legacy,
        delimiter=None if delimiter == _NO_DELIMITER else delimiter,
        header_number=header_number,
    )


def records(text: str, path: Path, delimiter: str, first_line: int = 1) -> Records:
    def rest() -> Iterator[str]:
        return itertools.islice(lines(text, path), first_line - 1, None)

    if delimiter == "\t" and len({line.count("\t") for line in rest() if line.strip()}) == 1:
        # Such files are often unquoted, and a quotation mark must not swallow the rows after it.
        for number, line in enumerate(rest(), start=first_line):
            yield number, _split(line, delimiter, spanning=False)
        return
    last = [""]
    opening = next(rest(), "")
    is_spaced = 0 < opening.count(delimiter) == opening.count(delimiter + " ")
    csv.field_size_limit(max(csv.field_size_limit(), limits.FIELD_CHARACTERS))
    remembered = (last.__setitem__(0, line) or line for line in rest())
    reader = csv.reader(remembered, delimiter=delimiter, strict=True, skipinitialspace=is_spaced)
    stray = re.compile(rf'(^|{re.escape(delimiter)}) +"')
    while True:
        start, cells = reader.line_num, None
        try:
            if (cells := next(reader, None)) is None:
                return
        except csv.Error as error:
            place = f"{path}, line {first_line + start}"
            limits.check_field(place, (limits.FIELD_CHARACTERS + 1) * ("limit" in str(error)))
            if reader.line_num > start + 1 or "expected after" not in str(error):
                raise DataError(f"{place}: {error}. Check its double quotes.") from None
        is_one_line = reader.line_num == start + 1
        if cells is None or (is_one_line and not is_spaced and stray.search(last[0])):
            cells = _split(last[0], delimiter, spanning=True)
        yield first_line + start, cells


def _split(line: str, delimiter: str, spanning: bool) -> list[str]:
    """Undoes a spreadsheet's quoting, even among stray spaces, and leaves other quotation marks.

    Only with `spanning` may quotes hold the delimiter.
    """
    line, mark = line.removesuffix("\n"), re.escape(delimiter)
    if '"' not in line:
        return line.split(delimiter)
    inner = '[^"]' if spanning else f'[^"{mark}]'
    cell = rf'(?: *"((?:{inner}|"")*+)" *|([^{mark}]*)){mark}'
    return [raw or quoted.replace('""', '"') for quoted, raw in re.findall(cell, line + delimiter)]


def _swallowed(table: DataTable, path: Path, delimiter: str) -> tuple[str, ...]:
    """In a file that is not quoted, two stray quotation marks join the rows between them."""

    # In prose, a space or the end of the line follows a comma.
    between_cells = re.compile(re.escape(delimiter) + r"(?=\S)")

    def looks_like_rows(row: Sequence[str | None]) -> bool:
        if not any(cell and "\n" in cell for cell in row):
            return False
        if delimiter == "\t":
            return any(cell and "\t" in cell and "\n" in cell for cell in row)
        joined = delimiter.join(cell or "" for cell in row)
        parts = [line for line in joined.split("\n") if line.strip()]
        with_cells = [line for line in parts if between_cells.search(line)]
        return len(row) == 1 or len(with_cells) > 2 / 3 * len(parts)

    numbered = zip(table.numbers, table.rows, strict=True)
    numbers = [number for number, row in numbered if looks_like_rows(row)]
    note = (
        f"{path.name}: a quoted cell runs over several lines that look like rows of their own "
        f"({places('line', numbers)}). If they are, remove the quotation mark that opens the cell, "
        "or save the file with its quotation marks doubled."
    )
    return (note,) * bool(numbers)


def _fitted(rows: Records, width: int, path: Path) -> Records:
    """A blank line is no row, except in a file of one column, where it is an empty cell."""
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
    with contextlib.suppress(csv.Error):  # the real reading names the fault
        for row in itertools.islice(reader, SAMPLE_ROWS):
            rows.append(row)
            starts.append(reader.line_num + 1)
    return rows, starts


def _delimiters(suffix: str) -> str:
    """The likeliest first."""
    return ",\t;|" if suffix == ".csv" else "\t,;|"


def _delimiter_for(sample: str, suffix: str, width: int, path: Path) -> str:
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


def _layout(sample: str, suffix: str, wanted: Collection[str]) -> tuple[str, int, int]:
    """The delimiter under which the file looks most like a table.

    With it come the header's line, and how familiar its names are.
    """
    readings, found_lines = [], sample.split("\n")
    for delimiter in _delimiters(suffix):
        rows, starts = _sample_rows(sample, delimiter)
        if (place := find_header(rows, wanted)) is None:
            continue
        names, width = familiar(rows[place], wanted), len(rows[place])
        widths = [len(row) for row in rows[place + 1 :] if row]
        agreeing = widths.count(width) / max(len(widths), 1)
        is_tight = delimiter + " " not in found_lines[starts[place] - 1]  # unlike in a sentence
        is_even = agreeing > 0.9 and is_tight
        is_first = not any(any(row) for row in rows[:place])
        if suffix == ".txt":
            is_table = width > 1 and is_even and (names > 0 or delimiter == "\t")
        else:
            is_table = width > 1 and (agreeing > 0.5 or (is_first and (names > 0 or is_tight)))
        if is_table or width == 1:
            found = (delimiter if is_table else _NO_DELIMITER, starts[place], names)
            rank = (is_table and names > 1, is_table and is_even, names, is_table, agreeing)
            readings.append((rank, found))
    return max(readings, key=lambda reading: reading[0])[1] if readings else (",", 1, 0)
