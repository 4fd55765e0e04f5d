"""Runs requests concurrently, in an order that suits a server's prefix cache."""

import queue
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from gpt.text.contexts import Tokens

T = TypeVar("T")


def for_each_prompt(
    work: Callable[[Tokens], T], prompts: Iterable[Tokens], concurrency: int
) -> Iterator[tuple[Tokens, T]]:
    """Yields each prompt with its result, as they arrive.

    Sorting puts prompts with a common prefix next to each other. The first goes alone, so that the
    others find the shots in the cache. The threads are daemons, unlike those of an executor, so
    that Ctrl-C does not wait for a slow reply.
    """
    waiting = sorted(set(prompts), reverse=True)
    if not waiting:
        return
    first = waiting.pop()
    yield first, work(first)
    count, lock = len(waiting), threading.Lock()
    finished = queue.SimpleQueue[tuple[Tokens, T] | Exception]()

    def take() -> Tokens | None:
        with lock:
            return waiting.pop() if waiting else None

    def keep_working() -> None:
        try:
            for prompt in iter(take, None):
                finished.put((prompt, work(prompt)))
        except Exception as error:
            finished.put(error)

    try:
        for _ in range(min(concurrency, count)):
            threading.Thread(target=keep_working, daemon=True).start()
        for _ in range(count):
            result = finished.get()
            if isinstance(result, Exception):
                raise result
            yield result
    finally:
        with lock:
            waiting.clear()
