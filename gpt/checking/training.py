"""Compares a training step with finite differences of the reference's loss."""

import dataclasses

import jax
import numpy as np
import optax
from flax import nnx

from gpt.checking import reference
from gpt.checking.models import RandomModel, in_float64
from gpt.checkpoints.weights import weights_of
from gpt.decoder.model import Decoder
from gpt.devices.sharding import explicit_mesh_of, fetch
from gpt.text.layouts import CAUSAL
from gpt.training.objectives import draw_sample
from gpt.training.recipe import Pacing, Recipe
from gpt.training.steps import Stepper

_ROWS, _LENGTH, _RATE, _NUDGE = 2, 28, 0.01, 1e-8
_MOMENTUM, _EPSILON = 0.9, 1e-8  # Adam's usual constants


def step(model: RandomModel) -> float:
    """Returns the largest relative error of the loss, the gradient and Adam's update."""
    # One layer has every kind of parameter, and compiles sooner.
    model = model._replace(config=dataclasses.replace(model.config, num_layers=1))
    (decoder, before), random = model.build("float32"), np.random.default_rng(0)
    rows = random.integers(model.config.vocab_size, size=(_ROWS, _LENGTH))

    def loss(weights: reference.Weights) -> float:
        visible, places = np.tri(_LENGTH - 1, dtype=bool), range(_LENGTH - 1)
        found = (reference.logprobs(model.config, weights, row[:-1], visible) for row in rows)
        return -np.mean([each[places, row[1:]] for each, row in zip(found, rows, strict=True)])

    found_loss, moment, after = _stepped(model, decoder, rows.repeat(model.shape.data, axis=0))
    expected_loss, slopes, updates = loss(before), [], []
    # Each array is nudged in a random direction, which tests its whole gradient at once.
    for name, array in before.items():
        unpadded = tuple(map(slice, array.shape))
        gradient = moment[name][unpadded] / (1 - _MOMENTUM)
        direction = random.normal(size=array.shape)
        rise = loss(before | {name: array + _NUDGE * direction}) - expected_loss
        slopes.append((np.vdot(gradient, direction), rise / _NUDGE))
        update = -_RATE * gradient / (abs(gradient) + _EPSILON)
        updates.append(abs(after[name][unpadded] - array - update).max() / _RATE)
    found, expected = np.array(slopes).T
    of_gradient = np.linalg.norm(found - expected) / np.linalg.norm(expected)
    return np.max([abs(found_loss / expected_loss - 1), of_gradient, *updates])


def _stepped(
    model: RandomModel, decoder: Decoder, rows: np.ndarray
) -> tuple[float, reference.Weights, reference.Weights]:
    """Takes one step of plain Adam, and returns the loss, its first moment and the new weights."""
    recipe = Recipe(
        attention=(CAUSAL,),
        steps=1,
        batch=len(rows),
        length=_LENGTH,
        learning_rate=_RATE,
        warmup=0,
        weight_decay=0,
        clip=1e6,
        held_out=1,
        seed=0,
        dtype=model.dtype,
    )
    mesh, random = explicit_mesh_of(decoder), np.random.default_rng(0)
    stepper = Stepper(recipe, Pacing(accumulate=1, rematerialise=False, save_every=1), mesh)
    samples = [draw_sample(model.config, CAUSAL, tuple(row), random, ()) for row in rows.tolist()]
    with jax.set_mesh(mesh):
        (decoder, optimiser), loss = stepper.step(stepper.start(decoder), samples)
    after = in_float64(jax.tree.map(fetch, weights_of(decoder)))
    nnx.update(decoder, optax.tree.get(nnx.as_pure(optimiser.opt_state), "mu"))
    return loss, in_float64(jax.tree.map(fetch, weights_of(decoder))), after
