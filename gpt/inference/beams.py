"""GLM-130B's beam search, reproduced step for step, since its LAMBADA results depend on it."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from gpt.config import ModelConfig
from gpt.inference.generation import Continuation, Strategy, decode, logprob_chunks
from gpt.text.contexts import Context, Tokens

if TYPE_CHECKING:
    from gpt.inference.engine import Engine

_BANNED = -65504.0
_PADDED_TO = 32
_CANDIDATES_PER_BEAM = 3


class Beam(NamedTuple):
    """A finished hypothesis. `tokens` omits the end token, and `score` has the length penalty."""

    tokens: list[int]
    score: float


@dataclass(frozen=True, kw_only=True)
class Search:
    """The settings of a beam search."""

    beams: int
    max_tokens: int
    length_penalty: float = 1.0
    no_repeat_ngram: int = 3
    min_tokens: int = 0
    banned: Tokens = ()
    banned_starts: tuple[Tokens, ...] = ()
    """Token sequences with which no answer may begin."""
    end_tokens: Tokens = ()
    """Tokens that end an answer, besides the model's own."""


def search(
    engine: Engine,
    contexts: Sequence[Context],
    rules: Search,
    done: Callable[[int, list[Beam]], None] | None = None,
) -> list[list[Beam]]:
    """Returns each context's beams, best first."""
    rules = dataclasses.replace(rules, banned=rules.banned + never_written(engine.config))
    ends = engine.config.end_tokens + rules.end_tokens

    def read(states: np.ndarray) -> Iterator[np.ndarray]:
        for chunk in logprob_chunks(engine, states):
            yield from chunk

    def start(roots: list[Continuation], states: np.ndarray) -> list[_BeamSearcher]:
        searchers = [_BeamSearcher(root, rules, ends) for root in roots]
        outputs = read(states)
        for searcher in searchers:
            searcher.advance(outputs)
        return searchers

    return decode(engine, contexts, Strategy(rules.beams, rules.max_tokens, start, read), done)


def never_written(config: ModelConfig) -> Tokens:
    """Returns GLM's [gMASK], which in glm-10b-chinese has the same embedding as `eop`."""
    has_mask = config.family == "glm" and config.gmask_token not in config.end_tokens
    return (config.gmask_token,) if has_mask and config.gmask_token is not None else ()


class _BeamSearcher:
    """The beam search for one context. `answer` holds its finished beams."""

    def __init__(self, root: Continuation, rules: Search, ends: Tokens) -> None:
        self._rules, self._ends = rules, ends
        # The official code pads the context, and the padding counts in n-grams and in the length.
        self._context = [*root.context.tokens, *[0] * (-len(root.context.tokens) % _PADDED_TO)]
        self.live, self._scores = [root], np.zeros(1)
        self.answer: list[Beam] = []

    def advance(self, outputs: Iterator[np.ndarray]) -> None:
        """Extends the live beams by one token, taking log-probabilities [v] for each."""
        logprobs = np.array([next(outputs) for _ in self.live])
        rules, steps = self._rules, len(self.live[0].tokens) + 1
        for row, beam in zip(logprobs, self.live, strict=True):
            row[[token for token in self._banned(beam.tokens) if token < len(row)]] = _BANNED
        logprobs = logprobs - logprobs.max(-1, keepdims=True)
        logprobs -= np.log(np.exp(logprobs).sum(-1, keepdims=True))
        totals = (logprobs + self._scores[:, None]).ravel()
        count = min(_CANDIDATES_PER_BEAM * rules.beams, len(totals))
        best = np.argpartition(-totals, count - 1)[:count]
        live: list[Continuation] = []
        scores = []
        for index in best[np.lexsort((best, -totals[best]))].tolist():
            parent, token = self.live[index // logprobs.shape[1]], index % logprobs.shape[1]
            if token in self._ends:
                self._finish(parent.tokens, totals[index], steps)
            elif len(live) < rules.beams:
                live.append(parent.extended(token))
                scores.append(totals[index])
            else:
                break
        self.live, self._scores = live, np.array(scores)
        best_possible = self._penalised(max(scores, default=-math.inf), steps)
        if len(self.answer) == rules.beams and self.answer[-1].score >= best_possible:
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
            generated = range(len(self._context), len(history))
            banned += [
                history[index] for index in generated if history[index - span : index] == last
            ]
        return banned

    def _finish(self, tokens: list[int], score: float, steps: int) -> None:
        beams = [Beam(tokens, self._penalised(score, steps)), *self.answer]
        self.answer = sorted(beams, key=lambda beam: -beam.score)[: self._rules.beams]

    def _penalised(self, score: float, steps: int) -> float:
        return float(score / ((5 + len(self._context) + steps) / 6) ** self._rules.length_penalty)
