"""Reads scores from the store, and has the model compute those that are not there yet."""

import logging
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from experiments.backends import Backend
from experiments.prompts.spool import PreparedPrompt
from experiments.scoring.store import ScoreStore

PROMPTS_AT_ONCE = 512
"""The most prompts for each data shard in one call to the model, which bounds memory."""
SECONDS_PER_LINE = 60
"""How often a long cell logs its progress."""
_log = logging.getLogger("tare")


@dataclass(frozen=True)
class Scorer:
    backend: Backend
    store: ScoreStore

    def missing(self, prompts: Iterable[PreparedPrompt]) -> list[PreparedPrompt]:
        """The distinct prompts that have no stored scores."""
        return list({p.key: p for p in prompts if p.key not in self.store}.values())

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
        return (self.store[prompt.key] for prompt in prompts)

    def _compute_batch(self, prompts: Sequence[PreparedPrompt]) -> None:
        """Stores each prompt as soon as all its answers are scored, so that a kill loses little."""
        owners = [(p, answer) for p in prompts for answer in range(len(p.answer_lengths))]
        found: dict[str, dict[int, tuple[float, float]]] = {prompt.key: {} for prompt in prompts}

        def on_score(request_index: int, logprob: float, is_greedy: bool) -> None:
            prompt, answer = owners[request_index]
            by_answer = found[prompt.key]
            by_answer[answer] = float(logprob), float(is_greedy)
            if len(by_answer) == len(prompt.answer_lengths):
                logprobs, greedy = zip(*(by_answer[n] for n in sorted(by_answer)), strict=True)
                self.store.add(prompt.key, logprobs + greedy if prompt.with_greedy else logprobs)

        with self.store.writing():
            self.backend.score([r for prompt in prompts for r in prompt.requests()], on_score)
