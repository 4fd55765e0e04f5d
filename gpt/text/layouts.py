"""Attention masks as data. A *layout* turns a context into tokens, positions and an attention mask.

The mask is stored as one number for each token, its *reach*: token i sees token j if j <= reach[i].
Below, an x means that the row's token sees the column's. S is a shot, I the item's input, M a mask
token and A the answer. ">" is `sop` (start of piece), the token with which GLM opens an answer.

       causal       prefix       block        infill       gmask
       S S I I A    S S I I A    S S I I A    I M I > A    I I M > A
       x . . . .    x x x x .    x x . . .    x x x . .    x x x . .
       x x . . .    x x x x .    x x . . .    x x x . .    x x x . .
       x x x . .    x x x x .    x x x x .    x x x . .    x x x . .
       x x x x .    x x x x .    x x x x .    x x x x .    x x x x .
       x x x x x    x x x x x    x x x x x    x x x x x    x x x x x

       0 1 2 3 4    0 1 2 3 4    0 1 2 3 4    0 1 2 1 1    0 1 2 2 2    position
       0 0 0 0 0    0 0 0 0 0    0 0 0 0 0    0 0 0 1 2    0 0 0 1 2    block position

Only models with GLM's 2-D positions read the block position. In other models, positions under
`gmask` keep counting up through the answer.

To add a layout, add a `Layout` to `LAYOUTS`. Its `visibility` says which tokens see each other, and
`arrange` is the one place where that becomes a mask.
"""

import array
import dataclasses
import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpt.config import ModelConfig
from gpt.errors import ModelError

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

    def digest(self) -> str:
        facts = repr((self.blocks, self.pieces, self.counting)).encode()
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

    def __len__(self) -> int:
        return len(self.tokens)

    def key(self) -> bytes:
        """A sort key that puts sequences with a common prefix next to each other."""
        return np.column_stack([self.tokens, self.positions, self.reach]).astype("<i4").tobytes()


class MaskToken(NamedTuple):
    """The token that marks a blank: how it is written, and the config field that holds its id."""

    spelling: str
    field: str


@dataclass(frozen=True)
class Layout:
    """An attention mask, together with the special tokens and the positions that go with it."""

    name: str
    """What `--attention`, configs and stored results call it."""
    framing: Callable[[ModelConfig, Tokens], Context]
    """Adds the layout's special tokens to the tokens of a text."""
    visibility: Callable[[int, int], tuple[int, ...]]
    """Maps the context's length and the end of its shots to `Context.blocks`."""
    shares_shots: bool = False
    """Whether no shot token sees the item, so that the shots are computed once for all items."""
    mask_token: MaskToken | None = None
    shows_text_after_blank: bool = False

    def __str__(self) -> str:
        return self.name

    @property
    def is_causal(self) -> bool:
        return self.visibility is _left_to_right

    @property
    def has_blank(self) -> bool:
        """Whether the answer fills a blank, as in GLM, and does not just continue the text."""
        return self.mask_token is not None

    def can_run(self, config: ModelConfig) -> bool:
        """Whether the model has the special tokens that this layout needs."""
        if self.mask_token is None:
            return True
        return getattr(config, self.mask_token.field) is not None and config.sop_token is not None

    def check(self, config: ModelConfig) -> None:
        """Raises a `ModelError` with the remedy if the model cannot run this layout."""
        if self.mask_token is None or self.can_run(config):
            return
        remedy = f"Teach it one with `tare adapt --attention {self}`, or choose another layout"
        if config.is_trained_for(self.name):
            remedy = "Convert it with --tokenizer, which gives the token's id"
        raise ModelError(
            f"{self} attention needs a {self.mask_token.spelling} token, which this model lacks. "
            f"{remedy}."
        )

    def frame(self, config: ModelConfig, text: Tokens, shots_end: int = 0) -> Context:
        """Returns the context for `text`, whose first `shots_end` tokens are the shots.

        Special tokens that `text` already has are not added again. Its first mask token, if it has
        one, is the blank.
        """
        self.check(config)
        start = () if config.start_token is None else (config.start_token,)
        if start and text[:1] == start:
            text, shots_end = text[1:], max(shots_end - 1, 0)
        if self == CAUSAL and config.unidirectional and GMASK.can_run(config):
            # GLM reads left to right by writing the whole text into a [gMASK] blank.
            return GMASK.frame(config, ()).extended(text)
        if shots_end:
            shots_end += len(start)
        context = self.framing(config, start + text)
        blocks = self.visibility(len(context.without_pieces().tokens), shots_end)
        return Context(context.tokens, blocks, context.pieces, context.counting)


