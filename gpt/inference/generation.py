"""Generation with a key/value cache, batched over contexts that share their prefix.

A batch's contexts are computed as one prefix tree, as for scoring, and all their keys and values
are kept. Each step then feeds one token of every unfinished continuation, which attends only to
its own context and its own earlier tokens. Each data shard works on one batch.
"""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

from gpt.devices.dividing import divide, runs
from gpt.inference.packing import Tree
from gpt.inference.rows import Row
from gpt.inference.turns import in_turn
from gpt.text.contexts import Context, arrange, shared_length

if TYPE_CHECKING:
    from gpt.decoder.attention import Cache
    from gpt.inference.engine import Engine

FirstTokenRule = Callable[[np.ndarray], np.ndarray]
"""Maps log-probabilities [contexts, v] to the first token [contexts] of each answer."""


def likeliest(logprobs: np.ndarray) -> np.ndarray:
    return logprobs.argmax(-1)


@dataclass(frozen=True)
class Decoding:
    """Greedy decoding, with one answer for each first-token rule. `finished` ends one early."""

    max_tokens: int
    finished: Callable[[Sequence[int]], bool]
    rules: Sequence[FirstTokenRule] = (likeliest,)


@dataclass
class Continuation:
    """One hypothesis: the tokens generated so far, and the positions and roles of all steps."""

    context: Context
    tokens: list[int]
    positions: np.ndarray
    roles: np.ndarray
    slots: list[int]
    """The cache slots of its context and of the tokens fed so far."""

    def extended(self, token: int) -> Continuation:
        return dataclasses.replace(self, tokens=[*self.tokens, token], slots=[*self.slots])


class Searcher(Protocol):
    """Chooses one context's next tokens. Its `answer` is final once nothing is `live`."""

    live: list[Continuation]
    answer: Any

    def advance(self, outputs: Iterator[Any]) -> None:
        """Updates `live`, taking one of `outputs` for each live continuation."""


class Strategy(NamedTuple):
    """A way to decode, with up to `width` continuations per context of up to `steps` tokens."""

    width: int
    steps: int
    start: Callable[[list[Continuation], np.ndarray], Sequence[Searcher]]
    """Chooses the first tokens, given each context's empty continuation and last hidden state."""
    read: Callable[[np.ndarray], Iterator[Any]]
    """Runs the output head on hidden states, and yields for each what `Searcher.advance` takes."""
    is_greedy: bool = False
    """Whether each continuation just takes the likeliest token, which the devices can do alone."""


@in_turn
def next_logprobs(engine: Engine, contexts: Sequence[Context]) -> np.ndarray:
    """Returns the log-probabilities [contexts, v] of the token after each context."""
    sequences: Any = [arrange(context) for context in contexts]
    (states,) = _prefill(engine, [Tree(sequences)], None) if _has_cache(engine) else [sequences]
    return np.concatenate(list(logprob_chunks(engine, states)))


def generate(
    engine: Engine,
    contexts: Sequence[Context],
    decoding: Decoding,
    done: Callable[[int, list[list[int]]], None] | None = None,
) -> list[list[list[int]]]:
    """Returns the generated tokens, indexed by context and then by rule."""

    def start(roots: list[Continuation], states: np.ndarray) -> list[_Greedy]:
        by_chunk = [
            np.column_stack([rule(logprobs) for rule in decoding.rules])
            for logprobs in logprob_chunks(engine, states)
        ]
        pairs = zip(roots, np.concatenate(by_chunk).tolist(), strict=True)
        return [_Greedy(root, first_tokens, decoding) for root, first_tokens in pairs]

    def read(states: np.ndarray) -> Iterator[int]:
        for chunk in _chunks(states, engine.max_reads):
            yield from engine.best(chunk).tolist()

    strategy = Strategy(len(decoding.rules), decoding.max_tokens, start, read, is_greedy=True)
    return decode(engine, contexts, strategy, done)


class _Greedy:
    def __init__(self, root: Continuation, first_tokens: list[int], decoding: Decoding) -> None:
        self._decoding = decoding
        # Rules that choose the same first token share one continuation.
        distinct = {token: root.extended(token) for token in first_tokens}
        self.answer = [distinct[token].tokens for token in first_tokens]
        self.live = self._unfinished(distinct.values())

    def advance(self, outputs: Iterator[int]) -> None:
        for continuation in self.live:
            continuation.tokens.append(next(outputs))
        self.live = self._unfinished(self.live)

    def _unfinished(self, continuations: Iterable[Continuation]) -> list[Continuation]:
        limit, finished = self._decoding.max_tokens, self._decoding.finished
        return [c for c in continuations if len(c.tokens) < limit and not finished(c.tokens)]


@in_turn
def decode(
    engine: Engine, contexts: Sequence[Context], strategy: Strategy, done: Callable | None
) -> list[Any]:
    """Returns each context's answer, and calls `done(index, answer)` as soon as one is final."""
    answers: dict[int, Any] = {}

    def work(indices: range) -> Iterator[tuple[int, Any]]:
        some = [contexts[index] for index in indices]
        if not _has_cache(engine):
            return zip(indices, _decode_without_cache(some, strategy), strict=True)
        return ((indices[n], answer) for n, answer in _decode_with_cache(engine, some, strategy))

    for index, answer in divide(work, runs(len(contexts), engine.parallel_hosts)):
        answers[index] = answer
        if done is not None:
            done(index, answer)
    return [answers[index] for index in range(len(contexts))]


