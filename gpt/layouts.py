"""Attention variants as data: a layout turns (context, answer) into tokens, positions and a mask.

The mask is one number a token, its *reach*: token i sees token j if j <= reach[i]. With two
tokens of shots (S), two of input (I) and one of the answer (A), rows seeing columns:

       causal       prefix       block
       S S I I A    S S I I A    S S I I A
    S  x . . . .    x x x x .    x x . . .
    S  x x . . .    x x x x .    x x . . .
    I  x x x . .    x x x x .    x x x x .
    I  x x x x .    x x x x .    x x x x .
    A  x x x x x    x x x x x    x x x x x
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gpt.errors import ModelError

LAYOUTS = ("causal", "prefix", "block")


@dataclass(frozen=True)
class Context:
    """The tokens before an answer, of which the first `shots_end` are the shots."""

    tokens: tuple[int, ...]
    shots_end: int = 0


@dataclass(frozen=True)
class Arranged:
    """One sequence as the decoder sees it; each array is [t]."""

    tokens: np.ndarray
    positions: np.ndarray
    reach: np.ndarray

    def __len__(self) -> int:
        return len(self.tokens)

    def key(self) -> bytes:
        """Equal for equal sequences, and a prefix of the key of every extension."""
        return np.column_stack([self.tokens, self.positions, self.reach]).astype("<i4").tobytes()


def check_layout(attention: str) -> None:
    if attention not in LAYOUTS:
        raise ModelError(f"Unknown attention {attention!r}; choose from {', '.join(LAYOUTS)}.")


def arrange(attention: str, context: Context, answer_so_far: Sequence[int] = ()) -> Arranged:
    """The sequence whose last token predicts what follows `answer_so_far`."""
    check_layout(attention)
    tokens = np.array([*context.tokens, *answer_so_far], np.int32)
    positions = np.arange(len(tokens), dtype=np.int32)
    reach = positions.copy()
    if attention != "causal":
        reach[: len(context.tokens)] = len(context.tokens) - 1
    if attention == "block":
        reach[: context.shots_end] = context.shots_end - 1
    return Arranged(tokens, positions, reach)
