"""The parts of one transformer layer. Axis letters are explained in `gpt.sharding`."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from einops import rearrange
from flax import nnx
from jax.typing import DTypeLike

from gpt.config import ModelConfig
from gpt.sharding import spec

_INITIAL_SCALE = 0.02
_ACTIVATIONS: dict[str, Callable[[jax.Array], jax.Array]] = {
    "gelu_tanh": functools.partial(jax.nn.gelu, approximate=True),
    "gelu_erf": functools.partial(jax.nn.gelu, approximate=False),
    "relu": jax.nn.relu,
}


class KeyValues(NamedTuple):
    """Each [b, n, s, h] in a layer, and [l, b, n, s, h] for the whole model."""

    keys: jax.Array
    values: jax.Array


def contract(formula: str, left: jax.Array, right: jax.Array, config: ModelConfig) -> jax.Array:
    """An einsum in the dtype of `right` that accumulates in float32 and shards by axis letter."""
    # By default TPUs multiply "float32" in bfloat16, and GPUs in TF32.
    precision = jax.lax.Precision.HIGHEST if right.dtype == jnp.float32 else None
    return jnp.einsum(
        formula,
        left.astype(right.dtype),
        right,
        precision=precision,
        preferred_element_type=jnp.float32,
        out_sharding=spec(formula.split("->")[1], config),
    )


def parameter(value: jax.Array, axes: str, config: ModelConfig) -> nnx.Param:
    return nnx.Param(value, out_sharding=tuple(spec(axes, config)))


def random_matrix(rngs: nnx.Rngs, shape: tuple[int, int], dtype: DTypeLike) -> jax.Array:
    return (_INITIAL_SCALE * rngs.normal(shape)).astype(dtype)


class LayerNorm(nnx.Module):
    def __init__(self, config: ModelConfig) -> None:
        self.epsilon = config.norm_epsilon
        self.gain = parameter(jnp.ones(config.hidden_size), "d", config)
        self.bias = parameter(jnp.zeros(config.hidden_size), "d", config)

    def __call__(self, x: jax.Array) -> jax.Array:
        centred = x - x.mean(-1, keepdims=True)
        scale = jax.lax.rsqrt(jnp.square(centred).mean(-1, keepdims=True) + self.epsilon)
        return centred * scale * self.gain[...] + self.bias[...]


class Linear(nnx.Module):
    """x W + b, where `axes` names the two axes of W; `n` stands for all heads side by side."""

    def __init__(self, axes: str, config: ModelConfig, dtype: DTypeLike, rngs: nnx.Rngs) -> None:
        widths = {"d": config.hidden_size, "n": config.hidden_size, "f": config.mlp_size}
        source, target = axes[0], axes[1]
        self.config = config
        self.formula = f"bt{source},{axes}->bt{target}"
        matrix = random_matrix(rngs, (widths[source], widths[target]), dtype)
        self.weight = parameter(matrix, axes, config)
        self.bias = parameter(jnp.zeros(widths[target]), target, config)

    def __call__(self, x: jax.Array) -> jax.Array:
        return contract(self.formula, x, self.weight[...], self.config) + self.bias[...]


class Attention(nnx.Module):
    def __init__(self, config: ModelConfig, dtype: DTypeLike, rngs: nnx.Rngs) -> None:
        self.config = config
        self.query = Linear("dn", config, dtype, rngs)
        self.key = Linear("dn", config, dtype, rngs)
        self.value = Linear("dn", config, dtype, rngs)
        self.output = Linear("nd", config, dtype, rngs)

    def __call__(
        self, x: jax.Array, mask: jax.Array, past: KeyValues | None, reads: jax.Array | None
    ) -> tuple[jax.Array, KeyValues]:
        """`x` is [b, t, d]; `mask` [b, t, s] is added to the scores, past slots first."""
        config = self.config

        def heads(projected: jax.Array) -> jax.Array:
            split = rearrange(projected, "b t (n h) -> b n t h", n=config.num_heads)
            return split.astype(self.key.weight.dtype)

        queries = heads(self.query(_select(x, reads)) / math.sqrt(config.head_size))
        keys, values = fresh = KeyValues(heads(self.key(x)), heads(self.value(x)))
        if past is not None:
            keys = jnp.concatenate([past.keys, keys], axis=2)
            values = jnp.concatenate([past.values, values], axis=2)
        scores = contract("bnth,bnsh->bnts", queries, keys, config)
        scores += rearrange(_select(mask, reads), "b t s -> b 1 t s")
        weights = jnp.exp(scores - jax.lax.stop_gradient(scores.max(-1, keepdims=True)))
        # Normalising after the product divides h numbers a token and not s.
        mixed = contract("bnts,bnsh->bnth", weights, values, config)
        mixed = mixed / weights.sum(-1, keepdims=True)
        return self.output(rearrange(mixed, "b n t h -> b t (n h)")), fresh


class Mlp(nnx.Module):
    def __init__(self, config: ModelConfig, dtype: DTypeLike, rngs: nnx.Rngs) -> None:
        self.activation = config.activation
        self.up = Linear("df", config, dtype, rngs)
        self.down = Linear("fd", config, dtype, rngs)

    def __call__(self, x: jax.Array) -> jax.Array:
        return self.down(_ACTIVATIONS[self.activation](self.up(x)))


class Layer(nnx.Module):
    """A pre-norm residual layer. The residual stream is float32 whatever the weights are."""

    def __init__(self, config: ModelConfig, dtype: DTypeLike, rngs: nnx.Rngs) -> None:
        self.attention_norm = LayerNorm(config)
        self.attention = Attention(config, dtype, rngs)
        self.mlp_norm = LayerNorm(config)
        self.mlp = Mlp(config, dtype, rngs)

    def attend(
        self, x: jax.Array, mask: jax.Array, past: KeyValues | None, reads: jax.Array | None
    ) -> tuple[jax.Array, KeyValues]:
        """New states of the tokens `reads` [b, r], or of all; keys and values of all."""
        attended, fresh = self.attention(self.attention_norm(x), mask, past, reads)
        return _select(x, reads) + attended, fresh

    def feed_forward(self, x: jax.Array) -> jax.Array:
        return x + self.mlp(self.mlp_norm(x))


def _select(array: jax.Array, reads: jax.Array | None) -> jax.Array:
    if reads is None:
        return array
    return jnp.take_along_axis(array, rearrange(reads, "b r -> b r 1"), axis=1)
