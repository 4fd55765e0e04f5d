"""Decides whether the row that was taken for a table's header holds names or data."""

import dataclasses
import re
from collections.abc import Collection, Sequence

from data import labels
from data.errors import DataError
from data.tables.header import KNOWN_NAMES
from data.tables.table import Table
from data.text import UNSPACED
from data.values import folded, listing, tidy

_SAMPLE_ROWS = 5000
_SENTENCE = re.compile(rf"\S\s+\S+\s+\S|\w[.!。！]$|[{UNSPACED}]{{8}}")


def settled(table: Table, wanted: Collection[str]) -> Table:
    """The table with its first row put back, if that is plainly data. A doubt is never silent.

    `wanted` are the folded names that the user or the task gave.
    """
    if table.header_number is None or len(table.header) < 2:
        return table
    first = [tidy(cell) for cell in table.header]
    below = [table.texts(column, _SAMPLE_ROWS) for column in range(len(first))]
    columns = [(cell, texts) for cell, texts in zip(first, below, strict=True) if cell and texts]
    recurring = [cell for cell, texts in columns if labels.key(cell) in labels.spellings(texts)]
    usual = {folded(cell) for cell in first if cell not in recurring} & KNOWN_NAMES
    is_pandas_default = first == [str(number) for number in range(len(first))]
    if usual or is_pandas_default or any(folded(cell) in wanted for cell in first):
        return table
    has_name = any(_is_word_above_numbers(cell, texts) for cell, texts in columns)
    if has_name and not recurring:
        return table
    shown = listing([repr(cell[:40]) for cell in first], 4)
    place = f"{table.unit} {table.header_number}"
    starts_with_id = bool(first[0] and below[0]) and _is_id_like(first[0], below[0])
    if (starts_with_id or recurring) and not has_name:
        return dataclasses.replace(
            table,
            header=[f"column {number}" for number in range(1, len(first) + 1)],
            rows=[tuple(table.header), *table.rows],
            numbers=[table.header_number, *table.numbers],
            header_number=None,
            is_headerless=True,
            notes=(*table.notes, f"{table.file_name} has no header: {place} ({shown}) is data."),
        )
    has_sentence = any(_SENTENCE.search(cell) for cell in first)
    # Above a column of labels, a cell that is none of them is most likely their name.
    has_labels = any(labels.is_categorical(texts) for _, texts in columns)
    doubt = f"{place} ({shown}) may be names or data. If it is data, {table.naming_remedy()}"
    if has_sentence and not has_labels:
        raise DataError(f"{table.source}, {doubt}. If it is names, give --text-column.")
    if has_sentence or recurring or not has_labels:
        note = f"{table.file_name}: {doubt}. It was taken for names."
        return dataclasses.replace(table, notes=(*table.notes, note))
    return table


def _is_word_above_numbers(cell: str, texts: Sequence[str]) -> bool:
    return not re.search(r"\d", cell) and _is_id_like(texts[0], texts)


def _is_id_like(cell: str, texts: Sequence[str]) -> bool:
    """Whether the cell and all the texts are short, and alike but for their digits."""
    shapes = {re.sub(r"[-+]?\d+", "0", text) for text in (cell, *texts)}
    return len(shapes) == 1 and bool(re.fullmatch(r"\S*0\S*( 0\S*)?", shapes.pop()))
