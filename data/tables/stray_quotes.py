"""Refuses a file in which two stray quotation marks may have merged the rows between them."""

import re
from collections.abc import Sequence

from data.errors import DataError
from data.tables.table import DataTable
from data.values import cite_rows, is_blank

TRUSTED = "quoted-csv"
"""The file type with which the user vouches for a file's quotation marks."""

_QUOTED_LINES = re.compile(r'(?m)^"(?:[^"]|"")*+"$')
_ROWS_PER_SHAPE = 5
_BY_CHANCE = 0.05
"""Where cells of several lines are usual, up to this share of them look like rows by chance."""

Row = Sequence[str | None]


def check(table: DataTable, text: str, delimiter: str) -> None:
    """Raises if the lines of a quoted cell would do as well as rows of their own."""
    if not (spanning := table.numbers_where(_spans_lines)):
        return
    if len(table.header) == 1 and len(_QUOTED_LINES.findall(text)) > 1:
        return  # any line would do as a row here, but the file's writer clearly quotes its cells
    # In prose, a space or the end of the line follows a comma.
    is_spaced = delimiter == "\t" or delimiter + " " in text.partition("\n")[0]
    between_cells = re.compile(re.escape(delimiter) + ("" if is_spaced else r"(?=\S)"))
    outer_shapes = _outer_shapes(table)

    def could_be_row(line: str, width: int) -> bool:
        cells = line.split(delimiter)
        fits = [_shape(cells[end]) in shapes for end, shapes in outer_shapes.items()]
        if fits and all(fits):
            return len(cells) >= width
        return (any(fits) or not fits) and len(between_cells.findall(line)) >= width - 1

    def could_be_rows(row: Row) -> bool:
        if not _spans_lines(row):
            return False
        cells = [cell for cell in row if cell is not None]
        lines = [line for line in delimiter.join(cells).split("\n") if line.strip()]
        # Even a row with empty cells has a delimiter, if the table has several columns.
        width = max(sum(not is_blank(cell) for cell in cells), min(len(table.header), 2))
        return sum(could_be_row(line, width) for line in lines) > 2 / 3 * len(lines) > 1

    numbers = table.numbers_where(could_be_rows)
    if len(numbers) > _BY_CHANCE * len(spanning):
        raise DataError(
            f"{table.source}, {cite_rows('line', numbers)}: a quoted cell runs over several lines "
            "that look like rows of their own. If they are, remove the quotation mark that opens "
            f"the cell. If they are one cell, give --file-type {TRUSTED}, or in a task file "
            f"`reader: {TRUSTED}`."
        )


def _spans_lines(row: Row) -> bool:
    return any(cell and "\n" in cell for cell in row)


def _outer_shapes(table: DataTable) -> dict[int, set[str]]:
    """What a row starts and ends with, where that is predictable, as with ids and labels."""
    rows = [row for row in table.rows if not _spans_lines(row)]
    found = {end: {_shape(row[end] or "") for row in rows} for end in (0, -1)}
    return {
        end: shapes
        for end, shapes in found.items()
        if 0 < _ROWS_PER_SHAPE * len(shapes) <= len(rows) and shapes != {""}
    }


def _shape(cell: str) -> str:
    return re.sub(r"\d+", "0", cell.strip())
