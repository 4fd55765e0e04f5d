"""Log-probabilities of answers, with each distinct token computed once."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from gpt.inference.packing import Tree, shared_length
from gpt.text.layouts import Arranged, Context
from gpt.text.requests import Done, Request, Scores

if TYPE_CHECKING:
    from gpt.inference.engine import Engine

_PATIENCE = 4
"""The most steps for which a state waits for others to fill the head."""

Branch = tuple[Arranged, list[int]]
"""A sequence, and the numbers of the requests that it serves."""


def score(engine: Engine, requests: Sequence[Request], done: Done | None = None) -> Scores:
    totals = Scores(np.zeros(len(requests)), np.ones(len(requests), bool))
    if not requests:
        return totals
    branches = _branches(requests)
    lanes = _shared_out(branches, engine.data_shards)
    trees = [Tree([sequence for sequence, _ in lane]) for lane in lanes]
    wanted = [_reads(tree, lane, requests) for tree, lane in zip(trees, lanes, strict=True)]
    head = _Head(engine, totals, [len(request.answer) for request in requests], done)
    for step in engine.walk(trees, [np.array(sorted(reads), int) for reads in wanted]):
        for nodes, states, reads in zip(*step, wanted, strict=True):
            for node, state in zip(nodes.tolist(), states, strict=True):
                head.add(state, reads[node])
        head.end_step()
    head.flush()
    return totals


def _branches(requests: Sequence[Request]) -> list[Branch]:
    """The distinct sequences, sorted so that neighbours share most."""
    served: dict[tuple[Context, tuple[int, ...]], list[int]] = {}
    for number, request in enumerate(requests):
        fed = (request.context, request.answer[:-1])
        served.setdefault(fed, []).append(number)
    branches = [(requests[numbers[0]].arranged(), numbers) for numbers in served.values()]
    return sorted(branches, key=lambda branch: branch[0].key())


def _shared_out(branches: list[Branch], lanes: int) -> list[list[Branch]]:
    """Runs of neighbours, cut so that the lane with the most tokens has as few as can be."""
    if lanes == 1:
        return [branches]
    sequences = [sequence for sequence, _ in branches]
    shared = np.array([0, *map(shared_length, sequences, sequences[1:])])
    ends = np.cumsum(np.array([*map(len, sequences)]) - shared)
    # A lane computes again what its first sequence shares with the lane before.
    starts = ends - [*map(len, sequences)]

    def cuts(most: int) -> list[int]:
        places = [0]
        for _ in range(lanes):
            room = starts[min(places[-1], len(starts) - 1)] + most
            places.append(int(np.searchsorted(ends, room, side="right")))
        return places

    sizes = range(max(map(len, sequences)), int(ends[-1]) + 1)
    least = bisect.bisect_left(sizes, True, key=lambda most: cuts(most)[-1] == len(branches))
    return [branches[start:stop] for start, stop in itertools.pairwise(cuts(sizes[least]))]


def _reads(
    tree: Tree, branches: Sequence[Branch], requests: Sequence[Request]
) -> dict[int, list[tuple[int, int]]]:
    """For each node at which a score is read, the pairs (target token, request number)."""
    reads: dict[int, list[tuple[int, int]]] = {}
    for branch, (_, numbers) in enumerate(branches):
        for number in numbers:
            answer = requests[number].answer
            for node, token in zip(tree.last_nodes(branch, len(answer)), answer, strict=True):
                reads.setdefault(node, []).append((token, number))
    return reads


class _Head:
    """Gathers hidden states until they fill a run of the output head, then adds to `totals`."""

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
        self.picks += [(len(self.states), token, number) for token, number in targets]
        self.states.append(state)

    def end_step(self) -> None:
        self.waited += bool(self.states)
        if self.waited > _PATIENCE:
            self.flush()

    def flush(self) -> None:
        if not self.states:
            return
        reads, tokens, numbers = np.array(self.picks).T
        logprobs, greedy = self.engine.pick(np.stack(self.states), reads, tokens)
        self.states, self.picks, self.waited = [], [], 0
        np.add.at(self.totals.logprobs, numbers, logprobs)
        np.subtract.at(self.unread, numbers, 1)
        self.totals.greedy[numbers[~greedy]] = False
        if self.done is not None:
            for n in np.unique(numbers[self.unread[numbers] == 0]).tolist():
                self.done(n, float(self.totals.logprobs[n]), bool(self.totals.greedy[n]))
