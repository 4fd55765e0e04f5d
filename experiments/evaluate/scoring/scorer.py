"""Reads scores from the store, and has the model compute those that are not there yet."""

import contextlib
import logging
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np

from experiments.backends import StateBackend, WantedStates
from experiments.backends.backend import Backend, ServedBackend, UpperBound
from experiments.errors import RunError
from experiments.evaluate.prompts.spool import PreparedPrompt
from experiments.evaluate.scoring.store import ScoreStore
from gpt.devices import dividing, hosts

S = TypeVar("S")
T = TypeVar("T")

PROMPTS_AT_ONCE = 512
"""The most prompts for each data shard in one call to the model, which bounds memory."""
SECONDS_PER_LINE = 60
"""How often a long cell logs its progress."""
_log = logging.getLogger("tare")


class PartialScores(NamedTuple):
    """A prompt's scores from a server that lists only its `top_tokens` likeliest tokens."""

    logprobs: list[float | None]
    """None for an answer with a token that was not listed."""
    at_most: list[float]
    top_tokens: int | None


class _StoreFile(NamedTuple):
    name: str
    content: bytes


@dataclass(frozen=True)
class Scorer:
    backend: Backend
    store: ScoreStore
    may_compute: bool = True
    """If false, it raises as soon as something is not in the store."""

    def missing(self, prompts: Iterable[PreparedPrompt]) -> list[PreparedPrompt]:
        """The distinct prompts whose scores, or whose wanted states, are not stored."""
        found: dict[str, PreparedPrompt] = {}
        for prompt in prompts:
            if prompt.states_from is not None and prompt.states_key not in self.store.states:
                found[prompt.key] = prompt
            elif prompt.key not in self.store:
                found.setdefault(prompt.key, prompt._replace(states_from=None))
        return list(found.values())

    def compute(self, prompts: Iterable[PreparedPrompt]) -> None:
        """Scores and stores what is missing. Prompts given together share their common tokens."""
        missing = self.missing(prompts)
        if not missing:
            return
        batch_size, logged_at = PROMPTS_AT_ONCE * self.backend.data_shards, time.monotonic()
        for start in range(0, len(missing), batch_size):
            if time.monotonic() - logged_at > SECONDS_PER_LINE:
                _log.info("Scored %s of %s prompts", f"{start:,}", f"{len(missing):,}")
                logged_at = time.monotonic()
            self._compute_batch(missing[start : start + batch_size])

    def scores(self, prompts: Sequence[PreparedPrompt]) -> Iterator[list[float]]:
        """Each prompt's answers' log-probabilities, followed by their greedy flags if it asks."""
        self.compute(prompts)
        return (_exact(self.store[prompt.key]) for prompt in prompts)

    def partial_scores(self, prompts: Sequence[PreparedPrompt]) -> Iterator[PartialScores]:
        """Like `scores`, for callers that can do without some."""
        self.compute(prompts)
        for entry in (self.store[prompt.key] for prompt in prompts):
            is_partial = isinstance(entry, dict)
            yield PartialScores(**entry) if is_partial else PartialScores(entry, entry, None)

    def states(self, prompts: Sequence[PreparedPrompt]) -> np.ndarray:
        """The hidden states [prompts, views, width] of prompts that have a `states_from`."""
        self.compute(prompts)
        return self.store.states.read([prompt.states_key for prompt in prompts])

    def divide(self, work: Callable[[S], Iterable[T]], shares: Sequence[S]) -> list[T]:
        """Like `dividing.divide`, but every host's store also gets what the others' have gained."""
        if len(shares) == 1:
            return list(work(shares[0]))

        def with_its_files(share: S) -> Iterator[T | _StoreFile]:
            before = len(self.store.written)
            try:
                yield from work(share)
            finally:  # a failing method must lose no scores
                yield from (_StoreFile(p.name, p.read_bytes()) for p in self.store.written[before:])

        results, files = [], {}
        try:
            for each in dividing.divide(with_its_files, shares):
                if isinstance(each, _StoreFile):
                    files[each.name] = each.content
                else:
                    results.append(each)
        finally:
            self.store.take_in(files)
        return results

    def check_exact(self) -> None:
        """Raises if the model may withhold scores, before any of them is paid for."""
        if top_tokens := self._top_tokens():
            raise _needs_every_score(top_tokens)

    @contextlib.contextmanager
    def storing(self, keys: Sequence[str]) -> Iterator[None]:
        """Like `store.writing`, but not even a kill loses a reply from a server.

        `keys` name what is to be computed. Hosts that disagree would store each other's scores.
        """
        if not self.may_compute:
            raise RunError("A score is not in the store.")
        if dividing.free_hosts() > 1:
            hosts.check_same("prompts, or in their order", keys)
        with contextlib.ExitStack() as stack:
            if isinstance(self.backend, ServedBackend):
                stack.enter_context(self.backend.keeping_replies(self.store.replies_path))
            with self.store.writing():
                yield

    def _top_tokens(self) -> int | None:
        return self.backend.top_tokens() if isinstance(self.backend, ServedBackend) else None

    def _compute_batch(self, prompts: Sequence[PreparedPrompt]) -> None:
        """Stores each prompt as soon as all its answers are scored, so that a kill loses little."""
        owners = [(p, answer) for p in prompts for answer in range(len(p.answer_lengths))]
        found: dict[str, dict[int, tuple[float, float]]] = {prompt.key: {} for prompt in prompts}
        top_tokens = self._top_tokens()

        def on_score(request_index: int, logprob: float, is_greedy: bool) -> None:
            prompt, answer = owners[request_index]
            by_answer = found[prompt.key]
            is_bound = isinstance(logprob, UpperBound)
            by_answer[answer] = logprob if is_bound else float(logprob), float(is_greedy)
            # A prompt that runs again for its states keeps its scores, to the last digit.
            if len(by_answer) == len(prompt.answer_lengths) and prompt.key not in self.store:
                logprobs, greedy = zip(*(by_answer[n] for n in sorted(by_answer)), strict=True)
                values = logprobs + greedy if prompt.with_greedy else logprobs
                self.store.add(prompt.key, _partial(values, top_tokens) if top_tokens else values)

        def on_states(request_index: int, states: np.ndarray) -> None:
            self.store.states.add(owners[request_index][0].states_key, states)

        requests = [request for prompt in prompts for request in prompt.requests()]
        starts = {
            index: prompt.states_from
            for index, (prompt, answer) in enumerate(owners)
            if answer == 0 and prompt.states_from is not None
        }
        with self.storing([prompt.key for prompt in prompts]):
            if starts:
                assert isinstance(self.backend, StateBackend)
                self.backend.score_with_states(requests, on_score, WantedStates(starts, on_states))
            else:
                self.backend.score(requests, on_score)


def _partial(values: Sequence[float], top_tokens: int) -> dict[str, Any]:
    known = [None if isinstance(value, UpperBound) else value for value in values]
    return PartialScores(known, list(values), top_tokens)._asdict()


def _exact(entry: Any) -> list[float]:
    if isinstance(entry, dict):
        raise _needs_every_score(entry["top_tokens"])
    return list(entry)


def _needs_every_score(top_tokens: int) -> RunError:
    return RunError(
        f"This task needs the score of any token, but --endpoint gives only those of its top "
        f"{top_tokens}. Use a server such as llama.cpp, vLLM or SGLang, or a task with classes."
    )
