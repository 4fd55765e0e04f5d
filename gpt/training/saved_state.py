"""Restores a training state, also from the first format, which had the layers stacked."""

import operator
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx

from gpt.checkpoints import array_files
from gpt.decoder.model import Decoder, with_layers
from gpt.devices.sharding import on_mesh
from gpt.training.steps import TrainState

_STACKED = "arrays"


def restore(work: Path, like: TrainState) -> tuple[TrainState, dict[str, Any]]:
    """Returns the latest state in the folder `work`, and the losses so far."""
    if not (work / str(array_files.latest_step(work)) / _STACKED).exists():
        return array_files.restore_state(work, like)
    layers, count = like.decoder.layers, like.optimiser.step.get_value()
    stack = jax.eval_shape(lambda each: jax.tree.map(lambda *a: jnp.stack(a), *each), [*layers])
    weights = with_layers(like.decoder, []), on_mesh(stack, count.sharding.mesh)
    stored = weights, count.update(dtype="int32"), weights, weights, count.update(dtype="int32")
    (weights, count, *moments, _), losses = array_files.restore_state(work, stored, _STACKED)

    def unstacked(shared: Decoder, stack: Any) -> Decoder:
        picks = map(operator.itemgetter, range(len(layers)))
        return with_layers(shared, (jax.tree.map(pick, stack) for pick in picks))

    adam = count, [nnx.state(unstacked(*each)) for each in moments]
    leaves = jax.tree.leaves([unstacked(*weights), adam, count + 0, count.astype("uint32")])
    return jax.tree.unflatten(jax.tree.structure(like), leaves), losses
