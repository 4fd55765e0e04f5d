"""A layout that switches some attention heads off."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpt.config import ModelConfig
from gpt.devices.shapes import bucket
from gpt.errors import ModelError
from gpt.text.layouts import Layout


@dataclass(frozen=True, kw_only=True)
class KnockOut(Layout):
    heads: tuple[tuple[int, int], ...]

    def check(self, config: ModelConfig) -> None:
        super().check(config)
        for layer, head in self.heads:
            if not (0 <= layer < config.num_layers and 0 <= head < config.num_heads):
                raise ModelError(
                    f"{self} knocks out head {layer}.{head}, but this model has only "
                    f"{config.num_layers} layers of {config.num_heads} heads, counted from 0."
                )


def without_heads(heads: Iterable[tuple[int, int]]) -> Layout:
    """Returns a causal layout in which the output of these heads is zero.

    Args:
        heads: Pairs of a layer and a query head, both counted from 0.

    Returns:
        A layout for `attention=`, named after the heads.

    >>> without_heads([(5, 1), (0, 11)]).name
    'without-0.11+5.1'
    """
    pairs = sorted({(layer, head) for layer, head in heads})
    # Padded to a few sizes, so that different knock-outs share their compiled programs.
    table = np.array(pairs + [(-1, -1)] * (bucket(len(pairs), [8]) - len(pairs)))

    def output(values: Any, token: Any, layer: Any, head: Any) -> Any:
        is_other = (layer[..., None] != table[:, 0]) | (head[..., None] != table[:, 1])
        return values * is_other.all(-1)

    name = "without-" + "+".join(f"{layer}.{head}" for layer, head in pairs)
    return KnockOut(name, output=output, is_ablation=True, heads=tuple(pairs))
