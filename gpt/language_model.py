"""The model as its users see it: text or token ids in, scores and text out."""

import dataclasses
import hashlib
import itertools
import json
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from gpt import generation, scoring
from gpt.engine import Engine
from gpt.errors import ModelError
from gpt.layouts import Context, check_layout
from gpt.tokenizer import Tokenizer, Tokens, common_length

NUMERICS_VERSION = 1
"""Part of every model's digest. A fix that changes scores raises it, which retires stored ones."""

_log = logging.getLogger("tare")


@dataclass(frozen=True)
class Prompt:
    """The context `shots + text`. Under `block` attention, `shots` is the first block."""

    text: str
    shots: str = dataclasses.field(default="", kw_only=True)


ContextLike = str | Prompt | Sequence[int]
AnswerLike = str | Sequence[int]


class LanguageModel:
    """Made by `gpt.load`. Its public methods are `score`, `generate` and `logits`.

    The others work on tokens, for callers that store results under them.
    """

    def __init__(self, engine: Engine, tokenizer: Tokenizer | None, weights_digest: str) -> None:
        self.engine, self.config = engine, engine.config
        self.weights_digest = weights_digest
        self.dtype = str(engine.decoder.token_embedding.dtype)
        self._tokenizer = tokenizer
        self._warned: set[str] = set()
        facts = [weights_digest, dataclasses.asdict(self.config), self.dtype, NUMERICS_VERSION]
        self.digest = hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()

    def score(
        self,
        contexts: Sequence[ContextLike],
        options: Sequence[Sequence[AnswerLike]],
        *,
        attention: str | None = None,
    ) -> list[np.ndarray]:
        """For each context, the summed natural log-probability of each of its options."""
        _check_list("contexts", contexts)
        if len(options) != len(contexts) or any(isinstance(each, str) for each in options):
            raise ModelError("options must hold one list of answers for each context.")
        layout = self.layout(attention)
        requests = [self.requests(*pair, layout) for pair in zip(contexts, options, strict=True)]
        for number, group in enumerate(requests):
            self._check_fits(number, max((request.length for request in group), default=0))
        scores = iter(self.score_requests(list(itertools.chain(*requests))))
        return [np.fromiter(scores, float, len(group)) for group in requests]

    def generate(
        self,
        contexts: Sequence[ContextLike],
        *,
        max_tokens: int = 32,
        stop: str | Sequence[str] = (),
        attention: str | None = None,
    ) -> list[str]:
        """Greedy continuations, each cut before the end token or the first `stop` string."""
        _check_list("contexts", contexts)
        stops = [stop] if isinstance(stop, str) else list(stop)
        if not isinstance(max_tokens, int | np.integer) or max_tokens < 1:
            raise ModelError(f"max_tokens must be a whole number, at least 1, not {max_tokens!r}.")
        if not all(stops):
            raise ModelError("A stop string is empty. Leave it out.")

        def first_stop(text: str) -> int | None:
            return min((text.index(stop) for stop in stops if stop in text), default=None)

        layout = self.layout(attention)
        encoded = [self.context(context, layout) for context in contexts]
        for number, context in enumerate(encoded):
            self._check_fits(number, len(context.tokens) + max_tokens - 1)
        answers = self.continue_contexts(
            encoded, layout, max_tokens, lambda text: first_stop(text) is not None
        )
        texts = (self.decode(tokens) for (tokens,) in answers)
        return [text[: first_stop(text)] for text in texts]

    def logits(self, tokens: ArrayLike, positions: ArrayLike, attend: ArrayLike) -> np.ndarray:
        """Logits [t, v] of tokens [t] at positions [t]; `attend[i, j]` is true if i sees j."""
        ids, places = np.array(self._ids(tokens), np.int32), np.asarray(positions)
        mask = np.asarray(attend, bool)
        if not len(ids) or places.shape != ids.shape or mask.shape != 2 * ids.shape:
            raise ModelError(
                "tokens, positions and attend need shapes [T], [T] and [T, T] with T > 0, not "
                f"{ids.shape}, {places.shape} and {mask.shape}."
            )
        if not np.isin(places, range(self.config.window)).all():
            raise ModelError(f"Positions must be whole numbers from 0 to {self.config.window - 1}.")
        return self.engine.logits(ids, places.astype(np.int32), mask)

    @property
    def tokenizer(self) -> Tokenizer:
        if self._tokenizer is None:
            raise ModelError(
                "This model has no tokenizer, so it takes only token ids. "
                "Put a tokenizer.json in its folder."
            )
        return self._tokenizer

    def layout(self, attention: str | None) -> str:
        """`attention`, checked; by default what the weights were trained for."""
        trained = self.config.trained_attention
        layout = trained if attention is None else attention
        check_layout(layout)
        if layout != trained and layout not in self._warned:
            self._warned.add(layout)
            _log.warning("These weights were trained for %s attention, not %s.", trained, layout)
        return layout

    def context(self, context: ContextLike, attention: str) -> Context:
        if isinstance(context, str | Prompt):
            return self._context(context, self.tokenizer.encode(_text(context)), attention)
        return self._context(context, self._ids(context), attention)

    def requests(
        self, context: ContextLike, answers: Sequence[AnswerLike], attention: str
    ) -> list[scoring.Request]:
        given = [answer if isinstance(answer, str) else self._ids(answer) for answer in answers]
        if not all(given):
            raise ModelError("An option is empty; each needs at least one token.")
        joined: dict[str | Tokens, scoring.Request] = {}
        if isinstance(context, str | Prompt):
            texts = [answer for answer in given if isinstance(answer, str)]
            pairs = self.tokenizer.split(_text(context), texts)
            heads = {head: self._context(context, head, attention) for head in dict(pairs)}
            for text, (head, tail) in zip(texts, pairs, strict=True):
                joined[text] = scoring.Request(heads[head], tail, attention)

        def apart(answer: str | Tokens) -> scoring.Request:
            """Where either side is ids, there is no join to tokenise."""
            tail = self.tokenizer.encode(answer) if isinstance(answer, str) else answer
            return scoring.Request(self.context(context, attention), tail, attention)

        return [joined.get(answer) or apart(answer) for answer in given]

    def score_requests(self, requests: Sequence[scoring.Request]) -> np.ndarray:
        for request in requests:
            self._check_vocabulary(request.answer)
        return scoring.score(self.engine, requests)

    def next_logprobs(self, contexts: Sequence[Context], attention: str) -> np.ndarray:
        return generation.next_logprobs(self.engine, contexts, attention)

    def continue_contexts(
        self,
        contexts: Sequence[Context],
        attention: str,
        max_tokens: int,
        is_complete: Callable[[str], bool],
        rules: Sequence[generation.FirstTokenRule] = (generation.likeliest,),
    ) -> list[list[list[int]]]:
        """Tokens by context and rule. An answer ends at the end token or when its text is whole."""

        def finished(tokens: Sequence[int]) -> bool:
            return tokens[-1] == self.config.end_token or is_complete(self.decode(tokens))

        decoding = generation.Decoding(attention, max_tokens, finished, rules)
        return generation.generate(self.engine, contexts, decoding)

    def decode(self, tokens: Sequence[int]) -> str:
        return self.tokenizer.decode([token for token in tokens if token != self.config.end_token])

    def _context(self, source: ContextLike, tokens: Tokens, attention: str) -> Context:
        start = self.tokenizer.start if isinstance(source, str | Prompt) else ()
        if not start + tokens:
            if self.config.end_token is None:
                raise ModelError("A context is empty, and this model has no token to start from.")
            start = (self.config.end_token,)
        self._check_vocabulary(tokens)
        shots = 0
        if attention == "block" and isinstance(source, Prompt):
            shots = common_length(self.tokenizer.encode(source.shots.rstrip()), tokens)
        return Context(start + tokens, len(start) + shots if shots else 0)

    def _ids(self, tokens: ArrayLike) -> Tokens:
        array = np.asarray(tokens)
        if array.ndim != 1 or (array.size and array.dtype.kind not in "iu"):
            raise ModelError(f"Expected text or a flat list of token ids, not {tokens!r:.60}.")
        ids = tuple(array.tolist())
        self._check_vocabulary(ids)
        return ids

    def _check_vocabulary(self, tokens: Tokens) -> None:
        if tokens and not 0 <= min(tokens) <= max(tokens) < self.config.vocab_size:
            raise ModelError(
                f"Token ids must lie between 0 and {self.config.vocab_size - 1}. "
                "Check that the ids or the tokenizer belong to this model."
            )

    def _check_fits(self, number: int, length: int) -> None:
        if length > self.config.window:
            raise ModelError(
                f"Context {number} needs {length} tokens with its answer, but the model's window "
                f"is {self.config.window}. Shorten it."
            )


def _text(context: str | Prompt) -> str:
    return context if isinstance(context, str) else context.shots + context.text


def _check_list(name: str, value: object) -> None:
    if isinstance(value, str | Prompt):
        raise ModelError(f"{name} must be a list; put brackets around a single one.")
