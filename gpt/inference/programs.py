"""The compiled functions that write the key/value cache and read the output head."""

import jax
import jax.numpy as jnp
from jax.sharding import PartitionSpec

from gpt.decoder.layers import KeyValues
from gpt.decoder.model import EmbeddingAndHead, vocabulary
from gpt.devices.sharding import spec

Cache = list[KeyValues]
"""Keys and values, a layer at a time."""


def write(cache: Cache, fresh: Cache, order: jax.Array, starts: jax.Array) -> Cache:
    """Each lane's tokens `order` [b, t] of `fresh`, put from its slot `starts` [b] on."""

    def write_lane(cache: Cache, fresh: Cache, order: jax.Array, start: jax.Array) -> Cache:
        @jax.jit  # traced once for all layers
        def put(old: jax.Array, new: jax.Array, order: jax.Array, start: jax.Array) -> jax.Array:
            return jax.lax.dynamic_update_slice_in_dim(old, new[:, :, order[0]], start[0], axis=2)

        return jax.tree.map(lambda old, new: put(old, new, order, start), cache, fresh)

    return jax.shard_map(write_lane, out_specs=spec("bnsh"))(cache, fresh, order, starts)


def logprobs(ends: EmbeddingAndHead, states: jax.Array) -> jax.Array:
    """[r, v] of states [d, r] that every device has."""
    return jax.nn.log_softmax(ends.logits(states[:, None], "gr")[:, 0], axis=0).T


def pick(
    ends: EmbeddingAndHead, states: jax.Array, pairs: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """For `pairs` [2, k] of a state's number and a token: its log-probability, and the best."""
    logits = ends.logits(states)
    reads, everywhere = jnp.divmod(pairs[0], states.shape[2]), PartitionSpec()
    token, highest = _first_maximum(logits)
    totals = highest + jnp.log(jnp.exp(logits - highest).sum(0))
    picked = logits.at[pairs[1], *reads].get(out_sharding=everywhere)
    total, token = (array.at[reads].get(out_sharding=everywhere) for array in (totals, token))
    return picked - total, token


def best(ends: EmbeddingAndHead, states: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The likeliest token [b, t], and a number that is finite if all logits are."""
    logits = ends.logits(states)
    return _first_maximum(logits)[0], (0 * logits).sum(0)


def _first_maximum(logits: jax.Array) -> tuple[jax.Array, jax.Array]:
    """As `argmax`, in plain reductions: faster on a CPU, and no device gathers the vocabulary."""
    highest = logits.max(0)
    return jnp.where(logits == highest, vocabulary(logits), len(logits)).min(0), highest
