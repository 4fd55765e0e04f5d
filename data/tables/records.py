"""Tables whose rows are mappings: JSON, JSON Lines and TensorFlow Datasets."""

import contextlib
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from data.errors import DataError
from data.files import tfds
from data.files.json_files import json_file, json_objects
from data.files.text import decode
from data.tables.header import TEXT_NAMES
from data.tables.table import DataTable, collect
from data.values import Numeral, Rows, as_text, folded, listing

_NEXT_OBJECT = re.compile(r"\}[ \t]*\n\s*\{")


def read_json(
    path: Path, suffix: str, key: str | None, encoding: str | None, names: Sequence[str]
) -> DataTable:
    """The content, more than the name, tells one document from JSON Lines.

    `key` chooses among a document's lists of rows, and `names` serve where each row is a list.
    """
    text, _, notes = decode(path, encoding)
    start = text[:1000].lstrip()
    is_document = suffix == ".json" and start and not _NEXT_OBJECT.search(text)
    if not (is_document or key or start.startswith("[")):
        return _table(str(path), json_objects(path, text), "line", notes=notes)
    document, source = json_file(path, Numeral, text), f"{path}#{key}" if key else str(path)
    if key and not (isinstance(document, dict) and key in document):
        keys = listing([*document]) if isinstance(document, dict) else "none"
        raise DataError(f"{path} has no key {key!r}. Its keys are: {keys}.")
    rows = _rows_of(document[key] if key else document, path)
    if rows and all(isinstance(row, list) for row in rows):
        return _table_of_lists(source, rows, names, notes)
    for number, row in enumerate(rows, start=1):
        if not isinstance(row, dict):
            raise DataError(
                f'{path}, record {number}: not an object. Write a list such as [{{"text": "…"}}].'
            )
    return _table(source, enumerate(rows, start=1), "record", notes=notes)


def read_tfds(source: str) -> DataTable:
    rows = enumerate(tfds.rows(source), start=1)
    return _table(source, rows, "record", class_names=tfds.class_names(source))


def _rows_of(document: Any, path: Path) -> list[Any]:
    """A list of rows, perhaps under a key; or any other shape that pandas writes."""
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
        if len(lists) != 1:
            lists = _nested_lists(document, path)
        if columns and all(isinstance(column, list) for column in columns):
            columns = [dict(enumerate(column)) for column in columns]
        if len(lists) == 1:
            rows = lists[0]
        elif columns and all(isinstance(column, dict) for column in columns):
            keys = dict.fromkeys(key for column in columns for key in column)
            rows = [{n: c.get(key) for n, c in zip(document, columns, strict=True)} for key in keys]
        else:
            rows = [document]
    return rows if isinstance(rows, list) else [rows]


def _nested_lists(document: dict[str, Any], path: Path) -> list[list[Any]]:
    """The document's one list of rows, unless it is a row itself or its lists are columns."""
    lists = {key: own for key, own in document.items() if isinstance(own, list) and own}
    texts = {folded(key) for key, own in document.items() if isinstance(own, str)}
    is_one_row = bool(texts & TEXT_NAMES - {"title", "description"})
    if is_one_row or not all(isinstance(own[0], dict | list) for own in lists.values()):
        return []
    if len(lists) > 1:
        example = "train" if "train" in lists else next(iter(lists))
        naming = (
            " Its rows are lists, so also name their cells, as in --train-columns text,label "
            "(for --test, --test-columns)."
        )
        raise DataError(
            f"{path} holds several lists of rows: {listing([*lists])}. Name one, as in "
            f"'{path.name}#{example}'.{naming * isinstance(lists[example][0], list)}"
        )
    return [*lists.values()]


def _table_of_lists(
    source: str, rows: list[list[Any]], names: Sequence[str], notes: tuple[str, ...]
) -> DataTable:
    """Without `names`, the first row stands for the header, as in a CSV file."""
    header = list(names) or [str(as_text(cell) or "") for cell in rows[0]]
    header += [""] * (max(map(len, rows)) - len(header))
    header_number = None if names else 1
    body = list(enumerate(rows, start=1))[header_number:]
    return collect(source, header, body, "record", notes=notes, header_number=header_number)


def _table(source: str, rows: Rows, unit: str, **facts: Any) -> DataTable:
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