def _decode_with_cache(
    engine: Engine, contexts: Sequence[Context], strategy: Strategy
) -> Iterator[tuple[int, Any]]:
    """Yields each context's index and answer, as soon as that is final."""
    fed_steps = strategy.steps - 1
    cache: Cache = []
    stop_tokens = dict.fromkeys(engine.config.end_tokens)
    # A mask function runs on the host, so it needs the host at every step.
    loops = engine.shapes.loop_rows and strategy.is_greedy and not any(c.rule for c in contexts)
    groups = list(_groups(engine, contexts, strategy, bool(loops)))
    for together in _chunks(groups, engine.data_shards):
        batches = [_Batch({index: contexts[index] for index in group}) for group in together]
        trees = [batch.tree for batch in batches]
        slots, rows = max(map(len, trees)), strategy.width * max(map(len, together))
        if loops:
            slots, rows = engine.shapes.for_loop(slots, rows)
        if fed_steps:
            widest = max(rows, *(tree.widest for tree in trees))
            cache = engine.new_cache(slots + rows * fed_steps, cache, widest)
        for batch, states in zip(batches, _prefill(engine, trees, cache or None), strict=True):
            batch.start(strategy, states)
        steps = _steps_from_host(engine, batches, strategy, cache)
        if loops:
            steps = _steps_on_devices(engine, batches, fed_steps, cache, stop_tokens)
        while True:
            for batch in batches:
                yield from batch.pop_finished()
            if not any(batch.searchers for batch in batches):
                break
            next(steps)


def _has_cache(engine: object) -> bool:
    """The engine of a user's function has none, and takes whole sequences in place of states."""
    return hasattr(engine, "new_cache")


def _decode_without_cache(contexts: Sequence[Context], strategy: Strategy) -> list[Any]:
    def sequences(continuations: list[Continuation]) -> Any:
        return [arrange(each.context, each.tokens) for each in continuations]

    roots = [Continuation(context, [], np.zeros(0), np.zeros(0), []) for context in contexts]
    searchers = strategy.start(roots, sequences(roots)) if roots else []
    while live := [each for searcher in searchers for each in searcher.live]:
        outputs = strategy.read(sequences(live))
        for searcher in [searcher for searcher in searchers if searcher.live]:
            searcher.advance(outputs)
    return [searcher.answer for searcher in searchers]


def _steps_from_host(
    engine: Engine, batches: Sequence[_Batch], strategy: Strategy, cache: Cache
) -> Iterator[None]:
    """Advances every searcher by one token each time it is resumed."""
    from gpt.inference.engine import Write  # loads JAX

    while True:
        rows = [batch.row() for batch in batches]
        every = [np.arange(len(row.tokens)) for row in rows]
        started = engine.forward(rows, every, [Write(cache, every, [b.used for b in batches])])
        outputs = strategy.read(np.concatenate(started.wait()))
        for batch, row in zip(batches, rows, strict=True):
            batch.advance(row, outputs)
        yield


def _steps_on_devices(
    engine: Engine,
    batches: Sequence[_Batch],
    steps: int,
    cache: Cache,
    stop_tokens: dict[int, None],
) -> Iterator[None]:
    """The same, but the devices decode ahead, and the searchers then read their tokens in turn.

    Only the host can tell whether a text is finished. The devices pause once every continuation has
    had one of `stop_tokens`, which gains each token that has ended a continuation.
    """
    rows = [batch.live for batch in batches]
    places = [{id(each): place for place, each in enumerate(row)} for row in rows]
    ranks, viewers = zip(*map(_Batch.reach, batches, rows), strict=True)
    positions = [
        np.array([each.positions[:steps] for each in row]).reshape(-1, steps, 2).swapaxes(0, 1)
        for row in rows
    ]
    first_step = 0
    while True:
        live = {id(each) for batch in batches for each in batch.live}
        found = engine.generate(
            cache,
            ranks,
            viewers,
            [batch.tree.positions for batch in batches],
            positions,
            [np.array([each.tokens[-1] for each in row]) for row in rows],
            [np.array([id(each) in live for each in row]) for row in rows],
            first_step,
            list(stop_tokens),
        )
        for by_shard in found.swapaxes(0, 1).tolist():
            first_step += 1
            for batch, place, tokens in zip(batches, places, by_shard, strict=False):
                for searcher in batch.searchers.values():
                    before = searcher.live
                    searcher.advance(iter([tokens[place[id(each)]] for each in before]))
                    if not searcher.live and first_step < steps:
                        stop_tokens.update(dict.fromkeys(each.tokens[-1] for each in before))
            yield


