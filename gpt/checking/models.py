"""Small random models, whose weights are both on the devices and with the reference."""

import dataclasses
from typing import NamedTuple

import jax
import numpy as np

from gpt.checkpoints import weights
from gpt.config import ModelConfig
from gpt.decoder.long_attention import MOST_PLAIN_KEYS
from gpt.decoder.model import Decoder
from gpt.devices.meshes import MeshShape
from gpt.devices.sharding import abstract_mesh, make_mesh

# The attention kernels of accelerators take heads of the real models' widths, 64 and 128.
_GPT2 = ModelConfig(
    vocab_size=509,
    hidden_size=192,
    num_layers=2,
    num_heads=3,
    mlp_size=384,
    window=2 * MOST_PLAIN_KEYS,
)
_LLAMA = dataclasses.replace(
    _GPT2,
    num_heads=4,
    num_kv_heads=2,
    head_width=128,
    activation="silu",
    gated_mlp=True,
    norm="rms",
    positions="rotary",
    attention_bias=False,
    mlp_bias=False,
    tied_head=False,
)
CONFIGS = {"GPT-2": _GPT2, "Llama": _LLAMA}
_QUERY_GAIN = 2.5
"""With flatter attention, a wrong key among thousands would be lost in bfloat16's rounding."""


class RandomModel(NamedTuple):
    config: ModelConfig
    dtype: str
    shape: MeshShape

    def build(self, param_dtype: str) -> tuple[Decoder, dict[str, np.ndarray]]:
        """Returns the decoder on its mesh, and the same weights in float64."""
        config, dtype, (data, model, fsdp) = self
        mesh, random = make_mesh(data, model), np.random.default_rng(0)

        def drawn(path: tuple, like: jax.ShapeDtypeStruct) -> np.ndarray:
            name = path[-1].key
            deviation = 0.2 if like.ndim == 1 else like.shape[1] ** -0.5
            deviation *= _QUERY_GAIN if "query" in name else 1
            return random.normal(name.endswith("gain"), deviation, like.shape).astype(like.dtype)

        def padded(array: np.ndarray, like: jax.ShapeDtypeStruct) -> np.ndarray:
            return np.pad(array, [(0, room) for room in np.subtract(like.shape, array.shape)])

        plain, on_mesh = (
            weights.weights_of(weights.abstract_decoder(config, param_dtype, each))
            for each in (abstract_mesh(1, 1), mesh)
        )
        values = jax.tree.map_with_path(drawn, plain)
        decoder = weights.assemble(config, dtype, jax.tree.map(padded, values, on_mesh), mesh, fsdp)
        return decoder, in_float64(values)


def in_float64(groups: weights.Groups) -> dict[str, np.ndarray]:
    return {
        f"{group}.{name}": np.asarray(array, np.float64)
        for group, arrays in groups.items()
        for name, array in arrays.items()
    }