def _left_to_right(length: int, shots_end: int) -> tuple[int, ...]:
    return ()


def _one_block(length: int, shots_end: int) -> tuple[int, ...]:
    return (length,)


def _shots_block_then_item_block(length: int, shots_end: int) -> tuple[int, ...]:
    return (shots_end, length) if 0 < shots_end < length else (length,)


def _plain_text(config: ModelConfig, tokens: Tokens) -> Context:
    if tokens:
        return Context(tokens)
    if config.end_token is None:
        raise ModelError("A context is empty, and this model has no token to start from.")
    return Context((config.end_token,))


def _text_around_blank(config: ModelConfig, tokens: Tokens) -> Context:
    assert config.mask_token is not None
    if config.mask_token not in tokens:
        tokens += (config.mask_token,)
    # GLM closes the text with its end token. GLM-130B, which has no 2-D positions, does not.
    if config.positions == "learned-2d" and config.end_token not in (None, tokens[-1]):
        tokens += config.end_tokens[:1]
    return open_blank(config, Context(tokens), tokens.index(config.mask_token))


def _text_before_blank(config: ModelConfig, tokens: Tokens) -> Context:
    assert config.gmask_token is not None
    if config.gmask_token not in tokens:
        tokens += (config.gmask_token,)
    if config.positions == "learned-2d":
        return open_blank(config, Context(tokens), tokens.index(config.gmask_token))
    return open_blank(config, Context(tokens, counting=True), len(tokens))


CAUSAL = Layout("causal", _plain_text, _left_to_right, shares_shots=True)
PREFIX = Layout("prefix", _plain_text, _one_block)
BLOCK = Layout("block", _plain_text, _shots_block_then_item_block, shares_shots=True)
INFILL = Layout(
    "infill",
    _text_around_blank,
    _one_block,
    mask_token=MaskToken("[MASK]", "mask_token"),
    shows_text_after_blank=True,
)
GMASK = Layout(
    "gmask", _text_before_blank, _one_block, mask_token=MaskToken("[gMASK]", "gmask_token")
)
LAYOUTS = {layout.name: layout for layout in (CAUSAL, PREFIX, BLOCK, INFILL, GMASK)}


def as_layout(attention: str | Layout) -> Layout:
    """Looks up a name in `LAYOUTS`, and returns a `Layout` unchanged."""
    if isinstance(attention, Layout):
        return attention
    if not isinstance(attention, str) or attention not in LAYOUTS:
        raise ModelError(f"Unknown attention {attention!r}; choose from {', '.join(LAYOUTS)}.")
    return LAYOUTS[attention]


def open_blank(config: ModelConfig, context: Context, position: int) -> Context:
    """Starts the answer to the blank at `position` with a `sop`. It sees the earlier answers."""
    assert config.sop_token is not None
    pieces = (*context.pieces, (len(context.tokens), position))
    return dataclasses.replace(context.extended([config.sop_token]), pieces=pieces)


def later_blanks(config: ModelConfig, context: Context) -> list[int]:
    """Returns the positions of all blanks but the first in an `infill` context."""
    text = context.without_pieces().tokens
    return [index for index, token in enumerate(text) if token == config.mask_token][1:]


def arrange(context: Context, answer_so_far: Sequence[int] = ()) -> Arranged:
    """Returns the sequence whose last token predicts what follows `answer_so_far`."""
    tokens = np.array([*context.tokens, *answer_so_far], np.int32)
    indices = np.arange(len(tokens), dtype=np.int32)
    positions = np.column_stack([indices, np.zeros_like(indices)])
    for start, position in context.pieces:
        offsets = indices[: len(tokens) - start]
        positions[start:, 0] = position + offsets if context.counting else position
        positions[start:, 1] = offsets + 1
    reach = indices.copy()
    for end in reversed(context.blocks):
        reach[:end] = end - 1
    return Arranged(tokens, positions, reach)
