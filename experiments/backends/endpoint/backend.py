"""The back end itself, which joins the other modules of this package."""

import contextlib
import functools
import logging
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

import numpy as np

from experiments.backends.backend import ModelFacts, OnAnswers, UpperBound
from experiments.backends.endpoint import generating
from experiments.backends.endpoint.abilities import Abilities, find_abilities
from experiments.backends.endpoint.address import MOST_CONCURRENT, Endpoint
from experiments.backends.endpoint.client import Client, Refused
from experiments.backends.endpoint.completions import Completions
from experiments.backends.endpoint.journal import Journal
from experiments.backends.endpoint.limits import check_supported
from experiments.backends.endpoint.scoring import AnswerScorer, Score, most_requests
from experiments.backends.endpoint.served import describe
from experiments.backends.endpoint.server_tokenizer import UNKNOWN_SIZE
from experiments.backends.endpoint.tokenizer_choice import choose_tokenizer
from experiments.backends.endpoint.workers import for_each_prompt
from experiments.errors import RunError
from experiments.files import digest
from gpt.config import ModelConfig
from gpt.inference.beams import Search
from gpt.inference.generation import Decoding
from gpt.text.contexts import Context, Tokens
from gpt.text.documents import Windows, usual_windows
from gpt.text.layouts import CAUSAL, Layout, LayoutLike, as_layout
from gpt.text.prompts import ContextLike, Encoder, Text
from gpt.text.requests import Done, Request, Scores

_USUAL_CONCURRENCY = 8
_UNKNOWN_WINDOW = 1 << 24
_log = logging.getLogger("tare")
T = TypeVar("T")


class _PerThread(threading.local):
    """Threads that share a back end have a score store each, and so a journal each."""

    def __init__(self) -> None:
        self.journal = Journal()


class EndpointBackend:
    """Implements `Backend` and `ServedBackend`, whose docstrings describe the methods.

    Opening it sends no completion request.
    """

    data_shards = parallel_hosts = 1

    def __init__(self, endpoint: Endpoint, name: str, chat: bool) -> None:
        client = Client(endpoint.url)
        self._served = served = describe(client, name)
        chosen = choose_tokenizer(client, served, name, endpoint.tokenizer, chat)
        self.tokenizer, self.seconds = chosen.tokenizer, 0.0
        self.devices: str | None = None
        self._completions = Completions(client, name, self.tokenizer, served.is_llama_cpp)
        self._caller, self._trying_out = _PerThread(), threading.Lock()
        self._found_abilities: Abilities | None = None
        slots = min(served.slots or _USUAL_CONCURRENCY, MOST_CONCURRENT)
        self._concurrency = endpoint.concurrency or slots
        whole_window = served.window or chosen.window or _UNKNOWN_WINDOW
        window = max(whole_window - served.reserved_tokens, 1)
        # Framing a causal prompt reads only the vocabulary's size, the window and the end token.
        self._config = ModelConfig(
            vocab_size=served.vocabulary_size or UNKNOWN_SIZE,
            window=window,
            end_token=next(iter(chosen.end_tokens), None),
            hidden_size=1,
            num_layers=1,
            num_heads=1,
            mlp_size=1,
        )
        self._encoder = Encoder(self._config, self.tokenizer)
        renamed = f"The server calls its only model {served.other_name}, not {name}."
        self.model = ModelFacts(
            name=name,
            digest=digest(served.digest, self.tokenizer.digest),
            weights_digest=served.digest,
            tokenizer_digest=chosen.digest,
            dtype="as served",
            context_window=window,
            trained_layouts=(CAUSAL.name,),
            end_tokens=chosen.end_tokens,
            added_end_tokens=chosen.added_end_tokens,
            chat_template=chosen.chat_template,
            endpoint=endpoint.url,
            notes=(renamed,) if served.other_name else (),
        )

    def choose_layout(self, attention: LayoutLike | None) -> Layout:
        check_supported(layout := as_layout(attention or CAUSAL))
        return layout

    def prepare(
        self, prompt: ContextLike, answers: Sequence[Text], layout: Layout
    ) -> list[Request]:
        return self._encoder.requests(prompt, answers, layout)

    def prepare_context(self, prompt: ContextLike, layout: Layout) -> Context:
        return self._encoder.context(prompt, layout)

    def document_windows(
        self, layout: Layout, size: int | None, stride: int | None, usual_stride: int | None = None
    ) -> Windows:
        return usual_windows(self._config, layout, self.tokenizer.start, size, stride, usual_stride)

    def score(self, requests: Sequence[Request], on_score: Done | None = None) -> Scores:
        indices = _indices_by_prompt(request.context for request in requests)
        scorer = AnswerScorer(self._completions, self._abilities, self._caller.journal)

        def score_answers(prompt: Tokens) -> dict[Tokens, Score]:
            return scorer.score(prompt, [requests[index].answer for index in indices[prompt]])

        scores = Scores(np.full(len(requests), np.nan), np.zeros(len(requests), bool))
        for prompt, by_answer in self._for_each(score_answers, indices):
            for index in indices[prompt]:
                logprob, is_greedy, is_bound = by_answer[requests[index].answer]
                if not is_bound:
                    scores.logprobs[index], scores.greedy[index] = logprob, is_greedy
                if on_score:
                    on_score(index, UpperBound(logprob) if is_bound else logprob, is_greedy)
        return scores

    def generate(
        self, contexts: Sequence[Context], rules: Decoding | Search, on_answers: OnAnswers
    ) -> None:
        check_supported(beams=isinstance(rules, Search))
        assert isinstance(rules, Decoding)
        indices = _indices_by_prompt(contexts)
        write = functools.partial(
            generating.generate, self._completions, self._abilities, self._caller.journal, rules
        )
        for prompt, tokens in self._for_each(write, indices):
            for index in indices[prompt]:
                on_answers(index, [tokens] * len(rules.rules))

    def seen_in_training(self, texts: Iterable[Tokens]) -> list[bool]:
        return [False for _ in texts]

    def top_tokens(self) -> int | None:
        return None if self._abilities.is_exact else self._abilities.top

    def most_requests(self, answers: Sequence[Tokens]) -> int:
        return most_requests(self._completions, answers)

    @contextlib.contextmanager
    def keeping_replies(self, path: Path) -> Iterator[None]:
        self._caller.journal = Journal(path)
        try:
            yield
        finally:
            self._caller.journal.is_closed, self._caller.journal = True, Journal()
        path.unlink(missing_ok=True)

    @property
    def _abilities(self) -> Abilities:
        """Found at the first missing score, since finding them takes a few completions."""
        with self._trying_out:
            self._found_abilities = self._found_abilities or self._find_abilities()
            return self._found_abilities

    def _find_abilities(self) -> Abilities:
        try:
            abilities = find_abilities(self._completions)
        except Refused as refusal:
            raise RunError(f"{refusal}{self._served.hint}") from None
        self.devices = f"a server, by {abilities}"
        _log.info("The server scores by %s; concurrency %d.", abilities, self._concurrency)
        return abilities

    def _for_each(
        self, work: Callable[[Tokens], T], prompts: Iterable[Tokens]
    ) -> Iterator[tuple[Tokens, T]]:
        started = time.monotonic()
        yield from for_each_prompt(work, prompts, self._concurrency)
        self.seconds += time.monotonic() - started


def _indices_by_prompt(contexts: Iterable[Context]) -> dict[Tokens, list[int]]:
    indices: dict[Tokens, list[int]] = {}
    for index, context in enumerate(contexts):
        indices.setdefault(context.tokens, []).append(index)
    return indices
