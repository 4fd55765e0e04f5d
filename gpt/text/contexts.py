"""A context, and the sequence that the decoder computes for it: tokens, positions and masks.

A mask is stored in two parts. Each token has a *reach*: token i may see token j if j <= reach[i].
That decides which tokens must be computed together. A `MaskRule` may then hide any of those keys.
"""

import array
import dataclasses
import functools
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gpt.config import ModelConfig
from gpt.text.masks import MaskRule
from gpt.text.roles import Spans, parallel_positions, role_table

Tokens = tuple[int, ...]


@dataclass(frozen=True)
class Context:
    """Everything before an answer, including special tokens. `Layout.frame` makes one."""

    tokens: Tokens
    blocks: tuple[int, ...] = ()
    """Where each bidirectional block ends. The first starts at token 0; later tokens are causal."""
    pieces: tuple[tuple[int, int], ...] = ()
    """For each answer to a blank (a *piece* in GLM), the index and the position of its `sop`."""
    counting: bool = False
    """Whether positions count up within a piece. Otherwise all share the position of its `sop`."""
    spans: Spans = ()
    """The tokens' roles, if the layout reads them."""
    rule: MaskRule | None = None
    has_parallel_shots: bool = False

    def digest(self, answer_tokens: int = 0) -> str:
        """Covers all that decides the scores of answers of up to this many tokens."""
        facts = repr((self.blocks, self.pieces, self.counting)).encode()
        if self.rule:
            facts += self.rule.digest(role_table(self.spans, answer_tokens))
            facts += bytes([self.has_parallel_shots])
        return hashlib.sha256(facts + array.array("i", self.tokens).tobytes()).hexdigest()

    def extended(self, tokens: Sequence[int]) -> "Context":
        """Appends `tokens`, which attend causally, as the start of an answer does."""
        return dataclasses.replace(self, tokens=(*self.tokens, *tokens))

    def without_pieces(self) -> "Context":
        if not self.pieces:
            return self
        return dataclasses.replace(self, tokens=self.tokens[: self.pieces[0][0]], pieces=())


@dataclass(frozen=True)
class Arranged:
    """One sequence as the decoder sees it: tokens [t], positions [t, 2] and reach [t]."""

    tokens: np.ndarray
    positions: np.ndarray
    reach: np.ndarray
    roles: np.ndarray
    """The role table [t, 3] that `rule` reads. Without a rule it has no columns."""
    rule: MaskRule | None

    def __len__(self) -> int:
        return len(self.tokens)

    @functools.cached_property
    def table(self) -> np.ndarray:
        """A row for each token, with all that decides its keys and values."""
        return np.column_stack([self.tokens, self.positions, self.reach, self.roles])

    def key(self) -> bytes:
        """A sort key that puts sequences with a common prefix next to each other."""
        return self.table.astype("<i4").tobytes()

    def masks(self, queries: slice = slice(None)) -> np.ndarray:
        """Returns the attention masks [layers or 1, heads or 1, queries, t]."""
        in_reach = np.arange(len(self)) <= self.reach[None, None, queries, None]
        return in_reach & self.rule(self.roles[queries], self.roles) if self.rule else in_reach


def arrange(context: Context, answer_so_far: Sequence[int] = ()) -> Arranged:
    """Returns the sequence whose last token predicts what follows `answer_so_far`."""
    tokens = np.array([*context.tokens, *answer_so_far], np.int32)
    indices = np.arange(len(tokens), dtype=np.int32)
    roles = np.zeros((len(tokens), 0), np.int32)
    if context.rule:
        roles = role_table(context.spans, len(answer_so_far))
    steps = parallel_positions(roles) if context.has_parallel_shots else indices
    if context.rule and context.rule.position:
        steps = context.rule.positions(roles)
    positions = np.column_stack([steps, np.zeros_like(steps)])
    for start, position in context.pieces:
        offsets = steps[start:] - steps[start]
        positions[start:, 0] = steps[position] + (offsets if context.counting else 0)
        positions[start:, 1] = offsets + 1
    if context.rule:
        context.rule.check_positions(positions)
    reach = indices.copy()
    for end in reversed(context.blocks):
        reach[:end] = end - 1
    return Arranged(tokens, positions.astype(np.int32), reach, roles, context.rule)


def shared_length(first: Arranged, second: Arranged) -> int:
    """Counts the leading tokens that have the same keys and values in both sequences."""
    size = min(len(first), len(second))
    differs = (first.table[:size] != second.table[:size]).any(1)
    common = int(differs.argmax()) if differs.any() else size
    # A token that attends to later tokens is shared only if all of those are shared too.
    return int(np.searchsorted(first.reach[:common], common))


def open_blank(config: ModelConfig, context: Context, position: int) -> Context:
    """Starts the answer to the blank at `position` with a `sop`. It sees the earlier answers."""
    assert config.sop_token is not None
    pieces = (*context.pieces, (len(context.tokens), position))
    return dataclasses.replace(context.extended([config.sop_token]), pieces=pieces)


def later_blanks(config: ModelConfig, context: Context) -> list[int]:
    """Returns the positions of all blanks but the first in an `infill` context."""
    text = context.without_pieces().tokens
    return [index for index, token in enumerate(text) if token == config.mask_token][1:]
