"""What a mask function or a hook knows of a token: its index, shot and part of the prompt."""

from typing import Any, NamedTuple

import numpy as np

INPUT, LABEL, ANSWER, ITEM, OPENING = 1, 2, 4, 8, 16
"""The bits of `Span.flags`. The tokens of GLM's `OPENING` see each other under every mask."""
BEFORE_SHOTS = -1
PADDING = -1
"""Fills the rows of a role table that belong to no token."""


class Span(NamedTuple):
    """Consecutive tokens, or in a `Prompt` characters, that have the same role."""

    length: int
    shot: int
    flags: int = 0


Spans = tuple[Span, ...]
"""A text's spans in order. The last is the item's, even if it is empty."""


class TokenRoles(NamedTuple):
    """The `query` or `key` of a mask function or a hook. An attribute has a value per token.

    Attributes:
        index: The token's place in its sequence, from 0.
        shot: 0 to k - 1 in the k shots, k in the item and its answer, and -1 before the shots.
        is_input: Whether it is in a field's text.
        is_label: Whether it is in a shot's answer.
        is_answer: Whether it is in the answer that is being scored or generated.
        is_item: Whether it is in the item or its answer.
    """

    index: np.ndarray  # type: ignore[assignment]
    shot: np.ndarray
    is_input: np.ndarray
    is_label: np.ndarray
    is_answer: np.ndarray
    is_item: np.ndarray

    @classmethod
    def of(cls, roles: Any) -> "TokenRoles":
        """Unpacks the last axis of a result of `role_table`, which may be a JAX array."""
        wide = roles.astype(np.int64) if isinstance(roles, np.ndarray) else roles
        index, shot, flags = (wide[..., column] for column in range(3))
        return cls(index, shot, *(flags & bit != 0 for bit in (INPUT, LABEL, ANSWER, ITEM)))


def role_table(spans: Spans, answer_tokens: int = 0) -> np.ndarray:
    """Returns each token's index, shot and flags [t, 3], for a context followed by an answer."""
    table = np.array([*spans, Span(answer_tokens, spans[-1].shot, ANSWER | ITEM)], np.int32)
    by_token = np.repeat(table, table[:, 0], axis=0)
    by_token[:, 0] = np.arange(len(by_token))
    return by_token


def parallel_positions(roles: np.ndarray) -> np.ndarray:
    """Starts every shot at the same position, and the item after the longest shot."""
    token = TokenRoles.of(roles)
    in_shots = (token.shot != BEFORE_SHOTS) & ~token.is_item
    first_of_shot = np.searchsorted(token.shot, token.shot)
    offsets = token.index - first_of_shot
    opening, longest = np.sum(token.shot == BEFORE_SHOTS), offsets[in_shots].max(initial=-1) + 1
    return (offsets + opening * in_shots + (opening + longest) * token.is_item).astype(np.int32)
