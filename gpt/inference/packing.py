"""Merges sequences into a prefix tree of tokens, and cuts the tree into full rows.

Every distinct token is computed once, wherever the sequences branch: after the shots, after a
common opening, or at an item's options. Nodes are numbered depth first, and a *row* is the run of
nodes that one forward pass computes. Of earlier rows, it attends only to its first node's
ancestors, so the key/value cache can be a stack that holds one path from the root.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpt.inference.rows import Row
from gpt.text.contexts import Arranged, shared_length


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
    have the same mask rule. `paths` has each sequence's nodes, and `leaves` the last of those.
    """

    def __init__(self, sequences: Sequence[Arranged]) -> None:
        shared = [0, *map(shared_length, sequences, sequences[1:])][: len(sequences)]
        size = sum(map(len, sequences)) - sum(shared)
        self.tokens, self.seen_from = np.zeros((2, size), np.int32)
        self.positions = np.zeros((size, 2), np.int32)
        self.rule = sequences[0].rule if sequences else None
        self.roles = np.zeros((size, sequences[0].roles.shape[1] if sequences else 0), np.int32)
        self.seen_until = np.full(size, size, np.int32)
        self.paths: list[np.ndarray] = []
        self.height = max(map(len, sequences), default=0)
        path, count = np.zeros(0, np.int32), 0
        for sequence, depth in zip(sequences, shared, strict=True):
            self.seen_until[path[depth:]] = count
            new = slice(count, count := count + len(sequence) - depth)
            path = np.concatenate([path[:depth], np.arange(new.start, new.stop, dtype=np.int32)])
            self.tokens[new] = sequence.tokens[depth:]
            self.positions[new] = sequence.positions[depth:]
            self.roles[new] = sequence.roles[depth:]
            first_viewers = np.searchsorted(sequence.reach, np.arange(depth, len(sequence)))
            self.seen_from[new] = path[first_viewers]
            self.paths.append(path)
        self.leaves = np.array([path[-1] for path in self.paths], np.int32)

    def __len__(self) -> int:
        return len(self.tokens)

    @property
    def widest(self) -> int:
        """The length of the longest bidirectional block, which one row must hold whole."""
        return int(np.bincount(self.seen_from).max(initial=0))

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
            keys = np.concatenate([stack, nodes])
            viewers = np.column_stack([self.seen_from[keys], self.seen_until[keys]])
            row = Row(
                self.tokens[nodes],
                nodes,
                viewers,
                self.positions[keys],
                self.roles[keys],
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
