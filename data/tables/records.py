"""Reads tables whose rows are mappings: JSON, JSON Lines and TensorFlow Datasets."""

import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from data.errors import DataError
from data.files import tfds
from data.files.json_files import NUMBERS_AS_TEXT, parse_document, parse_objects
from data.files.text import decode, split_lines
from data.tables.header import TEXT_NAMES
from data.tables.table import DataTable, build_table
from data.values import Rows, as_text, folded, listing

_NEXT_OBJECT = re.compile(r"\}[ \t]*\n\s*\{")


def read_json(
    path: Path, suffix: str, key: str | None, encoding: str | None, names: Sequence[str]
) -> DataTable:
    """Reads one JSON document or JSON Lines, telling them apart mainly by the content.

    `key` picks one of a document's lists of rows. `names` name the cells of rows that are lists.
    """
    text = decode(path, encoding).text
    start = text[:1000].lstrip()
    is_document = suffix == ".json" and start and not _NEXT_OBJECT.search(text)
    if not (is_document or key or start.startswith("[")):
        objects = parse_objects(split_lines(text, path), path, NUMBERS_AS_TEXT)
        return _table_of_objects(str(path), objects, "line")
    document = parse_document(text, path, NUMBERS_AS_TEXT)
    source = f"{path}#{key}" if key else str(path)
    if key and not (isinstance(document, dict) and key in document):
        keys = listing([*document]) if isinstance(document, dict) else "none"
        raise DataError(f"{path} has no key {key!r}. Its keys are: {keys}.")
    rows = _rows_of(document[key] if key else document, path)
    if rows and all(isinstance(row, list) for row in rows):
        return _table_of_lists(source, rows, names)
    for number, row in enumerate(rows, start=1):
        if not isinstance(row, dict):
            raise DataError(
                f'{path}, record {number}: not an object. Write a list such as [{{"text": "…"}}].'
            )
    return _table_of_objects(source, enumerate(rows, start=1), "record")


def read_tfds(source: str) -> DataTable:
    rows = enumerate(tfds.rows(source), start=1)
    return _table_of_objects(source, rows, "record", class_names=tfds.class_names(source))


def _rows_of(document: Any, path: Path) -> list[Any]:
    """Finds the rows: a list, a list under a key, or any shape that `DataFrame.to_json` writes."""
    if not isinstance(document, dict):
        return document if isinstance(document, list) else [document]
    if {"columns", "data"} <= document.keys():  # orient="split"
        try:
            names = [str(name) for name in document["columns"]]
            return [dict(zip(names, row, strict=True)) for row in document["data"]]
        except (TypeError, ValueError):
            return [document]
    values = list(document.values())
    if values and all(map(str.isdigit, document)):  # orient="index"
        return values
    lists = [v for v in values if isinstance(v, list) and v and isinstance(v[0], dict)]
    if len(lists) == 1 or (lists := _nested_lists(document, path)):
        return lists[0]
    if all(isinstance(column, list) for column in values):
        values = [dict(enumerate(column)) for column in values]
    if values and all(isinstance(column, dict) for column in values):  # orient="columns"
        keys = dict.fromkeys(key for column in values for key in column)
        return [{n: c.get(key) for n, c in zip(document, values, strict=True)} for key in keys]
    return [document]


def _nested_lists(document: dict[str, Any], path: Path) -> list[list[Any]]:
    """Finds the document's lists of rows. It returns none or one, and raises for several."""
    lists = {key: value for key, value in document.items() if isinstance(value, list) and value}
    texts = {folded(key) for key, value in document.items() if isinstance(value, str)}
    is_one_row = bool(texts & TEXT_NAMES - {"title", "description"})
    if is_one_row or not all(isinstance(value[0], dict | list) for value in lists.values()):
        return []
    if len(lists) > 1:
        example = "train" if "train" in lists else next(iter(lists))
        remedy = f"Name one, as in '{path.name}#{example}'."
        if isinstance(lists[example][0], list):
            remedy += (
                " Its rows are lists, so also name their cells, as in --train-columns text,label "
                "(for --test, --test-columns)."
            )
        raise DataError(f"{path} holds several lists of rows: {listing([*lists])}. {remedy}")
    return [*lists.values()]


def _table_of_lists(source: str, rows: list[list[Any]], names: Sequence[str]) -> DataTable:
    """Without `names`, the first row is taken as the header, as in a CSV file."""
    header = list(names) or [str(as_text(cell) or "") for cell in rows[0]]
    header += [""] * (max(map(len, rows)) - len(header))
    header_number = None if names else 1
    body = itertools.islice(enumerate(rows, start=1), header_number, None)
    return build_table(source, header, body, "record", header_number=header_number)


def _table_of_objects(source: str, rows: Rows, unit: str, **fields: Any) -> DataTable:
    """Keys that differ only in case or spaces are one column, unless a row has both."""
    header: list[str] = []
    columns: dict[str, int] = {}
    by_folded: dict[str, int] = {}

    def cells() -> Iterator[tuple[int, list[Any]]]:
        for number, row in rows:
            found = {columns[key]: row[key] for key in row if key in columns}
            for key in row if len(found) < len(row) else ():
                if key in columns and found[columns[key]] is row[key]:
                    continue
                column = by_folded.setdefault(folded(key), len(header))
                if column in found or column == len(header):
                    column = len(header)
                    header.append(key)
                columns[key], found[column] = column, row[key]
            yield number, [found.get(column) for column in range(max(found, default=-1) + 1)]

    return build_table(source, header, cells(), unit, **fields)
