"""The model as its users see it: text or token ids in, scores and text out."""

from __future__ import annotations

import dataclasses
import functools
import hashlib
import itertools
import json
import logging
import threading
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from gpt.checkpoints.checkpoint import Checkpoint
from gpt.config import ModelConfig
from gpt.devices.memory import parameter_count
from gpt.errors import ModelError
from gpt.inference import generation, scoring
from gpt.text import arguments
from gpt.text.contexts import Context, arrange, later_blanks, open_blank
from gpt.text.layouts import Layout, LayoutLike, as_layout, default_layout
from gpt.text.prompts import ContextLike, Encoder, Text, token_ids
from gpt.text.requests import Done, Request, Scores
from gpt.text.tokenizer import Tokenizer

if TYPE_CHECKING:
    from gpt.decoder.model import Decoder
    from gpt.inference.engine import Engine

NUMERICS_VERSION = 1
"""Part of every model's digest. Raise it when a fix changes scores, to invalidate stored ones."""

_log = logging.getLogger("tare")


class Inspection(NamedTuple):
    """The result of `LanguageModel.inspect`, which describes the fields."""

    tokens: np.ndarray
    weights: np.ndarray
    states: np.ndarray


@dataclasses.dataclass(frozen=True)
class LeftBehind:
    """What unpickling gives in place of a model that was only in memory."""

    name: str


