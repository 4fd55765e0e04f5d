"""Decides whether the row that was taken for a table's header holds names or data."""

import dataclasses
import logging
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

_PHRASE = re.compile(rf"\S\s+\S|\w[.!?。！？]$|[{UNSPACED}]{{5}}")
_SENTENCE = re.compile(rf"\S\s+\S+\s+\S|\w[.!?。！？]$|[{UNSPACED}]{{8}}")
_RARELY = 0.05
_log = logging.getLogger("tare")


def resolve(table: DataTable, wanted: Collection[str]) -> DataTable:
    """Moves the header into the rows if it is clearly data, and raises if it may be either.

    `wanted` are the folded names that the user or the task gave.
    """
    if table.header_number is None or len(table.header) < 2:
        return table
    verdict = _verdict(table, wanted)
    if verdict == "names":
        return table
    if verdict == "unclear" or table.notes:  # what was skipped as a title may be data too
        shown = listing([repr(tidy(cell)[:40]) for cell in table.header], 4)
        raise DataError(
            f"{table.source}, {table.unit} {table.header_number} ({shown}) may be names or data. "
            f"If it is data, {table.naming_remedy()}. If it is the header, name the text column "
            "with --text-column."
        )
    _log.info("%s has no header", table.file_name)
    return dataclasses.replace(
        table,
        header=[f"column {number}" for number in range(1, len(table.header) + 1)],
        rows=[tuple(table.header), *table.rows],
        numbers=[table.header_number, *table.numbers],
        header_number=None,
        is_headerless=True,
    )


def _verdict(table: DataTable, wanted: Collection[str]) -> Literal["names", "unclear", "data"]:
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
        return "unclear" if recurring else "names"
    starts_with_id = bool(first[0] and below[0]) and _is_id_like(first[0], below[0])
    if starts_with_id and first[0].isdigit():
        return "data"
    has_name = any(_is_name_above_prose(c, texts) for c, texts in columns if c not in recurring)
    if starts_with_id or recurring:
        return "unclear" if has_name else "data"
    has_name = has_name or any(_is_closed_set(texts) for _, texts in of_labels)
    has_text = any(_could_be_one_of(cell, texts) for cell, texts in columns)
    return "names" if has_name and not has_text else "unclear"


def _holds_labels(texts: Sequence[str]) -> bool:
    """Whether values repeat too often for chance. There may be many classes, as with intents."""
    return len(labels.count_spellings(texts)) <= 0.75 * len(texts)


def _is_closed_set(texts: Sequence[str]) -> bool:
    """Whether one more row would rarely bring a new label, by the Good-Turing estimate."""
    once = sum(counts.total() == 1 for counts in labels.count_spellings(texts).values())
    return (once + 1) / len(texts) <= _RARELY


def _is_word_above_numbers(cell: str, texts: Sequence[str]) -> bool:
    """This is typical of a column name above ids, dates or times."""
    shares = [fmean(map(str.isdigit, text)) for text in texts]
    return not re.search(r"\d", cell) and all(shares) and fmean(shares) > 0.25


def _is_name_above_prose(cell: str, texts: Sequence[str]) -> bool:
    is_name = not _PHRASE.search(cell) or _has_common_name(cell)
    return is_name and fmean(bool(_PHRASE.search(text)) for text in texts) >= 0.75


def _has_common_name(cell: str) -> bool:
    """As in `Customer complaint text` or `Feedback from customer`."""
    return len(words := cell.split()) <= 3 and not KNOWN_NAMES.isdisjoint([words[0], words[-1]])


def _could_be_one_of(cell: str, texts: Sequence[str]) -> bool:
    """A sentence may well be data, unless it is a survey's question above its answers."""
    if cell.endswith("?"):
        return fmean(text.endswith(("?", "？")) for text in texts) > _RARELY
    return bool(_SENTENCE.search(cell)) and not _has_common_name(cell)


def _is_id_like(cell: str, texts: Sequence[str]) -> bool:
    """Whether the cell and all the texts are short, and differ only in their digits."""
    shapes = {re.sub(r"[-+]?\d+", "0", folded(text)) for text in (cell, *texts)}
    return len(shapes) == 1 and bool(re.fullmatch(r"\S*0\S*( 0\S*)?", shapes.pop()))
