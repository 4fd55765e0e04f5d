"""Attention masks as data. A *layout* turns a context into tokens, positions and an attention mask.

Below, an x means that the row's token sees the column's. S and T are two shots, I is the item's
input, M a mask token and A the answer. GLM opens an answer with `sop` (start of piece), here ">".

    causal      prefix      prefix-sink  block       parallel    window:2+1  infill      gmask
    S S I I A   S S I I A   S S I I A    S S I I A   S T I I A   S S I I A   I M I > A   I I M > A
    x . . . .   x x x x .   x . . . .    x x . . .   x . . . .   x . . . .   x x x . .   x x x . .
    x x . . .   x x x x .   x x x x .    x x . . .   . x . . .   x x . . .   x x x . .   x x x . .
    x x x . .   x x x x .   x x x x .    x x x x .   x x x . .   x x x . .   x x x . .   x x x . .
    x x x x .   x x x x .   x x x x .    x x x x .   x x x x .   x . x x .   x x x x .   x x x x .
    x x x x x   x x x x x   x x x x x    x x x x x   x x x x x   x . . x x   x x x x x   x x x x x

    0 1 2 3 4   0 1 2 3 4   0 1 2 3 4    0 1 2 3 4   0 0 1 2 3   0 1 2 3 4   0 1 2 1 1   0 1 2 2 2
                                                                             0 0 0 1 2   0 0 0 1 2

The numbers are the positions. The second row is GLM's block position, which only models with 2-D
positions read. In other models, positions under `gmask` keep counting up through the answer.

To add a layout, add a `Layout` to `LAYOUTS`.
"""

import dataclasses
import functools
import re
from collections.abc import Callable, Iterable
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, NamedTuple

import numpy as np

from gpt.config import ModelConfig
from gpt.errors import ModelError
from gpt.text.contexts import Context, Tokens, open_blank
from gpt.text.masks import ENDLESS, Horizon, MaskFunction, MaskRule, PositionFunction
from gpt.text.roles import BEFORE_SHOTS, INPUT, ITEM, OPENING, Span, Spans, role_table
from gpt.text.user_code import read_from_file

_HOOKS = ("scores", "softmax", "output")
_WINDOW = re.compile(r"window:([1-9][0-9]{0,8})(?:\+([0-9]{1,9}))?")


class MaskToken(NamedTuple):
    """The token that marks a blank: how it is written, and the config field that holds its id."""

    spelling: str
    field: str


def _left_to_right(length: int, shots_end: int) -> tuple[int, ...]:
    return ()


def _plain_text(config: ModelConfig, tokens: Tokens) -> Context:
    if tokens:
        return Context(tokens)
    if config.end_token is None:
        raise ModelError("A context is empty, and this model has no token to start from.")
    return Context((config.end_token,))


