"""The decoder: embeddings, a scanned stack of layers, and an output head tied to the embeddings.

It holds no opinion on which token sees which: masks and positions are inputs (`gpt.layouts`).
"""

import jax
import jax.numpy as jnp
from einops import rearrange
from flax import nnx
from jax.typing import DTypeLike

from gpt.config import ModelConfig
from gpt.layers import KeyValues, Layer, LayerNorm, contract, parameter, random_matrix
from gpt.sharding import spec

_HIDDEN = -1e30  # finite, so that a row that sees nothing gives no NaN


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
    ) -> tuple[jax.Array, KeyValues]:
        """Hidden states [b, t, d], and these tokens' keys and values [l, b, n, t, h].

        Args:
            tokens, positions: [b, t].
            visible: [b, t, s], true where a token sees a slot of `past`, then one of `tokens`.
            past: keys and values [l, b, n, s - t, h] of tokens computed earlier.
        """
        layout = spec("btd", self.config)
        x = self.token_embedding[...].at[tokens].get(out_sharding=layout)
        x = x + self.position_embedding[...].at[positions].get(out_sharding=layout)
        mask = rearrange(jnp.where(visible, 0.0, _HIDDEN), "b t s -> b 1 t s")

        def apply(
            x: jax.Array, sliced: tuple[Layer, KeyValues | None]
        ) -> tuple[jax.Array, KeyValues]:
            layer, layer_past = sliced
            return layer(x, mask, layer_past)

        x, fresh = jax.lax.scan(apply, x, (self.layers, past))
        return self.final_norm(x), fresh

    def logits(self, hidden: jax.Array) -> jax.Array:
        """Float32 logits [b, t, v] of hidden states [b, t, d]."""
        return contract("btd,vd->btv", hidden, self.token_embedding[...], self.config)
