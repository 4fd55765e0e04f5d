"""Example hooks to copy. Try one with `tare run --attention docs/hooks.py:NAME`.

`attention.md` describes the arguments. The number of heads below suits GPT-2 small.
"""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

import gpt

HEADS = 12
TEMPERATURE = 2.0


def linear_biases(
    scores: jax.Array, query: gpt.TokenRoles, key: gpt.TokenRoles, layer: jax.Array, head: jax.Array
) -> jax.Array:
    """ALiBi (Press et al. 2022): each head lowers a score in proportion to the key's distance."""
    slope = 2.0 ** (-8 * (head + 1) / HEADS)
    return scores - slope * (query.index - key.index)


def at_the_start(token: gpt.TokenRoles) -> np.ndarray:
    """Leaves only the causal mask to tell the order (Kazemnejad et al. 2023)."""
    return np.zeros_like(token.index)


def off_by_one(scores: jax.Array, visible: jax.Array) -> jax.Array:
    """exp(x) / (1 + sum of exp(x)), so that a head can attend to nothing (Miller 2023)."""
    log_total = jax.nn.logsumexp(scores, -1, where=visible, keepdims=True)
    return jnp.where(visible, jnp.exp(scores - jnp.logaddexp(log_total, 0)), 0)


def flatter_over_shots(
    scores: jax.Array, query: gpt.TokenRoles, key: gpt.TokenRoles, layer: jax.Array, head: jax.Array
) -> jax.Array:
    """Divides the item's scores for the shots by a temperature. The first token stays a sink."""
    reads_a_shot = query.is_item & ~key.is_item & (key.shot >= 0) & (key.index > 0)
    return jnp.where(reads_a_shot, scores / TEMPERATURE, scores)


alibi = gpt.Layout("ALiBi", scores=linear_biases)
no_positions = gpt.Layout("no positions", position=at_the_start)
softmax_off_by_one = gpt.Layout("softmax off by one", softmax=off_by_one)
shot_temperature = gpt.Layout("shot temperature", scores=flatter_over_shots)


def mean_patched(lm: gpt.LanguageModel, texts: Sequence[str], layer: int, head: int) -> gpt.Layout:
    """Replaces one head's output with its mean over the tokens of other prompts."""
    captured, outputs = nnx.jit(nnx.capture(gpt.Decoder.__call__, nnx.Intermediate)), []
    for text in texts:
        _, sown = captured(lm.decoder, lm.inspect(text).tokens[None])
        outputs.append(np.asarray(sown["layers"][layer]["attention"]["outputs"][0])[0, head])
    mean = np.concatenate(outputs).mean(0)

    def patch(
        values: jax.Array, _: gpt.TokenRoles, in_layer: jax.Array, of: jax.Array
    ) -> jax.Array:
        return jnp.where((in_layer == layer) & (of == head), mean, values)

    return gpt.Layout(f"mean in {layer}.{head}", output=patch)
