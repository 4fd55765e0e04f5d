"""The compiled programs that write the key/value cache, read the head and add up states."""

import jax
import jax.numpy as jnp
from jax.sharding import PartitionSpec

from gpt.decoder.linear import contract
from gpt.decoder.model import Cache, EmbeddingAndHead, vocabulary
from gpt.devices.sharding import spec


def write(
    _: EmbeddingAndHead, cache: Cache, new: Cache, order: jax.Array, starts: jax.Array
) -> Cache:
    """Copies the tokens `order` [b, t] from `new` into `cache`, from the slots `starts` [b] on."""

    def write_shard(cache: Cache, new: Cache, order: jax.Array, start: jax.Array) -> Cache:
        @jax.jit  # traced once for all layers
        def put(old: jax.Array, new: jax.Array, order: jax.Array, start: jax.Array) -> jax.Array:
            chosen = new[..., order[0], :]
            return jax.lax.dynamic_update_slice_in_dim(old, chosen, start[0], axis=old.ndim - 2)

        return jax.tree.map(lambda old, new: put(old, new, order, start), cache, new)

    axes = "lbnsh"[-cache[0].keys.ndim :]  # a stacked cache has the layers first
    return jax.shard_map(write_shard, out_specs=spec(axes))(cache, new, order, starts)


def logprobs(head: EmbeddingAndHead, states: jax.Array) -> jax.Array:
    """Returns log-probabilities [r, v] for states [d, r] that are replicated on every device."""
    return jax.nn.log_softmax(head.logits(states[:, None], "gr")[:, 0], axis=0).T


def pick(head: EmbeddingAndHead, states: jax.Array, pairs: jax.Array) -> tuple[jax.Array, ...]:
    """For `pairs` [2, k] of state index and token, returns log-probabilities and argmax tokens."""
    logits = head.logits(states)
    reads, replicated = jnp.divmod(pairs[0], states.shape[2]), PartitionSpec()
    token, totals = argmax_and_logsumexp(logits)
    picked = logits.at[pairs[1], *reads].get(out_sharding=replicated)
    total, token = (array.at[reads].get(out_sharding=replicated) for array in (totals, token))
    return picked - total, token


def best(head: EmbeddingAndHead, states: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Returns the likeliest tokens [b, t], and numbers that are finite only if all logits are."""
    logits = head.logits(states)
    return _argmax_and_max(logits)[0], (0 * logits).sum(0)


def sum_states(_: EmbeddingAndHead, states: list[jax.Array], masks: jax.Array) -> jax.Array:
    """Adds up each of z states [d, b, t] over the tokens of `masks` [b, r, t]: [b, r, z, d]."""
    return jnp.stack([contract("brt,dbt->brd", masks, x, jnp.float32) for x in states], axis=2)


def argmax_and_logsumexp(logits: jax.Array) -> tuple[jax.Array, jax.Array]:
    token, highest = _argmax_and_max(logits)
    return token, highest + jnp.log(jnp.exp(logits - highest).sum(0))


def _argmax_and_max(logits: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Plain reductions beat `argmax` on a CPU, and make no device gather the vocabulary."""
    highest = logits.max(0)
    return jnp.where(logits == highest, vocabulary(logits), len(logits)).min(0), highest
