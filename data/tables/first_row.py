"""Decides whether the row that was taken for a table's header holds names or data."""

import dataclasses
import re
from collections.abc import Collection, Sequence
from statistics import fmean
from typing import Literal

from data.errors import DataError
from data.files.text import UNSPACED
from data.schema import labels
from data.tables.header import KNOWN_NAMES
from data.tables.table import SAMPLE_ROWS, DataTable
from data.values import folded, listing, tidy

_IF_NAMES = "If it is the header, name the text column with --text-column."
_SENTENCE = re.compile(rf"\S\s+\S+\s+\S|\w[.!。！]$|[{UNSPACED}]{{8}}")


def resolve(table: DataTable, wanted: Collection[str]) -> DataTable:
    """Moves the header into the rows if it is clearly data. If in doubt, it warns or raises.

    `wanted` are the folded names that the user or the task gave.
    """
    if table.header_number is None or len(table.header) < 2:
        return table
    verdict = _verdict(table, wanted)
    shown = listing([repr(tidy(cell)[:40]) for cell in table.header], 4)
    row = f"{table.unit} {table.header_number} ({shown})"
    if verdict == "data":
        return dataclasses.replace(
            table,
            header=[f"column {number}" for number in range(1, len(table.header) + 1)],
            rows=[tuple(table.header), *table.rows],
            numbers=[table.header_number, *table.numbers],
            header_number=None,
            is_headerless=True,
            notes=(*table.notes, f"{table.file_name} has no header: {row} is data. {_IF_NAMES}"),
        )
    doubt = f"{row} may be names or data. If it is data, {table.naming_remedy()}."
    if verdict == "unclear":
        raise DataError(f"{table.source}, {doubt} {_IF_NAMES}")
    if verdict == "probably names":
        note = f"{table.file_name}: {doubt} It was read as the header."
        return dataclasses.replace(table, notes=(*table.notes, note))
    return table


def _verdict(
    table: DataTable, wanted: Collection[str]
) -> Literal["names", "probably names", "unclear", "data"]:
    """The rules are listed under "Files without a header" in `docs/your-data.md`."""
    first = [folded(cell) for cell in table.header]
    is_pandas_default = first == [str(number) for number in range(len(first))]
    if is_pandas_default or not set(first).isdisjoint(wanted):
        return "names"
    below = [table.texts(column, SAMPLE_ROWS) for column in range(len(first))]
    columns = [(cell, texts) for cell, texts in zip(first, below, strict=True) if cell and texts]
    of_labels = [(c, texts) for c, texts in columns if _holds_labels([c, *texts])]
    recurring = [c for c, texts in of_labels if labels.key(c) in labels.count_spellings(texts)]
    unique = [cell for cell in first if cell not in recurring]
    if any(KNOWN_NAMES.intersection([cell, *cell.split("_")]) for cell in unique):
        return "names"
    if any(_is_word_above_numbers(cell, texts) for cell, texts in columns):
        return "probably names" if recurring else "names"
    starts_with_id = bool(first[0] and below[0]) and _is_id_like(first[0], below[0])
    if starts_with_id and first[0].isdigit():
        return "data"
    if starts_with_id or recurring:
        has_name = any(_is_word_above_prose(cell, texts) for cell, texts in columns)
        return "probably names" if has_name else "data"
    # A phrase may well be data, unless it is a question or contains a common column name.
    phrases = [c for c in first if not (c.endswith("?") or KNOWN_NAMES.intersection(c.split()))]
    has_sentence = any(map(_SENTENCE.search, phrases))
    if not of_labels:
        return "unclear" if has_sentence else "probably names"
    # Above a column of labels, a cell that is none of them is most likely their name.
    has_words = any(re.search(r"\w \w", cell) for cell in phrases)
    return "probably names" if has_sentence or has_words else "names"


def _holds_labels(texts: Sequence[str]) -> bool:
    """Whether values repeat too often for chance. There may be many classes, as with intents."""
    return len(labels.count_spellings(texts)) <= 0.75 * len(texts)


def _is_word_above_numbers(cell: str, texts: Sequence[str]) -> bool:
    """This is typical of a column name above ids, dates or times."""
    return not re.search(r"\d", cell) and all(re.search(r"\d", text) for text in texts)


def _is_word_above_prose(cell: str, texts: Sequence[str]) -> bool:
    return bool(re.fullmatch(r"\w+", cell)) and fmean(" " in text for text in texts) > 0.9


def _is_id_like(cell: str, texts: Sequence[str]) -> bool:
    """Whether the cell and all the texts are short, and differ only in their digits."""
    shapes = {re.sub(r"[-+]?\d+", "0", folded(text)) for text in (cell, *texts)}
    return len(shapes) == 1 and bool(re.fullmatch(r"\S*0\S*( 0\S*)?", shapes.pop()))
