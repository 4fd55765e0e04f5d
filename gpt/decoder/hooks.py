"""The steps of attention that a layout's hooks can change. Without a hook, a step is as usual.

A hook is called for one head of one sequence. What it gives for padding or a hidden key is dropped.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from gpt.decoder.long_attention import MASK_VALUE
from gpt.decoder.transforms import select
from gpt.devices.sharding import shard, spec
from gpt.text.hooks import Hooks
from gpt.text.roles import TokenRoles


class _Head(NamedTuple):
    """What the hooks know in one head of one sequence."""

    hooks: Hooks
    layer: jax.Array
    head: jax.Array
    query: TokenRoles
    key: TokenRoles
    is_real: jax.Array
    """Whether each query [t, 1] is a token of the text, in a head of the model."""


class Hooked:
    """One layer's steps for the tokens `reads` among t. Arrays are [b, a, r, s or h]."""

    def __init__(
        self, hooks: Hooks, layer: Any, num_heads: int, tokens: int, reads: jax.Array | None
    ) -> None:
        self._hooks, self._layer, self._num_heads = hooks, layer, num_heads
        self._tokens, self._reads = tokens, reads
        self.needs_all_scores = bool(hooks.scores or hooks.softmax)

    def scores(self, scores: jax.Array, visible: jax.Array) -> jax.Array:
        def change(at: _Head, scores: jax.Array, visible: jax.Array) -> jax.Array:
            visible &= at.is_real
            seen = jnp.where(visible, scores, 0)
            new = at.hooks.scores(seen, at.query, at.key, at.layer, at.head)
            # Minus infinity must still beat a hidden key, in case every visible one has it.
            return jnp.where(visible, jnp.maximum(new, MASK_VALUE / 2), 0)

        return self._in_each_head(change, scores, visible) if self._hooks.scores else scores

    def softmax(self, scores: jax.Array, visible: jax.Array) -> tuple[jax.Array, Any]:
        """Returns weights and their divisor, since dividing after the product is cheaper."""

        def weigh(at: _Head, scores: jax.Array, visible: jax.Array) -> jax.Array:
            # With the highest visible score in their place, hidden keys change no maximum.
            highest = jnp.where(visible, scores, MASK_VALUE).max(-1, keepdims=True)
            filled = jnp.where(visible, scores, highest)
            weights = at.hooks.softmax(jnp.where(at.is_real, filled, 0), visible)
            weights = jnp.where(visible | (weights == 0), weights, jnp.nan)  # which is an error
            return jnp.where(at.is_real, weights, 0)

        if self._hooks.softmax:
            return self._in_each_head(weigh, scores, visible), 1.0
        scores += jnp.where(visible, 0.0, MASK_VALUE)
        weights = jnp.exp(scores - jax.lax.stop_gradient(scores.max(-1, keepdims=True)))
        return weights, weights.sum(-1, keepdims=True)

    def output(self, values: jax.Array) -> jax.Array:
        def change(at: _Head, values: jax.Array) -> jax.Array:
            new = at.hooks.output(jnp.where(at.is_real, values, 0), at.query, at.layer, at.head)
            return jnp.where(at.is_real, new, 0)

        return self._in_each_head(change, values) if self._hooks.output else values

    def _in_each_head(self, function: Callable[..., jax.Array], *arrays: jax.Array) -> jax.Array:
        """Maps `function` over the first two axes of arrays [b, a or 1, t, …]."""
        axes = [0 if array.shape[1] > 1 else None for array in arrays]

        def in_head(head: Any, hooks: Hooks, layer: Any, roles: Any, *parts: Any) -> jax.Array:
            query, key = TokenRoles.of(roles[0][:, None]), TokenRoles.of(roles[1][None])
            is_real = (query.index >= 0) & (head < self._num_heads)
            return function(_Head(hooks, layer, head, query, key, is_real), *parts)

        over_heads = jax.vmap(in_head, (0, None, None, None, *axes))
        mapped: Any = jax.vmap(over_heads, (None, None, None, 0, *[0] * len(arrays)))
        if (sharding := spec("bn", arrays[0].shape)) is not None:
            # A hook works on a device's own heads, so its author need not think about sharding.
            mapped = jax.shard_map(mapped, out_specs=sharding, check_vma=False)
        heads, keys = shard(jnp.arange(arrays[0].shape[1]), "n"), self._hooks.roles
        hooks, layer = self._hooks._replace(roles=None), jnp.int32(self._layer)
        roles = select(keys[:, -self._tokens :], self._reads, "b r 1"), keys
        parts = (shard(array, "bn") if array.shape[1] > 1 else array[:, 0] for array in arrays)
        return mapped(heads, hooks, layer, roles, *parts)
