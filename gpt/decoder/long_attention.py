"""Attention over long windows, a block of keys at a time, skipping blocks that the mask hides.

It never holds all the scores. On a TPU, bfloat16 uses Pallas's splash kernel, and anything else
runs the same online softmax in plain JAX. `Attention` has the reference for both.
"""

import functools
import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from einops import rearrange

from gpt.decoder.linear import precision_for
from gpt.devices.sharding import device_kind, reshape, spec

MASK_VALUE = -1e30
"""Masks a score or a logit. It is finite, so that a token that sees nothing gives no NaN."""
MOST_PLAIN_KEYS = 2048
"""Up to this many keys, one product for all the scores is faster."""
_BLOCK = 512
_TPU_LANES = 128

Pair = tuple[jax.Array, jax.Array]
"""Keys and values, each [b, n, s, h]."""
_Running = tuple[jax.Array, jax.Array, jax.Array]
"""Each query's highest score so far, the sum of its weights, and their product with the values."""


def attend_in_blocks(
    queries: jax.Array, parts: Sequence[Pair], visible: jax.Array, cap: float | None
) -> jax.Array:
    """Returns softmax(Q K^T + mask) V, as float32 [b, a, t, h].

    Args:
        queries: Scaled queries [b, a, t, h].
        parts: The cached keys and values, and then the new ones.
        visible: Masks [b, a or 1, t, s] over the keys of all the parts.
        cap: The soft cap on the scores, if the model has one.
    """
    fits_lanes = not any(size % _TPU_LANES for size in visible.shape[2:])
    has_splash = "TPU" in device_kind() and queries.dtype == jnp.bfloat16 and fits_lanes
    kernel = functools.partial(splash if has_splash else online_softmax, cap=cap)

    def grouped(array: jax.Array) -> jax.Array:
        heads = min(array.shape[1], parts[0][0].shape[1])
        return reshape(array, "bn", (len(array), heads, array.shape[1] // heads, *array.shape[2:]))

    # Each device decides for itself which blocks to skip.
    on_each_device = jax.shard_map(kernel, out_specs=spec("bn", parts[0][0].shape), check_vma=False)
    return reshape(
        on_each_device(grouped(queries), list(parts), grouped(visible)), "bn", queries.shape
    )


def online_softmax(
    queries: jax.Array, parts: Sequence[Pair], visible: jax.Array, *, cap: float | None
) -> jax.Array:
    """Keeps a running maximum, sum and output (Milakov and Gimelshein 2018). a is split as n, g."""
    product = functools.partial(
        jnp.einsum, precision=precision_for(queries.dtype), preferred_element_type=jnp.float32
    )

    def absorb(state: _Running, keys: jax.Array, values: jax.Array, *, mask: jax.Array) -> _Running:
        highest, total, mixed = state
        scores = soft_cap(product("bngth,bnsh->bngts", queries, keys), cap)
        scores += jnp.where(mask, 0.0, MASK_VALUE)
        raised = jnp.maximum(highest, scores.max(-1, keepdims=True))
        weights, decay = jnp.exp(scores - raised), jnp.exp(highest - raised)
        update = product("bngts,bnsh->bngth", weights.astype(queries.dtype), values)
        return raised, decay * total + weights.sum(-1, keepdims=True), decay * mixed + update

    def over_part(state: _Running, part: Pair, offset: int) -> _Running:
        length = part[0].shape[2]
        size = min(length, _BLOCK)

        def visit(number: jax.Array, state: _Running) -> _Running:
            # The last block may overlap the one before it, whose keys must not count twice.
            start = jnp.minimum(number * size, length - size)
            mask = jax.lax.dynamic_slice_in_dim(visible, offset + start, size, axis=4)
            mask &= start + jnp.arange(size) >= number * size

            def absorbed() -> _Running:
                block = (jax.lax.dynamic_slice_in_dim(each, start, size, axis=2) for each in part)
                return absorb(state, *block, mask=mask)

            return jax.lax.cond(mask.any(), absorbed, lambda: state)

        return jax.lax.fori_loop(0, math.ceil(length / size), visit, state)

    column = jnp.zeros((*queries.shape[:-1], 1))
    state, offset = (column + MASK_VALUE, column, jnp.zeros(queries.shape)), 0
    for part in parts:
        state, offset = over_part(state, part, offset), offset + part[0].shape[2]
    _, total, mixed = state
    return mixed / jnp.maximum(total, 1)  # the sum is at least 1, unless every block was skipped


def splash(
    queries: jax.Array,
    parts: Sequence[Pair],
    visible: jax.Array,
    *,
    cap: float | None,
    interpret: bool = False,
) -> jax.Array:
    """The same on a TPU, for one sequence. With `interpret`, it runs anywhere, slowly."""
    from jax.experimental.pallas.ops.tpu import splash_attention  # slow to load

    keys, values = (jnp.concatenate(each, axis=2)[0] for each in zip(*parts, strict=True))
    mask = rearrange(visible, "1 n g t s -> (n g) t s")
    # The kernel gives NaN for a token that sees nothing, as padding does.
    mask |= (jnp.arange(mask.shape[2]) == 0) & ~mask.any(-1, keepdims=True)
    rows, columns = (math.gcd(size, _BLOCK) for size in mask.shape[1:])
    kernel = splash_attention.make_splash_mha_single_device(
        mask,
        block_sizes=splash_attention.BlockSizes(block_q=rows, block_kv=columns),
        attn_logits_soft_cap=cap,
        interpret=interpret,
    )
    # Under jit, JAX 0.10 makes a tracer of this flag and then branches on it, only to name a scope.
    if "is_dynamic_mask" in kernel.fwd_mask_info._fields:
        kernel.fwd_mask_info = kernel.fwd_mask_info._replace(is_dynamic_mask=None)
    mixed = kernel(rearrange(queries, "1 n g t h -> (n g) t h"), keys, values)
    return rearrange(mixed, "(n g) t h -> 1 n g t h", n=len(keys)).astype(jnp.float32)


def soft_cap(x: jax.Array, cap: float | None) -> jax.Array:
    return x if cap is None else cap * jnp.tanh(x / cap)
