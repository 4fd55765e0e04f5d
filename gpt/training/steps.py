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
from flax import nnx

from gpt.decoder.model import Decoder, Layer, vocabulary, with_layers
from gpt.devices.sharding import data_shards, on_mesh, to_devices
from gpt.training.objectives import Batch, Sample, collate, padded_sizes, variants
from gpt.training.recipe import HELD_OUT_TARGETS, Pacing, Recipe

_FINAL_RATE = 0.1
_GATE_RATE = 0.02
"""The gates' peak learning rate. At the weights' rate, opening one would take 10,000 steps."""


class TrainState(NamedTuple):
    decoder: Decoder
    optimiser: nnx.Optimizer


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
        self._transformation = optax.chain(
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
        return TrainState(decoder, nnx.Optimizer(decoder, self._transformation, wrt=nnx.Param))

    def abstract(self, decoder: Decoder) -> TrainState:
        """Returns the shapes and shardings of the state that `start` makes."""
        return on_mesh(jax.eval_shape(self.start, decoder), self._mesh)

    def step(self, state: TrainState, samples: Sequence[Sample]) -> tuple[TrainState, float]:
        """Returns the next state and the mean loss per target. `state` is donated."""
        parts = self._pacing.accumulate
        batch = collate(samples, parts * self._rows, self._width, self._reads)
        split = jax.tree.map(lambda a: rearrange(a, "(p b) ... -> p b ...", p=parts), batch)
        state, loss = self._update(state, self._sharded(split, "pb"), variants(samples))
        return state, float(loss)

    def held_out_loss(self, decoder: Decoder, samples: Sequence[Sample]) -> float:
        """Returns nats per token. `eop` is left out of the softmax, since the text goes on."""
        eop_token = decoder.config.eop_token
        total, width = 0.0, max(len(sample.sequence) for sample in samples)
        for first in range(0, len(samples), self._rows):
            some = samples[first:][: self._rows]
            batch = self._sharded(collate(some, self._rows, width, HELD_OUT_TARGETS), "b")
            total += float(_summed_loss(decoder, batch, variants(some), banned=eop_token))
        return total / (HELD_OUT_TARGETS * len(samples))

    def _sharded(self, batch: Batch, axes: str) -> Any:
        return jax.tree.map(lambda array: to_devices(array, axes, self._mesh), batch)

    def _updated(self, state: TrainState, batch: Batch, hooks: Any) -> tuple[TrainState, jax.Array]:
        decoder, optimiser = state

        @jax.value_and_grad
        def differentiate(decoder: Decoder, part: Batch) -> jax.Array:
            model = _rematerialised(decoder) if self._pacing.rematerialise else decoder
            return _summed_loss(model, part, hooks) / jnp.sum(batch.weights)

        def add(sums: Any, part: Batch) -> tuple[Any, None]:
            return jax.tree.map(jnp.add, sums, differentiate(decoder, part)), None

        if self._pacing.accumulate == 1:
            loss, gradients = differentiate(decoder, jax.tree.map(lambda array: array[0], batch))
        else:
            zeros = jax.tree.map(jnp.zeros_like, (np.float32(0), decoder))
            (loss, gradients), _ = jax.lax.scan(add, zeros, batch)
        optimiser.update(decoder, gradients)
        for gate in gates_of(decoder):
            gate[...] = jnp.clip(gate[...], 0, 1)
        return state, loss


def gates_of(decoder: Decoder) -> list[nnx.Param]:
    """Returns each layer's gates on later tokens [n, g], if the model has any."""
    gated = decoder.layers if decoder.config.gated_lookahead else ()
    return [layer.attention.lookahead_gate for layer in gated]


def _rematerialised(decoder: Decoder) -> Decoder:
    """Returns a decoder whose layers compute their activations again in the backward pass."""
    call = jax.checkpoint(Layer.__call__)
    return with_layers(decoder, (jax.tree_util.Partial(call, layer) for layer in decoder.layers))


@functools.partial(jax.jit, static_argnames="banned")
def _summed_loss(decoder: Decoder, batch: Any, hooks: Any, banned: int | None = None) -> jax.Array:
    """Each of the `variants` of hooks takes a forward pass, of which only its own rows count."""
    masks = jnp.arange(batch.reach.shape[1]) <= rearrange(batch.reach, "b t -> b 1 1 t 1")
    if batch.allowed is not None:
        masks &= batch.allowed
    by_layer = [masks[:, layer % masks.shape[1]] for layer in range(decoder.config.num_layers)]
    inputs = batch.tokens, batch.positions, by_layer, None, batch.reads
    filled = (own and own._replace(roles=batch.roles) for own in hooks.values())
    x, *others = (decoder.hidden_states(*inputs, own)[0] for own in filled)
    for number, states in enumerate(others, 1):
        x = jnp.where(batch.variants[:, None] == number, states, x)
    logits = decoder.logits(x)
    if banned is not None:
        logits = jnp.where(vocabulary(logits) == banned, -jnp.inf, logits)
    of_targets = jnp.where(vocabulary(logits) == batch.targets, logits, 0).sum(0)
    return jnp.sum((jax.nn.logsumexp(logits, axis=0) - of_targets) * batch.weights)


def _named(word: str, parameters: nnx.State) -> Any:
    return jax.tree.map_with_path(lambda path, _: word in jax.tree_util.keystr(path), parameters)


_decays = functools.partial(_named, "weight")  # weight decay applies only to the layers' matrices
_gates = functools.partial(_named, "lookahead_gate")
