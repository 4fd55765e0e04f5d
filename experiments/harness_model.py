"""What lm-evaluation-harness asks of a model, answered by a back end. See `experiments.harness`."""

import dataclasses
import functools
import itertools
import json
import logging
from collections.abc import Sequence
from typing import Any, Protocol

from experiments.backends import Backend, Decoding
from experiments.errors import RunError
from experiments.evaluate.prompts.glm_fitting import as_text
from experiments.evaluate.scoring.scorer import PROMPTS_AT_ONCE
from experiments.results.grouping import grouped
from gpt.text.chat import ChatPrompt, ChatTemplate, Exchange
from gpt.text.contexts import Context
from gpt.text.documents import batches, stream_tokens
from gpt.text.layouts import LayoutLike
from gpt.text.requests import Request

_MAX_TOKENS = 256  # the harness's own default
_LENGTH_KEYS = ("max_gen_toks", "max_new_tokens", "max_tokens", "max_completion_tokens")
_SAMPLING_KEYS = ("do_sample", "temperature", "top_p", "top_k", "min_p", "seed")
_CONVERSATION = "\0conversation: "
"""Opens a context that holds messages as JSON, which are rendered only when they are tokenised.

The harness passes contexts on as plain strings, in which a template's special tokens could not be
told from a message that spells them.
"""
_log = logging.getLogger("tare")


class Instance(Protocol):
    """One request of the harness."""

    @property
    def args(self) -> tuple[Any, ...]: ...


