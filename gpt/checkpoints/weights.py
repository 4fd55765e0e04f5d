"""Moves a decoder's weights from a checkpoint to their shards on the mesh, and back."""

import collections
import functools
import itertools
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
from jax.sharding import AbstractMesh, Mesh, NamedSharding

from gpt.checkpoints.checkpoint import Checkpoint, Contents, Weights, group_names
from gpt.config import ModelConfig
from gpt.decoder.model import Decoder, EmbeddingAndHead, Layer
from gpt.decoder.stacked import Stacked, stacked
from gpt.devices.sharding import abstract_mesh, fetch, spread
from gpt.errors import ModelError

_READERS = 3

Groups = dict[str, Weights]
"""The shared weights and then each layer's, by dotted name, as a checkpoint stores them."""


def abstract_decoder(
    config: ModelConfig, dtype: str, mesh: Mesh | AbstractMesh, fsdp: bool = False
) -> Decoder:
    """Returns a decoder of shapes and shardings only. `fsdp` splits matrices over `data` too."""

    def shard(path: Any, array: Any) -> jax.ShapeDtypeStruct:
        partition = array.sharding.spec
        if fsdp and _name(path).endswith(("weight", "embedding")):
            partition = spread(partition, array.shape)
        return jax.ShapeDtypeStruct(
            array.shape, array.dtype, sharding=NamedSharding(mesh, partition)
        )

    with jax.set_mesh(None), jax.sharding.use_abstract_mesh(mesh.abstract_mesh):
        modules = EmbeddingAndHead(config, dtype), Layer(config, dtype)
        embedding_and_head, layer = jax.tree.map_with_path(shard, modules)
    return Decoder(embedding_and_head, [layer] * config.num_layers)


def weights_of(decoder: Decoder) -> Groups:
    modules = [decoder.embedding_and_head, *decoder.layers]
    return {
        group: {_name(path): array for path, array in jax.tree.leaves_with_path(module)}
        for group, module in zip(group_names(len(decoder.layers)), modules, strict=True)
    }


def read(
    checkpoint: Checkpoint, config: ModelConfig, dtype: str, mesh: Mesh, fsdp: bool = False
) -> Groups:
    """Reads the weights directly into their shards."""
    return dict(_read_in_turn(checkpoint, config, dtype, mesh, fsdp))


def _read_in_turn(
    checkpoint: Checkpoint, config: ModelConfig, dtype: str, mesh: Mesh, fsdp: bool
) -> Iterator[tuple[str, Weights]]:
    """Yields each group of weights, and reads only a few groups ahead."""
    wanted = weights_of(abstract_decoder(config, dtype, mesh, fsdp))
    unpadded, stored = _unpadded_shapes(config), _unpadded_shapes(checkpoint.config)
    if any(shapes != stored.get(group) for group, shapes in unpadded.items()):
        raise ModelError(
            f"The shape of the weights in {checkpoint.folder} does not fit the config. Leave out "
            "the settings that change their sizes."
        )
    padded, groups = _shapes(wanted) != unpadded, list(wanted)
    with ThreadPoolExecutor(_READERS) as pool:
        reading = (pool.submit(checkpoint.read, name, wanted[name], padded) for name in groups)
        ahead = collections.deque(itertools.islice(reading, _READERS))
        for name in groups:
            found = ahead.popleft().result()
            ahead.extend(itertools.islice(reading, 1))
            yield name, found


def assemble(
    config: ModelConfig, dtype: str, weights: Groups, mesh: Mesh, fsdp: bool = False
) -> Decoder:
    """Builds a decoder that multiplies in `dtype`. The weights keep the dtype that they have."""
    abstract = abstract_decoder(config, dtype, mesh, fsdp)
    groups = weights_of(abstract)
    arrays = [weights[group][name] for group in groups for name in groups[group]]
    leaves, structure = jax.tree.flatten(abstract)
    return jax.tree.unflatten(structure, jax.device_put(arrays, [a.sharding for a in leaves]))


def restore(
    checkpoint: Checkpoint, config: ModelConfig, dtype: str, mesh: Mesh, fsdp: bool = False
) -> Decoder:
    return assemble(config, dtype, read(checkpoint, config, dtype, mesh, fsdp), mesh, fsdp)


def restore_stacked(
    checkpoint: Checkpoint, config: ModelConfig, dtype: str, mesh: Mesh, fsdp: bool = False
) -> Stacked:
    """Like `restore`, but stacks each layer as soon as it is read."""
    head, (layer, *_) = abstract_decoder(config, dtype, mesh, fsdp)
    groups = (found for _, found in _read_in_turn(checkpoint, config, dtype, mesh, fsdp))

    def filled(module: Any, found: Weights) -> Any:
        return jax.tree.map_with_path(lambda path, _: found[_name(path)], module)

    embedding_and_head = filled(head, next(groups))
    with jax.set_mesh(mesh):
        return stacked(embedding_and_head, (filled(layer, found) for found in groups))


def contents_of(decoder: Decoder, files: Mapping[str, bytes]) -> Contents:
    """Prepares `decoder` for `checkpoint.write`, which gathers and unpads one tensor at a time."""

    def unpadded(array: jax.Array, shape: tuple[int, ...]) -> np.ndarray:
        return fetch(array)[tuple(map(slice, shape))]

    config = decoder.embedding_and_head.config
    shapes = _unpadded_shapes(config)
    shared, *layers = (
        {name: functools.partial(unpadded, named[name], shapes[group][name]) for name in named}
        for group, named in weights_of(decoder).items()
    )
    return Contents(config, shared, layers, files)


def _name(path: Any) -> str:
    """Returns a parameter's dotted name, without the final key that `nnx.Param` adds."""
    return jax.tree_util.keystr(path[:-1], simple=True, separator=".")


def _shapes(weights: Groups) -> Groups:
    return jax.tree.map(lambda array: array.shape, weights)


def _unpadded_shapes(config: ModelConfig) -> Groups:
    return _shapes(weights_of(abstract_decoder(config, "float32", abstract_mesh(1, 1))))
