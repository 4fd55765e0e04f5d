"""The model sizes and the hardware that `tare plan` knows."""

import dataclasses
import os
import re
from typing import NamedTuple

from gpt.checkpoints import checkpoint, hub
from gpt.checkpoints.converters import config_of, glm130b
from gpt.config import ModelConfig
from gpt.errors import ModelError

GIB = 2**30
GPU_SHARE_VARIABLE, _USUAL_GPU_SHARE = "XLA_CLIENT_MEM_FRACTION", 0.75
_OLDER_SHARE_VARIABLE = "XLA_PYTHON_CLIENT_MEM_FRACTION"
PRESETS = {
    "gpt2-xl": ModelConfig(
        vocab_size=50257, hidden_size=1600, num_layers=48, num_heads=25, mlp_size=6400, window=1024
    ),
    "glm-10b": ModelConfig(
        vocab_size=50304,
        hidden_size=4096,
        num_layers=48,
        num_heads=64,
        mlp_size=16384,
        window=1024,
        positions="learned-2d",
        trained_attention="infill",
    ),
    "glm-130b": glm130b.RELEASED,
    "glm-130b-int8": dataclasses.replace(glm130b.RELEASED, weight_bits=8, scale_groups=8),
    "glm-130b-int4": dataclasses.replace(glm130b.RELEASED, weight_bits=4, scale_groups=8),
}
# GiB per chip, and cores per chip where the name of a slice counts cores.
_TPUS = {"v3": (16, 1), "v4": (32, 2), "v5e": (16, 1), "v5litepod": (16, 1), "v5p": (95, 2)}
_TPUS |= {"v6e": (32, 1)}
_GPUS = {"v100": 32, "a100-40": 40, "a100-80": 80, "h100": 80, "h200": 140, "l4": 22, "rtx3090": 24}


class Topology(NamedTuple):
    chips: int
    bytes_per_chip: int


def topology(name: str) -> Topology:
    text = name.lower().removeprefix("tpu-")
    if (tpu := re.fullmatch(r"(\w+)-([1-9]\d{0,4})", text)) and tpu[1] in _TPUS:
        size, cores = _TPUS[tpu[1]]
        if int(tpu[2]) % cores == 0:
            return Topology(int(tpu[2]) // cores, size * GIB)
    node = re.fullmatch(r"(?:([1-9]\d{0,4})x)?(?:([1-9]\d{0,3})gb|(.+))", text)
    if node and (node[2] or node[3] in _GPUS):
        return Topology(int(node[1] or 1), int(node[2] or _GPUS[node[3]]) * GIB)
    raise ModelError(
        f"Unknown --topology {name!r}. Give a TPU slice such as v5e-64 ({', '.join(_TPUS)}), GPUs "
        f"such as 8xh100 ({', '.join(_GPUS)}), or any chips such as 4x48GB."
    )


def allocated_share(name: str) -> float:
    """The share of each chip's memory that JAX takes. Every topology but a TPU slice is of GPUs."""
    if name.lower().removeprefix("tpu-").partition("-")[0] in _TPUS:
        return 1.0
    named = [each for each in (GPU_SHARE_VARIABLE, _OLDER_SHARE_VARIABLE) if os.environ.get(each)]
    if not named:
        return _USUAL_GPU_SHARE
    if len(named) > 1:
        raise ModelError(f"JAX does not start with both {' and '.join(named)}. Unset the second.")
    given = os.environ[named[0]]
    if not re.fullmatch(r"0?\.0*[1-9]\d*|1(\.0*)?", given):
        raise ModelError(f"{named[0]} must be a share such as 0.95, not {given!r}.")
    return float(given)


def model_config(name: str) -> ModelConfig:
    """Returns the config of a preset, a folder or a hub id, without reading any weights."""
    if name.lower() in PRESETS:
        return PRESETS[name.lower()]
    try:
        folder = hub.locate(name, weights=False)
    except ModelError as error:
        raise ModelError(f"{error} The presets are {', '.join(PRESETS)}.") from None
    is_converted = (folder / checkpoint.MANIFEST).exists()
    return checkpoint.inspect(folder).config if is_converted else config_of(folder)
