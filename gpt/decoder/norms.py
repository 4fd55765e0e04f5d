"""Normalisation of the hidden states, and of each head's queries and keys."""

import jax
import jax.numpy as jnp
from flax import nnx

from gpt.config import ModelConfig
from gpt.decoder.linear import by_feature, gathered, parameter


class Norm(nnx.Module):
    """LayerNorm, or RMSNorm, which neither subtracts the mean nor adds a bias."""

    def __init__(self, config: ModelConfig) -> None:
        self.epsilon, self.centres = config.norm_epsilon, config.norm == "layer"
        self.gain = parameter("d", jnp.ones(config.hidden_size))
        if self.centres:
            self.bias = parameter("d", jnp.zeros(config.hidden_size))

    def __call__(self, x: jax.Array) -> jax.Array:
        if self.centres:
            x = x - x.mean(0)
        x = x * jax.lax.rsqrt(jnp.square(x).mean(0) + self.epsilon) * by_feature(self.gain)
        return x + by_feature(self.bias) if self.centres else x


class HeadNorm(nnx.Module):
    """RMSNorm over the last axis, h, with a gain that all heads share."""

    def __init__(self, config: ModelConfig) -> None:
        self.epsilon = config.norm_epsilon
        self.gain = parameter("h", jnp.ones(config.head_size))

    def __call__(self, x: jax.Array) -> jax.Array:
        mean_square = jnp.square(x).mean(-1, keepdims=True)
        return x * jax.lax.rsqrt(mean_square + self.epsilon) * gathered(self.gain)
