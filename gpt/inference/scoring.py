"""Computes the log-probabilities of answers, with each distinct token computed once."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from gpt.inference.packing import Tree
from gpt.inference.states import StateSums, WantedStates
from gpt.text.contexts import Arranged, Context, shared_length
from gpt.text.masks import MaskRule
from gpt.text.requests import Done, Request, Scores

if TYPE_CHECKING:
    from gpt.inference.engine import Engine

_MAX_WAIT = 4
"""The most steps that a hidden state waits for the output head's batch to fill."""

Branch = tuple[Arranged, list[int]]
"""A sequence, and the indices of the requests whose scores are read from it."""


def score(
    engine: Engine,
    requests: Sequence[Request],
    done: Done | None = None,
    wanted_states: WantedStates | None = None,
) -> Scores:
    totals = Scores(np.zeros(len(requests)), np.ones(len(requests), bool))
    head = _HeadBatcher(engine, totals, [len(request.answer) for request in requests], done)
    for branches in _branches(requests):
        shares = _split_over_shards(branches, engine.data_shards)
        trees = [Tree([sequence for sequence, _ in share]) for share in shares]
        wanted = [_reads(tree, share, requests) for tree, share in zip(trees, shares, strict=True)]
        sums = [
            StateSums(_spans(tree, share, requests, wanted_states.starts), wanted_states.done)
            for tree, share in zip(trees, shares, strict=True)
            if wanted_states
        ]
        nodes_read = [np.array(sorted(reads), int) for reads in wanted]
        for step in engine.walk(trees, nodes_read, sums=sums):
            for nodes, states, reads in zip(*step, wanted, strict=True):
                for node, state in zip(nodes.tolist(), states, strict=True):
                    head.add(state, reads[node])
            head.end_step()
    head.flush()
    return totals


def _branches(requests: Sequence[Request]) -> list[list[Branch]]:
    """Returns each mask rule's distinct sequences, sorted so that neighbours share the most."""
    served: dict[tuple[Context, tuple[int, ...]], list[int]] = {}
    for index, request in enumerate(requests):
        fed = (request.context, request.answer[:-1])
        served.setdefault(fed, []).append(index)
    by_rule: dict[MaskRule | None, list[Branch]] = {}
    for (context, _), indices in served.items():
        by_rule.setdefault(context.rule, []).append((requests[indices[0]].arranged(), indices))
    return [sorted(branches, key=lambda branch: branch[0].key()) for branches in by_rule.values()]


def _split_over_shards(branches: list[Branch], data_shards: int) -> list[list[Branch]]:
    """Splits the sorted branches into consecutive runs, minimising the largest run's tokens."""
    if data_shards == 1:
        return [branches]
    sequences = [sequence for sequence, _ in branches]
    shared = np.array([0, *map(shared_length, sequences, sequences[1:])])
    ends = np.cumsum(np.array([*map(len, sequences)]) - shared)
    # A shard must recompute the prefix that its first sequence shares with the previous shard.
    starts = ends - [*map(len, sequences)]

    def cuts(most: int) -> list[int]:
        bounds = [0]
        for _ in range(data_shards):
            room = starts[min(bounds[-1], len(starts) - 1)] + most
            bounds.append(int(np.searchsorted(ends, room, side="right")))
        return bounds

    sizes = range(max(map(len, sequences)), int(ends[-1]) + 1)
    least = bisect.bisect_left(sizes, True, key=lambda most: cuts(most)[-1] == len(branches))
    return [branches[start:stop] for start, stop in itertools.pairwise(cuts(sizes[least]))]


def _reads(
    tree: Tree, branches: Sequence[Branch], requests: Sequence[Request]
) -> dict[int, list[tuple[int, int]]]:
    """Maps each node at which a score is read to its pairs (target token, request index)."""
    reads: dict[int, list[tuple[int, int]]] = {}
    for branch, (_, indices) in enumerate(branches):
        for index in indices:
            answer = requests[index].answer
            for node, token in zip(tree.last_nodes(branch, len(answer)), answer, strict=True):
                reads.setdefault(node, []).append((token, index))
    return reads


def _spans(
    tree: Tree, branches: Sequence[Branch], requests: Sequence[Request], starts: Mapping[int, int]
) -> dict[int, list[int]]:
    """Maps each request in `starts` to the nodes from there to the end of its context."""
    spans = {}
    for branch, (sequence, indices) in enumerate(branches):
        for index in filter(starts.__contains__, indices):
            nodes = tree.last_nodes(branch, len(sequence) - starts[index])
            spans[index] = nodes[: len(requests[index].context.tokens) - starts[index]]
    return spans


class _HeadBatcher:
    """Collects hidden states until they fill one run of the output head, then adds up scores."""

    def __init__(
        self, engine: Engine, totals: Scores, lengths: list[int], done: Done | None
    ) -> None:
        self.engine, self.totals, self.done = engine, totals, done
        self.unread = np.array(lengths)
        self.states: list[np.ndarray] = []
        self.picks: list[tuple[int, int, int]] = []
        self.waited = 0

    def add(self, state: np.ndarray, targets: Sequence[tuple[int, int]]) -> None:
        too_many = len(self.picks) + len(targets) > self.engine.shapes.targets
        if too_many or len(self.states) == self.engine.max_reads:
            self.flush()
        self.picks += [(len(self.states), token, index) for token, index in targets]
        self.states.append(state)

    def end_step(self) -> None:
        if self.states:
            self.waited += 1
        if self.waited > _MAX_WAIT:
            self.flush()

    def flush(self) -> None:
        if not self.states:
            return
        reads, tokens, indices = np.array(self.picks).T
        logprobs, greedy = self.engine.pick(np.stack(self.states), reads, tokens)
        self.states, self.picks, self.waited = [], [], 0
        np.add.at(self.totals.logprobs, indices, logprobs)
        np.subtract.at(self.unread, indices, 1)
        self.totals.greedy[indices[~greedy]] = False
        if self.done is not None:
            for n in np.unique(indices[self.unread[indices] == 0]).tolist():
                self.done(n, float(self.totals.logprobs[n]), bool(self.totals.greedy[n]))
