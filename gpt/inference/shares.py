"""Splits sorted sequences among data shards, so that the busiest computes the fewest tokens."""

import bisect
import itertools
from collections.abc import Sequence

import numpy as np

from gpt.text.contexts import Arranged, shared_length

Shares = list[Sequence[int]]
"""For each data shard, the ascending indices of its sequences."""


def split_over_shards(sequences: Sequence[Arranged], data_shards: int) -> Shares:
    """Whole families repeat no shots, but only consecutive runs can level a few large ones."""
    if data_shards == 1:
        return [range(len(sequences))]
    lengths = np.array([*map(len, sequences)])
    shared = np.array([0, *map(shared_length, sequences, sequences[1:])])
    ways = (way(lengths, shared, data_shards) for way in (_consecutive_runs, _whole_families))
    return min(ways, key=lambda way: way[0])[1]


def _consecutive_runs(lengths: np.ndarray, shared: np.ndarray, count: int) -> tuple[int, Shares]:
    """Returns the largest share's tokens, and the shares."""
    ends = np.cumsum(lengths - shared)
    # A shard must recompute the prefix that its first sequence shares with the previous shard.
    starts = ends - lengths

    def cuts(most: int) -> list[int]:
        bounds = [0]
        for _ in range(count):
            room = starts[min(bounds[-1], len(starts) - 1)] + most
            bounds.append(int(np.searchsorted(ends, room, side="right")))
        return bounds

    sizes = range(lengths.max(), ends[-1] + 1)
    most = sizes[bisect.bisect_left(sizes, True, key=lambda size: cuts(size)[-1] == len(lengths))]
    return most, [range(*pair) for pair in itertools.pairwise(cuts(most))]


def _whole_families(lengths: np.ndarray, shared: np.ndarray, count: int) -> tuple[int, Shares]:
    """The same, where neighbours that share much, as a cell's prompts do, stay together."""
    firsts = np.flatnonzero(4 * shared < lengths)
    sizes = np.add.reduceat(lengths - shared, firsts) + shared[firsts]
    loads, owners = np.zeros(count, int), np.zeros(len(firsts), int)
    for family in np.argsort(-sizes, kind="stable"):
        owners[family] = loads.argmin()
        loads[owners[family]] += sizes[family]
    owners = owners.repeat(np.diff(firsts, append=len(lengths)))
    return loads.max(), [np.flatnonzero(owners == shard).tolist() for shard in range(count)]
