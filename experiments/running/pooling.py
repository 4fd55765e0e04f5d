"""Evaluates several cells side by side, so that their prompts together fill a wide mesh.

One cell is about 65 rows, too few for 64 lanes. So each cell runs in a thread until it asks for
scores, and the requests of many are then scored in one call. Only one thread runs at a time, in a
fixed order: every host makes the same calls, and the evaluators need no locks.
"""

import collections
import copy
import itertools
import queue
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, Future
from typing import Generic, TypeVar

import numpy as np

import gpt
from gpt.text.requests import Done, Request, Scores

T = TypeVar("T")
Clock = Callable[[], float]
"""The model's seconds that one piece of work has taken so far."""
Work = Callable[[gpt.LanguageModel, Clock], T]

_CONTEXTS_A_LANE = 256
_MOST_THREADS = 1024


def pooled(lm: gpt.LanguageModel, works: Iterable[Work[T]]) -> Iterator[T]:
    """The result of each piece of work, in order."""
    unstarted, turns = iter(works), collections.deque[_Turn[T]]()
    # Work whose scores are all stored never loads the model.
    while not lm.is_loaded or lm.engine.data_shards == 1:
        if (work := next(unstarted, None)) is None:
            return
        yield work(lm, _clock_from_now(lm))
    try:
        while True:
            while turns and turns[0].result.done():
                yield turns.popleft().result.result()
            wanted = _CONTEXTS_A_LANE * lm.engine.data_shards - sum(turn.contexts for turn in turns)
            if wanted > 0 and len(turns) < _MOST_THREADS and (new := next(unstarted, None)):
                turns.append(_Turn(lm, new))
                turns[-1].resume(None)
            elif turns:
                _score(lm, [turn for turn in turns if not turn.result.done()])
            else:
                return
    finally:
        for turn in turns:
            turn.cancel()


def _clock_from_now(lm: gpt.LanguageModel) -> Clock:
    before = lm.seconds
    return lambda: lm.seconds - before


def _score(lm: gpt.LanguageModel, turns: Sequence["_Turn[T]"]) -> None:
    """The time is shared out by the length of the requests."""
    clock = _clock_from_now(lm)
    owners = [(turn, number) for turn in turns for number in range(len(turn.requests))]

    def done(place: int, logprob: float, is_greedy: bool) -> None:
        turn, number = owners[place]
        if turn.done:
            turn.done(number, logprob, is_greedy)

    scores = lm.score_with_greedy([turn.requests[number] for turn, number in owners], done)
    lengths = np.array([sum(request.length for request in turn.requests) for turn in turns])
    shares = clock() * lengths / max(lengths.sum(), 1)
    ends = list(itertools.accumulate(len(turn.requests) for turn in turns))
    for turn, share, (start, end) in zip(
        turns, shares, itertools.pairwise([0, *ends]), strict=True
    ):
        turn.seconds += float(share)
        turn.resume(Scores(*(array[start:end] for array in scores)))


class _Turn(Generic[T]):
    """One piece of work, which is either finished or waiting for the scores of `requests`."""

    def __init__(self, lm: gpt.LanguageModel, work: Work[T]) -> None:
        self.result: Future[T] = Future()
        self.requests: Sequence[Request] = ()
        self.done: Done | None = None
        self.contexts, self.seconds = 0, 0.0
        self._lm, self._running = lm, _clock_from_now(lm)
        self._replies: queue.SimpleQueue[Scores | CancelledError | None] = queue.SimpleQueue()
        self._paused = threading.Semaphore(0)
        threading.Thread(target=self._run, args=(work,), daemon=True).start()

    def resume(self, scores: Scores | None) -> None:
        """Lets the work go on until it next waits or ends."""
        self._running, self.contexts = _clock_from_now(self._lm), 0
        self._replies.put(scores)
        self._paused.acquire()
        self.seconds += self._running()

    def cancel(self) -> None:
        self._replies.put(CancelledError())

    def _run(self, work: Work[T]) -> None:
        own = copy.copy(self._lm)
        own.score_with_greedy = self._ask  # type: ignore[method-assign]
        try:
            self._replies.get()
            self.result.set_result(work(own, lambda: self.seconds + self._running()))
        except BaseException as error:
            self.result.set_exception(error)
        self._paused.release()

    def _ask(self, requests: Sequence[Request], done: Done | None = None) -> Scores:
        self.done = done
        self.requests, self.contexts = requests, len({id(request.context) for request in requests})
        self._paused.release()
        if not isinstance(reply := self._replies.get(), Scores):
            raise CancelledError
        return reply
