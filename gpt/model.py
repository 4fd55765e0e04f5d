"""The decoder: embeddings, a scanned stack of layers, and an output head tied to the embeddings.

It holds no opinion on which token sees which: masks and positions are inputs (`gpt.layouts`).
"""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike

from gpt.config import ModelConfig
from gpt.layers import KeyValues, Layer, LayerNorm, contract, parameter, random_matrix
from gpt.sharding import spec

_HIDDEN = -1e30  # finite, so that a row that sees nothing gives no NaN
T = TypeVar("T")


class Decoder(nnx.Module):
    """Build and call it inside `jax.set_mesh`."""

    def __init__(self, config: ModelConfig, dtype: DTypeLike, rngs: nnx.Rngs) -> None:
        self.config = config
        width = config.hidden_size
        self.token_embedding = parameter(
            random_matrix(rngs, (config.vocab_size, width), dtype), "vd", config
        )
        self.position_embedding = parameter(
            random_matrix(rngs, (config.window, width), "float32"), "td", config
        )
        stack = nnx.vmap(
            lambda key: Layer(config, dtype, nnx.Rngs(key)),
            transform_metadata={nnx.PARTITION_NAME: None},
        )
        self.layers = stack(jax.random.split(rngs(), config.num_layers))
        self.final_norm = LayerNorm(config)

    def __call__(
        self,
        tokens: jax.Array,
        positions: jax.Array,
        visible: jax.Array,
        past: KeyValues | None = None,
        reads: jax.Array | None = None,
    ) -> tuple[jax.Array, KeyValues]:
        """Hidden states [b, t, d], and these tokens' keys and values [l, b, n, t, h].

        Args:
            tokens, positions: [b, t].
            visible: [b, t, s], true where a token sees a slot of `past`, then one of `tokens`.
            past: keys and values of tokens computed earlier; the first s - t slots are used.
            reads: [b, r], to get only these tokens' states, which spares most of the last layer.
        """
        layout = spec("btd", self.config)
        x = self.token_embedding[...].at[tokens].get(out_sharding=layout)
        x = x + self.position_embedding[...].at[positions].get(out_sharding=layout)
        mask = jnp.where(visible, 0.0, _HIDDEN)
        width, layers = tokens.shape[1], self.config.num_layers
        count = width if reads is None else reads.shape[1]

        def widened(states: jax.Array) -> jax.Array:
            return jnp.pad(states, [(0, 0), (0, width - states.shape[1]), (0, 0)])

        # Each half of a layer slices its own weights and cache. A CPU copies those slices, and
        # this way its scratch memory stays small enough to be reused, which is 15% faster.
        def attend(
            x: jax.Array, number: jax.Array, only_reads: bool
        ) -> tuple[jax.Array, KeyValues]:
            slots = visible.shape[2] - width
            used = jax.tree.map(lambda stack: stack[number][:, :, :slots], past)
            states, fresh = self._layer(number).attend(x, mask, used, reads if only_reads else None)
            return widened(states), fresh

        def feed_forward(x: jax.Array, number: jax.Array, only_reads: bool) -> jax.Array:
            return widened(self._layer(number).feed_forward(x[:, :count] if only_reads else x))

        def apply(x: jax.Array, number: jax.Array) -> tuple[jax.Array, KeyValues]:
            x, fresh = _branch(attend, x, number, number == layers - 1)
            return _branch(feed_forward, x, number, number == layers - 1), fresh

        x, fresh = jax.lax.scan(apply, x, jnp.arange(layers))
        return self.final_norm(x[:, :count]), fresh

    def logits(self, hidden: jax.Array) -> jax.Array:
        """Float32 logits [b, t, v] of hidden states [b, t, d]."""
        return contract("btd,vd->btv", hidden, self.token_embedding[...], self.config)

    def _layer(self, number: jax.Array) -> Layer:
        return jax.tree.map(lambda stack: stack[number], self.layers)


def _branch(half: Callable[..., T], x: jax.Array, number: jax.Array, only_reads: jax.Array) -> T:
    return jax.lax.cond(only_reads, lambda: half(x, number, True), lambda: half(x, number, False))
