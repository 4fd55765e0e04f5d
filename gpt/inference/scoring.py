"""Computes the log-probabilities of answers, with each distinct token computed once."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from gpt.devices.dividing import divide, runs
from gpt.inference.packing import Targets, Tree
from gpt.inference.shares import split_over_shards
from gpt.inference.states import StateSums, WantedStates
from gpt.inference.turns import in_turn
from gpt.text.contexts import Arranged, Context
from gpt.text.masks import MaskRule
from gpt.text.requests import Done, Request, Scores

if TYPE_CHECKING:
    from gpt.inference.engine import Engine, Picked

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
    work = functools.partial(_compute, engine, requests, wanted_states and wanted_states.starts)
    for picked, summaries in divide(work, runs(len(requests), engine.parallel_hosts)):
        for index, summary in summaries:
            assert wanted_states is not None
            wanted_states.done(index, summary)
        indices, logprobs, is_greedy = picked
        np.add.at(totals.logprobs, indices, logprobs)
        np.subtract.at(unread, indices, 1)
        totals.greedy[indices[~is_greedy]] = False
        if done is not None:
            for n in np.unique(indices[unread[indices] == 0]).tolist():
                done(n, float(totals.logprobs[n]), bool(totals.greedy[n]))
    return totals


def _compute(
    engine: Engine, requests: Sequence[Request], starts: Mapping[int, int] | None, indices: range
) -> Iterator[tuple[Picked, list[tuple[int, np.ndarray]]]]:
    """Yields each step's scores, with the summaries of states that it has completed."""
    summaries: list[tuple[int, np.ndarray]] = []
    for branches in branches_by_rule(requests, indices):
        split = split_over_shards([sequence for sequence, _ in branches], engine.data_shards)
        shares = [[branches[number] for number in numbers] for numbers in split]
        trees = [Tree([sequence for sequence, _ in share]) for share in shares]
        targets = [targets_in(*pair, requests) for pair in zip(trees, shares, strict=True)]
        sums = [
            StateSums(_spans(tree, share, requests, starts), lambda *pair: summaries.append(pair))
            for tree, share in zip(trees, shares, strict=True)
            if starts is not None
        ]
        for picked in engine.scores(trees, targets, sums):
            yield picked, summaries.copy()
            summaries.clear()


def branches_by_rule(requests: Sequence[Request], chosen: range) -> list[list[Branch]]:
    """Returns each mask rule's distinct sequences, sorted so that neighbours share the most."""
    served: dict[tuple[Context, tuple[int, ...]], list[int]] = {}
    for index in chosen:
        fed = (requests[index].context, requests[index].answer[:-1])
        served.setdefault(fed, []).append(index)
    by_rule: dict[MaskRule | None, list[Branch]] = {}
    for (context, _), indices in served.items():
        by_rule.setdefault(context.rule, []).append((requests[indices[0]].arranged(), indices))
    return [sorted(branches, key=lambda branch: branch[0].key()) for branches in by_rule.values()]


def targets_in(tree: Tree, branches: Sequence[Branch], requests: Sequence[Request]) -> Targets:
    nodes, tokens, owners = [np.zeros(0, np.int32)], list[int](), list[int]()
    for path, (_, indices) in zip(tree.paths, branches, strict=True):
        for index in indices:
            answer = requests[index].answer
            nodes.append(path[-len(answer) :])
            tokens += answer
            owners += [index] * len(answer)
    found = np.array([np.concatenate(nodes), tokens, owners], np.int32)
    return Targets(*found[:, found[0].argsort(kind="stable")])


def _spans(
    tree: Tree, branches: Sequence[Branch], requests: Sequence[Request], starts: Mapping[int, int]
) -> dict[int, list[int]]:
    """Maps each request in `starts` to the nodes from there to the end of its context."""
    return {
        index: path[starts[index] : len(requests[index].context.tokens)].tolist()
        for path, (_, indices) in zip(tree.paths, branches, strict=True)
        for index in indices
        if index in starts
    }
