"""Adds what a layout needs and a model lacks: special tokens, block positions, and gates."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import PartitionSpec

from gpt.checkpoints.weights import Groups
from gpt.config import ModelConfig
from gpt.devices.sharding import padded, shard
from gpt.text.layouts import Layout, built_in

_NOISE = 0.1


def extended_config(config: ModelConfig, layouts: Sequence[Layout], gate: bool) -> ModelConfig:
    """Returns the config after training for `layouts`, the first of which becomes the default."""
    needed: list[str] = []
    for layout in layouts:
        if layout.mask_token is not None:
            needed += [layout.mask_token.field, "sop_token", "eop_token"]
    absent = [name for name in dict.fromkeys(needed) if getattr(config, name) is None]
    added: dict[str, Any] = {name: config.vocab_size + n for n, name in enumerate(absent)}
    names = [layout.name for layout in layouts]
    keys = [layout.for_model(config).training_key for layout in layouts if layout.functions]
    known = [*names, *keys, config.trained_attention, *config.also_trained_for]
    extended = dataclasses.replace(
        config,
        **added,
        vocab_size=config.vocab_size + len(added),
        positions="learned-2d" if needed and config.positions == "learned" else config.positions,
        trained_attention=names[0],
        also_trained_for=tuple(dict.fromkeys(known))[1:],
    )
    earlier = filter(None, map(built_in, known[len(names + keys) :]))
    is_causal = not any(layout.has_blocks for layout in earlier)
    looks_ahead = any(layout.looks_ahead(extended) for layout in layouts)
    needs_gate = gate and is_causal and looks_ahead
    return dataclasses.replace(extended, gated_lookahead=config.gated_lookahead or needs_gate)


def extended_weights(groups: Groups, old: ModelConfig, new: ModelConfig) -> Groups:
    """Starts new tokens near the mean embedding, and block positions and gates at zero.

    The model therefore gives its old tokens the same logits as before. With closed gates, it does
    so under a bidirectional mask too.
    """
    weights = dict(groups["shared"])
    for name in ("token_embedding", "output_embedding"):
        if name not in weights or new.vocab_size == old.vocab_size:
            continue
        table = jax.sharding.reshard(weights[name], PartitionSpec())[: old.vocab_size]
        noise = jax.random.normal(jax.random.key(0), (new.vocab_size - len(table), table.shape[1]))
        table = jnp.concatenate([table, table.mean(0) + _NOISE * table.std(0) * noise])
        weights[name] = jnp.pad(table, [(0, padded(len(table)) - len(table)), (0, 0)])
    if new.positions != old.positions:
        table = jnp.pad(shard(weights["position_embedding"], "td"), [(0, 1), (0, 0)])
        weights |= {"position_embedding": table, "block_position_embedding": jnp.zeros_like(table)}
    if new.gated_lookahead and not old.gated_lookahead:
        shape = padded(new.kv_heads), new.num_heads // new.kv_heads
        groups = {
            name: group | {"attention.lookahead_gate": np.zeros(shape, np.float32)}
            for name, group in groups.items()
        }
    return groups | {"shared": weights}
