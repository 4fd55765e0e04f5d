"""Opens files that may be compressed."""

import bz2
import contextlib
import gzip
import io
import lzma
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

import zstandard

from data import limits
from data.errors import DataError

_CHUNK_BYTES = 1 << 20


@contextlib.contextmanager
def opened(path: Path) -> Iterator[IO[bytes]]:
    """Unpacks a file whose name ends in .gz, .bz2, .xz or .zst. Its faults become `DataError`."""
    try:
        with _OPENERS.get(path.suffix.lower(), open)(path, "rb") as file:
            yield file
    except (OSError, EOFError, zlib.error, lzma.LZMAError, zstandard.ZstdError) as error:
        if cause := getattr(error, "strerror", None):
            raise DataError(f"Cannot read {path}: {cause}. Check the path.") from None
        raise DataError(f"Cannot read {path}: {error}. Copy or download it again.") from None


def read_whole(path: Path) -> bytearray:
    content = bytearray()
    with opened(path) as file:
        while chunk := file.read(_CHUNK_BYTES):
            content += chunk
            limits.check_unpacked(path, len(content))
    return content


def plain_suffix(path: Path) -> str:
    """The ending of a file's name, before that of its compression."""
    return (path.with_suffix("") if path.suffix.lower() in _OPENERS else path).suffix.lower()


class _Zstandard(io.RawIOBase):
    """Reads frame after frame. The library's own reader takes a cut-off file for a whole one."""

    def __init__(self, path: Path) -> None:
        self._file, self._unpacked = path.open("rb"), memoryview(b"")
        self._frame: Any = None

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not self._unpacked:
            is_between = self._frame is None or self._frame.eof
            packed = self._frame and self._frame.eof and self._frame.unused_data
            if not (packed := packed or self._file.read(1024)):
                if is_between:
                    return 0
                raise EOFError("the compressed data end too early")
            if is_between:
                self._frame = zstandard.ZstdDecompressor().decompressobj()
            self._unpacked = memoryview(self._frame.decompress(packed))
        size = min(len(buffer), len(self._unpacked))
        buffer[:size], self._unpacked = self._unpacked[:size], self._unpacked[size:]
        return size

    def close(self) -> None:
        self._file.close()
        super().close()


_OPENERS: dict[str, Callable[[Path, str], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": lambda path, _: io.BufferedReader(_Zstandard(path), 1 << 16),
}
