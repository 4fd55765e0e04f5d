"""Decodes text files, whatever their encoding."""

import codecs
import contextlib
import io
import itertools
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

_UNICODE = ("utf-8", "utf-16", "utf-32")
# Allowed every encoding, chardet takes the € of an English text for a letter of a rare one.
_LATIN = (*(f"cp{number}" for number in (850, 1250, 1252, 1254, 1257)), "mac_roman", "iso8859-2")
_CANDIDATES = (
    *(*_UNICODE, "utf-8-sig", "utf-16-le", "utf-16-be", *_LATIN),
    *(f"cp{number}" for number in (866, 874, 932, 949, 1251, 1253, 1255, 1256, 1258)),
    *("gb18030", "big5", "euc_jp", "koi8-r", "koi8-u", "iso8859-5", "iso8859-6", "iso8859-7"),
)
_ACCENT = re.compile(rb"(?<![\x80-\xff])[\xa0-\xff](?![\x80-\xff])")
# A few accents fit many encodings about equally well, and Windows-1252 is by far the commonest.
_HEAD_START = {"cp1252": 0.025}
_LEAST_CONFIDENCE = 0.002
_SAMPLE_LINES = 2000
_SAMPLE_BYTES = 200_000
_log = logging.getLogger("tare")


class Decoded(NamedTuple):
    text: str
    encoding: str


def decode(path: Path, encoding: str | None = None) -> Decoded:
    """Reads a whole file, with `\\n` for every line end. `encoding` is ignored for Unicode."""
    content = read_bytes(path)
    limits.check_rows(path, max(content.count(b"\n"), content.count(b"\r")))
    used = _encoding_of(content, encoding)
    try:
        text = content.decode(used)
    except UnicodeDecodeError as error:
        raise _undecodable(path, error, used) from None
    del content
    if not encoding and not used.startswith(_UNICODE):
        _log.info("%s: read as %s", path.name, used)
    elif encoding and "utf" not in encoding.lower() and used != encoding and not text.isascii():
        _log.info("%s is Unicode, so --encoding was not applied to it", path.name)
    text = text.removeprefix("\ufeff").replace("\r\r\n", "\n")  # as `csv` writes them on Windows
    return Decoded(text.replace("\r\n", "\n").replace("\r", "\n"), used)


def read_text(path: Path) -> str:
    return decode(path).text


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


def _encoding_of(content: bytearray, given: str | None) -> str:
    has_zeros = b"\0" in content  # UTF-16 has them, and may pass for UTF-8
    if not has_zeros:
        with contextlib.suppress(UnicodeDecodeError):
            content.decode()
            return "utf-8-sig" if content.startswith(codecs.BOM_UTF8) else "utf-8"
    import chardet  # imported late, because few files need it

    # chardet judges by the start of its input, where a table may have nothing but ASCII.
    lines = (line for line in io.BytesIO(content) if not line.isascii())
    sample = content if has_zeros else b"".join(itertools.islice(lines, _SAMPLE_LINES))
    # Other scripts have whole words outside ASCII, yet chardet takes a lone è for Russian.
    others = len(re.findall(rb"[\x80-\xff]", sample[:_SAMPLE_BYTES]))
    is_latin = not has_zeros and 2 * len(_ACCENT.findall(sample[:_SAMPLE_BYTES])) > others
    names = _LATIN if is_latin else _CANDIDATES
    found = chardet.detect_all(
        sample, ignore_threshold=True, include_encodings=names, compat_names=False
    )
    best = max(found, key=lambda r: r["confidence"] + _HEAD_START.get(str(r["encoding"]), 0))
    if (name := best["encoding"] or "").startswith(_UNICODE):
        return name
    is_unknown = (
        has_zeros or not name or best["confidence"] < _LEAST_CONFIDENCE or _is_damaged_utf8(sample)
    )
    return given or ("utf-8" if is_unknown else name)  # if it is not UTF-8, `decode` refuses it


def _is_damaged_utf8(sample: bytes | bytearray) -> bool:
    """Such a file must be refused, since any other encoding would garble it throughout."""
    text = sample[:_SAMPLE_BYTES].decode(errors="replace")
    # GB18030 bytes often form one valid character from U+0100 to U+07FF, but rarely a whole word.
    valid = re.findall(r"[\x80-\xff\u0800-\ufffc]|[\u0100-\u07ff]{4}|[a-z][\u0100-\u024f]", text)
    return len(valid) >= text.count("\ufffd")


def _undecodable(path: Path, error: UnicodeDecodeError, encoding: str) -> DataError:
    if encoding == "utf-8" and b"\0" in error.object:
        return DataError(f"{path} is not text: it has zero bytes. Save it as UTF-8.")
    line = error.object[: error.start].count(b"\n") + 1
    return DataError(
        f"{path}, line {line}: not {encoding.removesuffix('-sig').upper()} text. Correct it, save "
        "the file as UTF-8, or give --encoding."
    )
