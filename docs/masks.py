"""Example mask functions to copy. Try one with `tare run --attention docs/masks.py:NAME`.

`attention.md` describes the arguments. The numbers of layers and heads below suit GPT-2 small.
"""

import numpy as np

import gpt

EARLY_LAYERS = 6


def causal(query: gpt.TokenRoles, key: gpt.TokenRoles, *_: np.ndarray) -> np.ndarray:
    """The usual mask, from which the others take something away."""
    return key.index <= query.index


def no_labels_early(
    query: gpt.TokenRoles, key: gpt.TokenRoles, layer: np.ndarray, head: np.ndarray
) -> np.ndarray:
    """Hides the shots' label words in the early layers (after Wang et al. 2023)."""
    return causal(query, key) & ~(key.is_label & (layer < EARLY_LAYERS))


def no_labels_late(
    query: gpt.TokenRoles, key: gpt.TokenRoles, layer: np.ndarray, head: np.ndarray
) -> np.ndarray:
    """Hides them in the late layers, where Wang et al. find that the prediction reads them."""
    return causal(query, key) & ~(key.is_label & (layer >= EARLY_LAYERS))


def knock_out(*heads: tuple[int, int]) -> gpt.Layout:
    """Lets each (layer, head) see only the query and the first token, where idle heads look."""

    def visible(
        query: gpt.TokenRoles, key: gpt.TokenRoles, layer: np.ndarray, head: np.ndarray
    ) -> np.ndarray:
        is_out = np.any([(layer == number) & (head == index) for number, index in heads], axis=0)
        return causal(query, key) & (~is_out | (key.index == 0))

    return gpt.Layout("without " + " ".join(f"{layer}.{head}" for layer, head in heads), visible)


no_induction_heads = knock_out((5, 1), (5, 5), (6, 9), (7, 2), (7, 10))
"""GPT-2 small's strongest induction heads, which copy what followed an earlier, similar token."""
