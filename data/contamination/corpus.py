"""Streams plain text of any size from files or TensorFlow Datasets."""

import codecs
import csv
import itertools
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any

from data.errors import DataError
from data.files import tfds
from data.files.buckets import as_path
from data.files.compression import format_suffix, open_binary
from data.files.json_files import parse_objects
from data.files.sources import local_path
from data.files.text import open_text

PIECE_CHARACTERS = 1_000_000
"""A longer plain file is read in pieces, each of which ends at white space if possible."""


def documents(sources: Iterable[str | os.PathLike[str]]) -> Iterator[str]:
    """Yields the documents of each source in turn. A missing source raises before any is read.

    A document is a line of JSON Lines, a row of CSV, TSV or TFDS, or a whole plain file.
    """
    return itertools.chain.from_iterable([_source(os.fspath(source)) for source in sources])


def has_rows(source: str | os.PathLike[str]) -> bool:
    """Whether a source yields separate documents, and not the pieces of one."""
    return os.fspath(source).startswith(tfds.PREFIX) or format_suffix(Path(source)) in _READERS


def _source(name: str) -> Iterator[str]:
    if name.startswith(tfds.PREFIX):
        return (_text_of(row, name) for row in tfds.rows(name))
    path = local_path(as_path(name))
    if not path.is_file():
        raise DataError(f"There is no text file {name}. Give files or tfds:NAME:SPLIT.")
    return _file(path)


def _file(path: Path) -> Iterator[str]:
    read = _READERS.get(format_suffix(path), _pieces)
    with open_binary(path) as start:
        is_utf16 = start.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
    with open_text(path, "utf-16" if is_utf16 else "utf-8-sig") as file:
        for text in read(file, path):
            if read is _pieces and "\0" in text[:16]:  # binary, or UTF-16 with no byte-order mark
                raise UnicodeError
            yield text


def _pieces(file: IO[str], path: Path) -> Iterator[str]:
    rest = ""
    while more := file.read(PIECE_CHARACTERS):
        text = rest + more
        cut = len(text)
        if len(more) == PIECE_CHARACTERS:
            cut = text.rfind("\n", len(rest)) + 1 or text.rfind(" ", len(rest)) + 1 or cut
        yield text[:cut]
        rest = text[cut:]
    if rest:
        yield rest


def _json_lines(file: IO[str], path: Path) -> Iterator[str]:
    return (_text_of(row, f"{path}, line {n}") for n, row in parse_objects(file, path))


def _table(file: IO[str], path: Path) -> Iterator[str]:
    """Yields the column `text`. Without one, it yields every cell, even of the first row."""
    first = next((line for line in file if line.strip()), "")
    lines = itertools.chain([first], file)
    delimiter = max(",\t;", key=first.count)
    rows: Iterator[list[str]] = (line.rstrip("\n").split("\t") for line in lines)
    if format_suffix(path) == ".csv":
        csv.field_size_limit(max(csv.field_size_limit(), 100 * PIECE_CHARACTERS))
        rows = csv.reader(lines, delimiter=delimiter, strict=True)
    try:
        header = next(rows, [])
        names = [name.strip().lower() for name in header]
        if "text" not in names:
            yield from map("\n".join, itertools.chain([header], rows))
        elif len(names) == 1:
            yield from map(delimiter.join, rows)
        else:
            yield from ("".join(cells[names.index("text") :][:1]) for cells in rows)
    except csv.Error as error:
        raise DataError(f"{path}: {error}. Check its double quotes.") from None


def _text_of(row: dict[str, Any], where: str) -> str:
    """Returns the field `text`, or else all the strings in the row, however deeply nested."""
    text = row.get("text")
    texts = [text] if isinstance(text, str) else list(_strings(row))
    if not texts:
        raise DataError(f"{where}: no field holds text. Put it under the key text.")
    # JSON can encode half of a surrogate pair, which tokenizers reject.
    text = "\n".join(texts)
    return text if text.isascii() else text.encode(errors="replace").decode()


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _strings(inner)


_READERS = dict.fromkeys([".jsonl", ".ndjson", ".json"], _json_lines)
_READERS |= dict.fromkeys([".csv", ".tsv"], _table)
