"""Attention that takes a block of keys at a time, and so never holds all the scores.

In bfloat16, a TPU uses Pallas's splash kernel and a GPU uses cuDNN's. Anything else runs the same
online softmax in plain JAX. `Attention` has the reference for all three.
"""

import functools
import logging
import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
from einops import rearrange

from gpt.decoder.linear import precision_for
from gpt.devices.sharding import platform, reshape, spec

MASK_VALUE = -1e30
"""Masks a score or a logit. It is finite, so that a token that sees nothing gives no NaN."""
MOST_PLAIN_KEYS = 2048
"""Up to this many keys, one product for all the scores is faster."""
_BLOCK = 512
_UNSKIPPED_SCORES = _BLOCK * MOST_PLAIN_KEYS
_TILE = 128
_AMPERE = 8
_CUDNN_HEAD_SIZES = range(8, 129, 8)
_CUDNN_TOLERANCE = 0.05
_log = logging.getLogger("tare")

Pair = tuple[jax.Array, jax.Array]
"""Keys and values, each [b, n, s, h]."""
_Running = tuple[jax.Array, jax.Array, jax.Array]
"""Each query's highest score so far, the sum of its weights, and their product with the values."""


def applies(queries: jax.Array, visible: jax.Array, cap: float | None) -> bool:
    """Whether `attend_in_blocks` is better than one product for all the scores."""
    return visible.shape[-1] > MOST_PLAIN_KEYS or _suits_cudnn(queries, visible, cap)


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
    # A GPU would wait for the host at every decision to skip a block.
    kernel = functools.partial(online_softmax, cap=cap, skips=platform() in ("cpu", "tpu"))
    if platform() == "tpu" and _suits_kernels(queries, visible):
        kernel = functools.partial(splash, cap=cap)
    elif _suits_cudnn(queries, visible, cap):
        kernel = functools.partial(_cudnn_if_right, otherwise=kernel)

    def grouped(array: jax.Array) -> jax.Array:
        heads = min(array.shape[1], parts[0][0].shape[1])
        return reshape(array, "bn", (len(array), heads, array.shape[1] // heads, *array.shape[2:]))

    # Each device decides for itself which blocks to skip.
    on_each_device = jax.shard_map(kernel, out_specs=spec("bn", parts[0][0].shape), check_vma=False)
    return reshape(
        on_each_device(grouped(queries), list(parts), grouped(visible)), "bn", queries.shape
    )


def online_softmax(
    queries: jax.Array, parts: Sequence[Pair], visible: jax.Array, *, cap: float | None, skips: bool
) -> jax.Array:
    """Keeps a running maximum, sum and output (Milakov and Gimelshein 2018). a is split as n, g.

    If it never `skips` a hidden block, the blocks are as large as a bound on their scores allows.
    """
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
        size = min(length, _BLOCK if skips else max(_BLOCK, _UNSKIPPED_SCORES // visible.shape[3]))

        def visit(number: jax.Array | int, state: _Running) -> _Running:
            # The last block may overlap the one before it, whose keys must not count twice.
            start = jnp.minimum(number * size, length - size)
            mask = jax.lax.dynamic_slice_in_dim(visible, offset + start, size, axis=4)
            mask &= start + jnp.arange(size) >= number * size

            def absorbed() -> _Running:
                block = (jax.lax.dynamic_slice_in_dim(each, start, size, axis=2) for each in part)
                return absorb(state, *block, mask=mask)

            return jax.lax.cond(mask.any(), absorbed, lambda: state) if skips else absorbed()

        count = math.ceil(length / size)  # it is known when compiling, so no device waits for it
        return jax.lax.fori_loop(0, count, visit, state) if count > 1 else visit(0, state)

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
    mask = rearrange(_never_empty(visible), "1 n g t s -> (n g) t s")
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


def cudnn(queries: jax.Array, parts: Sequence[Pair], visible: jax.Array) -> jax.Array:
    """The same on an NVIDIA GPU, without a soft cap."""
    keys, values = (jnp.concatenate(each, axis=2) for each in zip(*parts, strict=True))
    mixed = jax.nn.dot_product_attention(
        rearrange(queries, "b n g t h -> b t (n g) h"),
        rearrange(keys, "b n s h -> b s n h"),
        rearrange(values, "b n s h -> b s n h"),
        mask=rearrange(_never_empty(visible), "b n g t s -> b (n g) t s"),
        scale=1.0,
        implementation="cudnn",
    )
    return rearrange(mixed, "b t (n g) h -> b n g t h", n=keys.shape[1]).astype(jnp.float32)


def soft_cap(x: jax.Array, cap: float | None) -> jax.Array:
    return x if cap is None else cap * jnp.tanh(x / cap)


def _never_empty(visible: jax.Array) -> jax.Array:
    """The kernels can give NaN for a token that sees nothing, as padding does."""
    return visible | (jnp.arange(visible.shape[-1]) == 0) & ~visible.any(-1, keepdims=True)


def _suits_kernels(queries: jax.Array, visible: jax.Array) -> bool:
    return queries.dtype == jnp.bfloat16 and not any(size % _TILE for size in visible.shape[2:])


def _suits_cudnn(queries: jax.Array, visible: jax.Array, cap: float | None) -> bool:
    if platform() != "gpu" or cap is not None or queries.shape[3] not in _CUDNN_HEAD_SIZES:
        return False
    major = getattr(jax.local_devices()[0], "compute_capability", "").partition(".")[0]
    return major.isdigit() and int(major) >= _AMPERE and _suits_kernels(queries, visible)


def _cudnn_if_right(
    queries: jax.Array,
    parts: Sequence[Pair],
    visible: jax.Array,
    otherwise: Callable[..., jax.Array],
) -> jax.Array:
    """What cuDNN supports varies with the GPU and the release, so each shape is tried first."""
    with ThreadPoolExecutor(1) as outside_this_trace:
        trial = outside_this_trace.submit(_cudnn_agrees, queries.shape, visible.shape)
    return (cudnn if trial.result() else otherwise)(queries, parts, visible)


@functools.cache
def _cudnn_agrees(query_shape: tuple[int, ...], mask_shape: tuple[int, ...]) -> bool:
    random, width = np.random.default_rng(0), query_shape[-1]
    queries = random.normal(0, 2 / math.sqrt(width), query_shape).astype(jnp.bfloat16)
    pair = random.normal(size=(2, *query_shape[:2], mask_shape[-1], width)).astype(jnp.bfloat16)
    visible = random.integers(2, size=mask_shape, dtype=bool)
    visible[..., ::2, :-_TILE] = False  # as for tokens that see nothing in the cache
    inputs = queries, [tuple(pair)], visible
    try:
        wanted = jax.jit(functools.partial(online_softmax, cap=None, skips=False))(*inputs)
        np.testing.assert_allclose(jax.jit(cudnn)(*inputs), wanted, atol=_CUDNN_TOLERANCE)
    except (AssertionError, RuntimeError, ValueError) as error:
        _log.warning("cuDNN's attention failed a trial, so it is not used: %.200r", error)
        return False
    return True
