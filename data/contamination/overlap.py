"""Finds which of many items share a run of 13 words with a stream of text.

Both sides are reduced to their letters and digits, so case, punctuation and line breaks make no
difference, not even inside a word. A run is looked up by a polynomial hash of its letters. Runs
differ in their number of letters, so they are indexed by their first few letters, the *anchor*. At
each word of the stream, the anchor that starts there tells which run lengths to try. The stream is
processed in chunks, with array arithmetic.
"""

import functools
import itertools
import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from data.files.text import UNSPACED

WORDS = 13
FEWEST_WORDS = 8
"""Shorter texts are not searched for. A text of this many to `WORDS` words must match whole."""
MOST_SHARERS = 10
"""A run shared by more of a task's items than this is boilerplate, and is not looked for."""

_ANCHORS = (FEWEST_WORDS, 32)
_CHUNK = 1 << 17
_CHARACTERS = 0x32400  # up to the last Han block; nothing later is a letter
_BASE = 0x9E3779B97F4A7C15
_SPACE, _MARK, _PUNCTUATION, _FIRST_LETTER = range(4)
_ALONE = 1 << 20
"""A bit that marks a letter as a word by itself, as in Chinese."""
BREAK = "\U0010ffff"
"""Separates documents. It counts as a letter that no text has, so that no run crosses it."""


@functools.cache
def _codes() -> np.ndarray:
    """Maps each character to its letter without case, width or accent, or else to its category."""
    alone = re.compile(f"[{UNSPACED}]").match

    def code(character: str) -> int:
        if character.isalnum():
            plain = unicodedata.normalize("NFKD", character)[0]
            plain = character if unicodedata.name(plain, "").startswith("HANGUL") else plain
            plain = plain.upper()[0].lower()[0]
            return ord(plain) | (_ALONE if alone(plain) else 0)
        if character.isspace():
            return _SPACE
        return _MARK if unicodedata.category(character) in ("Mn", "Mc", "Cf") else _PUNCTUATION

    codes = np.full(ord(BREAK) + 1, _PUNCTUATION, np.uint32)
    codes[:_CHARACTERS] = [code(chr(number)) for number in range(_CHARACTERS)]
    codes[ord(BREAK)] = 2 * _ALONE - 1
    return codes


def _encode(text: str) -> np.ndarray:
    characters = np.frombuffer(text.encode("utf-32-le", "surrogatepass"), np.uint32)
    return _codes().take(characters)