class LanguageModel:
    """A decoder with its tokenizer, as `gpt.load` returns it.

    The public methods are `score`, `generate`, `logits`, `inspect` and `head_gradients`. The others
    work on token ids, for callers that store results by their tokens.

    Attributes:
        config: The model's sizes, architecture and special tokens.
        digest: A hash of all that decides its scores: weights, config and dtype.
        name: What tables and run folders call it.
        step: The training step of its weights, if one was given.
    """

    def __init__(
        self,
        source: Checkpoint,
        config: ModelConfig,
        dtype: str,
        tokenizer: Tokenizer | None,
        start_engine: Callable[[], Engine],
        name: str = "model",
        step: int | None = None,
    ) -> None:
        self.source, self.config, self.dtype = source, config, dtype
        self.name, self.step, self.parameters = name, step, parameter_count(config)
        self.reopen: Callable[[], object] = functools.partial(LeftBehind, name)
        self.weights_digest = source.weights_digest
        self._engine, self._starting = functools.cache(start_engine), threading.Lock()
        self.has_tokenizer = tokenizer is not None
        self._encoder = Encoder(self.config, tokenizer)
        self.context, self.requests = self._encoder.context, self._encoder.requests
        self._warned: set[str] = set()
        self.added_end_tokens = config.other_end_tokens[len(source.config.other_end_tokens) :]
        # The end tokens that `generation_config.json` adds change no score.
        scored = dataclasses.replace(config, other_end_tokens=source.config.other_end_tokens)
        facts = [self.weights_digest, scored.choices(), self.dtype, NUMERICS_VERSION]
        self.digest = hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()

    def __repr__(self) -> str:
        return f"<LanguageModel {self.name}>"

    def __deepcopy__(self, memo: object) -> LanguageModel:
        """scikit-learn copies an estimator's arguments, and the weights must not be copied."""
        return self

    def __reduce__(self) -> tuple[Callable[[], object], tuple[()]]:
        """A pickle never holds the weights, only the way to load them again."""
        is_untouched = not self.is_loaded or self._engine().is_untouched
        return (self.reopen if is_untouched else functools.partial(LeftBehind, self.name)), ()

    def score(
        self,
        contexts: Sequence[ContextLike],
        options: Sequence[Sequence[Text]],
        *,
        attention: LayoutLike | None = None,
    ) -> list[np.ndarray]:
        """Scores each context's options: the sum over i of ln p(token i | context, tokens < i).

        Tokens that contexts or options share are computed once. Scores do not depend on the batch
        or its order, beyond float32 rounding.

        Args:
            contexts: Strings, lists of token ids, or `gpt.Prompt`s.
            options: For each context, a list of answers, as strings or token ids.
            attention: A layout's name, a mask function or a `gpt.Layout`. By default, the layout
                that the model was trained for.

        Returns:
            For each context, an array with the log-probability of each of its options.
        """
        requests = self._requests_for(contexts, options, attention)
        scores = iter(self.score_requests(list(itertools.chain(*requests))))
        return [np.fromiter(scores, float, len(group)) for group in requests]

    def generate(
        self,
        contexts: Sequence[ContextLike],
        *,
        max_tokens: int = 32,
        stop: str | Sequence[str] = (),
        attention: LayoutLike | None = None,
    ) -> list[Any]:
        """Continues each context by greedy decoding, up to the model's end token.

        Args:
            contexts: Strings, lists of token ids, or `gpt.Prompt`s.
            max_tokens: The most tokens to generate for one answer.
            stop: A string, or several. An answer is cut before the first that occurs in it.
            attention: A layout's name, a mask function or a `gpt.Layout`. By default, the layout
                that the model was trained for.

        Returns:
            A string for each context, or a list of strings if the context has several blanks.
            Blanks are filled from the left, and each answer sees the earlier ones.
        """
        arguments.check_list("contexts", contexts)
        if not isinstance(max_tokens, int | np.integer) or max_tokens < 1:
            raise ModelError(f"max_tokens must be a whole number, at least 1, not {max_tokens!r}.")
        stops = arguments.stop_strings(stop)

        def first_stop(text: str) -> int | None:
            return min((text.index(stop) for stop in stops if stop in text), default=None)

        def finished(tokens: Sequence[int]) -> bool:
            has_ended = tokens[-1] in self.config.end_tokens
            return has_ended or first_stop(self.decode(tokens)) is not None

        layout, decoding = self.choose_layout(attention), generation.Decoding(max_tokens, finished)
        unfilled = dict(enumerate(self.context(context, layout) for context in contexts))
        blanks_left = [
            later_blanks(self.config, context) if layout.shows_text_after_blank else []
            for context in unfilled.values()
        ]
        for number, context in unfilled.items():
            answer_tokens = (max_tokens + 1) * len(blanks_left[number]) + max_tokens - 1
            self._check_fits(number, len(context.tokens) + answer_tokens)
        fills: list[list[str]] = [[] for _ in contexts]
        while unfilled:
            answers = generation.generate(self.engine, list(unfilled.values()), decoding)
            for number, (tokens,) in zip(list(unfilled), answers, strict=True):
                text, context = self.decode(tokens), unfilled.pop(number)
                fills[number].append(text[: first_stop(text)])
                if blanks_left[number]:
                    if first_stop(text) is not None:
                        tokens = list(self.tokenizer.encode(fills[number][-1]))[:max_tokens]
                    filled = context.extended(self._without_end(tokens))
                    blank = blanks_left[number].pop(0)
                    unfilled[number] = open_blank(self.config, filled, blank)
        return [texts[0] if len(texts) == 1 else texts for texts in fills]

    def logits(self, tokens: ArrayLike, positions: ArrayLike, attend: ArrayLike) -> np.ndarray:
        """Runs the model on one sequence, with any positions and any attention mask.

        Args:
            tokens: Token ids [T].
            positions: Positions [T], or [2, T] with GLM's block positions in the second row.
            attend: A mask [T, T] that is true (or 1) where token i sees token j, or masks
                [layers, heads, T, T], of which the first two sizes may be 1. A token whose row is
                all false sees only itself.

        Returns:
            Float32 logits [T, V] of the token that follows each token.
        """
        ids = np.array(self._encoder.checked(token_ids(tokens)), np.int32)
        position_ids, masks = arguments.positions_and_masks(self.config, ids, positions, attend)
        return self.engine.logits(ids, position_ids, masks)

    def inspect(self, context: ContextLike, attention: LayoutLike | None = None) -> Inspection:
        """Runs the model on one context, and returns its attention weights and hidden states.

        Args:
            context: A string, a list of token ids, or a `gpt.Prompt`.
            attention: A layout's name, a mask function or a `gpt.Layout`. By default, the layout
                that the model was trained for.

        Returns:
            The named tuple `(tokens, weights, states)`. `tokens` [T] are ids, with any special
            tokens. `weights` [layers, heads, T, T] has a row for each query, which sums to 1
            unless a `softmax` hook changes that. `states` [layers + 1, T, width] has the
            embeddings, and then each layer's output before the final norm.
        """
        sequence = arrange(self.context(context, self.choose_layout(attention)))
        self._check_fits(0, len(sequence))
        return Inspection(sequence.tokens, *self.engine.inspect(sequence, slice(None)))

    def head_gradients(
        self,
        contexts: Sequence[ContextLike],
        options: Sequence[Sequence[Text]],
        weights: Sequence[ArrayLike] | np.ndarray,
        attention: LayoutLike | None = None,
    ) -> np.ndarray:
        """Tells how much each attention head adds to a weighted sum of the options' scores.

        Args:
            contexts: As for `score`.
            options: As for `score`.
            weights: For each context, a number for each of its options. With two options,
                `[-1, 1]` gives the log-odds of the second.
            attention: As for `score`. The factor applies after any `output` hook.

        Returns:
            An array [layers, heads]: the derivative of the sum of weights times log-probabilities
            with respect to a factor on each head's output at every token, taken at 1.
        """
        requests = self._requests_for(contexts, options, attention)
        flat = arguments.option_weights(weights, list(map(len, requests)))
        return self.gradients_of(list(itertools.chain(*requests)), flat)

    @property
    def engine(self) -> Engine:
        """The first use of the engine imports JAX and loads the weights."""
        with self._starting:
            return self._engine()

    @property
    def decoder(self) -> Decoder:
        """The Flax module with the model's weights. If it is trained, the model's scores follow."""
        return self.engine.decoder

    @property
    def is_loaded(self) -> bool:
        return self._engine.cache_info().currsize > 0

    @property
    def seconds(self) -> float:
        """The time spent computing so far, without loading and compilation."""
        return self.engine.seconds if self.is_loaded else 0.0

    @property
    def tokenizer(self) -> Tokenizer:
        return self._encoder.tokenizer

    def choose_layout(self, attention: LayoutLike | None) -> Layout:
        """Returns the layout for `attention`, by default the one that the model was trained for.

        It raises if the model cannot run the layout, and warns once if it was not trained for it.
        """
        config = self.config
        layout = default_layout(config) if attention is None else as_layout(attention)
        layout = layout.for_model(config)
        is_known = layout.name in self._warned or layout.is_ablation
        if not (is_known or config.is_trained_for(layout.training_key)):
            self._warned.add(layout.name)
            trained = config.trained_attention
            other = "the masks that it gives now" if layout.name == trained else layout
            _log.warning("These weights were trained for %s attention, not %s.", trained, other)
        return layout

    def score_requests(self, requests: Sequence[Request]) -> np.ndarray:
        return self.score_with_greedy(requests).logprobs

    def score_with_greedy(self, requests: Sequence[Request], done: Done | None = None) -> Scores:
        for request in requests:
            self._encoder.checked(request.answer)
        return scoring.score(self.engine, requests, done)

    def gradients_of(self, requests: Sequence[Request], weights: np.ndarray) -> np.ndarray:
        from gpt.inference.head_gradients import head_gradients  # it imports JAX

        for request in requests:
            self._encoder.checked(request.answer)
        return head_gradients(self.engine, requests, weights)

    def next_logprobs(self, contexts: Sequence[Context]) -> np.ndarray:
        return generation.next_logprobs(self.engine, contexts)

    def decode(self, tokens: Sequence[int]) -> str:
        return self.tokenizer.decode(self._without_end(tokens))

    def _requests_for(
        self,
        contexts: Sequence[ContextLike],
        options: Sequence[Sequence[Text]],
        attention: LayoutLike | None,
    ) -> list[list[Request]]:
        arguments.check_options(contexts, options)
        layout = self.choose_layout(attention)
        requests = [self.requests(*pair, layout) for pair in zip(contexts, options, strict=True)]
        for number, group in enumerate(requests):
            self._check_fits(number, max((request.length for request in group), default=0))
        return requests

    def _without_end(self, tokens: Sequence[int]) -> list[int]:
        ends = self.config.end_tokens
        return [token for token in tokens if token not in ends]

    def _check_fits(self, number: int, length: int) -> None:
        if length > self.config.window:
            raise ModelError(
                f"Context {number} needs {length} tokens with its answer, but the model's window "
                f"is {self.config.window}. Shorten it."
            )
