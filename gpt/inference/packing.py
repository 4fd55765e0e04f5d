"""Merges sequences into a prefix tree of tokens, and cuts the tree into full rows.

Every distinct token is computed once, wherever the sequences branch: after the shots, after a
common opening, or at an item's options. Nodes are numbered depth first, and a *row* is the run of
nodes that one forward pass computes. Of earlier rows, it attends only to its first node's
ancestors, so the key/value cache can be a stack that holds one path from the root.
"""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gpt.devices.shapes import bucket
from gpt.text.contexts import Arranged, shared_length
from gpt.text.masks import MaskRule
from gpt.text.roles import PADDING


@dataclass(frozen=True)
class Row:
    """One step's tokens [t], with their masks over the cache [t, s] and over each other [t, t]."""

    tokens: np.ndarray
    positions: np.ndarray
    cache_positions: np.ndarray
    sees_cache: np.ndarray
    sees_row: np.ndarray
    roles: np.ndarray
    cache_roles: np.ndarray
    rule: MaskRule | None
    """Hides some of those keys, by the role tables of the row and of the cache."""

    @staticmethod
    def empty() -> "Row":
        nothing, positions = np.zeros((0, 0), bool), np.zeros((0, 2), np.int32)
        tokens = np.zeros(0, np.int32)
        return Row(tokens, positions, positions, nothing, nothing, nothing, nothing, None)

    def masks(self, layer: int) -> np.ndarray:
        """Returns one layer's masks [heads or 1, t, s + t], over the cache and then the row."""
        masks = np.hstack([self.sees_cache, self.sees_row])[None]
        if self.rule is None or self.rule.function is None:
            return masks
        return masks & self.rule(self.roles, self.key_roles, [layer])[0]

    @property
    def key_roles(self) -> np.ndarray:
        return np.vstack([self.cache_roles, self.roles])


class Masks(NamedTuple):
    """The layers' different masks, with eight keys in a byte, and which of them each layer has."""

    bits: Any
    """[b, masks, a or 1, t, s / 8]"""
    of_layer: Any
    """[1, layers or 1]"""

    @classmethod
    def of(cls, by_layer: Iterable[np.ndarray]) -> "Masks":
        """Packs masks [b, a or 1, t, s], one for each layer or one for all, as they are made."""
        found: dict[bytes, int] = {}
        distinct, numbers = list[np.ndarray](), []
        for mask in by_layer:
            bits = np.packbits(mask, axis=-1)
            numbers.append(found.setdefault(hashlib.sha256(bits.data).digest(), len(distinct)))
            if len(found) > len(distinct):
                distinct.append(bits)
        distinct += distinct[:1] * (bucket(len(distinct), [1]) - len(distinct))
        return cls(np.stack(np.broadcast_arrays(*distinct), axis=1), np.array([numbers], np.int32))


class Step(NamedTuple):
    """The inputs of one forward pass, as `Decoder.hidden_states` describes them."""

    tokens: Any
    positions: Any
    masks: Masks
    hooks: Any = None


def pad_rows(rows: Sequence[Row], data_shards: int, width: int, slots: int) -> Step:
    """Pads one row per data shard to `width` tokens, which attend to `slots` of the cache."""
    tokens = np.zeros((data_shards, width), np.int32)
    positions = np.zeros((data_shards, slots + width, 2), np.int32)
    roles = np.full((data_shards, slots + width, 3), PADDING, np.int32)
    for shard, row in enumerate(rows):
        tokens[shard, : len(row.tokens)] = row.tokens
        keys = np.r_[: len(row.cache_positions), slots : slots + len(row.tokens)]
        positions[shard, keys] = np.vstack([row.cache_positions, row.positions])
        if row.rule:
            roles[shard, keys] = row.key_roles

    def masks(layer: int) -> np.ndarray:
        by_row = [row.masks(layer) for row in rows]
        padded = np.zeros((data_shards, max(map(len, by_row)), width, slots + width), bool)
        for target, row, mask in zip(padded, rows, by_row, strict=False):
            size, used = row.sees_cache.shape
            target[:, :size, :used] = mask[..., :used]
            target[:, :size, slots : slots + size] = mask[..., used:]
        return padded

    varying = (r.rule for r in rows if r.rule and r.rule.varies_by_layer(r.roles, r.key_roles))
    layers = max((rule.layers for rule in varying), default=1)
    hooks = next(
        (r.rule.hooks._replace(roles=roles) for r in rows if r.rule and r.rule.hooks), None
    )
    return Step(tokens, positions, Masks.of(map(masks, range(layers))), hooks)


