"""Reads the arrays that `array_files.save` wrote, directly into their shards.

Orbax stores each array in the Zarr format, inside one TensorStore database. This module reads them
with TensorStore alone, which saves importing Orbax and, on a CPU, copying every array once more.
"""

import math
import os
from collections.abc import Callable, Mapping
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

Spans = tuple[range, ...]
"""The indices that a shard covers along each axis."""


def read(
    path: Path, like: Mapping[str, jax.ShapeDtypeStruct], padded: bool
) -> dict[str, jax.Array]:
    """Reads into the shardings and dtypes of `like`, whose shapes may be `padded` with zeros."""
    with paths.plainly_named(path.parent) as folder:
        database, reading = _open_database(folder / path.name), {}
        opening = {name: ts.open(_ZARR, kvstore=database / f"{name}/", read=True) for name in like}
        for name, wanted in like.items():
            stored = opening[name].result()
            fits = stored.ndim == wanted.ndim and np.less_equal(stored.shape, wanted.shape).all()
            if not (fits if padded else stored.shape == wanted.shape):
                raise ValueError(f"{name} has the shape {stored.shape}, not {wanted.shape}")
            reading[name] = _start_reading(stored, wanted)
        # All reads start before any is awaited, because a bucket is slow to answer each.
        return {name: wait() for name, wait in reading.items()}


def _open_database(path: Path) -> ts.KvStore:
    files = {"driver": "file", "path": f"{path}/"}
    if paths.is_remote(path):
        bucket, _, name = os.fspath(path).removeprefix("gs://").partition("/")
        driver = os.environ.get("TENSORSTORE_GCS_BACKEND", "gcs")  # as Orbax does when it writes
        files = {"driver": driver, "bucket": bucket, "path": f"{name}/"}
    spec = {"driver": "ocdbt", "base": files, "cache_pool": "cache_pool#index"}
    return ts.KvStore.open(spec, context=ts.Context(_CONTEXT)).result()


def _start_reading(stored: ts.TensorStore, wanted: jax.ShapeDtypeStruct) -> Callable[[], jax.Array]:
    """Starts to read the shards of this host's devices, each once however many devices hold it."""

    def spans_of(index: Any) -> Spans:
        return tuple(range(size)[part] for size, part in zip(wanted.shape, index, strict=True))

    indices = wanted.sharding.addressable_devices_indices_map(wanted.shape).values()
    shards = {spans: _aligned_zeros(spans, wanted.dtype) for spans in set(map(spans_of, indices))}
    copies = [_start_copy(stored, spans, shard) for spans, shard in shards.items()]

    def wait() -> jax.Array:
        for copy in copies:
            copy.result()
        return jax.make_array_from_callback(
            wanted.shape, wanted.sharding, lambda index: shards[spans_of(index)]
        )

    return wait


def _start_copy(stored: ts.TensorStore, spans: Spans, shard: np.ndarray) -> ts.WriteFutures:
    """Copies the entries at `spans` into `shard`, except those beyond the stored array's ends."""
    inside = [
        range(size)[span.start : span.stop] for size, span in zip(stored.shape, spans, strict=True)
    ]
    source = ts.cast(stored, shard.dtype)[tuple(slice(span.start, span.stop) for span in inside)]
    target = ts.array(shard, copy=False, write=True)[tuple(slice(len(span)) for span in inside)]
    return target.write(source)


def _aligned_zeros(spans: Spans, dtype: np.dtype) -> np.ndarray:
    shape = tuple(map(len, spans))
    memory = np.zeros(math.prod(shape) * dtype.itemsize + _ALIGNMENT, np.uint8)
    return np.ndarray(shape, dtype, memory, offset=-memory.ctypes.data % _ALIGNMENT)
