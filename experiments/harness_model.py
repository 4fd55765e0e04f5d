"""What lm-evaluation-harness asks of a model, answered by our engine. See `experiments.harness`."""

import logging
from collections.abc import Sequence
from typing import Any, Protocol

import gpt
from experiments.errors import RunError
from experiments.results.series import grouped
from experiments.scoring.scorer import PROMPTS_AT_ONCE
from gpt.text.documents import batches, stream_tokens, usual_windows
from gpt.text.layouts import Context
from gpt.text.requests import Request

_MAX_TOKENS = 256  # the harness's own default
_log = logging.getLogger("tare")


class Asked(Protocol):
    @property
    def args(self) -> tuple[Any, ...]: ...


class HarnessModel:
    """As with the harness's own models, a context that is too long is cut from the left."""

    def __init__(
        self,
        lm: gpt.LanguageModel,
        attention: str | None = None,
        window: int | None = None,
        stride: int | None = None,
    ) -> None:
        self._lm, self._attention = lm, lm.layout(attention)
        self._start = lm.tokenizer.start
        self._windows = usual_windows(lm.config, self._attention, self._start, window, stride)
        self._cut = 0

    def remember(self, kind: str, arguments: tuple[Any, ...], result: Any) -> None:
        """Is told each result as soon as it is known, for the harness's `--use_cache`."""

    def loglikelihood(self, requests: Sequence[Asked]) -> list[tuple[float, bool]]:
        """The harness sends an item's options one by one; sorted, they share their context."""
        pairs = sorted({request.args[:2] for request in requests if request.args[1]})
        results: dict[tuple[str, ...], tuple[float, bool]] = {}
        for start in range(0, len(pairs), 4 * PROMPTS_AT_ONCE):
            chunk = pairs[start : start + 4 * PROMPTS_AT_ONCE]
            logprobs, greedy = self._lm.score_with_greedy([self._request(*pair) for pair in chunk])
            scores = zip(logprobs.tolist(), greedy.tolist(), strict=True)
            for pair, result in zip(chunk, scores, strict=True):
                results[pair] = result
                self.remember("loglikelihood", pair, result)
        self._warn_of_cuts()
        return [results.get(request.args[:2], (0.0, True)) for request in requests]

    def loglikelihood_rolling(self, requests: Sequence[Asked]) -> list[float]:
        totals = [0.0] * len(requests)
        windows = (
            (number, window)
            for number, request in enumerate(requests)
            for window in self._windows.requests(
                stream_tokens(self._lm.tokenizer, request.args[:1])
            )
        )
        for numbers, batch in batches(windows, self._lm.engine.data_shards):
            for number, logprob in zip(numbers, self._lm.score_requests(batch), strict=True):
                totals[number] += float(logprob)
        for request, total in zip(requests, totals, strict=True):
            self.remember("loglikelihood_rolling", request.args, total)
        return totals

    def generate_until(self, requests: Sequence[Asked]) -> list[str]:
        answers: dict[int, str] = {}
        alike = grouped(range(len(requests)), lambda number: _decoding(requests[number].args[1]))
        for (max_tokens, stops), numbers in alike.items():
            texts = [requests[number].args[0] for number in numbers]
            # The harness also leaves room for the last token, which is never fed.
            contexts = [self._shortened(text, max_tokens + 1) for text in texts]
            made = self._lm.generate(
                contexts, max_tokens=max_tokens, stop=stops, attention=self._attention
            )
            for number, answer in zip(numbers, made, strict=True):
                answers[number] = answer
                self.remember("generate_until", requests[number].args, answer)
        self._warn_of_cuts()
        return [answers[number] for number in range(len(requests))]

    def _request(self, context: str, answer: str) -> Request:
        """The harness gives the answer all white space that ends the context, newlines too."""
        stem = context.rstrip()
        (request,) = self._lm.requests(stem, [context[len(stem) :] + answer], self._attention)
        if request.length <= self._windows.size:
            return request
        return Request(self._context(self._shortened(stem, len(request.answer))), request.answer)

    def _shortened(self, text: str, answer_tokens: int) -> str | tuple[int, ...]:
        excess = len(self._context(text).tokens) + answer_tokens - 1 - self._windows.size
        if excess <= 0:
            return text
        kept = self._lm.tokenizer.encode(text)[excess:]
        if not kept:
            raise RunError(
                f"An answer of {answer_tokens} tokens leaves no room for a context in a window of "
                f"{self._windows.size}. Lower max_gen_toks, or raise window."
            )
        self._cut += 1
        return self._start + kept

    def _context(self, text: str | tuple[int, ...]) -> Context:
        return self._lm.context(text, self._attention)

    def _warn_of_cuts(self) -> None:
        if self._cut:
            _log.warning("%d contexts were cut to a window of %d.", self._cut, self._windows.size)
        self._cut = 0


def _decoding(settings: dict[str, Any]) -> tuple[int, tuple[str, ...]]:
    samples = settings.get("do_sample", float(settings.get("temperature", 0)) > 0)
    if samples or settings.get("num_beams", 1) > 1:
        raise RunError("This adapter only decodes greedily. Pass --gen_kwargs do_sample=False.")
    names = ("max_gen_toks", "max_new_tokens", "max_tokens")
    max_tokens = next((int(settings[name]) for name in names if name in settings), _MAX_TOKENS)
    stops = settings.get("until") or ()
    return max_tokens, tuple(filter(None, [stops] if isinstance(stops, str) else stops))
