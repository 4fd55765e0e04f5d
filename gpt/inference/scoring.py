"""Computes the log-probabilities of answers, with each distinct token computed once."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from gpt.inference.packing import Targets, Tree
from gpt.inference.states import StateSums, WantedStates
from gpt.inference.turns import in_turn
from gpt.text.contexts import Arranged, Context, shared_length
from gpt.text.masks import MaskRule
from gpt.text.requests import Done, Request, Scores

if TYPE_CHECKING:
    from gpt.inference.engine import Engine

Branch = tuple[Arranged, list[int]]
"""A sequence, and the indices of the requests whose scores are read from it."""


@in_turn
def score(
    engine: Engine,
    requests: Sequence[Request],
    done: Done | None = None,
    wanted_states: WantedStates | None = None,
) -> Scores:
    totals = Scores(np.zeros(len(requests)), np.ones(len(requests), bool))
    unread = np.array([len(request.answer) for request in requests])
    for branches in branches_by_rule(requests):
        shares = _split_over_shards(branches, engine.data_shards)
        trees = [Tree([sequence for sequence, _ in share]) for share in shares]
        targets = [targets_in(*pair, requests) for pair in zip(trees, shares, strict=True)]
        sums = [
            StateSums(_spans(tree, share, requests, wanted_states.starts), wanted_states.done)
            for tree, share in zip(trees, shares, strict=True)
            if wanted_states
        ]
        for indices, logprobs, is_greedy in engine.scores(trees, targets, sums):
            np.add.at(totals.logprobs, indices, logprobs)
            np.subtract.at(unread, indices, 1)
            totals.greedy[indices[~is_greedy]] = False
            if done is not None:
                for n in np.unique(indices[unread[indices] == 0]).tolist():
                    done(n, float(totals.logprobs[n]), bool(totals.greedy[n]))
    return totals


def branches_by_rule(requests: Sequence[Request]) -> list[list[Branch]]:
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


def targets_in(tree: Tree, branches: Sequence[Branch], requests: Sequence[Request]) -> Targets:
    found = []
    for branch, (_, indices) in enumerate(branches):
        for index in indices:
            answer = requests[index].answer
            nodes = tree.last_nodes(branch, len(answer))
            found += [(node, token, index) for node, token in zip(nodes, answer, strict=True)]
    return Targets(*np.array(sorted(found), np.int32).reshape(-1, 3).T.copy())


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