@dataclass(frozen=True)
class Cut:
    """A row that begins at node `start`.

    `push` indexes the tokens that later rows attend to. They are cached from slot `depth` on.
    """

    row: Row
    start: int
    push: np.ndarray
    depth: int

    def indices_of(self, nodes: np.ndarray) -> np.ndarray:
        """Finds which of the sorted `nodes` lie in this row, and returns their indices in it."""
        first, end = np.searchsorted(nodes, [self.start, self.start + len(self.row.tokens)])
        return nodes[first:end] - self.start


class Targets(NamedTuple):
    """The tokens to score in a tree, sorted by the node after which each is scored."""

    nodes: np.ndarray
    tokens: np.ndarray
    owners: np.ndarray
    """Which of the caller's requests each belongs to."""

    def at(self, nodes: np.ndarray) -> "Targets":
        """Keeps those of a consecutive run of its distinct nodes, which it numbers from 0."""
        ends = [nodes[0], nodes[-1] + 1] if len(nodes) else [0, 0]
        kept = slice(*np.searchsorted(self.nodes, ends))
        return Targets(
            np.searchsorted(nodes, self.nodes[kept]), self.tokens[kept], self.owners[kept]
        )


class Tree:
    """The prefix tree of `sequences`, which should be sorted by `Arranged.key` to share the most.

    Node j is in the reach of node i if `seen_from[j] <= i < seen_until[j]`. All the sequences must
    have the same mask rule.
    """

    def __init__(self, sequences: Sequence[Arranged]) -> None:
        shared = [0, *map(shared_length, sequences, sequences[1:])][: len(sequences)]
        size = sum(map(len, sequences)) - sum(shared)
        self.tokens, self.parents, self.seen_from = np.zeros((3, size), np.int32)
        self.positions = np.zeros((size, 2), np.int32)
        self.rule = sequences[0].rule if sequences else None
        self.roles = np.zeros((size, sequences[0].roles.shape[1] if sequences else 0), np.int32)
        self.seen_until = np.full(size, size, np.int32)
        self.leaves = np.zeros(len(sequences), np.int32)
        self.height = max(map(len, sequences), default=0)
        path, count = np.zeros(0, np.int32), 0
        for number, (sequence, depth) in enumerate(zip(sequences, shared, strict=True)):
            self.seen_until[path[depth:]] = count
            new = np.arange(count, count + len(sequence) - depth)
            path = np.concatenate([path[:depth], new])
            self.tokens[new] = sequence.tokens[depth:]
            self.positions[new] = sequence.positions[depth:]
            self.roles[new] = sequence.roles[depth:]
            self.parents[new] = np.concatenate([[-1], path])[depth:-1]
            first_viewers = np.searchsorted(sequence.reach, np.arange(depth, len(sequence)))
            self.seen_from[new] = path[first_viewers]
            self.leaves[number] = path[-1]
            count += len(new)

    def __len__(self) -> int:
        return len(self.tokens)

    @property
    def widest(self) -> int:
        """The length of the longest bidirectional block, which one row must hold whole."""
        return int(np.bincount(self.seen_from).max(initial=0))

    def last_nodes(self, sequence: int, count: int) -> list[int]:
        nodes = [int(self.leaves[sequence])]
        while len(nodes) < count:
            nodes.append(int(self.parents[nodes[-1]]))
        return nodes[::-1]

    def sees(self, viewers: np.ndarray, nodes: np.ndarray) -> np.ndarray:
        """Returns whether each node is in each viewer's reach [viewers, nodes]."""
        column = viewers[:, None]
        return (self.seen_from[nodes] <= column) & (column < self.seen_until[nodes])

    def cuts(self, row_size: int) -> Iterator[Cut]:
        """Yields rows of `row_size` tokens, but never splits a bidirectional block."""
        stack, start = np.zeros(0, np.int32), 0
        while start < len(self):
            stop = self.end_of_row(start, row_size)
            nodes = np.arange(start, stop)
            row = Row(
                self.tokens[nodes],
                self.positions[nodes],
                self.positions[stack],
                self.sees(nodes, stack),
                self.sees(nodes, nodes),
                self.roles[nodes],
                self.roles[stack],
                self.rule,
            )
            stack = stack[self.seen_until[stack] > stop]
            push = np.flatnonzero(self.seen_until[nodes] > stop)
            yield Cut(row, start, push, len(stack))
            stack, start = np.concatenate([stack, nodes[push]]), stop

    def end_of_row(self, start: int, row_size: int) -> int:
        if start + row_size >= len(self):
            return len(self)
        block_start = int(self.seen_from[start + row_size])
        if block_start > start:
            return block_start
        return int(np.searchsorted(self.seen_from, np.int32(start), side="right"))
