"""A model's own sliding window, which narrows the attention mask in some of its layers.

The window is measured in positions, in both directions. Under causal attention that is the usual
window. Under any other layout, a layer still meets only distances below those it was limited to in
training, and parallel shots, which share their positions, stay interchangeable. For a window of 2:

    causal      prefix      parallel
    S S I I A   S S I I A   S T I I A
    x . . . .   x x . . .   x . . . .
    x x . . .   x x x . .   . x . . .
    . x x . .   . x x x .   x x x . .
    . . x x .   . . x x .   . . x x .
    . . . x x   . . . x x   . . . x x

    0 1 2 3 4   0 1 2 3 4   0 0 1 2 3
"""

from typing import Any

import jax
import jax.numpy as jnp
from einops import rearrange

from gpt.config import ModelConfig
from gpt.decoder.rotary import Rotation, sliding_rotation


def in_layer(
    layer: Any, visible: jax.Array, rotation: Rotation | None, keys: jax.Array, config: ModelConfig
) -> tuple[jax.Array, Rotation | None]:
    """Gives a sliding layer its narrower masks and own rotation. `keys` has positions [b, s]."""
    if not config.sliding_layers:
        return visible, rotation
    usual, queries = (visible, rotation), keys[:, -visible.shape[2] :]
    if config.sliding_window:
        visible = _narrowed(visible, queries, keys, config.sliding_window)
    if config.sliding_rotary_base:
        rotation = sliding_rotation(queries, config)
    slides = (jnp.array(config.sliding_layers) == layer).any()
    return jax.tree.map(lambda own, full: jnp.where(slides, own, full), (visible, rotation), usual)


def _narrowed(visible: jax.Array, queries: jax.Array, keys: jax.Array, window: int) -> jax.Array:
    distance = rearrange(queries, "b t -> b 1 t 1") - rearrange(keys, "b s -> b 1 1 s")
    visible = visible & (jnp.abs(distance) < window)
    # A softmax over no keys would attend to all of them, so such a token sees itself instead.
    rows, columns = visible.shape[2:]
    itself = jnp.eye(rows, columns, columns - rows, dtype=bool)
    return visible | (itself & ~visible.any(-1, keepdims=True))
