"""The parts of one transformer layer, on states [d, b, t]."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from einops import rearrange, repeat
from flax import nnx
from jax.typing import DTypeLike

from gpt.config import ModelConfig
from gpt.decoder.linear import Linear, by_feature, contract, parameter
from gpt.decoder.rotary import Rotation
from gpt.devices.sharding import gathered, padded

MASK_VALUE = -1e30
"""The score of what must not count. It is finite, so a token that sees nothing gives no NaN."""
_ACTIVATIONS: dict[str, Callable[[jax.Array], jax.Array]] = {
    "gelu_tanh": functools.partial(jax.nn.gelu, approximate=True),
    "gelu_erf": functools.partial(jax.nn.gelu, approximate=False),
    "relu": jax.nn.relu,
    "silu": jax.nn.silu,
}


class KeyValues(NamedTuple):
    """One layer's, each [b, n, s, h]."""

    keys: jax.Array
    values: jax.Array


class View(NamedTuple):
    """Where a step's tokens stand. `visible` [b, t, s] covers past slots, then these tokens."""

    visible: jax.Array
    rotation: Rotation | None


class Norm(nnx.Module):
    """LayerNorm, or RMSNorm, which neither centres nor has a bias."""

    def __init__(self, config: ModelConfig) -> None:
        self.epsilon, self.centres = config.norm_epsilon, config.norm == "layer"
        self.gain = parameter("d", config.hidden_size)
        if self.centres:
            self.bias = parameter("d", config.hidden_size)

    def __call__(self, x: jax.Array) -> jax.Array:
        if self.centres:
            x = x - x.mean(0)
        x = x * jax.lax.rsqrt(jnp.square(x).mean(0) + self.epsilon) * by_feature(self.gain)
        return x + by_feature(self.bias) if self.centres else x


class Attention(nnx.Module):
    def __init__(self, config: ModelConfig, dtype: DTypeLike) -> None:
        self.config, self.dtype = config, dtype
        narrow = config.head_size
        wide = narrow * config.num_heads // config.kv_heads
        self.query = Linear("d", "n", config, dtype, wide)
        self.key = Linear("d", "n", config, dtype, narrow)
        self.value = Linear("d", "n", config, dtype, narrow)
        self.output = Linear("n", "d", config, dtype, wide)

    def __call__(
        self, x: jax.Array, view: View, past: KeyValues | None, reads: jax.Array | None
    ) -> tuple[jax.Array, KeyValues]:
        """The g queries that share a key count as g times the tokens."""
        config = self.config
        group = config.num_heads // config.kv_heads

        def heads(projected: jax.Array, rotation: Rotation | None = None) -> jax.Array:
            sizes = {"n": padded(config.kv_heads), "h": config.head_size}
            split = rearrange(projected, "(n g h) b t -> b n g t h", **sizes)
            rotated = split if rotation is None else rotation.apply(split)
            return rearrange(rotated, "b n g t h -> b n (g t) h").astype(self.dtype)

        read = jax.tree.map(lambda array: select(array, reads, "b r 1"), view)
        queries = heads(self.query(select(x, reads)) / math.sqrt(config.head_size), read.rotation)
        keys, values = fresh = KeyValues(heads(self.key(x), view.rotation), heads(self.value(x)))
        if past is not None:
            slots = view.visible.shape[2] - x.shape[2]
            keys = jnp.concatenate([past.keys[:, :, :slots], keys], axis=2)
            values = jnp.concatenate([past.values[:, :, :slots], values], axis=2)
        scores = contract("bnth,bnsh->bnts", queries, keys, self.dtype)
        # Explicit sharding cannot follow one reshape that both merges axes and adds one.
        mask = repeat(jnp.where(read.visible, 0.0, MASK_VALUE), "b t s -> b (g t) s", g=group)
        scores += mask[:, None]
        weights = jnp.exp(scores - jax.lax.stop_gradient(scores.max(-1, keepdims=True)))
        # Normalising after the product divides h numbers a token and not s.
        mixed = contract("bnts,bnsh->bnth", weights, values, self.dtype)
        mixed = mixed / weights.sum(-1, keepdims=True)
        return self.output(rearrange(mixed, "b n (g t) h -> (n g h) b t", g=group)), fresh


class Mlp(nnx.Module):
    def __init__(self, config: ModelConfig, dtype: DTypeLike) -> None:
        self.config = config
        self.up = Linear("d", "f", config, dtype)
        self.down = Linear("f", "d", config, dtype)
        if config.gated_mlp:
            self.gate = Linear("d", "f", config, dtype)

    def __call__(self, x: jax.Array) -> jax.Array:
        activate, up = _ACTIVATIONS[self.config.activation], self.up(x)
        return self.down(up * activate(self.gate(x)) if self.config.gated_mlp else activate(up))


class Layer(nnx.Module):
    """A residual layer. The residual stream is float32 whatever the weights are."""

    def __init__(self, config: ModelConfig, dtype: DTypeLike) -> None:
        self.config = config
        self.attention_norm = Norm(config)
        self.attention = Attention(config, dtype)
        self.mlp_norm = Norm(config)
        self.mlp = Mlp(config, dtype)

    def attend(
        self,
        x: jax.Array,
        view: View,
        past: KeyValues | None = None,
        reads: jax.Array | None = None,
    ) -> tuple[jax.Array, KeyValues]:
        """New states of the tokens `reads` [b, r], or of all; keys and values of all.

        Of `past`, the first s - t slots are used.
        """
        normed = self.attention_norm(x)
        attended, fresh = gathered(self.attention)(normed, view, past, reads)
        return select(self._residual(x, normed), reads) + attended, fresh

    def feed_forward(self, x: jax.Array) -> jax.Array:
        normed = self.mlp_norm(x)
        return self._residual(x, normed) + gathered(self.mlp)(normed)

    def _residual(self, x: jax.Array, normed: jax.Array) -> jax.Array:
        return math.sqrt(2 * self.config.num_layers) * normed if self.config.deep_norm else x


def select(array: jax.Array, reads: jax.Array | None, axes: str = "1 b r") -> jax.Array:
    """The tokens `reads` [b, r], or all, of an array whose b and t stand as b and r in `axes`."""
    if reads is None:
        return array
    return jnp.take_along_axis(array, rearrange(reads, f"b r -> {axes}"), axes.split().index("r"))
