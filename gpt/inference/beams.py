"""GLM-130B's beam search, step for step, so that its LAMBADA protocol can be followed."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from gpt.config import ModelConfig
from gpt.inference.generation import Continuation, Lane, decode, logprob_chunks
from gpt.text.layouts import Context, Tokens

if TYPE_CHECKING:
    from gpt.inference.engine import Engine

_BANNED = -65504.0
_PADDED_TO = 32
_CANDIDATES_A_BEAM = 3


class Beam(NamedTuple):
    """`tokens` are without the end token, and `score` has the length penalty."""

    tokens: list[int]
    score: float


@dataclass(frozen=True, kw_only=True)
class Search:
    beams: int
    max_tokens: int
    length_penalty: float = 1.0
    no_repeat_ngram: int = 3
    min_tokens: int = 0
    banned: Tokens = ()
    banned_starts: tuple[Tokens, ...] = ()
    """No answer begins with one of these."""


def search(
    engine: Engine,
    contexts: Sequence[Context],
    rules: Search,
    done: Callable[[int, list[Beam]], None] | None = None,
) -> list[list[Beam]]:
    """Each context's beams, best first."""
    rules = dataclasses.replace(rules, banned=rules.banned + never_written(engine.config))
    return decode(engine, contexts, rules.beams, rules.max_tokens, lambda b: _Lane(b, rules), done)


def never_written(config: ModelConfig) -> Tokens:
    """GLM's [gMASK]. In glm-10b-chinese it has the embedding of `eop`, and so is just as likely."""
    has_mask = config.family == "glm" and config.gmask_token not in config.end_tokens
    return (config.gmask_token,) if has_mask and config.gmask_token is not None else ()


class _Pool:
    """The search after one context."""

    def __init__(self, context: Context, root: Continuation, rules: Search, ends: Tokens) -> None:
        self._rules, self._ends = rules, ends
        # The official code pads the context, and the padding counts in n-grams and in the length.
        self._context = [*context.tokens, *[0] * (-len(context.tokens) % _PADDED_TO)]
        self.live, self._scores = [root], np.zeros(1)
        self.finished: list[Beam] = []

    def advance(self, logprobs: np.ndarray) -> None:
        """Takes [live, v]."""
        rules, steps = self._rules, len(self.live[0].tokens) + 1
        for row, beam in zip(logprobs, self.live, strict=True):
            row[[token for token in self._banned(beam.tokens) if token < len(row)]] = _BANNED
        logprobs = logprobs - logprobs.max(-1, keepdims=True)
        logprobs -= np.log(np.exp(logprobs).sum(-1, keepdims=True))
        totals = (logprobs + self._scores[:, None]).ravel()
        count = min(_CANDIDATES_A_BEAM * rules.beams, len(totals))
        best = np.argpartition(-totals, count - 1)[:count]
        live: list[Continuation] = []
        scores = []
        for place in best[np.lexsort((best, -totals[best]))].tolist():
            parent, token = self.live[place // logprobs.shape[1]], place % logprobs.shape[1]
            if token in self._ends:
                self._finish(parent.tokens, totals[place], steps)
            elif len(live) < rules.beams:
                live.append(parent.extended(token))
                scores.append(totals[place])
            else:
                break
        self.live, self._scores = live, np.array(scores)
        hope = self._penalised(max(scores, default=-math.inf), steps)
        if len(self.finished) == rules.beams and self.finished[-1].score >= hope:
            self.live = []
        elif steps == rules.max_tokens:
            for beam, score in zip(live, scores, strict=True):
                self._finish(beam.tokens, score, steps)
            self.live = []

    def _banned(self, tokens: list[int]) -> list[int]:
        rules, history = self._rules, self._context + tokens
        banned = [*rules.banned, *(self._ends if len(tokens) < rules.min_tokens else ())]
        banned += [start[-1] for start in rules.banned_starts if list(start[:-1]) == tokens]
        if rules.no_repeat_ngram:
            span = rules.no_repeat_ngram - 1
            last = history[len(history) - span :]
            made = range(len(self._context), len(history))
            banned += [history[place] for place in made if history[place - span : place] == last]
        return banned

    def _finish(self, tokens: list[int], score: float, steps: int) -> None:
        beams = [Beam(tokens, self._penalised(score, steps)), *self.finished]
        self.finished = sorted(beams, key=lambda beam: -beam.score)[: self._rules.beams]

    def _penalised(self, score: float, steps: int) -> float:
        return float(score / ((5 + len(self._context) + steps) / 6) ** self._rules.length_penalty)


class _Lane(Lane[list[Beam]]):
    def __init__(self, contexts: Sequence[Context], rules: Search) -> None:
        super().__init__(contexts, rules.max_tokens)
        self._rules = rules
        self._pools: list[_Pool] = []

    def start(self, engine: Engine, states: np.ndarray) -> None:
        pairs = zip(self.contexts, self.roots(), strict=True)
        self._pools = [_Pool(*pair, self._rules, engine.config.end_tokens) for pair in pairs]
        self.advance(self.read(engine, states))

    def read(self, engine: Engine, states: np.ndarray) -> Iterator[np.ndarray]:
        return (row for chunk in logprob_chunks(engine, states) for row in chunk)

    def advance(self, outputs: Iterator[np.ndarray]) -> None:
        for pool in self._pools:
            if pool.live:
                pool.advance(np.array([next(outputs) for _ in pool.live]))
        self.live = [beam for pool in self._pools for beam in pool.live]

    def answer(self, place: int) -> list[Beam]:
        return self._pools[place].finished