@dataclass(frozen=True)
class Layout:
    """A named kind of attention, which works wherever a built-in layout's name does.

    Whatever is left out is as under `causal`. The further keyword fields describe the built-in
    layouts, and are not part of the public interface.

    Args:
        name: Its name in tables and run folders.
        visible: Maps `(query, key, layer, head)`, arrays that broadcast against one another, to
            true where the query sees the key. `docs/attention.md` lists the tokens' attributes.
        scores: A JAX function `(scores, query, key, layer, head)` that returns new scores. It
            comes after scaling and any soft cap, and before the mask.
        softmax: A JAX function `(scores, visible)` that returns the weights over the last axis.
        output: A JAX function `(values, token, layer, head)` that returns a head's new output.
        position: Maps `token` to each token's position, as integers.

    >>> def no_labels(query, key, layer, head):
    ...     return (key.index <= query.index) & ~key.is_label
    >>> print(Layout("labels hidden", no_labels))
    labels hidden
    """

    name: str
    visible: MaskFunction | None = field(default=None, hash=False)
    _: KW_ONLY
    scores: Callable[..., Any] | None = field(default=None, hash=False)
    softmax: Callable[..., Any] | None = field(default=None, hash=False)
    output: Callable[..., Any] | None = field(default=None, hash=False)
    position: PositionFunction | None = field(default=None, hash=False)
    framing: Callable[[ModelConfig, Tokens], Context] = _plain_text
    """Adds the layout's special tokens to the tokens of a text."""
    blocks: Callable[[int, int], tuple[int, ...]] = _left_to_right
    """Without `visible`, maps the context's length and the end of its shots to `Context.blocks`."""
    mask_token: MaskToken | None = None
    shows_text_after_blank: bool = False
    has_parallel_shots: bool = False
    is_built_in: bool = False
    is_ablation: bool = False
    """It probes weights that were trained without it, so that deserves no warning."""
    records_roles: bool = False
    """Makes contexts record their tokens' roles, even if no function reads them."""
    rule: MaskRule | None = field(default=None, compare=False)
    """Set by `for_model`."""

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name:
            raise ModelError(f"A layout's name must be a string, not {self.name!r:.60}.")
        for kind, given in self.functions.items():
            if not callable(given):
                raise ModelError(
                    f"The layout {self} needs a function as {kind}, not {given!r:.60}."
                )
        if not self.is_built_in and built_in(self.name):
            raise ModelError(f"A built-in layout is called {self}. Give yours another name.")

    def __str__(self) -> str:
        return self.name

    @property
    def functions(self) -> dict[str, Any]:
        """Its mask function and its hooks, by the names of their arguments."""
        given = ((kind, getattr(self, kind)) for kind in ("visible", *_HOOKS, "position"))
        return {kind: function for kind, function in given if function is not None}

    @property
    def is_causal(self) -> bool:
        return not self.functions and not self.has_blocks

    @property
    def has_blocks(self) -> bool:
        return self.blocks is not _left_to_right

    @property
    def reads_roles(self) -> bool:
        return bool(self.functions) or self.records_roles

    @property
    def has_blank(self) -> bool:
        """Whether the answer fills a blank, as in GLM, and does not just continue the text."""
        return self.mask_token is not None

    @property
    def behaviour(self) -> str | None:
        """A digest of what a user's function does. It is known after `for_model`."""
        return self.rule.behaviour if self.rule and not self.is_built_in else None

    @property
    def training_key(self) -> str:
        """What a model records that it was trained for: a built-in name, or a function's digest."""
        return self.behaviour or self.name

    def looks_ahead(self, config: ModelConfig) -> bool:
        """Whether a token of a sample prompt with two shots sees a later one."""
        if self.visible is None:
            return self.has_blocks
        spans = Span(8, 0, INPUT), Span(8, 1, INPUT), Span(8, 2, INPUT | ITEM)
        context = self.frame(config, (0,) * 24, 16, spans)
        return max(context.blocks, default=0) > len(context.tokens) - 24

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

    def for_model(self, config: ModelConfig) -> "Layout":
        """Checks the layout, and returns a copy that remembers its masks and its hooks."""
        self.check(config)
        if not self.functions or self.rule:
            return self
        hooks = {kind: self.functions[kind] for kind in _HOOKS if kind in self.functions}
        rule = MaskRule.of(self.visible, config, self.position, **hooks)
        return dataclasses.replace(self, rule=rule)

    def frame(
        self, config: ModelConfig, text: Tokens, shots_end: int = 0, spans: Spans = ()
    ) -> Context:
        """Returns the context for `text`, whose first `shots_end` tokens are the shots.

        Special tokens that `text` already has are not added again. Its first mask token, if it has
        one, is the blank. Without `spans`, a mask function takes all of `text` for the item.
        """
        self.check(config)
        start = () if config.start_token is None else (config.start_token,)
        rest = text[1:] if start and text[:1] == start else text
        added, opening = len(start + rest) - len(text), 0
        if not self.has_blocks and config.unidirectional and GMASK.can_run(config):
            # GLM reads left to right by writing the whole text into a [gMASK] blank.
            context = GMASK.frame(config, ()).extended(rest)
            added, opening = len(context.tokens) - len(text), context.blocks[0]
        else:
            context = self.framing(config, start + rest)
            shots_end = shots_end + added if shots_end + added > len(start) else 0
            blocks = self.blocks(len(context.without_pieces().tokens), shots_end)
            context = Context(context.tokens, blocks, context.pieces, context.counting)
        if not self.reads_roles:
            return context
        special = Span(opening, BEFORE_SHOTS, OPENING), Span(added - opening, BEFORE_SHOTS)
        spans = (*special, *(spans or [Span(0, 0, ITEM)]))
        rest_of_item = Span(
            len(context.tokens) - sum(s.length for s in spans), spans[-1].shot, ITEM
        )
        return self._with_roles(config, context, (*spans, rest_of_item))

    def _with_roles(self, config: ModelConfig, context: Context, spans: Spans) -> Context:
        rule, blocks = self.for_model(config).rule, context.blocks
        if rule and rule.function:
            # A block ends where no token so far sees a later one.
            reach = np.maximum.accumulate(rule.survey(role_table(spans)).last_seen)
            is_end = reach == np.arange(len(reach))
            last_open = max(np.flatnonzero(~is_end), default=-2)
            blocks = tuple((np.flatnonzero(is_end[: last_open + 2]) + 1).tolist())
        return dataclasses.replace(
            context,
            blocks=blocks,
            spans=spans,
            rule=rule,
            has_parallel_shots=self.has_parallel_shots,
        )


