"""Summarises a context's hidden states while it is scored.

A summary has six vectors, the *views*: the state of the context's last token at three depths, and
then the mean state of a span of its tokens at the same depths. A span may cross rows and share
tokens with other contexts, so each row adds its part to running sums. The devices compute those
parts, and the states of single tokens never reach the host.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from einops import rearrange

from gpt.inference.packing import Cut

VIEWS = 6
OnStates = Callable[[int, np.ndarray], None]
"""A callback that gets a request's index and its context's summary [VIEWS, width]."""


class WantedStates(NamedTuple):
    starts: Mapping[int, int]
    """Maps a request's index to the first token of its span, which ends with its context."""
    done: OnStates


def depths(layers: int) -> tuple[int, int, int]:
    """How many layers precede each kept state. The last layer computes only the tokens read."""
    return layers // 2, 3 * layers // 4, layers - 1


class StateSums:
    """The running sums for one tree. `spans` maps a request's index to the nodes of its span."""

    def __init__(self, spans: Mapping[int, Sequence[int]], done: OnStates) -> None:
        self._requests, self._done = list(spans), done
        pools = [pool for nodes in spans.values() for pool in (nodes[-1:], nodes)]
        self._sizes = np.array([len(nodes) for nodes in pools])
        self._last_nodes = np.array([nodes[-1] for nodes in spans.values()], int)
        runs = [(number, *run) for number, nodes in enumerate(pools) for run in _runs(nodes)]
        self._pools, self._starts, self._stops = np.array(runs, int).reshape(-1, 3).T
        self._sums: dict[int, np.ndarray] = {}

    def parts_in(self, cut: Cut) -> tuple[np.ndarray, Callable[[np.ndarray], None]]:
        """Returns masks [r, t] of the row's tokens to add up, and a function that takes the sums.

        The sums are [r, depths, width].
        """
        size = len(cut.row.tokens)
        bounds = (np.column_stack([self._starts, self._stops]) - cut.start).clip(0, size)
        in_row = bounds[:, 0] < bounds[:, 1]
        distinct, which = np.unique(bounds[in_row], axis=0, return_inverse=True)
        masks = (distinct[:, :1] <= np.arange(size)) & (np.arange(size) < distinct[:, 1:])

        def add(sums: np.ndarray) -> None:
            for pool, part in zip(self._pools[in_row].tolist(), which.ravel(), strict=True):
                self._sums[pool] = self._sums.get(pool, 0) + sums[part]
            ends = self._last_nodes - cut.start
            for number in np.flatnonzero((ends >= 0) & (ends < size)).tolist():
                pair = (2 * number, 2 * number + 1)
                means = [self._sums.pop(pool) / self._sizes[pool] for pool in pair]
                self._done(self._requests[number], rearrange(means, "two z d -> (two z) d"))

        return masks, add


def _runs(nodes: Sequence[int]) -> list[tuple[int, int]]:
    """Splits a path through the tree into half-open ranges of consecutive nodes."""
    runs = np.split(np.array(nodes), np.flatnonzero(np.diff(nodes) != 1) + 1)
    return [(int(run[0]), int(run[-1]) + 1) for run in runs]
