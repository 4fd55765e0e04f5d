"""Reads the arrays that `array_files.save` wrote, directly into their shards.

Orbax stores each array in the Zarr format, inside one TensorStore database. This module reads them
with TensorStore alone, because importing Orbax takes longer than reading a small model.
"""

import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
import tensorstore as ts

from gpt import paths

_ALIGNMENT = 64
"""On a CPU, JAX adopts a NumPy array without a copy if its address is a multiple of this."""
_ZARR = {"driver": "zarr", "fill_missing_data_reads": False}
_CONTEXT = {
    "file_io_mode": {"mode": "memmap"},
    "cache_pool#index": {"total_bytes_limit": 16 << 20},
}


def read(
    path: Path, like: Mapping[str, jax.ShapeDtypeStruct], padded: bool
) -> dict[str, jax.Array]:
    """Reads into the shardings and dtypes of `like`, whose shapes may be `padded` with zeros."""
    with paths.plainly_named(path.parent) as folder:
        database, found = _open_database(folder / path.name), {}
        opening = {name: ts.open(_ZARR, kvstore=database / f"{name}/", read=True) for name in like}
        for name, wanted in like.items():
            stored = opening[name].result()
            fits = stored.ndim == wanted.ndim and np.less_equal(stored.shape, wanted.shape).all()
            if not (fits if padded else stored.shape == wanted.shape):
                raise ValueError(f"{name} has the shape {stored.shape}, not {wanted.shape}")
            found[name] = _sharded(stored, wanted)
    return found


def _open_database(path: Path) -> ts.KvStore:
    files = {"driver": "file", "path": f"{path}/"}
    if paths.is_remote(path):
        bucket, _, name = os.fspath(path).removeprefix("gs://").partition("/")
        driver = os.environ.get("TENSORSTORE_GCS_BACKEND", "gcs")  # as Orbax does when it writes
        files = {"driver": driver, "bucket": bucket, "path": f"{name}/"}
    spec = {"driver": "ocdbt", "base": files, "cache_pool": "cache_pool#index"}
    return ts.KvStore.open(spec, context=ts.Context(_CONTEXT)).result()


def _sharded(stored: ts.TensorStore, wanted: jax.ShapeDtypeStruct) -> jax.Array:
    """Reads only the shards of this host's devices, and each once however many devices hold it."""
    shards: dict[tuple[range, ...], np.ndarray] = {}

    def shard_at(index: Any) -> np.ndarray:
        spans = tuple(range(size)[part] for size, part in zip(wanted.shape, index, strict=True))
        if spans not in shards:
            shards[spans] = _read_shard(stored, spans, wanted.dtype)
        return shards[spans]

    return jax.make_array_from_callback(wanted.shape, wanted.sharding, shard_at)


def _read_shard(stored: ts.TensorStore, spans: tuple[range, ...], dtype: np.dtype) -> np.ndarray:
    """Returns the entries at `spans` along each axis, with zeros beyond the stored array's ends."""
    shard = _aligned_zeros(tuple(map(len, spans)), dtype)
    inside = [
        range(size)[span.start : span.stop] for size, span in zip(stored.shape, spans, strict=True)
    ]
    source = ts.cast(stored, dtype)[tuple(slice(span.start, span.stop) for span in inside)]
    target = ts.array(shard, copy=False, write=True)[tuple(slice(len(span)) for span in inside)]
    target.write(source).result()
    return shard


def _aligned_zeros(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    size = math.prod(shape) * dtype.itemsize
    memory = np.zeros(size + _ALIGNMENT, np.uint8)
    return np.ndarray(shape, dtype, memory, offset=-memory.ctypes.data % _ALIGNMENT)
