"""A decoder's weights on the mesh: from a checkpoint into their shards, and back."""

import functools
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from gpt.checkpoint import Checkpoint, Contents, Lazy, Weights, layer_name
from gpt.config import ModelConfig
from gpt.model import Decoder
from gpt.sharding import fetch, make_mesh, spread


def abstract_decoder(config: ModelConfig, dtype: str) -> Decoder:
    """Its shapes and layouts on the current mesh, with no memory behind them."""
    return nnx.eval_shape(lambda: Decoder(config, dtype, nnx.Rngs(0)))


def weights_of(decoder: Decoder) -> Weights:
    return dict(nnx.to_pure_dict(nnx.state(decoder)))


def restore(
    checkpoint: Checkpoint, config: ModelConfig, dtype: str, mesh: Mesh, fsdp: bool = False
) -> Decoder:
    """The decoder, read a layer at a time straight into its shards."""
    whole = _unpadded_shapes(config)
    with jax.set_mesh(mesh):
        shared = _placed(weights_of(abstract_decoder(config, dtype)), mesh, fsdp)
        padded = jax.tree.map(lambda array: array.shape, shared) != whole
        if padded and _unpadded_shapes(checkpoint.config) != whole:
            padded = False  # settings that do not fit the weights must not pass for padding
        stacked = shared.pop("layers")
        weights = checkpoint.read("shared", shared, padded)
        layers = jax.tree.map(lambda a: jnp.zeros_like(a, device=a.sharding), stacked)
        one_layer = jax.tree.map(_without_first_axis, stacked)
        for number in range(config.num_layers):
            layer = checkpoint.read(layer_name(number), one_layer, padded)
            layers = _set_layer(layers, layer, number)
        return assemble(config, dtype, {**weights, "layers": layers}, mesh, fsdp)


def assemble(config: ModelConfig, dtype: str, weights: Weights, mesh: Mesh, fsdp: bool) -> Decoder:
    """A decoder that multiplies in `dtype`; the weights keep their own."""
    with jax.set_mesh(mesh):
        graph, state = nnx.split(abstract_decoder(config, dtype))
        places = _placed(nnx.to_pure_dict(state), mesh, fsdp)
        layouts = jax.tree.map(lambda array: array.sharding, places)
        nnx.replace_by_pure_dict(state, jax.device_put(weights, layouts))
        return nnx.merge(graph, state)


def contents_of(decoder: Decoder, files: Mapping[str, bytes]) -> Contents:
    """What `checkpoint.write` takes. Reading a tensor needs every host, and drops its padding."""

    def lazy(array: jax.Array, shape: tuple[int, ...], layer: int | None = None) -> Lazy:
        def read() -> np.ndarray:
            with jax.set_mesh(array.sharding.mesh):  # type: ignore[attr-defined]
                own = fetch(array if layer is None else array[layer])
            return own[tuple(slice(size) for size in shape[-own.ndim :])]

        return read

    shared, shapes = weights_of(decoder), _unpadded_shapes(decoder.config)
    stacked = shared.pop("layers"), shapes.pop("layers")
    layers = [
        jax.tree.map(functools.partial(lazy, layer=number), *stacked)
        for number in range(decoder.config.num_layers)
    ]
    return Contents(decoder.config, jax.tree.map(lazy, shared, shapes), layers, files)


def _unpadded_shapes(config: ModelConfig) -> Weights:
    return dict(_cached_shapes(config))


@functools.cache
def _cached_shapes(config: ModelConfig) -> Weights:
    with jax.set_mesh(make_mesh(devices=jax.local_devices())):
        weights = weights_of(abstract_decoder(config, "float32"))
    return dict(jax.tree.map(lambda array: array.shape, weights))


def _placed(abstract: Weights, mesh: Mesh, fsdp: bool) -> Weights:
    """Abstract arrays on the real mesh. With `fsdp`, matrices are split over its lanes too."""

    def place(path: Any, array: Any) -> jax.ShapeDtypeStruct:
        layout, name = array.sharding.spec, path[-1].key
        if fsdp and (name == "weight" or name.endswith("embedding")):
            layout = spread(layout, array.shape)
        return jax.ShapeDtypeStruct(array.shape, array.dtype, sharding=NamedSharding(mesh, layout))

    return dict(jax.tree.map_with_path(place, abstract))


def _without_first_axis(array: Any) -> jax.ShapeDtypeStruct:
    layout = NamedSharding(array.sharding.mesh, PartitionSpec(*tuple(array.sharding.spec)[1:]))
    return jax.ShapeDtypeStruct(array.shape[1:], array.dtype, sharding=layout)


@functools.partial(jax.jit, donate_argnums=0)
def _set_layer(layers: Weights, layer: Weights, number: int) -> Weights:
    return jax.tree.map(
        lambda stack, one: jax.lax.dynamic_update_index_in_dim(stack, one, number, 0), layers, layer
    )
