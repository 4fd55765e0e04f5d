"""Tables whose rows are mappings: JSON, JSON Lines and TensorFlow Datasets."""

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from data import tfds
from data.compression import plain_suffix
from data.errors import DataError
from data.json_files import json_file, json_objects
from data.tables.table import Table, collect
from data.text import decode
from data.values import Numeral, Rows, folded

_NEXT_OBJECT = re.compile(r"\}[ \t]*\n\s*\{")


def read_json(path: Path, encoding: str | None) -> Table:
    """The content, more than the name, tells one document from JSON Lines."""
    text, _, notes = decode(path, encoding)
    start = text[:1000].lstrip()
    is_document = plain_suffix(path) == ".json" and start and not _NEXT_OBJECT.search(text)
    if is_document or start.startswith("["):
        rows = _rows_of(json_file(path, Numeral, text), path)
        return _table(str(path), rows, "record", notes=notes)
    return _table(str(path), json_objects(path, text), "line", notes=notes)


def read_tfds(source: str) -> Table:
    rows = enumerate(tfds.rows(source), start=1)
    return _table(source, rows, "record", class_names=tfds.class_names(source))


def _rows_of(document: Any, path: Path) -> Rows:
    """A list of objects, perhaps under a key; or any other shape that pandas writes."""
    rows = document
    if isinstance(document, dict) and {"columns", "data"} <= document.keys():
        with contextlib.suppress(TypeError, ValueError):
            rows = [
                dict(zip(map(str, document["columns"]), r, strict=True)) for r in document["data"]
            ]
    elif isinstance(document, dict) and document and all(map(str.isdigit, document)):
        rows = list(document.values())
    elif isinstance(document, dict):
        columns = list(document.values())
        lists = [c for c in columns if isinstance(c, list) and c and isinstance(c[0], dict)]
        if columns and all(isinstance(column, list) for column in columns):
            columns = [dict(enumerate(column)) for column in columns]
        if len(lists) == 1:
            rows = lists[0]
        elif columns and all(isinstance(column, dict) for column in columns):
            keys = dict.fromkeys(key for column in columns for key in column)
            rows = [{n: c.get(key) for n, c in zip(document, columns, strict=True)} for key in keys]
        else:
            rows = [document]
    for number, row in enumerate(rows if isinstance(rows, list) else [rows], start=1):
        if not isinstance(row, dict):
            raise DataError(
                f'{path}, record {number}: not an object. Write a list such as [{{"text": "…"}}].'
            )
        yield number, row


def _table(source: str, rows: Rows, unit: str, **facts: Any) -> Table:
    """Keys that differ only in case or spaces are one column, unless a row has both."""
    header: list[str] = []
    places: dict[str, int] = {}
    alike: dict[str, int] = {}

    def cells() -> Iterator[tuple[int, list[Any]]]:
        for number, row in rows:
            found = {places[key]: row[key] for key in row if key in places}
            for key in row if len(found) < len(row) else ():
                if key in places and found[places[key]] is row[key]:
                    continue
                place = alike.setdefault(folded(key), len(header))
                if place in found or place == len(header):
                    place = len(header)
                    header.append(key)
                places[key], found[place] = place, row[key]
            yield number, [found.get(place) for place in range(max(found, default=-1) + 1)]

    return collect(source, header, cells(), unit, **facts)
