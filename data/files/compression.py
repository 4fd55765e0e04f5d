"""Opens files that may be compressed."""

import bz2
import contextlib
import gzip
import lzma
import sys
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

from data import limits
from data.errors import DataError

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_OPENERS: dict[str, Callable[..., Any]]
_OPENERS = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open, ".zst": zstd.open}
_CHUNK_BYTES = 1 << 20


@contextlib.contextmanager
def open_binary(path: Path) -> Iterator[IO[bytes]]:
    """Decompresses the file if its suffix calls for it. A failed read raises `DataError`."""
    try:
        with _OPENERS.get(path.suffix.lower(), open)(path, "rb") as file:
            yield file
    except (OSError, EOFError, zlib.error, lzma.LZMAError, zstd.ZstdError) as error:
        if cause := getattr(error, "strerror", None):
            raise DataError(f"Cannot read {path}: {cause}. Check the path.") from None
        raise DataError(f"Cannot read {path}: {error}. Copy or download it again.") from None


def read_bytes(path: Path) -> bytearray:
    """Reads in chunks, so that an oversized file is refused before it fills the memory."""
    content = bytearray()
    with open_binary(path) as file:
        while chunk := file.read(_CHUNK_BYTES):
            content += chunk
            limits.check_unpacked(path, len(content))
    return content


def format_suffix(path: Path) -> str:
    """The suffix that gives the file's format: `.csv` for both `a.csv` and `a.CSV.gz`."""
    return (path.with_suffix("") if path.suffix.lower() in _OPENERS else path).suffix.lower()
