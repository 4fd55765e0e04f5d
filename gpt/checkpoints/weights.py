"""A decoder's weights on the mesh: from a checkpoint into their shards, and back."""

import functools
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
from jax.sharding import AbstractMesh, Mesh, NamedSharding

from gpt.checkpoints.checkpoint import Checkpoint, Contents, Weights, group_names
from gpt.config import ModelConfig
from gpt.decoder.model import Decoder, EmbeddingAndHead, Layer
from gpt.devices.sharding import abstract_mesh, fetch, spread
from gpt.errors import ModelError

_READERS = 3

Groups = dict[str, Weights]
"""As a checkpoint has them: the shared weights and then each layer's, by dotted name."""


def abstract_decoder(
    config: ModelConfig, dtype: str, mesh: Mesh | AbstractMesh, fsdp: bool = False
) -> Decoder:
    """Its shapes and layouts. With `fsdp`, matrices are split over the mesh's lanes too."""

    def place(path: Any, array: Any) -> jax.ShapeDtypeStruct:
        layout = array.sharding.spec
        if fsdp and _name(path).endswith(("weight", "embedding")):
            layout = spread(layout, array.shape)
        return jax.ShapeDtypeStruct(array.shape, array.dtype, sharding=NamedSharding(mesh, layout))

    with jax.set_mesh(None), jax.sharding.use_abstract_mesh(mesh.abstract_mesh):
        ends, layer = jax.tree.map_with_path(
            place, (EmbeddingAndHead(config, dtype), Layer(config, dtype))
        )
    return Decoder(ends, [layer] * config.num_layers)


def weights_of(decoder: Decoder) -> Groups:
    modules = zip(
        group_names(len(decoder.layers)), [decoder.embedding_and_head, *decoder.layers], strict=True
    )
    return {
        group: {_name(path): array for path, array in jax.tree.leaves_with_path(module)}
        for group, module in modules
    }


def read(
    checkpoint: Checkpoint, config: ModelConfig, dtype: str, mesh: Mesh, fsdp: bool = False
) -> Groups:
    """The weights, read straight into their shards."""
    wanted = weights_of(abstract_decoder(config, dtype, mesh, fsdp))
    whole, stored = _unpadded_shapes(config), _unpadded_shapes(checkpoint.config)
    if any(shapes != stored.get(group) for group, shapes in whole.items()):
        raise ModelError(
            f"The shape of the weights in {checkpoint.folder} does not fit the config. Leave out "
            "the settings that change their sizes."
        )
    padded = _shapes(wanted) != whole
    with ThreadPoolExecutor(_READERS) as pool:
        groups = pool.map(
            functools.partial(checkpoint.read, padded=padded), wanted, wanted.values()
        )
        return dict(zip(wanted, groups, strict=True))


def assemble(
    config: ModelConfig, dtype: str, weights: Groups, mesh: Mesh, fsdp: bool = False
) -> Decoder:
    """A decoder that multiplies in `dtype`; the weights keep their own."""
    abstract = abstract_decoder(config, dtype, mesh, fsdp)
    arrays = [weights[group][name] for group, own in weights_of(abstract).items() for name in own]
    places, structure = jax.tree.flatten(abstract)
    return jax.tree.unflatten(structure, jax.device_put(arrays, [p.sharding for p in places]))


def restore(
    checkpoint: Checkpoint, config: ModelConfig, dtype: str, mesh: Mesh, fsdp: bool = False
) -> Decoder:
    return assemble(config, dtype, read(checkpoint, config, dtype, mesh, fsdp), mesh, fsdp)


def contents_of(decoder: Decoder, files: Mapping[str, bytes]) -> Contents:
    """What `checkpoint.write` takes. Reading a tensor needs every host, and drops its padding."""

    def unpadded(array: jax.Array, shape: tuple[int, ...]) -> np.ndarray:
        return fetch(array)[tuple(map(slice, shape))]

    config = decoder.embedding_and_head.config
    shapes = _unpadded_shapes(config)
    shared, *layers = (
        {name: functools.partial(unpadded, own[name], shapes[group][name]) for name in own}
        for group, own in weights_of(decoder).items()
    )
    return Contents(config, shared, layers, files)


def _name(path: Any) -> str:
    """The last key is that of a parameter's value."""
    return jax.tree_util.keystr(path[:-1], simple=True, separator=".")


def _shapes(weights: Groups) -> Groups:
    return {group: {n: array.shape for n, array in own.items()} for group, own in weights.items()}


def _unpadded_shapes(config: ModelConfig) -> Groups:
    return _shapes(weights_of(abstract_decoder(config, "float32", abstract_mesh(1, 1))))
