"""Hooks that read every argument, and what they should compute, as loops in NumPy."""

import itertools

import jax.numpy as jnp
import numpy as np
from scipy.special import log_softmax

import gpt

SHIFTS = np.random.default_rng(0).normal(size=(2, 6)).astype(np.float32)


def scores(scores, query, key, layer, head):
    """The logarithm is NaN for later keys, which are hidden."""
    distance = jnp.log(query.index - key.index + 1.0) * (head + 1) / (layer + 4)
    return (
        scores * jnp.where(query.is_item & key.is_input, 0.5, 1)
        + key.is_label * key.shot
        - distance
    )


def softmax(scores, visible):
    weights = jnp.exp(scores - scores.max(-1, keepdims=True)) * visible
    return weights / (0.5 + weights.sum(-1, keepdims=True))


def output(values, token, layer, head):
    """The division is NaN for zeros, which is what padding has."""
    unit = values / jnp.linalg.norm(values, axis=-1, keepdims=True)
    return values + unit * jnp.asarray(SHIFTS)[layer, head] * (token.shot + 2 * token.is_answer)


def position(token):
    """Prompts with the same shots give them different positions, by the item's length."""
    return 2 * token.index + (token.is_item & token.is_input).sum() % 2


HOOKS = {function.__name__: function for function in (scores, softmax, output, position)}


def layout(*kinds, **others):
    return gpt.Layout(" ".join(kinds), **{kind: HOOKS[kind] for kind in kinds}, **others)


def logits(model, example, kinds, fed=(), sees=lambda *_: True, **options):
    tokens = example.tokens(len(fed))

    def attention(all_scores, all_values, layer):
        weights, mixed = np.zeros_like(all_scores), np.zeros_like(all_values)
        for head, query in itertools.product(range(len(all_scores)), tokens):
            keys = [
                k for k in tokens[: query.index + 1] if k is query or sees(query, k, layer, head)
            ]
            columns = [key.index for key in keys]
            row = all_scores[head, query.index, columns]
            for number, key in enumerate(keys if "scores" in kinds else ()):
                row[number] /= 2 if query.is_item and key.is_input else 1
                row[number] += key.shot if key.is_label else 0
                row[number] -= np.log(query.index - key.index + 1) * (head + 1) / (layer + 4)
            row = np.exp(row - row.max())
            weights[head, query.index, columns] = row / (row.sum() + 0.5 * ("softmax" in kinds))
            found = weights[head, query.index] @ all_values[head]
            step = SHIFTS[layer, head] * (query.shot + 2 * query.is_answer) * ("output" in kinds)
            mixed[head, query.index] = found * (1 + step / np.linalg.norm(found))
        return weights, mixed

    odd = sum(token.is_item and token.is_input for token in tokens) % 2
    positions = [2 * n + odd if "position" in kinds else n for n in range(len(tokens))]
    return model.logits([*example.ids, *fed], positions, attention=attention, **options)


def score(model, example, kinds, answer, **options):
    found = logits(model, example, kinds, answer[:-1], **options)[-len(answer) :]
    return log_softmax(found, -1)[range(len(answer)), answer].sum()
