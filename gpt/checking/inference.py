"""Compares scoring and generation with the reference. Errors are in nats for one token."""

import dataclasses
from collections.abc import Iterator

import jax
import numpy as np

from gpt.checking import reference
from gpt.checking.models import RandomModel
from gpt.decoder.long_attention import MOST_PLAIN_KEYS
from gpt.devices import hosts
from gpt.inference import generation, scoring
from gpt.inference.engine import Engine
from gpt.text.contexts import Tokens
from gpt.text.layouts import as_layout
from gpt.text.requests import Request

_ANSWER_TOKENS, _WINDOW = 24, 100


def scores(model: RandomModel) -> float:
    layouts = "causal", "block", f"window:{_WINDOW}"
    return np.max([_Cell(model, layout).score_error() for layout in layouts])


def answers(model: RandomModel) -> float:
    layouts = "causal", f"window:{_WINDOW}"
    return np.max([_Cell(model, layout).answer_error() for layout in layouts])


def long_attention(model: RandomModel) -> float:
    cell = _Cell(model, "causal", shot_tokens=MOST_PLAIN_KEYS, items=1)
    # With one size of cache, every row takes the long path, and few programs are compiled.
    cell.engine.shapes = dataclasses.replace(cell.engine.shapes, slots=(model.config.window,))
    return np.max([cell.score_error(), cell.answer_error()])


class _Cell:
    """Random contexts that share their shots. By default, each data shard gets several rows."""

    def __init__(self, model: RandomModel, layout: str, shot_tokens: int = 150, items: int = 0):
        self.config, self.layout, self.shot_tokens = model.config, layout, shot_tokens
        decoder, self.weights = model.build(model.dtype)
        self.engine, self.random = Engine(decoder), np.random.default_rng(0)
        frame, shots = as_layout(layout).for_model(self.config).frame, self._tokens(shot_tokens)
        lengths = self.random.integers(80, 120, items or 5 * model.shape.data)
        self.contexts = [frame(self.config, shots + self._tokens(n), shot_tokens) for n in lengths]

    def score_error(self) -> float:
        answers = [self._tokens(_ANSWER_TOKENS) for _ in self.contexts]
        # Scores are sums, so every beginning of an answer is scored, to tell its tokens apart.
        requests = [
            Request(context, answer[: last + 1])
            for context, answer in zip(self.contexts, answers, strict=True)
            for last in range(_ANSWER_TOKENS)
        ]
        sums = scoring.score(self.engine, requests).logprobs.reshape(-1, _ANSWER_TOKENS)
        found = np.diff(sums, prepend=0)
        return np.max([abs(found[n] - own) for n, own, _ in self._expected(answers)], initial=0)

    def answer_error(self) -> float:
        """How much likelier the reference finds another token. A near tie is a small error."""
        decoding = generation.Decoding(_ANSWER_TOKENS, finished=lambda _: False)
        answers = [each for (each,) in generation.generate(self.engine, self.contexts, decoding)]
        return np.max([best - own for _, own, best in self._expected(answers)], initial=0)

    def _expected(self, answers: list) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        """Yields an index, and the log-probabilities of its answer's and of the likeliest tokens.

        The hosts divide the contexts among them, since a pod has many.
        """
        for n in range(hosts.own_rank(), len(answers), jax.process_count()):
            context, answer = self.contexts[n].tokens, answers[n]
            fed, visible = [*context, *answer[:-1]], self._visible(len(context))
            found = reference.logprobs(self.config, self.weights, fed, visible)[-_ANSWER_TOKENS:]
            yield n, found[range(_ANSWER_TOKENS), answer], found.max(-1)

    def _visible(self, context_tokens: int) -> np.ndarray:
        visible = np.tri(context_tokens + _ANSWER_TOKENS - 1, dtype=bool)
        if self.layout == "block":
            visible[:, : self.shot_tokens] = visible[self.shot_tokens :, :context_tokens] = True
        return np.triu(visible, 1 - _WINDOW) if self.layout.startswith("window") else visible

    def _tokens(self, count: int) -> Tokens:
        return tuple(self.random.integers(self.config.vocab_size, size=count).tolist())
