"""Decodes text files, and guesses the encoding of those that are not Unicode."""

import codecs
import contextlib
import io
import logging
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from data import limits
from data.errors import DataError
from data.files.compression import open_binary, read_bytes

UNSPACED = "\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"
"""Han and kana, as ranges for a regular expression: scripts that have no spaces between words."""

_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}
# If it may choose any encoding, the detector mistakes short Western text for Polish or Baltic. So
# it chooses among these, and the rarer ones have a penalty added to their score.
_LEGACY_PENALTIES = {"cp1252": 0.0, "gb18030": 0.0}
_LEGACY_PENALTIES |= dict.fromkeys(["cp1251", "euc_kr", "big5", "cp932"], 0.055)
_SAMPLE_BYTES = 200_000
_WESTERN_ACCENT = re.compile(
    rb"((?<![\x80-\xff])|[a-z][\xc0-\xff])[\x80-\xff](?![\x80-\xff]|\d[\x80-\xff])"
)
"""One non-ASCII byte alone, or two inside a word. Chinese, with its byte pairs, rarely has this."""
_log = logging.getLogger("tare")


class Decoded(NamedTuple):
    text: str
    encoding: str
    notes: tuple[str, ...] = ()
    """A warning if the encoding was guessed, or is not the one that the user gave."""


def decode(path: Path, encoding: str | None = None) -> Decoded:
    """Reads a whole file, with `\\n` for every line end. `encoding` is ignored for Unicode."""
    content = read_bytes(path)
    limits.check_rows(path, max(content.count(b"\n"), content.count(b"\r")))
    marked = (name for mark, name in _BYTE_ORDER_MARKS.items() if content.startswith(mark))
    used = next(marked, None) or _utf16_without_bom(content[:40]) or "utf-8"
    is_unicode = True
    try:
        text = content.decode(used)
    except UnicodeDecodeError as error:
        if used == "utf-8" and b"\0" in content:
            raise DataError(f"{path} is not text: it has zero bytes. Save it as UTF-8.") from None
        if used != "utf-8" or (encoding is None and _is_mostly_utf8(content, error.start)):
            raise _undecodable(path, error, used) from None
        is_unicode, used = False, encoding or _guess(content, error.start)
        try:
            text = content.decode(used)
        except UnicodeDecodeError as second:
            raise _undecodable(path, second, used) from None
    del content
    text = text.removeprefix("\ufeff").replace("\r\r\n", "\n")  # as `csv` writes them on Windows
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    if is_unicode and encoding and not text.isascii() and "utf" not in encoding.lower():
        note = f"{path.name} is valid Unicode, so --encoding was not applied to it."
    elif not is_unicode and not encoding and (found := re.search(r"[^\0-\x7f]", text)):
        sample = text[max(found.start() - 15, 0) : found.end() + 15]
        note = (
            f"{path.name} is not UTF-8, and was read as {used}: {sample!r}. If that looks wrong, "
            "give --encoding."
        )
    else:
        return Decoded(text, used)
    return Decoded(text, used, (note,))


def read_text(path: Path) -> str:
    text, _, notes = decode(path)
    for note in notes:
        _log.warning("%s", note)
    return text


@contextlib.contextmanager
def open_text(path: Path, encoding: str, newline: str | None = None) -> Iterator[io.TextIOWrapper]:
    """Streams a file of any size. Unlike `decode`, it does not guess the encoding."""
    try:
        with open_binary(path) as file:
            yield io.TextIOWrapper(file, encoding, newline=newline)
    except UnicodeError:
        raise DataError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


def split_lines(text: str, path: Path) -> Iterator[str]:
    """Yields lines with their ends. Unlike `str.splitlines`, it breaks only at a newline."""
    start, number, most = 0, 1, limits.LINE_CHARACTERS
    while start < len(text):
        end = text.find("\n", start) + 1 or len(text)
        if end - start > most:
            raise limits.exceeded(f"{path}, line {number}", most, "characters a line", "Shorten it")
        yield text[start:end]
        start, number = end, number + 1


def nonblank(lines: Iterable[str]) -> Iterator[tuple[int, str]]:
    """Numbers the lines from 1, strips their ends, and skips those that are blank."""
    return ((n, line.removesuffix("\n")) for n, line in enumerate(lines, 1) if not line.isspace())


def read_lines(path: Path) -> Iterator[tuple[int, str]]:
    return nonblank(split_lines(read_text(path), path))


def _utf16_without_bom(start: bytearray) -> str | None:
    """Recognises UTF-16 by the zero byte on one side of each ASCII character."""
    first, second = start[::2].count(0), start[1::2].count(0)
    if abs(first - second) <= len(start) / 8 or min(first, second) > 1:
        return None
    return "utf-16-be" if first > second else "utf-16-le"


def _sample(content: bytearray, offset: int) -> bytes:
    """The non-ASCII lines around `offset`, the first byte that is not valid UTF-8."""
    start = content.rfind(b"\n", 0, max(offset - _SAMPLE_BYTES // 2, 0)) + 1
    found = content[max(start, offset - _SAMPLE_BYTES) : offset + _SAMPLE_BYTES].splitlines()
    return b"\n".join(line for line in found if not line.isascii())


def _is_mostly_utf8(content: bytearray, offset: int) -> bool:
    """Whether this is damaged UTF-8, which any other encoding would garble throughout."""
    text = _sample(content, offset).decode(errors="replace")
    # GB18030 bytes often form one valid character from U+0100 to U+07FF, but rarely a whole word.
    valid = re.findall(r"[\x80-\xff\u0800-\ufffc]|[\u0100-\u07ff]{4}|[a-z][\u0100-\u024f]", text)
    return len(valid) > text.count("\ufffd")


def _guess(content: bytearray, offset: int) -> str:
    import charset_normalizer  # imported late, because few files need it

    sample = _sample(content, offset)
    names = [n for n in _LEGACY_PENALTIES if n != "cp1252" or _WESTERN_ACCENT.search(sample)]
    found = charset_normalizer.from_bytes(sample, cp_isolation=names, threshold=1)
    chaos = {name: match.chaos for match in found for name in match.could_be_from_charset}
    scores = {name: chaos[name] + _LEGACY_PENALTIES[name] for name in names if name in chaos}
    return min(scores, key=scores.__getitem__, default="cp1252")


def _undecodable(path: Path, error: UnicodeDecodeError, encoding: str) -> DataError:
    line = error.object[: error.start].count(b"\n") + 1
    return DataError(
        f"{path}, line {line}: not {encoding.removesuffix('-sig').upper()} text. Correct it, save "
        "the file as UTF-8, or give --encoding."
    )
