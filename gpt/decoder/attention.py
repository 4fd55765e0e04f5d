"""Attention, in four steps: scores, softmax, a weighted sum of values, and the output projection.

A layout's hooks may change each of the first three. `gpt.decoder.model` explains the axis letters.
"""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from einops import rearrange
from flax import nnx
from jax.typing import DTypeLike

from gpt.config import ModelConfig
from gpt.decoder import long_attention, sliding
from gpt.decoder.hooks import Hooked
from gpt.decoder.linear import Linear, contract, gathered, parameter
from gpt.decoder.long_attention import soft_cap
from gpt.decoder.norms import HeadNorm
from gpt.decoder.rotary import Rotation
from gpt.decoder.tiles import attend_in_tiles
from gpt.decoder.transforms import select, sow
from gpt.devices.sharding import reshape, shard, spec
from gpt.text.hooks import Hooks


class KeyValues(NamedTuple):
    """One layer's keys and values, each [b, n, s, h]."""

    keys: jax.Array
    values: jax.Array


Cache = list[KeyValues]


class AttentionInputs(NamedTuple):
    """What a layer's attention takes besides the hidden states."""

    layer: Any
    """The layer's index. It is an input, so that one trace, or one scan, serves all layers."""
    visible: jax.Array
    """The masks [b, a or 1, t, s]."""
    positions: jax.Array
    """The positions [b, s, 2] of the keys, of which the last t are also those of the queries."""
    rotation: Rotation | None
    past: KeyValues | None
    """The layer's cache, whose first s - t slots are the first keys."""
    hooks: Hooks | None
    tiles: jax.Array | None


class Attention(nnx.Module):
    """softmax(Q K^T / sqrt(h) + mask) V, with queries only for the tokens that are read.

    A causal model that `tare adapt` makes bidirectional has a gate from 0 to 1 for each head. Its
    weights are (1 - gate) times the softmax over the earlier keys, plus gate times that over all.
    """

    def __init__(
        self, config: ModelConfig, dtype: DTypeLike, param_dtype: DTypeLike, rngs: nnx.Rngs
    ) -> None:
        self.config, self.dtype, self.group = config, dtype, config.num_heads // config.kv_heads
        linear = functools.partial(Linear, config, dtype, param_dtype, rngs)
        width, has_bias = config.head_size, config.attention_bias
        self.query = linear("d", "n", self.group * width, has_bias)
        self.key = linear("d", "n", width, has_bias)
        self.value = linear("d", "n", width, has_bias)
        has_bias = has_bias and config.attention_output_bias
        self.output = linear("n", "d", self.group * width, has_bias)
        if config.query_key_norms:
            self.query_norm = HeadNorm(config)
            self.key_norm = HeadNorm(config)
        if config.gated_lookahead:
            self.lookahead_gate = parameter("ng", jnp.zeros((config.kv_heads, self.group)))

    def __call__(
        self, x: jax.Array, inputs: AttentionInputs, reads: jax.Array | None
    ) -> tuple[jax.Array, KeyValues]:
        """Returns the update [d, b, r] of the tokens `reads`, and every token's key and value."""
        config, (layer, visible, positions, rotation, past, hooks, tiles) = self.config, inputs
        visible, rotation = sliding.in_layer(layer, visible, rotation, positions[..., 0], config)
        visible = self._padded(select(visible, reads, "b 1 r 1"))
        queries, new = self._project(x, rotation, reads)
        cached, parts = visible.shape[-1] - x.shape[2], [new]
        if past:
            parts.insert(0, KeyValues(*(each[:, :, :cached] for each in past)))
        hooked = Hooked(hooks or Hooks(), layer, config.num_heads, x.shape[2], reads)

        keys, values = (jnp.concatenate(each, axis=2) for each in zip(*parts, strict=True))
        may_skip = not (hooked.needs_all_scores or config.gated_lookahead)
        if may_skip and tiles is not None:
            kernel = functools.partial(attend_in_tiles, cap=config.score_cap)
            on_each_device = jax.shard_map(kernel, out_specs=spec("bn", keys.shape))
            mixed = on_each_device(queries, (keys, values), shard(visible, "bn"), tiles)
        elif may_skip and past and long_attention.applies(queries, visible, config.score_cap):
            mixed = long_attention.attend_in_blocks(queries, parts, visible, config.score_cap)
        else:
            scores = soft_cap(self._product("bnth,bnsh->bnts", queries, keys), config.score_cap)
            scores = hooked.scores(scores, visible)
            weights, total = hooked.softmax(scores, visible)
            if config.gated_lookahead:
                causal = jnp.divide(*hooked.softmax(scores, _earlier(visible, cached, reads)))
                gate = reshape(gathered(self.lookahead_gate), "n", (queries.shape[1], 1, 1))
                weights = (1 - gate) * causal * total + gate * weights
            sow(self, "weights", weights / total)
            mixed = self._product("bnts,bnsh->bnth", weights, values) / total
        mixed = hooked.output(mixed)
        sow(self, "outputs", mixed)
        return self.output(rearrange(mixed, "b a t h -> (a h) b t")), new

    @property
    def heads(self) -> int:
        """The number n of key/value heads, with those that pad it for a mesh."""
        return len(self.key.weight) // self.config.head_size

    def _project(
        self, x: jax.Array, rotation: Rotation | None, reads: jax.Array | None
    ) -> tuple[jax.Array, KeyValues]:
        """Returns the scaled queries [b, a, r, h] of `reads`, and all keys and values."""
        config = self.config

        def split(projected: jax.Array) -> jax.Array:
            shape = len(projected) // config.head_size, config.head_size, *projected.shape[1:]
            return rearrange(reshape(projected, "nhbt", shape), "n h b t -> b n t h")

        queries = split(self.query(select(x, reads)))
        keys, values = split(self.key(x)), split(self.value(x))
        if config.query_key_norms:
            queries, keys = self.query_norm(queries), self.key_norm(keys)
        queries /= math.sqrt(config.score_width or config.head_size)
        if rotation:
            at_reads = Rotation(*(select(part, reads, "b r 1") for part in rotation))
            queries, keys = at_reads.apply(queries), rotation.apply(keys)
        new = KeyValues(keys.astype(self.dtype), values.astype(self.dtype))
        return queries.astype(self.dtype), new

    def _product(self, formula: str, by_query_head: jax.Array, shared: jax.Array) -> jax.Array:
        """Multiplies [b, a, t, …] by [b, n, …], with the g heads that share a key folded into t."""
        batch, _, length, width = by_query_head.shape
        folded = reshape(by_query_head, "bn", (batch, self.heads, self.group * length, width))
        product = contract(formula, folded, shared, self.dtype)
        return reshape(product, "bn", (*by_query_head.shape[:3], product.shape[3]))

    def _padded(self, visible: jax.Array) -> jax.Array:
        """Where each head has its own mask, those that pad the heads for a mesh see all."""
        extra = 0 if visible.shape[1] == 1 else self.heads * self.group - visible.shape[1]
        return jnp.pad(visible, [(0, 0), (0, extra), (0, 0), (0, 0)], constant_values=True)


def _earlier(visible: jax.Array, cached: int, reads: jax.Array | None) -> jax.Array:
    """Hides the keys after each query, unless it sees no others."""
    rows = jnp.arange(visible.shape[2])[None] if reads is None else reads
    is_earlier = jnp.arange(visible.shape[3]) <= cached + rearrange(rows, "b t -> b 1 t 1")
    return visible & (is_earlier | ~(visible & is_earlier).any(-1, keepdims=True))
