"""Penalised softmax regression with optax, jitted and vectorised over cells.

Axes: c cells (independent regression problems), i items, j and k classes.
"""

import functools
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
import optax

Shape = Literal["scalar", "diagonal", "full"]

_ITEM_BUCKET = 512  # cells of different sizes then share one compiled program
_MOST_STEPS = 200
_GRADIENT_TOLERANCE = 1e-5


def fit(
    features: np.ndarray, answers: np.ndarray, counted: np.ndarray, shape: Shape, penalty: float
) -> tuple[np.ndarray, np.ndarray]:
    """A [c, j, k] and b [c, k] that minimise Σ cross-entropy(x A + b) + penalty (|A|² + |b|²) / 2.

    `features` is [c, i, j]; `answers` and the mask `counted` are [c, i]. A is a multiple of the
    identity, diagonal or full, as `shape` says.
    """
    padding = [(0, 0), (0, -features.shape[1] % _ITEM_BUCKET)]
    matrices, biases = _fit_cells(
        np.pad(features, [*padding, (0, 0)]).astype(np.float32),
        np.pad(np.where(counted, answers, 0), padding).astype(np.int32),
        np.pad(counted, padding).astype(np.float32),
        np.float32(penalty),
        shape,
    )
    return np.asarray(matrices, np.float64), np.asarray(biases, np.float64)


@functools.partial(jax.jit, static_argnames="shape")
def _fit_cells(
    features: jax.Array, answers: jax.Array, weights: jax.Array, penalty: jax.Array, shape: Shape
) -> tuple[jax.Array, jax.Array]:
    fit_cell = functools.partial(_fit_cell, penalty=penalty, shape=shape)
    with jax.default_matmul_precision("highest"):
        return jax.vmap(fit_cell)(features, answers, weights)


def _fit_cell(
    features: jax.Array, answers: jax.Array, weights: jax.Array, penalty: jax.Array, shape: Shape
) -> tuple[jax.Array, jax.Array]:
    classes = features.shape[-1]

    def matrix(free: jax.Array) -> jax.Array:
        return free if shape == "full" else free * jnp.eye(classes)

    def loss(parameters: tuple[jax.Array, jax.Array]) -> jax.Array:
        free, bias = parameters
        losses = optax.softmax_cross_entropy_with_integer_labels(
            features @ matrix(free) + bias, answers
        )
        size = jnp.square(matrix(free)).sum() + jnp.square(bias).sum()
        return (weights @ losses + penalty * size / 2) / jnp.maximum(weights.sum(), 1)

    optimiser = optax.lbfgs()
    value_and_grad = optax.value_and_grad_from_state(loss)

    def step(carry: tuple[Any, ...]) -> tuple[Any, ...]:
        parameters, state, count, _ = carry
        value, grad = value_and_grad(parameters, state=state)
        updates, state = optimiser.update(
            grad, state, parameters, value=value, grad=grad, value_fn=loss
        )
        moved = optax.apply_updates(parameters, updates)
        # In float32 the loss can stop falling before the gradient is small.
        improves = optax.tree.get(state, "value") < value
        kept = jax.tree.map(lambda new, old: jnp.where(improves, new, old), moved, parameters)
        return kept, state, count + 1, improves & (optax.tree.norm(grad) > _GRADIENT_TOLERANCE)

    free_shape = {"scalar": (), "diagonal": (classes,), "full": (classes, classes)}[shape]
    start = (jnp.zeros(free_shape), jnp.zeros(classes))
    (free, bias), *_ = jax.lax.while_loop(
        lambda carry: carry[3] & (carry[2] < _MOST_STEPS),
        step,
        (start, optimiser.init(start), 0, True),
    )
    return matrix(free), bias