class HarnessModel:
    """As with the harness's own models, a context that is too long is cut from the left."""

    def __init__(
        self,
        backend: Backend,
        attention: LayoutLike | None = None,
        window: int | None = None,
        stride: int | None = None,
    ) -> None:
        self._backend, self._layout = backend, backend.choose_layout(attention)
        self._windows = backend.document_windows(self._layout, window, stride)
        self._cut = 0

    def remember(self, kind: str, arguments: tuple[Any, ...], result: Any) -> None:
        """Called with each result as soon as it is known, for the harness's `--use_cache`."""

    def apply_chat_template(
        self, chat_history: list[dict[str, str]], add_generation_prompt: bool = True
    ) -> str:
        """The answer continues the last message if that is the assistant's, as after a prefill."""
        return _CONVERSATION + json.dumps(chat_history, ensure_ascii=False)

    @property
    def tokenizer_name(self) -> str:
        """The harness reads this before it builds any conversation, and keys its cache by it."""
        return f"tare-{self._chat_template.digest}"

    @functools.cached_property
    def _chat_template(self) -> ChatTemplate:
        model = self._backend.model
        if model.chat_template is None:
            raise RunError(f"{model.name} has no chat template. Leave out --apply_chat_template.")
        if self._layout.has_blank:
            raise RunError(
                f"A conversation has no blank for {self._layout} attention. Leave out "
                "--apply_chat_template."
            )
        ends = model.end_tokens + model.chat_template.end_tokens
        self._backend.model = dataclasses.replace(model, end_tokens=ends)
        return model.chat_template

    def _conversation(self, context: str) -> ChatPrompt:
        messages = json.loads(context.removeprefix(_CONVERSATION))
        instruction = messages.pop(0)["content"] if messages[0]["role"] == "system" else ""
        roles, texts = ([message[key] for message in messages] for key in ("role", "content"))
        if not roles or roles != list(Exchange._fields * len(roles))[: len(roles)]:
            raise RunError(
                "--apply_chat_template needs the user and the assistant to speak in turn, but this "
                f"task's messages are from {roles!r:.80}. Give --fewshot_as_multiturn false."
            )
        pairs = itertools.zip_longest(texts[::2], texts[1::2], fillvalue="")
        return self._chat_template.prompt(instruction, [Exchange([u], [a]) for u, a in pairs])

    def loglikelihood(self, requests: Sequence[Instance]) -> list[tuple[float, bool]]:
        """The harness sends an item's options one by one; sorted, they share their context."""
        pairs = sorted({request.args[:2] for request in requests if request.args[1]})
        results: dict[tuple[str, ...], tuple[float, bool]] = {}
        for start in range(0, len(pairs), 4 * PROMPTS_AT_ONCE):
            chunk = pairs[start : start + 4 * PROMPTS_AT_ONCE]
            logprobs, greedy = self._backend.score([self._request(*pair) for pair in chunk])
            scores = zip(logprobs.tolist(), greedy.tolist(), strict=True)
            for pair, result in zip(chunk, scores, strict=True):
                results[pair] = result
                self.remember("loglikelihood", pair, result)
        self._warn_of_cuts()
        return [results.get(request.args[:2], (0.0, True)) for request in requests]

    def loglikelihood_rolling(self, requests: Sequence[Instance]) -> list[float]:
        totals = [0.0] * len(requests)
        windows = (
            (number, window)
            for number, request in enumerate(requests)
            for window in self._windows.requests(
                stream_tokens(self._backend.tokenizer, request.args[:1])
            )
        )
        for numbers, batch in batches(windows, self._backend.data_shards):
            for number, logprob in zip(numbers, self._backend.score(batch).logprobs, strict=True):
                totals[number] += float(logprob)
        for request, total in zip(requests, totals, strict=True):
            self.remember("loglikelihood_rolling", request.args, total)
        return totals

    def generate_until(self, requests: Sequence[Instance]) -> list[str]:
        answers: dict[int, str] = {}
        alike = grouped(range(len(requests)), lambda index: _decoding(requests[index].args[1]))
        for (max_tokens, stops), indices in alike.items():
            texts = self._generate(
                [requests[index].args[0] for index in indices], max_tokens, stops
            )
            for index, text in zip(indices, texts, strict=True):
                answers[index] = text
                self.remember("generate_until", requests[index].args, text)
        self._warn_of_cuts()
        return [answers[index] for index in range(len(requests))]

    def _generate(self, prompts: list[str], max_tokens: int, stops: Sequence[str]) -> list[str]:
        backend, texts = self._backend, [""] * len(prompts)

        def is_finished(tokens: Sequence[int]) -> bool:
            text = as_text(backend, tokens)
            return tokens[-1] in backend.model.end_tokens or any(stop in text for stop in stops)

        def keep(index: int, sequences: list[list[int]]) -> None:
            text = as_text(backend, sequences[0])
            texts[index] = text[: min((text.index(s) for s in stops if s in text), default=None)]

        # The harness also leaves room for the last token, which is never fed.
        contexts = [self._truncated(prompt, max_tokens + 1) for prompt in prompts]
        backend.generate(contexts, Decoding(max_tokens, is_finished), keep)
        return texts

    def _request(self, context: str, answer: str) -> Request:
        """The harness gives the answer all white space that ends the context, newlines too."""
        stem = context.rstrip()
        prompt = self._conversation(stem) if stem.startswith(_CONVERSATION) else stem
        (request,) = self._backend.prepare(prompt, [context[len(stem) :] + answer], self._layout)
        if request.length <= self._windows.size:
            return request
        return Request(self._truncated(stem, len(request.answer)), request.answer)

    def _truncated(self, text: str, answer_tokens: int) -> Context:
        is_chat = text.startswith(_CONVERSATION)
        prompt = self._conversation(text) if is_chat else text
        context = self._backend.prepare_context(prompt, self._layout)
        tokenizer = self._backend.tokenizer
        excess = len(context.tokens) + answer_tokens - 1 - self._windows.size
        if excess <= 0:
            return context
        kept = (context.tokens if is_chat else tokenizer.encode(text))[excess:]
        if not kept:
            raise RunError(
                f"An answer of {answer_tokens} tokens leaves no room for a context in a window of "
                f"{self._windows.size}. Lower max_gen_toks, or raise window."
            )
        self._cut += 1
        shortened = ChatPrompt(kept) if is_chat else tokenizer.start + kept
        return self._backend.prepare_context(shortened, self._layout)

    def _warn_of_cuts(self) -> None:
        if self._cut:
            _log.warning("%d contexts were cut to a window of %d.", self._cut, self._windows.size)
        self._cut = 0


def _decoding(settings: dict[str, Any]) -> tuple[int, tuple[str, ...]]:
    settings = {name: value for name, value in settings.items() if value is not None}
    if unknown := settings.keys() - {"until", "num_beams", *_LENGTH_KEYS, *_SAMPLING_KEYS}:
        raise RunError(
            f"This adapter cannot generate with {', '.join(sorted(unknown))}. Remove that from "
            "--gen_kwargs, or from the task's generation_kwargs."
        )
    samples = settings.get("do_sample", float(settings.get("temperature", 0)) > 0)
    if samples or settings.get("num_beams", 1) > 1:
        raise RunError(
            "This adapter only decodes greedily. Pass --gen_kwargs do_sample=False,num_beams=1."
        )
    max_tokens = next((int(settings[key]) for key in _LENGTH_KEYS if key in settings), _MAX_TOKENS)
    if max_tokens < 1:
        raise RunError(f"max_gen_toks must be at least 1, not {max_tokens}.")
    stops = settings.get("until") or ()
    return max_tokens, tuple(filter(None, [stops] if isinstance(stops, str) else stops))
