"""Generation with a key/value cache, batched over contexts that share their prefix.

A batch's contexts are computed as one tree, as for scoring, and all its keys and values are kept.
Each step then feeds one token of every unfinished continuation, masked to its own path.
"""

from __future__ import annotations

import abc
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import numpy as np

from gpt.inference.packing import Row, Tree, shared_length
from gpt.text.layouts import Context, arrange

if TYPE_CHECKING:
    from gpt.decoder.model import Cache
    from gpt.inference.engine import Engine

Answer = TypeVar("Answer")
FirstTokenRule = Callable[[np.ndarray], np.ndarray]
"""Maps log-probabilities [contexts, v] to the token [contexts] with which each answer starts."""


def likeliest(logprobs: np.ndarray) -> np.ndarray:
    return logprobs.argmax(-1)


@dataclass(frozen=True)
class Decoding:
    """Every context gets one answer a rule; `finished` may end it before `max_tokens`."""

    max_tokens: int
    finished: Callable[[Sequence[int]], bool]
    rules: Sequence[FirstTokenRule] = (likeliest,)


def next_logprobs(engine: Engine, contexts: Sequence[Context]) -> np.ndarray:
    """Log-probabilities [contexts, v] of the first token of an answer."""
    tree = Tree([arrange(context) for context in contexts])
    (states,) = _prefill(engine, [tree], cache=None)
    return np.concatenate(list(logprob_chunks(engine, states)))


def generate(
    engine: Engine,
    contexts: Sequence[Context],
    decoding: Decoding,
    done: Callable[[int, list[list[int]]], None] | None = None,
) -> list[list[list[int]]]:
    """The answers' tokens, by context and rule."""
    width, steps = len(decoding.rules), decoding.max_tokens
    return decode(engine, contexts, width, steps, lambda batch: _GreedyLane(batch, decoding), done)


def decode(
    engine: Engine,
    contexts: Sequence[Context],
    width: int,
    steps: int,
    new_lane: Callable[[Sequence[Context]], Lane[Answer]],
    done: Callable[[int, Answer], None] | None,
) -> list[Answer]:
    """Each context's answer, from up to `width` continuations at a time of up to `steps` tokens.

    `done` is told a context's number and answer as soon as that is complete.
    """
    answers: dict[int, Answer] = {}
    reserved = width * (steps - 1)
    cache: Cache | None = None
    batches = list(_batches(engine, contexts, reserved))
    for start in range(0, len(batches), engine.data_shards):
        together = batches[start : start + engine.data_shards]
        lanes = [new_lane([contexts[number] for number in batch]) for batch in together]
        if reserved:
            slots = max(len(lane.tree) + len(lane.contexts) * reserved for lane in lanes)
            cache = engine.new_cache(slots, cache)
        for _ in _steps(engine, lanes, cache):
            for batch, lane in zip(together, lanes, strict=True):
                for place in lane.newly_complete():
                    answers[batch[place]] = lane.answer(place)
                    if done is not None:
                        done(batch[place], answers[batch[place]])
    return [answers[number] for number in range(len(contexts))]


