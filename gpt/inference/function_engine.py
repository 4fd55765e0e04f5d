"""Scores token trees with a function that has no key/value cache.

Each row therefore starts with the ancestors of its first new token. With a mask, as many branches
follow as the row can hold, and they share that prefix. Without one, a row is one path of the tree.
"""

import itertools
import threading
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple

import numpy as np

from gpt.config import ModelConfig
from gpt.devices.shapes import Shapes, round_up
from gpt.errors import ModelError
from gpt.inference.engine import Picked
from gpt.inference.function import Inputs, ModelFunction, padding
from gpt.inference.function_checks import Trial
from gpt.inference.packing import Targets, Tree
from gpt.text.contexts import Arranged

_TOKENS_PER_CALL = 1024
_SEQUENCES_PER_ROW = 4  # a row is this many times the longest sequence, if the window allows
_TOKENS_PER_READ = 16  # one place in this many is read at a time, to keep the softmax small


class _Row(NamedTuple):
    nodes: np.ndarray
    reads: np.ndarray
    """Which of the wanted nodes are new in this row, as indices into them."""


class FunctionEngine:
    """What scoring and generation need of an engine. In place of states it takes sequences."""

    data_shards = parallel_hosts = 1
    shapes, max_reads, is_untouched = Shapes(), 256, True

    def __init__(self, function: ModelFunction, trial: Trial, config: ModelConfig) -> None:
        self.function, self.trial, self.config = function, trial, config
        self._lock = threading.RLock()

    def turn(self) -> AbstractContextManager[object]:
        return self._lock

    @property
    def seconds(self) -> float:
        return self.function.seconds

    def scores(
        self, trees: Sequence[Tree], targets: Sequence[Targets], sums: object = ()
    ) -> Iterator[Picked]:
        (tree,), ((nodes, tokens, owners),) = trees, targets
        for reads, logprobs, best in self._read(tree, nodes, tokens):
            if not np.isfinite(logprobs).all():
                raise ModelError(
                    f"{self.function.where()} gives a token of an answer the probability 0. Check "
                    "that the tokenizer is the model's."
                )
            yield Picked(owners[reads], logprobs, best == tokens[reads])

    def logprobs(self, sequences: Sequence[Arranged]) -> np.ndarray:
        """Returns the log-probabilities [sequences, v] of the next token."""
        tree = Tree(sequences)
        found = np.zeros((len(sequences), self.config.vocab_size), np.float32)
        for reads, logprobs, _ in self._read(tree, tree.leaves, None):
            found[reads] = logprobs[:, : self.config.vocab_size]
        return found

    def best(self, sequences: Sequence[Arranged]) -> np.ndarray:
        """Returns the likeliest token after each sequence."""
        tree = Tree(sequences)
        found = np.zeros_like(tree.leaves)
        for reads, _, best in self._read(tree, tree.leaves, np.zeros_like(found)):
            found[reads] = best
        return found

    def _read(
        self, tree: Tree, wanted: np.ndarray, tokens: np.ndarray | None
    ) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Yields indices into `wanted`, with what `ModelFunction.read` gives at those nodes."""
        for rows, shape in self._batches(tree, wanted):
            self.trial.check_batches(*shape)
            logits = self.function.logits(*_inputs(tree, rows, shape))
            count = -(-shape[1] // _TOKENS_PER_READ)
            for start in range(0, max(len(row.reads) for row in rows), count):
                reads, places = np.full((2, shape[0], count), -1, np.int32)
                for number, row in enumerate(rows):
                    part = row.reads[start : start + count]
                    reads[number, : len(part)] = part
                    places[number, : len(part)] = np.searchsorted(row.nodes, wanted[part])
                picked = None if tokens is None else tokens[reads]
                logprobs, best = self.function.read(logits, places.clip(0), picked)
                yield reads[reads >= 0], logprobs[reads >= 0], best[reads >= 0]
            del logits  # or two batches' logits would be in memory together

    def _batches(
        self, tree: Tree, wanted: np.ndarray
    ) -> Iterator[tuple[list[_Row], tuple[int, int]]]:
        """Yields rows of similar length, with the shape to which they are padded."""
        rows = sorted(self._rows(tree, wanted), key=lambda row: len(row.nodes))
        for width, same in itertools.groupby(rows, lambda r: self.function.width_for(len(r.nodes))):
            size = round_up(max(_TOKENS_PER_CALL // width, 1), len(self.function.devices))
            while batch := list(itertools.islice(same, size)):
                yield batch, (size, width)

    def _rows(self, tree: Tree, wanted: np.ndarray) -> Iterator[_Row]:
        room, start = self.function.width_for(_SEQUENCES_PER_ROW * tree.height), 0
        while start < len(tree):
            ancestors = np.flatnonzero(tree.seen_until[:start] > start)
            if self.function.takes_mask:
                stop = tree.end_of_row(start, room - len(ancestors))
            else:
                stop = int(tree.seen_until[start:].min())  # where the first path ends
            reads = np.flatnonzero((start <= wanted) & (wanted < stop))
            yield _Row(np.concatenate([ancestors, np.arange(start, stop)]), reads)
            start = stop


def _inputs(tree: Tree, rows: Sequence[_Row], shape: tuple[int, int]) -> Inputs:
    """Returns the tokens, positions and masks."""
    tokens, positions, masks = padding(*shape)
    for number, (nodes, _) in enumerate(rows):
        size, mask = len(nodes), tree.sees(nodes, nodes)
        if tree.rule:
            mask &= tree.rule(tree.roles[nodes], tree.roles[nodes])[0, 0]
        tokens[number, :size] = tree.tokens[nodes]
        positions[number, :size] = tree.positions[nodes, 0]
        masks[number, :size, :size] = mask
    return tokens, positions, masks
