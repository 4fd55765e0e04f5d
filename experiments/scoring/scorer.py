"""The scores of one cell's prompts: from the store, or else from the model."""

import functools
import hashlib
import io
import logging
import pickle
import tempfile
import time
import weakref
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import gpt
from experiments.scoring.store import Store
from gpt.text.requests import Request

PROMPTS_AT_ONCE = 512
"""For each lane. It bounds memory."""
SECONDS_PER_LINE = 60
"""Of progress inside a long cell."""
_SPOOLED_BYTES = 8 << 20
_log = logging.getLogger("tare")
_shared = functools.lru_cache(1024)(tuple[int, ...])


class Encoded(NamedTuple):
    """A prompt with its answers: its key in the store, and its place with the `Scorer`."""

    key: str
    answer_lengths: tuple[int, ...]
    place: int


class Scorer:
    """Every prompt is tokenised before any is scored, so that one too long stops the run at once.

    Their tokens wait in a temporary file: 100,000 prompts would take gigabytes of memory.
    """

    def __init__(self, lm: gpt.LanguageModel, store: Store) -> None:
        self._lm, self._store = lm, store
        self._spool = tempfile.SpooledTemporaryFile(_SPOOLED_BYTES)  # noqa: SIM115
        weakref.finalize(self, self._spool.close)

    def keep(self, requests: list[Request]) -> Encoded:
        digests = {c: c.digest() for c in {request.context for request in requests}}
        facts = repr([(digests[request.context], request.answer) for request in requests])
        place = self._spool.seek(0, io.SEEK_END)
        self._spool.write(pickle.dumps(requests))
        lengths = _shared(tuple(len(request.answer) for request in requests))
        return Encoded(hashlib.sha256(facts.encode()).hexdigest()[:32], lengths, place)

    def requests(self, prompt: Encoded) -> list[Request]:
        self._spool.seek(prompt.place)
        return list(pickle.load(self._spool))

    def scores(
        self, prompts: Sequence[Encoded], with_greedy: bool = False
    ) -> Iterator[list[float]]:
        """Each prompt's log-probabilities; `with_greedy`, then also 1 or 0 for each."""
        suffix = "+greedy" * with_greedy
        missing = [*{p.key: p for p in prompts if p.key + suffix not in self._store}.values()]
        count = PROMPTS_AT_ONCE * self._lm.engine.data_shards if missing else 1
        said_at = time.monotonic()
        for start in range(0, len(missing), count):
            if time.monotonic() - said_at > SECONDS_PER_LINE:
                _log.info("Scored %s of %s prompts", f"{start:,}", f"{len(missing):,}")
                said_at = time.monotonic()
            self._compute(missing[start : start + count], suffix)
        return (self._store[prompt.key + suffix] for prompt in prompts)

    def _compute(self, prompts: Sequence[Encoded], suffix: str) -> None:
        sizes = {prompt.key: len(prompt.answer_lengths) for prompt in prompts}
        owners = [(key, answer) for key, size in sizes.items() for answer in range(size)]
        found: dict[str, dict[int, tuple[float, float]]] = {prompt.key: {} for prompt in prompts}

        def done(number: int, logprob: float, is_greedy: bool) -> None:
            key, answer = owners[number]
            found[key][answer] = float(logprob), float(is_greedy)
            if len(found[key]) == sizes[key]:
                logprobs, greedy = zip(*(found[key][n] for n in range(sizes[key])), strict=True)
                self._store.add(key + suffix, logprobs + greedy * bool(suffix))

        with self._store.writing():
            self._lm.score_with_greedy(
                [r for prompt in prompts for r in self.requests(prompt)], done
            )