def _batches(engine: Engine, contexts: Sequence[Context], reserved: int) -> Iterator[list[int]]:
    """Numbers of contexts, sorted to share most, in batches whose tokens fit the cache."""
    sequences = [arrange(context) for context in contexts]
    most = min(engine.shapes.rows[-1], -(-len(contexts) // engine.data_shards))
    room = max([engine.shapes.generation_slots, *(2 * len(s) for s in sequences)])
    batch: list[int] = []
    used = 0
    for number in sorted(range(len(contexts)), key=lambda number: sequences[number].key()):
        size = len(sequences[number]) + reserved
        shared = shared_length(sequences[batch[-1]], sequences[number]) if batch else 0
        if batch and (used + size - shared > room or len(batch) == most):
            yield batch
            batch, used, shared = [], 0, 0
        batch.append(number)
        used += size - shared
    if batch:
        yield batch


@dataclass
class Continuation:
    place: int
    """That of its context in the batch."""
    tokens: list[int]
    positions: np.ndarray
    slots: list[int]
    """Where the cache holds its context and the tokens fed so far."""

    def extended(self, token: int) -> Continuation:
        return Continuation(self.place, [*self.tokens, token], self.positions, [*self.slots])


class Lane(abc.ABC, Generic[Answer]):
    """One batch: the tree of its contexts, then the continuations that grow from the leaves."""

    def __init__(self, contexts: Sequence[Context], steps: int) -> None:
        self.contexts, self._steps = contexts, steps
        self.tree = Tree([arrange(context) for context in contexts])
        self.used = len(self.tree)
        self.live: list[Continuation] = []
        self._open = set(range(len(contexts)))

    @abc.abstractmethod
    def start(self, engine: Engine, states: np.ndarray) -> None:
        """Sets `live` from the hidden state at the end of each context."""

    @abc.abstractmethod
    def read(self, engine: Engine, states: np.ndarray) -> Iterator[Any]:
        """What `advance` needs of each hidden state, for all lanes at once."""

    @abc.abstractmethod
    def advance(self, outputs: Iterator[Any]) -> None:
        """Sets `live`, taking one of `outputs` for each live continuation."""

    @abc.abstractmethod
    def answer(self, place: int) -> Answer: ...

    def newly_complete(self) -> list[int]:
        before, self._open = self._open, {continuation.place for continuation in self.live}
        return sorted(before - self._open)

    def roots(self) -> list[Continuation]:
        """Each context's empty continuation."""
        paths = self.tree.sees(self.tree.leaves, np.arange(len(self.tree)))
        ahead = (arrange(c, [0] * self._steps).positions[-self._steps :] for c in self.contexts)
        return [
            Continuation(place, [], positions, np.flatnonzero(paths[place]).tolist())
            for place, positions in enumerate(ahead)
        ]

    def row(self) -> Row:
        if not self.live:
            return Row.empty()
        sees_cache = np.zeros((len(self.live), self.used), bool)
        for place, continuation in enumerate(self.live):
            sees_cache[place, continuation.slots] = True
        tokens = np.array([c.tokens[-1] for c in self.live], np.int32)
        positions = np.array([c.positions[len(c.tokens) - 1] for c in self.live], np.int32)
        return Row(tokens, positions, sees_cache, np.eye(len(self.live), dtype=bool))

    def note_written(self) -> None:
        """The cache now holds the last row."""
        for continuation in self.live:
            continuation.slots.append(self.used)
            self.used += 1


class _GreedyLane(Lane[list[list[int]]]):
    def __init__(self, contexts: Sequence[Context], decoding: Decoding) -> None:
        super().__init__(contexts, decoding.max_tokens)
        self._decoding = decoding
        self._answers: list[list[list[int]]] = []

    def start(self, engine: Engine, states: np.ndarray) -> None:
        """Rules that agree on a first token share the continuation."""
        first_tokens = [
            np.column_stack([rule(logprobs) for rule in self._decoding.rules])
            for logprobs in logprob_chunks(engine, states)
        ]
        for root, chosen in zip(self.roots(), np.concatenate(first_tokens).tolist(), strict=True):
            distinct = {t: root.extended(t) for t in chosen}
            self._answers.append([distinct[token].tokens for token in chosen])
            self.live += distinct.values()
        self._retire()

    def read(self, engine: Engine, states: np.ndarray) -> Iterator[int]:
        chosen = map(engine.best, _chunks(states, engine.max_reads))
        return (token for chunk in chosen for token in chunk.tolist())

    def advance(self, outputs: Iterator[int]) -> None:
        for continuation in self.live:
            continuation.tokens.append(next(outputs))
        self._retire()

    def answer(self, place: int) -> list[list[int]]:
        return self._answers[place]

    def _retire(self) -> None:
        limit, finished = self._decoding.max_tokens, self._decoding.finished
        self.live = [c for c in self.live if len(c.tokens) < limit and not finished(c.tokens)]


def _steps(engine: Engine, lanes: Sequence[Lane[Answer]], cache: Cache | None) -> Iterator[None]:
    """Runs the lanes to their end, and pauses after each token."""
    last_states = _prefill(engine, [lane.tree for lane in lanes], cache)
    for lane, states in zip(lanes, last_states, strict=True):
        lane.start(engine, states)
    yield
    while cache is not None and any(lane.live for lane in lanes):
        every = [np.arange(len(lane.live)) for lane in lanes]
        wait, fresh = engine.forward([lane.row() for lane in lanes], every, cache)
        engine.write(cache, fresh, every, [lane.used for lane in lanes])
        outputs = lanes[0].read(engine, np.concatenate(wait()))
        for lane in lanes:
            lane.note_written()
            lane.advance(outputs)
        yield


def _prefill(engine: Engine, trees: Sequence[Tree], cache: Cache | None) -> list[np.ndarray]:
    """Each tree's hidden states at its leaves. Node i's keys and values go to slot i of `cache`."""
    leaves = [np.unique(tree.leaves) for tree in trees]
    states = [by_shard for _, by_shard in engine.walk(trees, leaves, cache)]
    by_lane = zip(zip(*states, strict=True), leaves, trees, strict=True)
    return [np.concatenate(s)[np.searchsorted(own, t.leaves)] for s, own, t in by_lane]


def logprob_chunks(engine: Engine, states: np.ndarray) -> Iterator[np.ndarray]:
    """Log-probabilities [states, v], few at a time however wide the mesh is."""
    return map(engine.logprobs, _chunks(states, engine.shapes.reads[-1]))


def _chunks(states: np.ndarray, size: int) -> Iterator[np.ndarray]:
    return (states[start : start + size] for start in range(0, len(states), size))
