"""Holds tokenised prompts until they are scored.

A cell tokenises all its prompts before it scores any, so that one that is too long stops the run
at once. The tokens wait in a temporary file, since 100,000 prompts would take gigabytes of memory.
"""

import functools
import hashlib
import io
import pickle
import tempfile
import weakref
from collections.abc import Sequence
from typing import IO, NamedTuple

from gpt.text.requests import Request

_BYTES_IN_MEMORY = 8 << 20
_GREEDY_SUFFIX = "+greedy"
_interned = functools.lru_cache(1024)(tuple[int, ...])


class PreparedPrompt(NamedTuple):
    """A tokenised prompt with its possible answers."""

    key: str
    """A digest of the tokens, under which the score store keeps the result."""
    answer_lengths: tuple[int, ...]
    token_count: int
    spool: "Spool"
    offset: int
    states_from: int | None = None
    """If its hidden states are wanted too, the first token that they are averaged over."""

    @property
    def states_key(self) -> str:
        return f"{self.key}@{self.states_from}"

    @property
    def with_greedy(self) -> bool:
        """Whether the result also says if greedy decoding would give each answer."""
        return self.key.endswith(_GREEDY_SUFFIX)

    def requests(self) -> list[Request]:
        self.spool.file.seek(self.offset)
        return list(pickle.load(self.spool.file))


class Spool:
    def __init__(self, with_greedy: bool = False) -> None:
        self._suffix = _GREEDY_SUFFIX if with_greedy else ""
        self.file: IO[bytes] = tempfile.SpooledTemporaryFile(_BYTES_IN_MEMORY)  # noqa: SIM115
        weakref.finalize(self, self.file.close)

    def __getstate__(self) -> tuple[bool, bytes]:
        """Prompts that go to another host take their tokens along."""
        self.file.seek(0)
        return bool(self._suffix), self.file.read()

    def __setstate__(self, state: tuple[bool, bytes]) -> None:
        Spool.__init__(self, with_greedy=state[0])
        self.file.write(state[1])

    def add(self, requests: list[Request]) -> PreparedPrompt:
        longest = max(len(request.answer) for request in requests)
        digests = {context: context.digest(longest) for context in {r.context for r in requests}}
        content = repr([(digests[request.context], request.answer) for request in requests])
        key = hashlib.sha256(content.encode()).hexdigest()[:32] + self._suffix
        offset = self.file.seek(0, io.SEEK_END)
        self.file.write(pickle.dumps(requests))
        lengths = _interned(tuple(len(request.answer) for request in requests))
        return PreparedPrompt(key, lengths, sum(r.length for r in requests), self, offset)

    def merge(self, prompts: Sequence[PreparedPrompt]) -> PreparedPrompt:
        """One prompt with the answers of all these, each after its own context."""
        return self.add([request for prompt in prompts for request in prompt.requests()])
