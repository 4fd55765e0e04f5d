"""Moves a decoder's weights from a checkpoint to their shards on the mesh, and back."""

import contextlib
import ctypes
import dataclasses
import functools
import gc
import platform
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
from flax import nnx
from jax.sharding import AbstractMesh, Mesh, NamedSharding

from gpt.checkpoints.checkpoint import Checkpoint, Contents, Weights, group_names
from gpt.config import ModelConfig
from gpt.decoder.model import Decoder, with_layers
from gpt.devices.sharding import abstract_mesh, fetch, spread
from gpt.errors import ModelError

_READERS = 3
_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # from malloc.h

Groups = dict[str, Weights]
"""The shared weights and then each layer's, by dotted name, as a checkpoint stores them."""


def abstract_decoder(
    config: ModelConfig,
    dtype: str,
    mesh: Mesh | AbstractMesh,
    fsdp: bool = False,
    param_dtype: str | None = None,
) -> Decoder:
    """Returns a decoder of shapes and shardings only. `fsdp` splits matrices over `data` too."""
    # All layers have the same shapes, and tracing each would slow every start.
    shallow = dataclasses.replace(config, num_layers=1, sliding_layers=(0,))
    traced = _traced(shallow, dtype, param_dtype or dtype, mesh.abstract_mesh)

    def shard(path: Any, array: Any) -> jax.ShapeDtypeStruct:
        partition = array.sharding.spec
        if fsdp and _name(path).endswith(("weight", "embedding")):
            partition = spread(partition, array.shape)
        return array.update(sharding=NamedSharding(mesh, partition))

    with jax.set_mesh(None), jax.sharding.use_abstract_mesh(mesh.abstract_mesh):
        decoder = jax.tree.map_with_path(shard, traced)
    decoder.set_attributes(config=config)
    copies = jax.tree.map(lambda array: array, [decoder.layers[0]] * config.num_layers)
    return with_layers(decoder, copies)


@functools.cache
def _traced(config: ModelConfig, dtype: str, param_dtype: str, mesh: AbstractMesh) -> Decoder:
    """A load needs these shapes twice, and callers only ever change copies of them."""
    build = functools.partial(Decoder, config, dtype=dtype, param_dtype=param_dtype)
    with jax.set_mesh(None), jax.sharding.use_abstract_mesh(mesh):
        return jax.eval_shape(lambda: build(rngs=nnx.Rngs(0)))


def initialise(config: ModelConfig, dtype: str, mesh: Mesh, fsdp: bool, seed: int) -> Decoder:
    """Makes float32 weights directly in their shards. They are the same on every mesh."""
    abstract = abstract_decoder(config, dtype, mesh, fsdp, "float32")
    shardings = jax.tree.map(lambda array: array.sharding, abstract)

    @jax.jit(out_shardings=shardings)
    def build(key: jax.Array) -> Decoder:
        return Decoder(config, dtype=dtype, rngs=nnx.Rngs(key))

    with jax.set_mesh(mesh):
        return build(jax.random.key(seed))


def weights_of(decoder: Decoder) -> Groups:
    modules = [with_layers(decoder, []), *decoder.layers]
    return {
        group: {_name(path): array for path, array in jax.tree.leaves_with_path(module)}
        for group, module in zip(group_names(len(decoder.layers)), modules, strict=True)
    }


def read(
    checkpoint: Checkpoint, config: ModelConfig, dtype: str, mesh: Mesh, fsdp: bool = False
) -> Groups:
    """Reads the weights directly into their shards."""
    wanted = weights_of(abstract_decoder(config, dtype, mesh, fsdp))
    stored = _unpadded_shapes(checkpoint.config)
    if any(shapes != stored.get(group) for group, shapes in _unpadded_shapes(config).items()):
        raise ModelError(
            f"The shape of the weights in {checkpoint.folder} does not fit the config. Leave out "
            "the settings that change their sizes."
        )
    with _releasing_buffers(), ThreadPoolExecutor(_READERS) as pool:
        found = pool.map(lambda name: checkpoint.read(name, wanted[name], stored[name]), wanted)
        return jax.block_until_ready(dict(zip(wanted, found, strict=True)))


def assemble(
    config: ModelConfig, dtype: str, weights: Groups, mesh: Mesh, fsdp: bool = False
) -> Decoder:
    """Builds a decoder that multiplies in `dtype`. The weights keep the dtype that they have."""

    def filled(module: Any, group: str) -> Any:
        def place(path: Any, like: Any) -> jax.Array:
            return jax.device_put(weights[group][_name(path)], like.sharding)

        return jax.tree.map_with_path(place, module)

    abstract = abstract_decoder(config, dtype, mesh, fsdp)
    modules = with_layers(abstract, []), *abstract.layers
    shared, *layers = map(filled, modules, group_names(config.num_layers))
    return with_layers(shared, layers)


def restore(
    checkpoint: Checkpoint, config: ModelConfig, dtype: str, mesh: Mesh, fsdp: bool = False
) -> Decoder:
    return assemble(config, dtype, read(checkpoint, config, dtype, mesh, fsdp), mesh, fsdp)


def contents_of(decoder: Decoder, files: Mapping[str, bytes]) -> Contents:
    """Prepares `decoder` for `checkpoint.write`, which gathers and unpads one tensor at a time."""

    def unpadded(array: jax.Array, shape: tuple[int, ...]) -> np.ndarray:
        return fetch(array)[tuple(map(slice, shape))]

    config = decoder.config
    shapes = _unpadded_shapes(config)
    shared, *layers = (
        {name: functools.partial(unpadded, named[name], shapes[group][name]) for name in named}
        for group, named in weights_of(decoder).items()
    )
    return Contents(config, shared, layers, files)


@contextlib.contextmanager
def _releasing_buffers() -> Iterator[None]:
    """Keeps reading from holding on to its buffers, which can add half the weights' size."""
    has_glibc = platform.libc_ver()[0] == "glibc"
    set_option = ctypes.CDLL(None).mallopt if has_glibc else lambda *_: None
    # glibc lets each of TensorStore's threads keep what it frees, unless that was mapped by itself.
    set_option(_MMAP_THRESHOLD, 1 << 20)
    try:
        yield
    finally:
        set_option(_MMAP_THRESHOLD, 32 << 20)  # the values that glibc reaches by itself
        set_option(_TRIM_THRESHOLD, 64 << 20)
        gc.collect()  # Orbax leaves arrays in reference cycles


def _name(path: Any) -> str:
    """Returns a parameter's dotted name, without the final key that `nnx.Param` adds."""
    return jax.tree_util.keystr(path[:-1], simple=True, separator=".")


@functools.cache
def _unpadded_shapes(config: ModelConfig) -> Groups:
    unpadded = weights_of(abstract_decoder(config, "float32", abstract_mesh(1, 1)))
    return jax.tree.map(lambda array: array.shape, unpadded)
