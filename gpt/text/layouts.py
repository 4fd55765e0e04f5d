"""Attention variants as data: a layout turns (context, answer) into tokens, positions and a mask.

The mask is one number a token, its *reach*: token i sees token j if j <= reach[i]. With shots (S),
an input (I), a mask token (M), GLM's `sop` (>) and an answer (A), rows seeing columns:

       causal       prefix       block        infill       gmask
       S S I I A    S S I I A    S S I I A    I M I > A    I I M > A
       x . . . .    x x x x .    x x . . .    x x x . .    x x x . .
       x x . . .    x x x x .    x x . . .    x x x . .    x x x . .
       x x x . .    x x x x .    x x x x .    x x x . .    x x x . .
       x x x x .    x x x x .    x x x x .    x x x x .    x x x x .
       x x x x x    x x x x x    x x x x x    x x x x x    x x x x x

       0 1 2 3 4    0 1 2 3 4    0 1 2 3 4    0 1 2 1 1    0 1 2 2 2    position
       0 0 0 0 0    0 0 0 0 0    0 0 0 0 0    0 0 0 1 2    0 0 0 1 2    block position

Only 2-D models read block positions. For the others, positions under `gmask` count straight on.
"""

import array
import dataclasses
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gpt.config import LAYOUTS, ModelConfig
from gpt.errors import ModelError

BLANK_LAYOUTS = ("infill", "gmask")
Tokens = tuple[int, ...]


@dataclass(frozen=True)
class Context:
    """All that stands before an answer, special tokens included. `frame` makes one."""

    tokens: Tokens
    blocks: tuple[int, ...] = ()
    """The ends of the runs of tokens that see each other both ways, from the first token on."""
    pieces: tuple[tuple[int, int], ...] = ()
    """For each answer to a blank, the index of its `sop` and that token's position."""
    counting: bool = False
    """Positions count on within a piece, and do not stay at that of its `sop`."""

    def digest(self) -> str:
        facts = repr((self.blocks, self.pieces, self.counting)).encode()
        return hashlib.sha256(facts + array.array("i", self.tokens).tobytes()).hexdigest()

    def extended(self, tokens: Sequence[int]) -> "Context":
        """With the start of the answer, which sees only what is before it."""
        return dataclasses.replace(self, tokens=(*self.tokens, *tokens))

    def without_pieces(self) -> "Context":
        return dataclasses.replace(self, tokens=self.tokens[: self.pieces[0][0]], pieces=())


@dataclass(frozen=True)
class Arranged:
    """One sequence as the decoder sees it: tokens [t], positions [t, 2] and reach [t]."""

    tokens: np.ndarray
    positions: np.ndarray
    reach: np.ndarray

    def __len__(self) -> int:
        return len(self.tokens)

    def key(self) -> bytes:
        """Equal for equal sequences, and a prefix of the key of every extension."""
        return np.column_stack([self.tokens, self.positions, self.reach]).astype("<i4").tobytes()


def check_name(attention: str) -> None:
    if attention not in LAYOUTS:
        raise ModelError(f"Unknown attention {attention!r}; choose from {', '.join(LAYOUTS)}.")


def blank_token(config: ModelConfig, attention: str) -> int | None:
    return {"infill": config.mask_token, "gmask": config.gmask_token}.get(attention)


def can_run(config: ModelConfig, attention: str) -> bool:
    needed = (blank_token(config, attention), config.sop_token)
    return attention not in BLANK_LAYOUTS or None not in needed


def check_layout(config: ModelConfig, attention: str) -> None:
    check_name(attention)
    if not can_run(config, attention):
        token = "[MASK]" if attention == "infill" else "[gMASK]"
        remedy = f"Teach it one with `tare adapt --attention {attention}`, or choose another layout"
        if config.is_trained_for(attention):
            remedy = "Convert it with --tokenizer, which tells its id"
        raise ModelError(
            f"{attention} attention needs a {token} token, which this model lacks. {remedy}."
        )


def frame(config: ModelConfig, attention: str, text: Tokens, shots_end: int = 0) -> Context:
    """The context for `text`, whose first `shots_end` tokens are shots.

    Special tokens that `text` already has are not added again; its first mask is the blank.
    """
    check_layout(config, attention)
    start = () if config.start_token is None else (config.start_token,)
    if start and text[:1] == start:
        text, shots_end = text[1:], max(shots_end - 1, 0)
    if attention == "causal" and config.unidirectional and can_run(config, "gmask"):
        return frame(config, "gmask", ()).extended(text)
    tokens = start + text
    if attention in BLANK_LAYOUTS:
        return _around_blank(config, attention, tokens)
    if not tokens:
        if config.end_token is None:
            raise ModelError("A context is empty, and this model has no token to start from.")
        tokens = (config.end_token,)
    if attention == "causal":
        return Context(tokens)
    first = (len(start) + shots_end,) if attention == "block" and 0 < shots_end < len(text) else ()
    return Context(tokens, (*first, len(tokens)))


def open_blank(config: ModelConfig, context: Context, position: int) -> Context:
    """With a `sop` at `position`, that of its blank. The new piece sees the earlier ones."""
    assert config.sop_token is not None
    pieces = (*context.pieces, (len(context.tokens), position))
    return dataclasses.replace(context.extended([config.sop_token]), pieces=pieces)


def later_blanks(config: ModelConfig, context: Context) -> list[int]:
    """The positions of an `infill` context's blanks, after the first."""
    text = context.tokens[: context.blocks[0]]
    return [place for place, token in enumerate(text) if token == config.mask_token][1:]


def arrange(context: Context, answer_so_far: Sequence[int] = ()) -> Arranged:
    """The sequence whose last token predicts what follows `answer_so_far`."""
    tokens = np.array([*context.tokens, *answer_so_far], np.int32)
    counts = np.arange(len(tokens), dtype=np.int32)
    positions = np.column_stack([counts, np.zeros_like(counts)])
    for start, position in context.pieces:
        within = counts[: len(tokens) - start]
        positions[start:, 0] = position + within * context.counting
        positions[start:, 1] = within + 1
    reach = counts.copy()
    for end in reversed(context.blocks):
        reach[:end] = end - 1
    return Arranged(tokens, positions, reach)


def _around_blank(config: ModelConfig, attention: str, tokens: Tokens) -> Context:
    """GLM closes the text with its end token, except after [gMASK]; GLM-130B never does."""
    mask, is_2d = blank_token(config, attention), config.positions == "learned-2d"
    assert mask is not None
    if mask not in tokens:
        tokens += (mask,)
    if is_2d and attention == "infill" and config.end_token not in (None, tokens[-1]):
        tokens += config.end_tokens[:1]
    counting = attention == "gmask" and not is_2d
    part_a = Context(tokens, (len(tokens),), counting=counting)
    return open_blank(config, part_a, len(tokens) if counting else tokens.index(mask))
