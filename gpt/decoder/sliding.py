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

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from einops import rearrange

from gpt.config import ModelConfig
from gpt.decoder.rotary import Rotation, sliding_rotation


class AttentionInputs(NamedTuple):
    """What a layer's attention takes. Only models with sliding layers read the last two fields."""

    visible: jax.Array
    """The masks [b, a or 1, t, s]."""
    rotation: Rotation | None
    layer: Any = None
    """The layer's index. It is an input, so that all layers share one program, or one scan."""
    key_positions: Any = None
    """The positions [b, s] of the keys, of which the last t are also those of the queries."""


def with_sliding_window(inputs: AttentionInputs, config: ModelConfig) -> AttentionInputs:
    """Gives a sliding layer its narrower masks and its own rotation, and leaves others alone."""
    if not config.sliding_layers:
        return inputs
    visible, rotation, layer, key_positions = inputs
    positions = key_positions[:, -visible.shape[2] :]
    if config.sliding_window:
        visible = _narrowed(visible, positions, key_positions, config.sliding_window)
    if config.sliding_rotary_base:
        rotation = sliding_rotation(positions, config)
    slides = (jnp.array(config.sliding_layers) == layer).any()
    visible, rotation = jax.tree.map(
        lambda sliding, full: jnp.where(slides, sliding, full),
        (visible, rotation),
        (inputs.visible, inputs.rotation),
    )
    return inputs._replace(visible=visible, rotation=rotation)


def _narrowed(visible: jax.Array, queries: jax.Array, keys: jax.Array, window: int) -> jax.Array:
    distance = rearrange(queries, "b t -> b 1 t 1") - rearrange(keys, "b s -> b 1 1 s")
    visible &= jnp.abs(distance) < window
    # A softmax over no keys would attend to all of them, so such a token sees itself instead.
    rows, columns = visible.shape[2:]
    itself = jnp.eye(rows, columns, columns - rows, dtype=bool)
    return visible | (itself & ~visible.any(-1, keepdims=True))
