"""A decoder whose layers are stacked along a leading axis, so that training can scan them."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from einops import rearrange

from gpt.decoder.attention import AttentionInputs
from gpt.decoder.model import Decoder, Layer, with_layers
from gpt.decoder.transforms import select
from gpt.devices.sharding import fetch


class Stacked(NamedTuple):
    """Use it inside `jax.set_mesh`."""

    shared: Decoder
    """The decoder without its layers."""
    layers: Layer

    def unstacked(self) -> Decoder:
        indices = range(self.shared.config.num_layers)
        return with_layers(self.shared, (_layer(self.layers, index) for index in indices))

    def scanned(self, rematerialise: bool) -> Decoder:
        """Returns a decoder whose one layer scans all. Masks are [b, layers or 1, a or 1, t, t]."""

        def scan(x: jax.Array, inputs: AttentionInputs, reads: jax.Array) -> tuple[jax.Array, None]:
            def apply(x: jax.Array, numbered: Any) -> tuple[jax.Array, None]:
                index, layer = numbered
                visible = inputs.visible[:, index % inputs.visible.shape[1]]
                return layer(x, inputs._replace(layer=index, visible=visible))[0], None

            step = jax.checkpoint(apply, prevent_cse=False) if rematerialise else apply
            indices = jnp.arange(self.shared.config.num_layers)
            return select(jax.lax.scan(step, x, (indices, self.layers))[0], reads), None

        return with_layers(self.shared, [jax.tree_util.Partial(scan)])

    def gates(self) -> np.ndarray:
        """Returns how far each head [layers, heads] attends to later tokens, from 0 to 1."""
        gates = rearrange(fetch(self.layers.attention.lookahead_gate[...]), "l n g -> l (n g)")
        return gates[:, : self.shared.config.num_heads]


@jax.jit
def stacked(decoder: Decoder) -> Stacked:
    layers = jax.tree.map(lambda *arrays: jnp.stack(arrays), *decoder.layers)
    return Stacked(with_layers(decoder, []), layers)


@jax.jit
def _layer(layers: Layer, index: int) -> Layer:
    return jax.tree.map(lambda stack: stack[index], layers)
