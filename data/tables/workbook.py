"""Reads and writes Excel workbooks."""

import datetime
import functools
import io
import itertools
import re
import warnings
import zipfile
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any

import openpyxl
from openpyxl.cell import WriteOnlyCell
from openpyxl.utils.escape import unescape

from data import limits
from data.errors import DataError
from data.files.compression import read_bytes
from data.tables.header import HEADER_SEARCH_ROWS, find_header, name_score, title_notes
from data.tables.table import DataTable, FailedFormula, NumberedRows, build_table
from data.values import as_text, is_blank, listing

MOST_ROWS = 1_048_575
_MOST_CHARACTERS = 32_767
_UNWRITABLE = re.compile(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")


def read(path: Path, sheet: str | None, wanted: Collection[str], names: Sequence[str]) -> DataTable:
    """If `names` are given, the sheet has no header."""
    content = bytes(read_bytes(path))
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            limits.check_unpacked(path, sum(entry.file_size for entry in archive.infolist()))
        with warnings.catch_warnings(action="ignore"):  # they concern styles and other unread parts
            return _table(_Book(content), path, sheet, wanted, names)
    except (DataError, MemoryError):
        raise
    except Exception as error:  # openpyxl passes on whatever a damaged part raises
        cause = str(error).partition("\n")[0][:120]
        raise DataError(
            f"{path} is not readable as a workbook ({cause}). Save it as .xlsx, with no password."
        ) from None


def write(file: IO[bytes], rows: Iterable[Sequence[Any]]) -> None:
    """Strings are stored as text, so that none is run as a formula."""
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet()

    def cell(value: Any) -> Any:
        if not isinstance(value, str):
            return value
        text = WriteOnlyCell(sheet, _escaped(value))
        text.data_type = "s"
        return text

    for row in rows:
        sheet.append([cell(value) for value in row])
    book.save(file)


def have_same_content(first: bytes, second: bytes) -> bool:
    """Whether two workbooks differ in nothing but the time at which they were written."""

    def parts(content: bytes) -> dict[str, tuple[int, int]]:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            entries = (e for e in archive.infolist() if e.filename != "docProps/core.xml")
            return {entry.filename: (entry.file_size, entry.CRC) for entry in entries}

    try:
        return parts(first) == parts(second)
    except zipfile.BadZipFile:
        return first == second


def fits_in_cell(text: str) -> bool:
    """openpyxl would silently truncate a longer text."""
    return len(_escaped(text)) <= _MOST_CHARACTERS


def _escaped(text: str) -> str:
    return _UNWRITABLE.sub(lambda match: f"_x{ord(match[0]):04X}_", text)


def can_hold(value: Any) -> bool:
    """Whether a value that is not text keeps its meaning in a cell."""
    if isinstance(value, int | float):
        return abs(value) < 1e15
    return isinstance(value, datetime.date | datetime.time) and not getattr(value, "tzinfo", None)


class _Book:
    def __init__(self, content: bytes) -> None:
        self._content = content
        self._typed = openpyxl.load_workbook(io.BytesIO(content), read_only=True)
        self.sheets = {s.title: s.sheet_state == "visible" for s in self._typed.worksheets}

    @functools.cached_property
    def _computed(self) -> Any:
        return openpyxl.load_workbook(io.BytesIO(self._content), read_only=True, data_only=True)

    def rows(self, title: str) -> NumberedRows:
        """A formula gives its saved result, or its source text if no result was saved."""
        computed: Iterator[Any] | None = None
        for number, cells in enumerate(self._cells(self._typed, title), start=1):
            if computed is None and any(cell.data_type == "f" for cell in cells):
                computed = itertools.islice(self._cells(self._computed, title), number - 1, None)
            results = cells if computed is None else next(computed)
            values = list(map(_displayed_value, cells, results))
            while values and values[-1] is None:
                values.pop()
            yield number, values

    @staticmethod
    def _cells(book: Any, title: str) -> Iterator[Any]:
        book[title].reset_dimensions()  # some programs record too small a size
        return iter(book[title].iter_rows())


def _displayed_value(typed: Any, result: Any) -> Any:
    cell = typed if result.value is None and result.data_type == "n" else result
    value = getattr(cell.value, "text", cell.value)
    if cell.data_type == "e":
        return FailedFormula(value)
    if isinstance(value, str):
        return unescape(value).replace("\r\n", "\n").replace("\r", "\n")
    if type(value) is int and re.fullmatch("00+", cell.number_format):
        return str(value).zfill(len(cell.number_format))
    return value


def _table(
    book: _Book, path: Path, sheet: str | None, wanted: Collection[str], names: Sequence[str]
) -> DataTable:
    title = _choose_sheet(book, path, sheet, wanted)
    suffix = f"#{title}" if len(book.sheets) > 1 else ""
    rows = itertools.dropwhile(lambda row: not row[1], book.rows(title))
    sample = list(itertools.islice(rows, HEADER_SEARCH_ROWS))
    header, header_number, above = list(names), None, []
    if sample and not names:
        index = find_header([cells for _, cells in sample], wanted) or 0
        above, (header_number, first), sample = sample[:index], sample[index], sample[index + 1 :]
        header = [as_text(cell) or "" for cell in first]

    def body() -> NumberedRows:
        for number, cells in itertools.chain(sample, rows):
            header.extend([""] * (len(cells) - len(header)))
            yield number, cells

    notes = title_notes(path.name + suffix, above, "row")
    fields = {"notes": notes, "from_spreadsheet": True, "header_number": header_number}
    return build_table(f"{path}{suffix}", header, body(), "row", **fields)


def _choose_sheet(book: _Book, path: Path, sheet: str | None, wanted: Collection[str]) -> str:
    """The sheet that the user named, or else the visible sheet that looks most like a table."""
    if sheet is not None:
        if found := [title for title in book.sheets if title.casefold() == sheet.casefold()]:
            return found[0]
        raise DataError(f"{path} has no sheet {sheet!r}; choose from {listing([*book.sheets])}.")

    def score_of(title: str) -> tuple[bool, ...]:
        rows = [cells for _, cells in itertools.islice(book.rows(title), HEADER_SEARCH_ROWS)]
        if (index := find_header(rows, wanted)) is None:
            return ()
        names, width = name_score(rows[index], wanted), sum(not is_blank(c) for c in rows[index])
        return (book.sheets[title], any(rows[index + 1 :]), names > 1, names > 0, width > 1)

    scores = {title: score_of(title) for title in book.sheets}
    best = [title for title, score in scores.items() if score == max(scores.values())]
    if len(best) > 1 and scores[best[0]]:
        raise DataError(
            f"{path} has several sheets with tables: {listing(best)}. Name one, as in "
            f"'{path.name}#{best[0]}'."
        )
    return best[0]
