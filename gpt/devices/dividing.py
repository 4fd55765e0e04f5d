"""Divides work among hosts that each hold a whole model, so that each prepares only its own part.

All hosts run one program, and reach `divide` together. Within its share a host works alone, at its
own pace. They meet again to exchange their results, and then go on in step.
"""

import contextvars
import heapq
import itertools
import math
import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Generic, TypeVar

from gpt.devices import hosts

Share = TypeVar("Share")
T = TypeVar("T")
Outcome = tuple[list[Any], Exception | None]
"""What the work on a share yielded, and the error that ended it, if any."""

_LEVEL = 0.8
"""A round goes on until the lightest share weighs this much of the heaviest."""
_MOST_SHARES_IN_AN_ITEM = 8
_is_in_share = contextvars.ContextVar("is_in_share", default=False)


def free_hosts() -> int:
    """How many hosts could take a share of some work now. Within a share, that is only this one."""
    return 1 if _is_in_share.get() else hosts.count()


def divide(work: Callable[[Share], Iterable[T]], shares: Sequence[Share]) -> Iterator[T]:
    """Yields what `work` yields for each share in turn, though host i works only on share i.

    If there is only one share, every host works on it. If a share raises an error, then every
    host raises it, after it has yielded all that was found.
    """
    if len(shares) == 1:
        yield from work(shares[0])
        return
    outcomes = outcomes_of(work, shares)
    yield from itertools.chain.from_iterable(found for found, _ in outcomes)
    if error := next((error for _, error in outcomes if error), None):
        raise error


def outcomes_of(work: Callable[[Share], Iterable[T]], shares: Sequence[Share]) -> list[Outcome]:
    """Attempts this host's share, and returns every host's outcome."""
    rank = hosts.own_rank()
    own = attempt(work, shares[rank])
    every = hosts.from_all(pickle.dumps(own))
    return [own if number == rank else pickle.loads(each) for number, each in enumerate(every)]


def attempt(work: Callable[[Share], Iterable[T]], share: Share) -> Outcome:
    found: list[T] = []
    token = _is_in_share.set(True)
    try:
        found.extend(work(share))
    except Exception as error:  # or the other hosts would wait for this one
        return found, error
    finally:
        _is_in_share.reset(token)
    return found, None


def runs(length: int, count: int) -> list[range]:
    """Cuts `range(length)` into `count` consecutive shares. The first is empty only if all are."""
    bounds = (math.ceil(length * number / count) for number in range(count + 1))
    return [range(*pair) for pair in itertools.pairwise(bounds)]


def rounds(
    items: Iterable[T], weight: Callable[[T], float], count: int, enough: float
) -> Iterator[list[list[T]]]:
    """Deals items into rounds of `count` level shares, each of which weighs at least `enough`.

    A very heavy item, or a remainder that would leave most hosts idle, comes as a single share.
    All hosts then work on it, and divide its parts. A round has a consecutive run of the items.
    """
    current = _Round[T](count)
    for item in items:
        if (size := weight(item)) > _MOST_SHARES_IN_AN_ITEM * enough:
            yield from current.take()
            yield [[item]]
        elif current.add(item, size) >= max(enough, _LEVEL * current.heaviest):
            yield from current.take()
    yield from current.take()


class _Round(Generic[T]):
    def __init__(self, count: int) -> None:
        self._count = count
        self._start()

    def _start(self) -> None:
        self._dealt, self.heaviest = list[tuple[int, T]](), 0.0
        self._loads = [(0.0, host) for host in range(self._count)]

    def add(self, item: T, weight: float) -> float:
        """Adds an item to the lightest share, and returns the weight of the lightest one now."""
        load, host = self._loads[0]
        heapq.heapreplace(self._loads, (load + weight, host))
        self._dealt.append((host, item))
        self.heaviest = max(self.heaviest, load + weight)
        return self._loads[0][0]

    def take(self) -> list[list[list[T]]]:
        """Returns the round, unless it is empty, and starts another."""
        is_level = 2 * sum(load for load, _ in self._loads) > self._count * self.heaviest
        shares: list[list[T]] = [[] for _ in range(self._count if is_level else 1)]
        for host, item in self._dealt:
            shares[host if is_level else 0].append(item)
        self._start()
        return [shares] if shares[0] else []
