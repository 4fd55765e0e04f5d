"""GPT-2's and Llama's forward pass in NumPy and float64. It shares no code with the decoder."""

from collections.abc import Mapping, Sequence

import numpy as np
from einops import rearrange, repeat
from scipy.special import expit, log_softmax, softmax

from gpt.config import ModelConfig

Weights = Mapping[str, np.ndarray]
"""By a checkpoint's group and name, as in `layer_000.mlp.up.weight`."""


def logprobs(
    config: ModelConfig, weights: Weights, tokens: Sequence[int], visible: np.ndarray
) -> np.ndarray:
    """Returns the log-probabilities [t, v] of the next tokens, under the mask `visible` [t, t]."""

    def linear(x: np.ndarray, name: str) -> np.ndarray:
        return x @ weights[f"{name}.weight"].T + weights.get(f"{name}.bias", 0)

    def norm(x: np.ndarray, name: str) -> np.ndarray:
        if config.norm == "layer":
            x = x - x.mean(-1, keepdims=True)
        x = x / np.sqrt((x * x).mean(-1, keepdims=True) + config.norm_epsilon)
        return x * weights[f"{name}.gain"] + weights.get(f"{name}.bias", 0)

    def heads(x: np.ndarray, name: str) -> np.ndarray:
        split = rearrange(linear(x, name), "t (n h) -> n t h", h=config.head_size)
        return repeat(split, "n t h -> (n g) t h", g=config.num_heads // len(split))

    def attention(x: np.ndarray, name: str) -> np.ndarray:
        queries, keys, values = (heads(x, f"{name}.{part}") for part in ("query", "key", "value"))
        if config.is_rotary:
            queries, keys = (_rotated(each, config.rotary_base) for each in (queries, keys))
        scores = queries @ keys.swapaxes(1, 2) / np.sqrt(config.head_size)
        mixed = softmax(np.where(visible, scores, -np.inf), -1) @ values
        return linear(rearrange(mixed, "a t h -> t (a h)"), f"{name}.output")

    def mlp(x: np.ndarray, name: str) -> np.ndarray:
        up = linear(x, f"{name}.up")
        if config.gated_mlp:
            gate = linear(x, f"{name}.gate")
            return linear(up * gate * expit(gate), f"{name}.down")
        gelu = up / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * up * (1 + 0.044715 * up * up)))
        return linear(gelu, f"{name}.down")

    x = weights["shared.token_embedding"][list(tokens)]
    if not config.is_rotary:
        x = x + weights["shared.position_embedding"][: len(tokens)]
    for layer in (f"layer_{number:03d}" for number in range(config.num_layers)):
        x = x + attention(norm(x, f"{layer}.attention_norm"), f"{layer}.attention")
        x = x + mlp(norm(x, f"{layer}.mlp_norm"), f"{layer}.mlp")
    head = weights["shared.token_embedding" if config.tied_head else "shared.output_embedding"]
    return log_softmax(norm(x, "shared.final_norm") @ head.T, -1)


def _rotated(x: np.ndarray, base: float) -> np.ndarray:
    """Takes the halves of each head [a, t, h] as complex numbers, and turns them by position."""
    real, imaginary = np.split(x, 2, axis=-1)
    length, half = real.shape[1:]
    # Llama's angles are defined in float32, whose rounding shows at long distances.
    angles = np.outer(np.arange(length, dtype="f4"), np.float32(base ** -(np.arange(half) / half)))
    turned = (real + 1j * imaginary) * np.exp(1j * angles.astype(np.float64))
    return np.concatenate([turned.real, turned.imag], axis=-1)