class _Batch:
    """One data shard's contexts by index, and the positions and roles of its cached tokens."""

    def __init__(self, contexts: dict[int, Context]) -> None:
        self.contexts, self.tree = contexts, Tree([arrange(c) for c in contexts.values()])
        self.cache_positions, self.cache_roles = self.tree.positions, self.tree.roles
        self.searchers: dict[int, Searcher] = {}

    @property
    def used(self) -> int:
        return len(self.cache_roles)

    @property
    def live(self) -> list[Continuation]:
        return [each for searcher in self.searchers.values() for each in searcher.live]

    def reach(self, continuations: Sequence[Continuation]) -> tuple[np.ndarray, np.ndarray]:
        """Returns their `Row.ranks`, and the `Row.viewers` of the cached tokens."""
        # Their slots are paths from the root of a tree, so sorting keeps each subtree together.
        order = sorted(range(len(continuations)), key=lambda index: continuations[index].slots)
        viewers = np.tile([len(order), 0], (self.used, 1))
        for rank, index in enumerate(order):
            slots = np.array(continuations[index].slots)
            viewers[slots, 0], viewers[slots, 1] = viewers[slots, 0].clip(max=rank), rank + 1
        return np.argsort(order), viewers

    def start(self, strategy: Strategy, states: np.ndarray) -> None:
        paths, roots = self.tree.sees(self.tree.leaves, np.arange(len(self.tree))), []
        for context, path in zip(self.contexts.values(), paths, strict=True):
            # An answer's last token is never fed.
            whole = arrange(context, [0] * (strategy.steps - 1))
            steps = slice(len(context.tokens), None)
            slots = np.flatnonzero(path).tolist()
            roots.append(
                Continuation(context, [], whole.positions[steps], whole.roles[steps], slots)
            )
        self.searchers = dict(zip(self.contexts, strategy.start(roots, states), strict=True))

    def row(self) -> Row:
        """Returns the last token of every live continuation."""
        if not (live := self.live):
            return Row.empty()
        tokens = np.array([c.tokens[-1] for c in live], np.int32)
        positions = np.array([c.positions[len(c.tokens) - 1] for c in live], np.int32)
        roles = np.array([c.roles[len(c.tokens) - 1] for c in live])
        ranks, viewers = self.reach(live)
        return Row(
            tokens,
            ranks,
            np.vstack([viewers, np.column_stack([ranks, ranks + 1])]),
            np.vstack([self.cache_positions, positions]),
            np.vstack([self.cache_roles, roles]),
            self.tree.rule,
        )

    def advance(self, row: Row, outputs: Iterator[Any]) -> None:
        """Records where `row` was appended to the cache, and chooses the next tokens."""
        slots = itertools.count(self.used)
        if len(row.tokens):
            self.cache_positions, self.cache_roles = row.positions, row.roles
        for searcher in self.searchers.values():
            for continuation in searcher.live:
                continuation.slots.append(next(slots))
            searcher.advance(outputs)

    def pop_finished(self) -> list[tuple[int, Any]]:
        finished = [index for index, searcher in self.searchers.items() if not searcher.live]
        return [(index, self.searchers.pop(index).answer) for index in finished]


def _groups(
    engine: Engine, contexts: Sequence[Context], strategy: Strategy, loops: bool
) -> Iterator[list[int]]:
    """Groups the contexts' indices into batches that share prefixes and fit in the cache."""
    sequences = [arrange(context) for context in contexts]
    most = min(engine.shapes.rows[-1], math.ceil(len(contexts) / engine.data_shards))
    room = engine.shapes.generation_room(max(map(len, sequences), default=0))
    reserved = strategy.width * (strategy.steps - 1)
    if loops:  # the continuations are padded to a power of two, which must fit as well
        rows = min(engine.shapes.rows[-1], max(room // max(strategy.steps - 1, 1), 1))
        most = min(most, max(2 ** int(math.log2(rows)) // strategy.width, 1))
    group: list[int] = []
    used = 0
    for index in sorted(range(len(contexts)), key=lambda index: sequences[index].key()):
        size = len(sequences[index]) + reserved
        shared = shared_length(sequences[group[-1]], sequences[index]) if group else 0
        if group and (used + size - shared > room or len(group) == most):
            yield group
            group, used, shared = [], 0, 0
        group.append(index)
        used += size - shared
    if group:
        yield group


def _prefill(engine: Engine, trees: Sequence[Tree], cache: Cache | None) -> list[np.ndarray]:
    """Returns the states at each tree's leaves, and writes node i to slot i of `cache`."""
    leaves = [np.unique(tree.leaves) for tree in trees]
    steps = [states for _, states in engine.walk(trees, leaves, cache)]
    return [
        np.concatenate(parts)[np.searchsorted(distinct, tree.leaves)]
        for parts, distinct, tree in zip(zip(*steps, strict=True), leaves, trees, strict=True)
    ]


def logprob_chunks(engine: Engine, states: np.ndarray) -> Iterator[np.ndarray]:
    """Yields log-probabilities [states, v] in small chunks, since every host gets them all."""
    return map(engine.logprobs, _chunks(states, engine.shapes.reads[-1]))


def _chunks(items: Any, size: int) -> Iterator[Any]:
    return (items[start : start + size] for start in range(0, len(items), size))
