"""A decoder whose layers are stacked along a leading axis, so that a scan can run them."""

import functools
from collections.abc import Iterable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from einops import rearrange

from gpt.decoder.model import Decoder, EmbeddingAndHead, Layer
from gpt.devices.sharding import fetch


class Stacked(NamedTuple):
    """Use it inside `jax.set_mesh`."""

    embedding_and_head: EmbeddingAndHead
    layers: Layer

    def layer(self, index: int) -> Layer:
        """Returns a copy of one layer."""
        return _layer(self.layers, index)

    def unstacked(self) -> Decoder:
        indices = range(self.embedding_and_head.config.num_layers)
        return Decoder(self.embedding_and_head, list(map(self.layer, indices)))

    def gates(self) -> np.ndarray:
        """Returns how far each head [layers, heads] attends to later tokens, from 0 to 1."""
        gates = rearrange(fetch(self.layers.attention.lookahead_gate[...]), "l n g -> l (n g)")
        return gates[:, : self.embedding_and_head.config.num_heads]


def stacked(embedding_and_head: EmbeddingAndHead, layers: Iterable[Layer]) -> Stacked:
    """Copies in one layer at a time, so that the weights never need twice their memory."""
    remaining = iter(layers)
    stack = _repeated(next(remaining), embedding_and_head.config.num_layers)
    for index, layer in enumerate(remaining, 1):
        stack = _with_layer(stack, layer, index)
    return Stacked(embedding_and_head, stack)


@functools.partial(jax.jit, static_argnums=1)
def _repeated(layer: Layer, count: int) -> Layer:
    return jax.tree.map(lambda array: jnp.broadcast_to(array, (count, *array.shape)), layer)


@functools.partial(jax.jit, donate_argnums=0)
def _with_layer(layers: Layer, layer: Layer, index: int) -> Layer:
    put = functools.partial(jax.lax.dynamic_update_index_in_dim, index=index, axis=0)
    return jax.tree.map(put, layers, layer)


@jax.jit
def _layer(layers: Layer, index: int) -> Layer:
    return jax.tree.map(lambda stack: stack[index], layers)
