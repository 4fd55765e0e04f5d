"""Gives a model the tokens and block positions that a layout needs and it lacks."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import PartitionSpec

from gpt.checkpoints.weights import Groups
from gpt.config import ModelConfig
from gpt.devices.sharding import gathered, padded
from gpt.text.layouts import Layout

_NOISE = 0.1


def extended_config(config: ModelConfig, layouts: Sequence[Layout]) -> ModelConfig:
    """The first of `layouts` becomes the default."""
    needed: list[str] = []
    for layout in layouts:
        if layout.mask_token is not None:
            needed += [layout.mask_token.field, "sop_token", "eop_token"]
    absent = [name for name in dict.fromkeys(needed) if getattr(config, name) is None]
    added: dict[str, Any] = {name: config.vocab_size + n for n, name in enumerate(absent)}
    known = [
        *(layout.name for layout in layouts),
        config.trained_attention,
        *config.also_trained_for,
    ]
    return dataclasses.replace(
        config,
        **added,
        vocab_size=config.vocab_size + len(added),
        positions="learned-2d" if needed and config.positions == "learned" else config.positions,
        trained_attention=layouts[0].name,
        also_trained_for=tuple(dict.fromkeys(known))[1:],
    )


def extended_weights(groups: Groups, old: ModelConfig, new: ModelConfig) -> Groups:
    """New tokens start near the mean token, and block positions at zero.

    The model then gives its old tokens the logits that it gave before.
    """
    weights = dict(groups["shared"])
    tables = [name for name in ("token_embedding", "output_embedding") if name in weights]
    for name in tables if new.vocab_size > old.vocab_size else ():
        table = jax.sharding.reshard(weights[name], PartitionSpec())[: old.vocab_size]
        noise = jax.random.normal(jax.random.key(0), (new.vocab_size - len(table), table.shape[1]))
        table = jnp.concatenate([table, table.mean(0) + _NOISE * table.std(0) * noise])
        weights[name] = jnp.pad(table, [(0, padded(len(table)) - len(table)), (0, 0)])
    if new.positions != old.positions:
        weights["position_embedding"] = jnp.pad(
            gathered(weights["position_embedding"]), [(0, 1), (0, 0)]
        )
        weights["block_position_embedding"] = jnp.zeros_like(weights["position_embedding"])
    return groups | {"shared": weights}