LayoutLike = str | Layout | MaskFunction


def _one_block(length: int, shots_end: int) -> tuple[int, ...]:
    return (length,)


def _shots_block_then_item_block(length: int, shots_end: int) -> tuple[int, ...]:
    return (shots_end, length) if 0 < shots_end < length else (length,)


def _first_token_then_one_block(length: int, shots_end: int) -> tuple[int, ...]:
    return (1, length)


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


_built_in = functools.partial(Layout, is_built_in=True)
CAUSAL = _built_in("causal")
PREFIX = _built_in("prefix", blocks=_one_block)
BLOCK = _built_in("block", blocks=_shots_block_then_item_block)
INFILL = _built_in(
    "infill",
    framing=_text_around_blank,
    blocks=_one_block,
    mask_token=MaskToken("[MASK]", "mask_token"),
    shows_text_after_blank=True,
)
GMASK = _built_in(
    "gmask",
    framing=_text_before_blank,
    blocks=_one_block,
    mask_token=MaskToken("[gMASK]", "gmask_token"),
)
PREFIX_SINK = _built_in("prefix-sink", blocks=_first_token_then_one_block)
_OWN_SHOT = Horizon(
    place=lambda key: np.where(key.shot == BEFORE_SHOTS, ENDLESS, key.shot),
    earliest=lambda query: np.where(query.is_item, -ENDLESS, query.shot),
)
PARALLEL = _built_in("parallel", visible=_OWN_SHOT, has_parallel_shots=True)
LAYOUTS = {
    layout.name: layout for layout in (CAUSAL, PREFIX, BLOCK, INFILL, GMASK, PREFIX_SINK, PARALLEL)
}


@functools.cache
def _window(size: int, sinks: int) -> Layout:
    in_window = Horizon(
        place=lambda key: np.where(key.index < sinks, ENDLESS, key.index),
        earliest=lambda query: query.index - size + 1,
    )
    return _built_in(f"window:{size}+{sinks}" if sinks else f"window:{size}", visible=in_window)


def built_in(name: str) -> Layout | None:
    """Looks up a name without running any file, so it is safe for names that a model stores."""
    window = _WINDOW.fullmatch(name)
    return _window(int(window[1]), int(window[2] or 0)) if window else LAYOUTS.get(name)


def default_layout(config: ModelConfig) -> Layout:
    """Returns the layout that a model was trained for, unless that is a user's function."""
    if layout := built_in(config.trained_attention):
        return layout
    raise ModelError(
        f"This model was trained with the mask function {config.trained_attention}, and a model's "
        "folder cannot run code. Give the function as --attention."
    )


def as_layouts(given: Iterable[LayoutLike]) -> list[Layout]:
    """Refuses two layouts with one name, since results are stored by name."""
    by_name: dict[str, Layout] = {}
    for layout in map(as_layout, given):
        if by_name.setdefault(layout.name, layout) != layout:
            raise ModelError(f"Two masks are called {layout}. Name them with gpt.Layout.")
    return list(by_name.values())


def as_layout(attention: LayoutLike) -> Layout:
    """Takes a built-in name, `FILE.py:NAME`, a mask function or a `Layout`.

    A user's layout is a new object each time, so that no masks are remembered from an earlier use.
    """
    if isinstance(attention, Layout):
        return attention if attention.is_built_in else dataclasses.replace(attention)
    if callable(attention):
        name = getattr(attention, "__name__", "function")
        return Layout(f"function {name}" if built_in(name) else name, attention)
    if isinstance(attention, str):
        if layout := built_in(attention):
            return layout
        path, _, name = (f"{attention}:" if attention.endswith(".py") else attention).rpartition(
            ":"
        )
        if path.endswith(".py"):
            found: Any = read_from_file(path, name, kinds=(Layout,))
            if isinstance(found, Layout) and not found.is_built_in:
                return dataclasses.replace(found, name=attention)
            if not callable(found):
                raise ModelError(f"The layout {attention} needs a function, not {found!r:.60}.")
            return Layout(attention, found)
    raise ModelError(
        f"Unknown attention {attention!r}; choose from {', '.join(LAYOUTS)}, window:W, "
        "window:W+S or FILE.py:FUNCTION."
    )
