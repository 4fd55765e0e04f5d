"""The tiny GPT-2 as a plain JAX function, as a user's own model would be."""

import jax
import jax.numpy as jnp


def masked(weights, tokens, positions, mask, heads=4):
    def norm(x, name):
        x = jax.nn.standardize(x, epsilon=1e-5, algorithm="stable")
        return x * weights[f"{name}.weight"] + weights[f"{name}.bias"]

    def linear(x, name):
        return x @ weights[f"{name}.weight"] + weights[f"{name}.bias"]

    x = weights["wte.weight"][tokens] + weights["wpe.weight"][positions]
    for layer in sorted({name[:3] for name in weights if name.startswith("h.")}):
        fused = linear(norm(x, f"{layer}.ln_1"), f"{layer}.attn.c_attn")
        q, k, v = jnp.unstack(fused.reshape(*tokens.shape, 3, heads, -1), axis=2)
        mixed = jax.nn.dot_product_attention(q, k, v, mask=mask[:, None]).reshape(x.shape)
        x += linear(mixed, f"{layer}.attn.c_proj")
        up = linear(norm(x, f"{layer}.ln_2"), f"{layer}.mlp.c_fc")
        x += linear(jax.nn.gelu(up), f"{layer}.mlp.c_proj")
    return norm(x, "ln_f") @ weights["wte.weight"].T


def causal(weights, tokens):
    return masked(weights, tokens, *left_to_right(tokens))


def left_to_right(tokens):
    """The positions and the mask of plain text."""
    size = tokens.shape[1]
    return jnp.arange(size)[None], jnp.tri(size, dtype=bool)[None]
