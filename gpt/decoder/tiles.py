"""Attention for a CPU, in which each *tile* of consecutive queries gathers the keys that it sees.

In a row of short items, that leaves out most of the row's own keys. A tile is also small enough for
XLA to fuse its products and its softmax, so that the scores stay in the processor's cache.
"""

import jax
import jax.numpy as jnp
from einops import rearrange

from gpt.decoder.linear import contract
from gpt.decoder.long_attention import MASK_VALUE, Pair, soft_cap


def attend_in_tiles(
    queries: jax.Array, pair: Pair, visible: jax.Array, tiles: jax.Array, *, cap: float | None
) -> jax.Array:
    """Returns softmax(Q K^T + mask) V [1, a, t, h] on one device, given `tiles` [1, j, w]."""
    queries, visible = (
        rearrange(each, "1 a (j t) last -> a j t last", j=tiles.shape[1])
        for each in (queries, visible)
    )
    # Each query head gathers its own copy: JAX 0.10 can miscompile a broadcast into this product.
    heads = jnp.arange(len(queries))[:, None, None] // (len(queries) // pair[0].shape[1])
    keys, values = (each[0, heads, tiles] for each in pair)
    visible = jnp.take_along_axis(visible, tiles[:, :, None], -1, mode="clip")
    scores = soft_cap(contract("ajth,ajwh->ajtw", queries, keys, keys.dtype), cap)
    scores += jnp.where(visible, 0.0, MASK_VALUE)
    weights = jnp.exp(scores - scores.max(-1, keepdims=True))
    mixed = contract("ajtw,ajwh->ajth", weights, values, values.dtype)
    # Without the barrier XLA inverts the totals in a step of its own, which splits the fusion.
    totals = jnp.broadcast_to(weights.sum(-1, keepdims=True), mixed.shape)
    return rearrange(mixed / jax.lax.optimization_barrier(totals), "a j t h -> 1 a (j t) h")
