"""A table in memory, in the same form for every file format."""

import functools
import itertools
from array import array
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from data import limits
from data.files import tfds
from data.values import as_text, folded, is_blank, tidy, unwrap_single

NumberedRows = Iterator[tuple[int, Sequence[Any]]]
SAMPLE_ROWS = 5000
"""How many rows are read to judge what a column holds."""


class FailedFormula(str):
    """A workbook's error value, such as `#N/A`. It is copied to output, but counts as empty."""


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
    """If so, its numbers count as text, and a CSV copy gets a byte-order mark."""
    class_names: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """The class names of each column, if the format records them."""
    arrow: Any = None
    """An open Parquet file, whose types a copy should keep."""
    delimiter: str | None = None
    header_number: int | None = None
    """The number of the header row, in formats where that row might really be data."""
    is_headerless: bool = False
    """Whether the columns are numbered, because neither the file nor the user named them."""
    naming_flag: str | None = None
    """The flag with which the user can name this file's columns."""

    @functools.cached_property
    def names(self) -> list[str]:
        """The tidied header. An unnamed column gets a name such as `column 3`."""
        return [tidy(name) or f"column {n}" for n, name in enumerate(self.header, start=1)]

    @property
    def file_name(self) -> str:
        """The source without its folders."""
        return self.source if self.source.startswith(tfds.PREFIX) else Path(self.source).name

    def numbers_where(self, test: Callable[[Sequence[Any]], bool]) -> list[int]:
        """The numbers in the file of the rows that pass `test`."""
        return list(itertools.compress(self.numbers, map(test, self.rows)))

    def without_rows(self, numbers: Collection[int]) -> Self:
        if not numbers:
            return self
        is_kept = [number not in numbers for number in self.numbers]
        rows = [*itertools.compress(self.rows, is_kept)]
        return replace(self, rows=rows, numbers=[*itertools.compress(self.numbers, is_kept)])

    def naming_remedy(self, is_labelled: bool = False) -> str:
        """Advice on naming the columns of a file without a header, with an example that fits."""
        width = len(self.header)
        names = ["label"] * 2 if is_labelled and width == 2 else [f"c{n + 1}" for n in range(width)]
        rows = self.rows[:100] or [tuple(self.header)]
        lengths = [sum(len(str(row[n] or "")) for row in rows) for n in range(width)]
        names[lengths.index(max(lengths))] = "text"
        example = ",".join(names if width <= 12 else [*names[:12], "…"])
        if self.naming_flag is None:
            return f"add a first row that names the columns, such as {example}"
        return f"name the columns in their order, as in {self.naming_flag} {example}"

    def find(self, name: str) -> list[int]:
        """The indices of the columns called `name`. Case and spacing matter only to break ties."""
        exact = [index for index, each in enumerate(self.names) if each == name]
        return exact or [n for n, each in enumerate(self.names) if folded(each) == folded(name)]

    def text(self, value: Any) -> Any:
        text = None if isinstance(value, FailedFormula) else as_text(value)
        return str(text) if self.from_spreadsheet and text is not None else text

    def repeats_header(self, row: Sequence[Any]) -> bool:
        """Whether this row repeats the header, as happens where files were concatenated."""
        return len(row) > 1 and row[-1] == self.header[-1] and [*row] == [*self.header]

    def texts(self, column: int, most_rows: int | None = None) -> list[str]:
        """The non-blank cells of a column, as tidied text."""
        rows = (row for row in self.rows[:most_rows] if not self.repeats_header(row))
        cells = (unwrap_single(self.text(row[column])) for row in rows)
        return [tidy(cell) for cell in cells if isinstance(cell, str) and not is_blank(cell)]


def build_table(
    source: str, header: Sequence[str], numbered: NumberedRows, unit: str, **fields: Any
) -> DataTable:
    """Reads the rows within the size limits. The reader may extend `header` as it goes."""
    rows: list[tuple[Any, ...]] = []
    numbers, characters = array("q"), 0
    for number, cells in numbered:
        lengths = [len(cell) for cell in cells if isinstance(cell, str | bytes)]
        characters += (size := sum(lengths))
        if size > limits.FIELD_CHARACTERS and max(lengths) > limits.FIELD_CHARACTERS:
            raise limits.field_too_long(f"{source}, {unit} {number}")
        if size > 1000 or len(cells) > 100 or len(rows) % 100 == 0:  # checking every row is slow
            limits.check_unpacked(source, characters)
            limits.check_rows(source, len(rows), len(header))
        rows.append(tuple(cells))
        numbers.append(number)
    limits.check_rows(source, len(rows), len(header))
    while rows and unit != "record" and all(map(is_blank, rows[-1])):
        del rows[-1], numbers[-1]
    for index, row in enumerate(rows):
        rows[index] = row + (None,) * (len(header) - len(row))
    return DataTable(source=source, header=header, rows=rows, numbers=numbers, unit=unit, **fields)