def _words(codes: np.ndarray, ignored: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Returns the letters, and whether each starts a word. `ignored` categories split no words."""
    for kind in ignored:
        if (found := codes == kind).any():
            codes = codes[~found]
    is_letter, is_alone = codes >= _FIRST_LETTER, codes >= _ALONE
    starts = is_alone.copy()
    starts[1:] |= ~is_letter[:-1] | is_alone[:-1]
    starts[:1] = True
    positions = np.flatnonzero(is_letter)
    return codes.take(positions), starts.take(positions)


@functools.cache
def _powers(base: int, bits: int) -> np.ndarray:
    return np.cumprod(np.full(1 << bits, base, np.uint64))


class _Hashes:
    """The hash of any stretch of `letters`, modulo 2**64, from running sums."""

    def __init__(self, letters: np.ndarray) -> None:
        bits = len(letters).bit_length()
        self._sums = np.zeros(len(letters) + 1, np.uint64)
        np.cumsum(letters * _powers(_BASE, bits)[: len(letters)], out=self._sums[1:])
        self._inverses = _powers(pow(_BASE, -1, 2**64), bits)

    def of(self, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
        return (self._sums.take(ends) - self._sums.take(starts)) * self._inverses.take(starts)

    def of_length(self, starts: np.ndarray, length: int) -> np.ndarray:
        """Where most letters start a word, slicing is faster than indexing."""
        count = len(self._sums) - length
        if 3 * len(starts) < count or not len(starts):
            return self.of(starts, starts + length)
        return ((self._sums[length:] - self._sums[:count]) * self._inverses[:count]).take(starts)


class _Runs(NamedTuple):
    """Arrays with one entry for each run of words. `owners` are the indices of the items."""

    owners: np.ndarray
    hashes: np.ndarray
    lengths: np.ndarray
    anchors: np.ndarray


def _runs(owner: int, text: str) -> _Runs:
    letters, starts = _words(_encode(text), ignored=(_MARK, _PUNCTUATION))
    edges = np.append(np.flatnonzero(starts), len(letters))
    count = max(min(WORDS, len(edges) - 1), FEWEST_WORDS)
    first, last = edges[:-count], edges[count:]
    hashes = _Hashes(letters)
    anchors = hashes.of(first, first + _anchor_length(last - first))
    return _Runs(np.full(len(first), owner), hashes.of(first, last), last - first, anchors)


def _anchor_length(lengths: np.ndarray) -> np.ndarray:
    return np.take(_ANCHORS, np.searchsorted(_ANCHORS, lengths, side="right") - 1)


class _Anchors:
    """The anchors of one length, each with the lengths of the runs that begin with it."""

    def __init__(self, length: int, anchors: np.ndarray, run_lengths: np.ndarray) -> None:
        order = np.lexsort((run_lengths, anchors))
        anchors, run_lengths = anchors[order], run_lengths[order]
        is_new = np.append(True, (np.diff(anchors) != 0) | (np.diff(run_lengths) != 0))
        self.length, self._run_lengths = length, run_lengths[is_new]
        self._anchors, self._firsts, self._counts = np.unique(
            anchors[is_new], return_index=True, return_counts=True
        )
        # A Bloom filter that fits the CPU cache rules out most words before the binary search.
        bits = len(self._anchors).bit_length()
        self._shift, self._table = np.uint64(64 - bits), np.zeros(1 << bits, np.uint16)
        np.bitwise_or.at(self._table, *self._marks(self._anchors))

    def candidates(self, starts: np.ndarray, hashes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns a start and an end for each run length that a word's anchor hash allows."""
        slots, marks = self._marks(hashes)
        likely = np.flatnonzero(self._table.take(slots) & marks == marks)
        found, positions = _find(self._anchors, hashes.take(likely))
        counts = self._counts.take(positions)
        skips = np.repeat(self._firsts.take(positions) - (counts.cumsum() - counts), counts)
        starts = np.repeat(starts.take(likely.take(found)), counts)
        return starts, starts + self._run_lengths.take(np.arange(len(starts)) + skips)

    def _marks(self, hashes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        middle, one = (hashes >> np.uint64(24)).astype(np.uint16), np.uint16(1)
        marks = one << (middle & 15) | one << (middle >> 4 & 15)
        return (hashes >> self._shift).view(np.int64), marks


def _find(known: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Which `values` are among the sorted `known`, and where. Searching in order is faster."""
    order = np.argsort(values)
    positions = np.searchsorted(known, values.take(order))
    is_known = known.take(positions, mode="clip") == values.take(order)
    return order[is_known], positions[is_known]


def _distinctive_runs(items: Iterable[tuple[int, Sequence[str]]]) -> _Runs:
    """The runs of one task's numbered items, without its boilerplate."""
    texts = ((number, text) for number, item in items for text in item)
    # Most options are only a word or two, and it is faster to skip them here than in `_runs`.
    runs = _joined(
        [_runs(n, t) for n, t in texts if not t.isascii() or len(t.split()) >= FEWEST_WORDS]
    )
    order = np.lexsort((runs.owners, runs.hashes))
    hashes, owners = runs.hashes[order], runs.owners[order]
    is_new = np.ones(len(order), bool)
    is_new[1:] = (np.diff(hashes) != 0) | (np.diff(owners) != 0)
    _, which, sharers = np.unique(hashes[is_new], return_inverse=True, return_counts=True)
    kept = order[is_new][sharers[which] <= MOST_SHARERS]
    return _Runs(*(column[kept] for column in runs))


def _joined(parts: Sequence[_Runs]) -> _Runs:
    return _Runs(*map(np.concatenate, zip(_runs(0, ""), *parts, strict=True)))


class Overlaps:
    """An index of test items. `feed` it the corpus, and then ask which items were `found`.

    An item is a list of texts, and no run spans two of them. Items are numbered across the tasks.
    """

    def __init__(self, *tasks: Iterable[Sequence[str]]) -> None:
        numbers = itertools.count()
        numbered = [((next(numbers), item) for item in task) for task in tasks]
        runs = _joined([_distinctive_runs(items) for items in numbered])
        self.too_short: list[int] = np.setdiff1d(range(next(numbers)), runs.owners).tolist()
        self._owners = runs.owners
        self._hashes, self._hash_of_run = np.unique(runs.hashes, return_inverse=True)
        self._seen = np.zeros(len(self._hashes), bool)
        tiers = _anchor_length(runs.lengths)
        self._anchors = [
            _Anchors(length, runs.anchors[tiers == length], runs.lengths[tiers == length])
            for length in np.unique(tiers).tolist()
        ]
        self._longest = int(runs.lengths.max(initial=0))
        self._pending: list[str] = []
        self._pending_size = 0
        self._tail = np.zeros(0, np.uint32), np.zeros(0, bool)
        self._last_code = np.array([_SPACE], np.uint32)

    def feed(self, text: str) -> None:
        """Adds the next part of the stream, which may be of any length."""
        for start in range(0, len(text), _CHUNK):
            self._pending.append(text[start : start + _CHUNK])
            self._pending_size += len(self._pending[-1])
            if self._pending_size >= _CHUNK:
                self._scan()

    def found(self) -> list[int]:
        """The numbers of the items that the stream overlaps."""
        self.feed(BREAK)
        self._scan()
        return np.unique(self._owners[self._seen[self._hash_of_run]]).tolist()

    def _scan(self) -> None:
        codes = np.concatenate([self._last_code, _encode("".join(self._pending))])
        carried = int(codes[0] >= _FIRST_LETTER)  # it only tells whether a word continues
        fresh = (array[carried:] for array in _words(codes, ignored=(_MARK,)))
        letters, starts = map(np.concatenate, zip(self._tail, fresh, strict=True))
        self._tail = letters[-self._longest - 1 :], starts[-self._longest - 1 :]
        self._last_code, self._pending, self._pending_size = codes[-1:], [], 0
        hashes, words = _Hashes(letters), np.flatnonzero(starts)
        for anchors in self._anchors:
            first = words[: np.searchsorted(words, len(letters) - anchors.length)]
            first, last = anchors.candidates(first, hashes.of_length(first, anchors.length))
            # A run must end at a word boundary. One that ends with the chunk is checked next time.
            whole = (last < len(letters)) & starts.take(last, mode="clip")
            self._seen[_find(self._hashes, hashes.of(first[whole], last[whole]))[1]] = True
