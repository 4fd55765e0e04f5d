"""Compares scoring and generation with the reference. Errors are in nats for one token."""

import dataclasses
import functools

import jax
import numpy as np

from gpt.checking import reference
from gpt.checking.models import RandomModel
from gpt.decoder.long_attention import MOST_PLAIN_KEYS
from gpt.devices import hosts
from gpt.devices.shapes import bucket
from gpt.inference import generation, scoring
from gpt.inference.engine import Engine
from gpt.text.contexts import Tokens
from gpt.text.layouts import as_layout
from gpt.text.requests import Request

_ITEM_TOKENS, _ANSWER_TOKENS, _WINDOW = 150, 24, 100


def scores(model: RandomModel) -> float:
    cells = (_Cell(model, layout) for layout in ("causal", "block", f"window:{_WINDOW}"))
    return np.max([c.score_error([c.drawn(_ANSWER_TOKENS) for _ in c.contexts]) for c in cells])


def answers(model: RandomModel) -> float:
    cells = (_Cell(model, layout) for layout in ("causal", f"window:{_WINDOW}"))
    return np.max([cell.greedy_error(cell.generated()) for cell in cells])


def long_attention(model: RandomModel) -> float:
    cell = _Cell(model, "causal", shot_tokens=MOST_PLAIN_KEYS, items=1)
    generated = cell.generated()
    return np.max([cell.greedy_error(generated), cell.score_error(generated)])


class _Cell:
    """Random contexts that share their shots. By default, each data shard gets several rows."""

    def __init__(
        self, model: RandomModel, layout: str, shot_tokens: int = 70, items: int | None = None
    ) -> None:
        self.config, self.layout, self.shot_tokens = model.config, layout, shot_tokens
        decoder, self.weights = model.build(model.dtype)
        self.engine, self.random = Engine(decoder), np.random.default_rng(0)
        # Each of the engine's sizes compiles programs of its own, so only a few are kept.
        shapes = self.engine.shapes
        needed = bucket(shot_tokens + _ITEM_TOKENS + _ANSWER_TOKENS, shapes.slots)
        rows, slots = (shapes.rows[0], shapes.rows[-1]), (needed, max(needed, shapes.slots[-1]))
        self.engine.shapes = dataclasses.replace(shapes, rows=rows, slots=slots, reads=(32,))
        frame, shots = as_layout(layout).for_model(self.config).frame, self.drawn(shot_tokens)
        lengths = _ITEM_TOKENS - self.random.integers(20, size=items or 4 * model.shape.data)
        self.contexts = [frame(self.config, shots + self.drawn(n), shot_tokens) for n in lengths]
        # A pod has many contexts, so its hosts divide the reference's work.
        self.own = range(hosts.own_rank(), len(self.contexts), jax.process_count())
        self.expected = functools.cache(self._expected)

    def drawn(self, count: int) -> Tokens:
        return tuple(self.random.integers(self.config.vocab_size, size=count).tolist())

    def generated(self) -> list[Tokens]:
        decoding = generation.Decoding(_ANSWER_TOKENS, finished=lambda _: False)
        return [tuple(one) for (one,) in generation.generate(self.engine, self.contexts, decoding)]

    def score_error(self, answers: list[Tokens]) -> float:
        # Scores are sums, so every beginning of an answer is scored, to tell its tokens apart.
        requests = [
            Request(context, answer[: last + 1])
            for context, answer in zip(self.contexts, answers, strict=True)
            for last in range(_ANSWER_TOKENS)
        ]
        sums = scoring.score(self.engine, requests).logprobs.reshape(-1, _ANSWER_TOKENS)
        found = np.diff(sums, prepend=0)
        return _worst([found[n] - self.expected(n, answers[n])[0] for n in self.own])

    def greedy_error(self, answers: list[Tokens]) -> float:
        """How much likelier the reference finds another token. A near tie is a small error."""
        pairs = (self.expected(n, answers[n]) for n in self.own)
        return _worst([best - chosen for chosen, best in pairs])

    def _expected(self, number: int, answer: Tokens) -> tuple[np.ndarray, np.ndarray]:
        """The log-probabilities of the answer's tokens, and of the likeliest in their places."""
        context = self.contexts[number].tokens
        visible = np.tri(len(fed := context + answer[:-1]), dtype=bool)
        if self.layout == "block":
            visible[:, : self.shot_tokens] = visible[self.shot_tokens :, : len(context)] = True
        if self.layout.startswith("window"):
            visible = np.triu(visible, 1 - _WINDOW)
        logprobs = reference.logprobs(self.config, self.weights, fed, visible)[-_ANSWER_TOKENS:]
        return logprobs[range(_ANSWER_TOKENS), answer], logprobs.max(-1)


def _worst(errors: list[np.ndarray]) -> float:
    """Takes each answer's root mean square. The worst token's error would grow with the pod."""
    return np.max([np.sqrt(np.mean(each**2)) for each in errors], initial=0)
