"""Reads PyTorch's two file formats without PyTorch, and without running anything in them.

The pickle may build tensors and ordered dictionaries. Whatever else it names, a function included,
becomes an inert object that takes any arguments and does nothing.
"""

import collections
import functools
import math
import pickle
import struct
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from gpt.errors import ModelError

_STORAGE_TYPES = {
    "DoubleStorage": "float64",
    "FloatStorage": "float32",
    "HalfStorage": "float16",
    "BFloat16Storage": "bfloat16",
    "LongStorage": "int64",
    "IntStorage": "int32",
    "ShortStorage": "int16",
    "CharStorage": "int8",
    "ByteStorage": "uint8",
    "BoolStorage": "bool",
}
_LEGACY_MAGIC = 0x1950A86A20F9469CFC6C
_ZIP_HEADER = struct.Struct("<26xHH")


class StoredTensor(NamedTuple):
    path: Path
    shape: tuple[int, ...]
    dtype: np.dtype
    read: Callable[[], np.ndarray]


def dtype_named(name: str) -> np.dtype:
    import ml_dtypes  # noqa: F401  (It teaches NumPy bfloat16, and is slow to load.)

    return np.dtype(name)


class _Storage(NamedTuple):
    kind: str
    key: str
    size: int


class _View(NamedTuple):
    storage: _Storage
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class _Extent(NamedTuple):
    """A range of bytes in the file. A checksum of 0 means that none was written."""

    start: int
    size: int
    checksum: int = 0


class _Inert:
    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        pass

    __call__ = __setstate__ = __setitem__ = append = extend = add = __init__


# The pure-Python unpickler, because the C one allocates whatever an index in the file asks for.
class _Unpickler(pickle._Unpickler):
    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file, encoding="latin1")
        self.kinds: dict[str, str] = {}

    def find_class(self, module: str, name: str) -> Any:
        """Returns only immutable or new objects, since a pickle can set their attributes."""
        if (module, name) == ("collections", "OrderedDict"):
            return collections.OrderedDict
        if module == "torch" and name in _STORAGE_TYPES:
            return name
        if module == "torch._utils" and name in ("_rebuild_tensor", "_rebuild_tensor_v2"):
            return lambda *arguments: _View(*arguments[:4])
        if (module, name) == ("torch._utils", "_rebuild_parameter"):
            return lambda tensor, *_: tensor
        return type("Inert", (_Inert,), {})

    def persistent_load(self, identity: Any) -> _Storage:
        _, kind, key, _, size, *view = identity
        if any(view):
            raise ValueError("it has views of storages, from before PyTorch 0.4")
        self.kinds[key] = kind
        return _Storage(kind, key, size)


def read_tensors(path: Path) -> dict[str, StoredTensor]:
    """Lists the tensors of a state dictionary, which training checkpoints keep under `module`."""
    try:
        with path.open("rb") as file:
            is_zip = file.read(2) == b"PK"
            file.seek(0)
            content, extents = _zip_contents(file) if is_zip else _legacy_contents(file)
        if max((e.start + e.size for e in extents.values()), default=0) > path.stat().st_size:
            raise ValueError("its tensors end after the file does")
        state = content.get("module", content) if isinstance(content, dict) else None
        if not isinstance(state, dict):
            raise ValueError("it holds no dictionary of tensors")
        views = {str(name): view for name, view in dict.items(state) if isinstance(view, _View)}
        return {name: _stored(path, name, view, extents) for name, view in views.items()}
    except Exception as error:  # a damaged pickle can raise nearly anything
        cause = str(error)[:120] or type(error).__name__
        raise ModelError(
            f"The weights file {path} is cut off or damaged ({cause}). Download it again."
        ) from None


def _zip_contents(file: IO[bytes]) -> tuple[Any, dict[str, _Extent]]:
    with zipfile.ZipFile(file) as archive:
        entries = {entry.filename.partition("/")[2]: entry for entry in archive.infolist()}
        if any(entry.compress_type != zipfile.ZIP_STORED for entry in entries.values()):
            raise ValueError("it was compressed after PyTorch wrote it")
        if "byteorder" in entries and archive.read(entries["byteorder"]) != b"little":
            raise ValueError("its numbers are big-endian")
        with archive.open(entries["data.pkl"]) as pickled:
            content = _Unpickler(pickled).load()
    extents = {}
    for name, entry in entries.items():
        file.seek(entry.header_offset)
        skipped = _ZIP_HEADER.size + sum(_ZIP_HEADER.unpack(file.read(_ZIP_HEADER.size)))
        extent = _Extent(entry.header_offset + skipped, entry.file_size, entry.CRC)
        extents[name.removeprefix("data/")] = extent
    return content, extents


def _legacy_contents(file: IO[bytes]) -> tuple[Any, dict[str, _Extent]]:
    """Reads the old format: five pickles, then each storage preceded by its length."""
    if _Unpickler(file).load() != _LEGACY_MAGIC:
        raise ValueError("it is not a PyTorch file")
    _, system = _Unpickler(file).load(), _Unpickler(file).load()
    if not system["little_endian"]:
        raise ValueError("its numbers are big-endian")
    main = _Unpickler(file)
    content, extents = main.load(), {}
    for key in _Unpickler(file).load():
        (count,) = struct.unpack("<Q", file.read(8))
        size = count * dtype_named(_STORAGE_TYPES[main.kinds[key]]).itemsize
        extents[key] = _Extent(file.tell(), size)
        file.seek(size, 1)
    return content, extents


def _stored(path: Path, name: str, view: _View, extents: dict[str, _Extent]) -> StoredTensor:
    dtype, extent = dtype_named(_STORAGE_TYPES[view.storage.kind]), extents[view.storage.key]
    view = view._replace(shape=tuple(view.shape), strides=tuple(view.strides))
    numbers = (view.offset, view.storage.size, *view.shape, *view.strides)
    if not all(type(number) is int and number >= 0 for number in numbers):
        raise ValueError(f"{name} has a negative or fractional size or stride")
    steps = zip(view.shape, view.strides, strict=True)
    span = 0 if 0 in view.shape else 1 + sum((size - 1) * stride for size, stride in steps)
    needed = max(view.offset + span, math.prod(view.shape))
    if not needed <= view.storage.size <= extent.size // dtype.itemsize:
        raise ValueError(f"{name} reaches beyond its storage")
    start, size = extent.start + view.offset * dtype.itemsize, span * dtype.itemsize
    needed_bytes = extent if size == extent.size else _Extent(start, size)
    return StoredTensor(
        path, view.shape, dtype, functools.partial(_read, path, name, needed_bytes, view, dtype)
    )


def _read(path: Path, name: str, extent: _Extent, view: _View, dtype: np.dtype) -> np.ndarray:
    content = np.fromfile(path, np.uint8, extent.size, offset=extent.start)
    if len(content) < extent.size or extent.checksum not in (0, zlib.crc32(content.data)):
        raise ModelError(f"{name} in {path} fails its checksum. Download the file again.")
    strides = [stride * dtype.itemsize for stride in view.strides]
    return np.ndarray(view.shape, dtype, content.data, strides=strides)
