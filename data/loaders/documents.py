"""Reads whole texts for scoring. They are streamed, so a file may be larger than memory."""

import functools
import hashlib
import math
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import IO, Any, NamedTuple

from data.errors import DataError
from data.files import compression
from data.files.json_files import parse_object
from data.files.sources import DataDir
from data.files.text import nonblank, open_text
from data.loaders.locating import locate_files
from data.schema.dataset import Dataset, Example, Ids, check_encodable, fewer_than_published
from data.schema.task import Task

_PIECE_CHARACTERS = 1 << 16
_ARTICLE = re.compile(r" = [^=].* = \r?\n")


class Document:
    """A streamed text. `pieces` can be read once, and `bytes` and `words` are counted meanwhile."""

    def __init__(self, pieces: Iterable[str], subset: str = "", ids: Ids | None = None) -> None:
        self.subset, self.ids = subset, ids
        self.bytes = self.words = 0
        self.pieces = self._counted(pieces)

    def _counted(self, pieces: Iterable[str]) -> Iterator[str]:
        """As in GLM-130B, words are the fields of the stripped text, split at single spaces."""
        trailing = 0
        for piece in pieces:
            self.bytes += len(piece.encode())
            text = piece if self.words else piece.lstrip()
            if body := text.rstrip():
                self.words = max(self.words, 1) + trailing + body.count(" ")
                trailing = 0
            trailing += text.count(" ", len(body))
            yield piece


class Unparsed(NamedTuple):
    """A document of a file. Passing it over costs little, as when another host is to score it."""

    row: int
    length: float
    """About how many characters it has, or infinity if it is the whole file."""
    parse: Callable[[], Document]


def is_ids(value: Any) -> bool:
    return isinstance(value, list) and all(type(id) is int and id >= 0 for id in value)


def load(task: Task, data_dir: DataDir) -> Dataset:
    _, test, shortfall = locate_files(task, data_dir)
    return index_file(task, Path(test[0]), shortfall)


def index_file(task: Task, path: Path, shortfall: str = "") -> Dataset:
    """Reads the file once to check, count and hash its documents, without keeping them."""
    assert task.documents is not None
    digest, size = hashlib.sha256(), 0
    by_subset: dict[str, Example] = {}
    rows = []
    for document in (each.parse() for each in _documents(task, path)):
        for piece in document.pieces:
            digest.update(piece.encode())
        digest.update(repr((document.bytes, document.subset, document.ids)).encode())
        size += document.bytes
        rows.append(by_subset.setdefault(document.subset, Example({"text": ""}, document.subset)))
    if not size:
        raise DataError(f"{path} has no text for {task.name}. Check the file.")
    shortfall = (
        shortfall
        or fewer_than_published(len(rows), task.size)
        or fewer_than_published(size, task.documents.bytes, "bytes")
    )
    return Dataset(task, rows, rows, digest.hexdigest(), shortfall, source=path, bytes=size)


def read(dataset: Dataset, rows: Collection[int], limit: int | None = None) -> Iterator[Unparsed]:
    """Yields `rows` in file order. WikiText is one document, so `limit` counts its articles."""
    assert dataset.source is not None
    wanted = set(rows)
    for document in _documents(dataset.task, dataset.source, limit):
        if document.row in wanted:
            wanted.remove(document.row)
            yield document
        if not wanted:
            return


def _documents(task: Task, path: Path, limit: int | None = None) -> Iterator[Unparsed]:
    suffix = "" if task.reader else compression.format_suffix(path)
    if task.reader == "jsonl" or suffix in (".jsonl", ".ndjson", ".json"):
        return _json_lines(path)
    if task.reader not in (None, "wikitext") or suffix in (".csv", ".tsv", ".parquet", ".xlsx"):
        raise DataError(
            f"{task.path}: documents cannot be read from {path.name} as {task.reader or suffix}. "
            "Give a plain text file, or JSON lines with the key text."
        )
    pieces = _articles(path, limit) if task.reader == "wikitext" else _pieces(path)
    return iter([Unparsed(0, math.inf, lambda: Document(pieces))])


def _open(path: Path) -> AbstractContextManager[IO[str]]:
    return open_text(path, "utf-8-sig", newline="\n")  # line ends are kept, as they count as bytes


def _pieces(path: Path) -> Iterator[str]:
    with _open(path) as file:
        yield from iter(lambda: file.read(_PIECE_CHARACTERS), "")


def _articles(path: Path, limit: int | None) -> Iterator[str]:
    """The lines of the first `limit` articles. A title follows a blank line."""
    titles, previous = 0, ""
    with _open(path) as file:
        for line in file:
            if _ARTICLE.fullmatch(line) and not previous.strip():
                titles += 1
            if limit is not None and titles > limit:
                return
            yield (previous := line)


def _json_lines(path: Path) -> Iterator[Unparsed]:
    with _open(path) as file:
        for row, (number, line) in enumerate(nonblank(file)):
            yield Unparsed(row, len(line), functools.partial(_document, line, path, number))


def _document(line: str, path: Path, number: int) -> Document:
    """GLM-130B's files have token ids under `text`, and the text under `text_pretokenized`."""
    row = parse_object(line, where := f"{path}, line {number}")
    ids = tuple(row["text"]) if is_ids(row.get("text")) else None
    text = row.get("text_pretokenized", row.get("text"))
    if not isinstance(text, str):
        key = "text" if ids is None else "text_pretokenized"
        raise DataError(f"{where}: no text under {key!r}. Fill it in or remove the row.")
    meta = row.get("meta")
    subset = str(meta.get("pile_set_name", "")) if isinstance(meta, dict) else ""
    check_encodable([subset], where)

    def pieces() -> Iterator[str]:
        for start in range(0, len(text), _PIECE_CHARACTERS):
            piece = text[start : start + _PIECE_CHARACTERS]
            check_encodable([piece], where)
            yield piece

    return Document(pieces(), subset, ids)
