"""The loss, the optimiser and the compiled steps."""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from einops import rearrange

from gpt.decoder.model import Decoder, vocabulary
from gpt.devices.sharding import data_shards, on_mesh, to_devices
from gpt.training.objectives import Batch, Sample, collate, padded_sizes
from gpt.training.recipe import HELD_OUT_TARGETS, Pacing, Recipe
from gpt.training.stacked import Stacked, stacked

_FINAL_RATE = 0.1
_GATE_RATE = 0.02
"""The gates' peak learning rate. At the weights' rate, opening one would take 10,000 steps."""


class TrainState(NamedTuple):
    decoder: Stacked
    optimiser: Any


def schedule(recipe: Recipe) -> optax.Schedule:
    """The learning rate warms up linearly, then decays along a cosine to a tenth of its peak."""
    peak = recipe.learning_rate
    return optax.warmup_cosine_decay_schedule(
        peak / (recipe.warmup + 1), peak, recipe.warmup, recipe.steps, _FINAL_RATE * peak
    )


class Stepper:
    """Runs the compiled training and evaluation steps. Use it inside `jax.set_mesh`."""

    def __init__(self, recipe: Recipe, pacing: Pacing, mesh: jax.sharding.Mesh) -> None:
        self._pacing, self._mesh = pacing, mesh
        self._optimiser = optax.chain(
            optax.clip_by_global_norm(recipe.clip),
            optax.adamw(schedule(recipe), b2=0.95, weight_decay=recipe.weight_decay, mask=_decays),
            optax.masked(optax.scale(_GATE_RATE / recipe.learning_rate), _gates),
        )
        shards = data_shards(mesh)
        self._rows = shards * math.ceil(recipe.batch / (shards * pacing.accumulate))
        sizes = [padded_sizes(layout, recipe.length) for layout in recipe.attention]
        self._width, self._reads = map(max, zip(*sizes, strict=True))
        self._update = jax.jit(self._updated, donate_argnums=0)

    def start(self, decoder: Decoder) -> TrainState:
        weights = stacked(decoder)
        return TrainState(weights, jax.jit(self._optimiser.init)(weights))

    def abstract(self, decoder: Decoder) -> TrainState:
        """Returns the shapes and shardings of a state. Its weights are always float32."""
        in_float32 = jax.tree.map(lambda array: array.update(dtype=np.float32), decoder)
        return on_mesh(jax.eval_shape(self.start, in_float32), self._mesh)

    def step(self, state: TrainState, samples: Sequence[Sample]) -> tuple[TrainState, float]:
        """Returns the next state and the mean loss per target. `state` is donated."""
        parts = self._pacing.accumulate
        batch = collate(samples, parts * self._rows, self._width, self._reads)
        split = jax.tree.map(lambda a: rearrange(a, "(p b) ... -> p b ...", p=parts), batch)
        state, loss = self._update(state, self._sharded(split, "pb"))
        return state, float(loss)

    def held_out_loss(self, decoder: Stacked, samples: Sequence[Sample]) -> float:
        """Returns nats per token. `eop` is left out of the softmax, since the text goes on."""
        eop_token = decoder.shared.config.eop_token
        total, width = 0.0, max(len(sample.sequence) for sample in samples)
        for first in range(0, len(samples), self._rows):
            batch = collate(samples[first:][: self._rows], self._rows, width, HELD_OUT_TARGETS)
            total += float(_summed_loss(decoder, self._sharded(batch, "b"), banned=eop_token))
        return total / (HELD_OUT_TARGETS * len(samples))

    def _sharded(self, batch: Batch, axes: str) -> Any:
        return jax.tree.map(lambda array: to_devices(array, axes, self._mesh), batch)

    def _updated(self, state: TrainState, batch: Batch) -> tuple[TrainState, jax.Array]:
        def mean_loss(decoder: Stacked, part: Batch) -> jax.Array:
            total = _summed_loss(decoder, part, rematerialise=self._pacing.rematerialise)
            return total / jnp.sum(batch.weights)

        def add(sums: Any, part: Batch) -> tuple[Any, None]:
            return jax.tree.map(jnp.add, sums, differentiate(part)), None

        differentiate = functools.partial(jax.value_and_grad(mean_loss), state.decoder)
        if self._pacing.accumulate == 1:
            loss, gradients = differentiate(jax.tree.map(lambda array: array[0], batch))
        else:
            zeros = jax.tree.map(jnp.zeros_like, (np.float32(0), state.decoder))
            (loss, gradients), _ = jax.lax.scan(add, zeros, batch)
        updates, optimiser = self._optimiser.update(gradients, state.optimiser, state.decoder)
        decoder = jax.tree.map(
            lambda array, is_gate: jnp.clip(array, 0, 1) if is_gate else array,
            optax.apply_updates(state.decoder, updates),
            _gates(state.decoder),
        )
        return TrainState(decoder, optimiser), loss


@functools.partial(jax.jit, static_argnames=("rematerialise", "banned"))
def _summed_loss(
    decoder: Stacked, batch: Any, rematerialise: bool = False, banned: int | None = None
) -> jax.Array:
    masks = jnp.arange(batch.reach.shape[1]) <= rearrange(batch.reach, "b t -> b 1 1 t 1")
    if batch.allowed is not None:
        masks &= batch.allowed
    model = decoder.scanned(rematerialise)
    x, _ = model.hidden_states(batch.tokens, batch.positions, [masks], reads=batch.reads)
    logits = model.logits(x)
    if banned is not None:
        logits = jnp.where(vocabulary(logits) == banned, -jnp.inf, logits)
    of_targets = jnp.where(vocabulary(logits) == batch.targets, logits, 0).sum(0)
    return jnp.sum((jax.nn.logsumexp(logits, axis=0) - of_targets) * batch.weights)


def _named(word: str, decoder: Stacked) -> Any:
    return jax.tree.map_with_path(lambda path, _: word in jax.tree_util.keystr(path), decoder)


_decays = functools.partial(_named, "weight")  # weight decay applies only to the layers' matrices
_gates = functools.partial(_named, "lookahead_gate")
