"""Bytes on disk to text, in whatever encoding they were saved."""

import codecs
import itertools
import logging
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from data import limits
from data.errors import DataError
from data.files.compression import read_whole

UNSPACED = "\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"
"""Han and kana, as ranges for a regular expression: scripts that have no spaces between words."""

_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}
# Given every code page, a detector takes short Western text for Polish or Baltic. The rarer of
# these must fit better by their handicap.
_LEGACY = {"cp1252": 0, "gb18030": 0} | dict.fromkeys(["cp1251", "euc_kr", "big5", "cp932"], 0.055)
_SAMPLE_BYTES = 200_000
_WESTERN_ACCENT = re.compile(
    rb"((?<![\x80-\xff])|[a-z][\xc0-\xff])[\x80-\xff](?![\x80-\xff]|\d[\x80-\xff])"
)
"""One alone, or two inside a word. Chinese, whose bytes come in pairs, next to never has that."""
_log = logging.getLogger("tare")


class Decoded(NamedTuple):
    text: str
    encoding: str
    notes: tuple[str, ...] = ()
    """Says so if the encoding is a guess, or not the one that was asked for."""


def decode(path: Path, encoding: str | None = None) -> Decoded:
    """Every line end becomes a newline. `encoding` serves for a file that is not Unicode."""
    content = read_whole(path)
    limits.check_rows(path, max(content.count(b"\n"), content.count(b"\r")))
    is_unicode = True
    marked = (name for mark, name in _MARKS.items() if content.startswith(mark))
    used = next(marked, None) or _unmarked(content[:40]) or "utf-8"
    try:
        text = content.decode(used)
    except UnicodeDecodeError as error:
        if used == "utf-8" and b"\0" in content:
            raise DataError(
                f"{path} holds zero bytes, so it is no text. Save it as UTF-8."
            ) from None
        if used != "utf-8" or (encoding is None and _is_mostly_utf8(content, error.start)):
            raise _undecodable(path, error, used) from None
        is_unicode, used = False, encoding or _guess(content, error.start)
        try:
            text = content.decode(used)
        except UnicodeDecodeError as second:
            raise _undecodable(path, second, used) from None
    del content
    text = text.removeprefix("\ufeff").replace("\r\r\n", "\n")  # as csv writes on Windows
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    if is_unicode and encoding and not text.isascii() and "utf" not in encoding.lower():
        note = f"{path.name} is valid Unicode, so --encoding was not applied to it."
        return Decoded(text, used, (note,))
    if is_unicode or encoding or not (example := re.search(r"[^\0-\x7f]", text)):
        return Decoded(text, used)
    words = text[max(example.start() - 15, 0) : example.end() + 15]
    note = (
        f"{path.name} is not UTF-8, and was read as {used}: {words!r}. If that looks wrong, give "
        "--encoding."
    )
    return Decoded(text, used, (note,))


def read_text(path: Path) -> str:
    text, _, notes = decode(path)
    for note in notes:
        _log.warning("%s", note)
    return text


def lines(text: str, place: object) -> Iterator[str]:
    """With their ends. Unlike for `splitlines`, U+0085 is no break."""
    start = 0
    for number in itertools.count(1):
        if start >= len(text):
            return
        end = text.find("\n", start) + 1 or len(text)
        if end - start > (most := limits.LINE_CHARACTERS):
            limits.check(f"{place}, line {number}", end, most, "characters a line", "Shorten it")
        yield text[start:end]
        start = end


def filled_lines(text: str, place: object) -> Iterator[tuple[int, str]]:
    """The lines that are not blank, numbered from 1."""
    numbered = enumerate(lines(text, place), start=1)
    return ((number, line.removesuffix("\n")) for number, line in numbered if not line.isspace())


def read_lines(path: Path) -> Iterator[tuple[int, str]]:
    return filled_lines(read_text(path), path)


def _unmarked(start: bytearray) -> str | None:
    """UTF-16 without its mark, whose ASCII characters have a zero byte on one side."""
    first, second = start[::2].count(0), start[1::2].count(0)
    if abs(first - second) <= len(start) / 8 or min(first, second) > 1:
        return None
    return "utf-16-be" if first > second else "utf-16-le"


def _sample(content: bytearray, fault: int) -> bytes:
    """Whole lines that are not ASCII, from around the first that is not UTF-8."""
    start = content.rfind(b"\n", 0, max(fault - _SAMPLE_BYTES // 2, 0)) + 1
    found = content[max(start, fault - _SAMPLE_BYTES) : fault + _SAMPLE_BYTES].splitlines()
    return b"\n".join(line for line in found if not line.isascii())


def _is_mostly_utf8(content: bytearray, fault: int) -> bool:
    """Any other encoding would then garble the rest of the file."""
    text = _sample(content, fault).decode(errors="replace")
    # A Chinese character often passes for one of U+0100 to U+07FF, but a word of them rarely does.
    telling = re.findall(r"[\x80-\xff\u0800-\ufffc]|[\u0100-\u07ff]{4}|[a-z][\u0100-\u024f]", text)
    return len(telling) > text.count("\ufffd")


def _guess(content: bytearray, fault: int) -> str:
    import charset_normalizer  # few files need it

    sample = _sample(content, fault)
    names = [name for name in _LEGACY if name != "cp1252" or _WESTERN_ACCENT.search(sample)]
    found = {
        name: match.chaos + _LEGACY[name]
        for name in names
        for match in charset_normalizer.from_bytes(sample, cp_isolation=[name], threshold=1)
    }
    return min(found, key=found.__getitem__, default="cp1252")


def _undecodable(path: Path, error: UnicodeDecodeError, encoding: str) -> DataError:
    line = error.object[: error.start].count(b"\n") + 1
    return DataError(
        f"{path}, line {line}: not {encoding.removesuffix('-sig').upper()} text. Correct it, save "
        "the file as UTF-8, or give --encoding."
    )
