"""The settings of `tare adapt`."""

import math
from dataclasses import dataclass

from gpt.devices.meshes import MeshLike, requested
from gpt.errors import ModelError
from gpt.text.layouts import Layout

HELD_OUT_TARGETS = 8
"""The held-out loss is measured on this many tokens at the end of each held-out row."""


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """The settings that decide the result. Each is a flag that `docs/reference.md` describes."""

    attention: tuple[Layout, ...]
    steps: int
    batch: int
    length: int
    learning_rate: float
    warmup: int
    weight_decay: float
    clip: float
    held_out: int
    seed: int
    dtype: str
    from_scratch: bool = False
    gate: bool = False
    """The default is what runs did before this setting existed."""

    def __post_init__(self) -> None:
        least = {"steps": 1, "batch": 1, "length": 2 * HELD_OUT_TARGETS, "held_out": 1}
        for name, bound in (least | {"warmup": 0, "seed": 0}).items():
            check_count(name, getattr(self, name), bound)
        if self.warmup >= self.steps:
            raise ModelError(f"--warmup ({self.warmup}) must be less than --steps ({self.steps}).")
        for name in ("learning_rate", "clip", "weight_decay"):
            value, may_be_zero = getattr(self, name), name == "weight_decay"
            if not (0 < value < math.inf or (may_be_zero and value == 0)):
                raise ModelError(f"{_flag(name)} takes a positive number, not {value!r}.")


@dataclass(frozen=True, kw_only=True)
class Pacing:
    """The settings that affect speed and memory, and change the result only by rounding."""

    accumulate: int
    rematerialise: bool
    save_every: int
    mesh: MeshLike = None

    def __post_init__(self) -> None:
        for name in ("accumulate", "save_every"):
            check_count(name, getattr(self, name), 1)
        requested(self.mesh)


def check_count(name: str, value: int, least: int) -> None:
    if type(value) is not int or value < least:
        raise ModelError(f"{_flag(name)} takes a whole number, at least {least}, not {value!r}.")


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")
