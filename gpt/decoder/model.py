"""The decoder: embeddings, layers and an output head.

It holds no opinion on which token sees which: masks and positions are inputs (`gpt.text.layouts`).
The engine runs it a layer at a time, and training as a scan over stacked layers.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from einops import rearrange
from flax import nnx
from jax.typing import DTypeLike

from gpt.config import ModelConfig
from gpt.decoder.layers import MASK_VALUE, Layer, Norm
from gpt.decoder.linear import contract, parameter
from gpt.decoder.rotary import Rotation, rotation
from gpt.devices.sharding import gathered, padded, spec


class EmbeddingAndHead(nnx.Module):
    """All that is outside the layers. Build and call it inside `jax.set_mesh`."""

    def __init__(self, config: ModelConfig, dtype: DTypeLike) -> None:
        self.config, self.dtype = config, dtype
        words, width = padded(config.vocab_size), config.hidden_size
        self.token_embedding = parameter("vd", words, width, dtype=dtype)
        if not config.tied_head:
            self.output_embedding = parameter("vd", words, width, dtype=dtype)
        if not config.is_rotary:
            self.position_embedding = parameter("td", config.position_count, width)
        if config.positions == "learned-2d":
            self.block_position_embedding = parameter("td", config.position_count, width)
        self.final_norm = Norm(config)

    def embed(self, tokens: jax.Array, positions: jax.Array) -> tuple[jax.Array, Rotation | None]:
        """States [d, b, t] of tokens [b, t] at positions [b, t, 2]."""
        config = self.config

        def look_up(table: nnx.Param, rows: jax.Array) -> jax.Array:
            found = gathered(table[...]).at[rows].get(out_sharding=spec("btd"))
            return rearrange(found, "b t d -> d b t").astype(jnp.float32)

        x = look_up(self.token_embedding, tokens)
        if config.is_rotary:
            return x, rotation(positions[..., 0], config)
        x += look_up(self.position_embedding, positions[..., 0])
        if config.positions == "learned-2d":
            x += look_up(self.block_position_embedding, positions[..., 1])
        return x, None

    def logits(self, x: jax.Array, tokens: str = "bt") -> jax.Array:
        """Float32 logits [v, b, t] of the last layer's states; v includes its padding.

        `tokens` names the last two axes, and so says whether they are split over lanes.
        """
        head = self.token_embedding if self.config.tied_head else self.output_embedding
        formula = f"vd,d{tokens}->v{tokens}"
        logits = contract(formula, gathered(head[...]), self.final_norm(x), self.dtype)
        if len(logits) == self.config.vocab_size:
            return logits
        return jnp.where(vocabulary(logits) < self.config.vocab_size, logits, MASK_VALUE)


class Decoder(NamedTuple):
    ends: EmbeddingAndHead
    layers: list[Layer]


def vocabulary(logits: jax.Array) -> jax.Array:
    """The token [v, 1, 1] that each logit is for."""
    return rearrange(jnp.arange(len(logits)), "v -> v 1 1")
