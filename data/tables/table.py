"""A table as it stands in its file, whatever the format."""

import functools
from array import array
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from data import limits
from data.files import tfds
from data.values import as_text, folded, is_blank, single, tidy

Numbered = Iterable[tuple[int, Sequence[Any]]]
SAMPLE_ROWS = 5000
"""How many rows are read to judge what a column holds."""


class FailedFormula(str):
    """A workbook's error, such as `#N/A`: copied as it is, but neither a text nor a label."""


@dataclass(frozen=True, eq=False, kw_only=True)
class DataTable:
    """Every row is as long as the header. Empty rows between others are kept."""

    source: str
    header: Sequence[str]
    rows: list[tuple[Any, ...]]
    numbers: Sequence[int]
    unit: str
    """What `numbers` count in the file: lines, rows or records, from 1."""
    notes: tuple[str, ...] = ()
    from_spreadsheet: bool = False
    """Such a program wants a byte-order mark, and takes any digits that are typed for a number."""
    class_names: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """By column, where the format records them."""
    arrow: Any = None
    """An open Parquet file, whose types a copy should keep."""
    delimiter: str | None = None
    header_number: int | None = None
    """Where the header stands, if it is a row like any other and so might be data."""
    is_headerless: bool = False
    """The file does not name its columns and neither did the user, so they are numbered."""
    naming_flag: str | None = None
    """The flag that would name this file's columns."""

    @functools.cached_property
    def names(self) -> list[str]:
        """The header, tidied. A column without a name is called like `column 3`."""
        return [tidy(name) or f"column {n}" for n, name in enumerate(self.header, start=1)]

    @property
    def file_name(self) -> str:
        """The source without its folders."""
        return self.source if self.source.startswith(tfds.PREFIX) else Path(self.source).name

    def naming_remedy(self, is_labelled: bool = False) -> str:
        """How to name the columns of a file that has no header, with an example that fits it."""
        width = len(self.header)
        names = ["label"] * 2 if is_labelled and width == 2 else [f"c{n + 1}" for n in range(width)]
        rows = self.rows[:100] or [tuple(self.header)]
        names[max(range(width), key=lambda n: sum(len(str(row[n] or "")) for row in rows))] = "text"
        example = ",".join(names[:12]) + ",…" * (width > 12)
        if self.naming_flag is None:
            return f"add a first row that names the columns, such as {example}"
        return f"name the columns in their order, as in {self.naming_flag} {example}"

    def find(self, name: str) -> list[int]:
        """The columns of that name; failing that, those that differ from it in case or spaces."""
        exact = [place for place, own in enumerate(self.names) if own == name]
        return exact or [n for n, own in enumerate(self.names) if folded(own) == folded(name)]

    def text(self, value: Any) -> Any:
        text = None if isinstance(value, FailedFormula) else as_text(value)
        return str(text) if self.from_spreadsheet and text is not None else text

    def is_header(self, row: Sequence[Any]) -> bool:
        """As it recurs where files were joined."""
        return len(row) > 1 and row[-1] == self.header[-1] and [*row] == [*self.header]

    def texts(self, column: int, most_rows: int | None = None) -> list[str]:
        """The cells of a column that hold text."""
        rows = (row for row in self.rows[:most_rows] if not self.is_header(row))
        cells = (single(self.text(row[column])) for row in rows)
        return [tidy(cell) for cell in cells if isinstance(cell, str) and not is_blank(cell)]


def collect(
    source: str, header: Sequence[str], numbered: Numbered, unit: str, **facts: Any
) -> DataTable:
    """Holds the rows to the limits. `header` may still grow while they are read."""
    rows: list[tuple[Any, ...]] = []
    numbers, characters = array("q"), 0
    for number, cells in numbered:
        lengths = [len(cell) for cell in cells if isinstance(cell, str | bytes)]
        characters += (size := sum(lengths))
        if size > limits.FIELD_CHARACTERS:
            limits.check_field(f"{source}, {unit} {number}", max(lengths))
        if size > 1000 or len(cells) > 100 or len(rows) % 100 == 0:
            limits.check_unpacked(source, characters)
            limits.check_rows(source, len(rows), len(header))
        rows.append(tuple(cells))
        numbers.append(number)
    limits.check_rows(source, len(rows), len(header))
    while rows and unit != "record" and all(map(is_blank, rows[-1])):
        del rows[-1], numbers[-1]
    for place, row in enumerate(rows):
        rows[place] = row + (None,) * (len(header) - len(row))
    return DataTable(source=source, header=header, rows=rows, numbers=numbers, unit=unit, **facts)
