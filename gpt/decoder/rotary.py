"""Rotary position embeddings (Su et al. 2021).

The first w features of a head are rotated, which in most models is all h. Feature i pairs with
feature i + w/2.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from einops import rearrange

from gpt.config import ModelConfig
from gpt.devices.sharding import spec


class Rotation(NamedTuple):
    """The cosines and sines of the rotation angles, each [b, t, w/2]."""

    cos: jax.Array
    sin: jax.Array

    def apply(self, x: jax.Array) -> jax.Array:
        """Rotates `x` [b, n or a, t, h]."""
        cos, sin = (rearrange(part, "b t h -> b 1 t h") for part in self)
        half = cos.shape[-1]
        first, second, rest = jnp.split(x, [half, 2 * half], axis=-1)
        rotated = first * cos - second * sin, second * cos + first * sin
        return jnp.concatenate([*rotated, rest], axis=-1)


def rotation(positions: jax.Array, config: ModelConfig) -> Rotation:
    if config.positions == "rotary-fp16":
        sharding = spec("bth", positions.shape)
        tables = map(jnp.asarray, _half_precision_tables(config))
        return Rotation(*(table.at[positions].get(out_sharding=sharding) for table in tables))
    return _rotation_at(positions, _frequencies(config))


def sliding_rotation(positions: jax.Array, config: ModelConfig) -> Rotation:
    """The rotation in sliding layers that have a base of their own, as Gemma 3's do."""
    assert config.sliding_rotary_base is not None
    return _rotation_at(positions, _unscaled(config.sliding_rotary_base, config.rotary_size))


def _rotation_at(positions: jax.Array, frequencies: np.ndarray) -> Rotation:
    angles = rearrange(positions, "b t -> b t 1") * frequencies.astype(np.float32)
    return Rotation(jnp.cos(angles), jnp.sin(angles))


def _unscaled(base: float, width: int) -> np.ndarray:
    return base ** -(np.arange(0, width, 2) / width)


def _frequencies(config: ModelConfig) -> np.ndarray:
    frequencies = _unscaled(config.rotary_base, config.rotary_size) / config.rotary_stretch
    if not config.rotary_scaling:
        return frequencies
    factor, low, high, original_window = config.rotary_scaling
    turns = original_window * frequencies / (2 * np.pi)
    return frequencies * np.interp(turns, [low, high], [1 / factor, 1])


def _half_precision_tables(config: ModelConfig) -> list[np.ndarray]:
    """GLM-130B rounds each step to float16. NumPy is used because XLA may drop such rounding."""

    def rounded(values: np.ndarray) -> np.ndarray:
        return values.astype(np.float16).astype(np.float32)

    positions = np.arange(config.position_count, dtype=np.float32)
    angles = rounded(np.outer(rounded(positions), rounded(_frequencies(config))))
    return [rounded(np.cos(angles)), rounded(np.sin(angles))]
