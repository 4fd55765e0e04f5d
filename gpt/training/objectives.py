"""Turns a row of text into a training sample, through the same layouts that scoring uses.

causal   every token is a target
prefix   the row is cut at random, and the tokens after the cut are targets; so too prefix-sink
block    as prefix, with a second random cut that marks the end of the shots
infill   GLM's short spans are blanked and answered in random order, each closed by `eop`
gmask    as prefix, with at least a fifth of the row as targets, as in GLM

For a mask function, which includes parallel and windows, and for hooks, the row is cut at random
into up to four shots, an item and an answer. If no token then sees a later one, all are targets.

A model with gates also predicts the tokens before the cut, left to right, in a second sample.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gpt.config import ModelConfig
from gpt.text import roles
from gpt.text.contexts import Arranged, Tokens, arrange, later_blanks, open_blank
from gpt.text.layouts import BLOCK, CAUSAL, INFILL, Layout
from gpt.training.recipe import HELD_OUT_TARGETS

_MASKED_SHARE = 0.15
_MEAN_SPAN = 3
_LONGEST_SPAN = 39
_LEAST_SUFFIX = 0.2
_MOST_SHOTS = 4
_SPECIAL_TOKENS = 4  # at most: a start token, [gMASK] or an end token, sop, [MASK]

Span = tuple[int, int]


class Sample(NamedTuple):
    """The last `len(targets)` tokens of `sequence` predict `targets`."""

    sequence: Arranged
    targets: Tokens


class Batch(NamedTuple):
    """Padded samples: tokens [b, t], positions [b, t, 2], reach [b, t], and three arrays [b, r]."""

    tokens: np.ndarray
    positions: np.ndarray
    reach: np.ndarray
    reads: np.ndarray
    targets: np.ndarray
    weights: np.ndarray
    allowed: np.ndarray | None = None
    """What mask rules leave visible [b, layers or 1, heads or 1, t, t], if any sample has one."""
    roles: np.ndarray | None = None
    """The role tables [b, t, 3], if any sample has hooks."""
    variants: np.ndarray | None = None
    """Then also each row's index [b] into `variants`."""


def draw_sample(
    config: ModelConfig, layout: Layout, row: Tokens, random: np.random.Generator, start: Tokens
) -> Sample:
    """`start` is the tokenizer's start token, if it has one."""
    if layout.shows_text_after_blank:
        spans = draw_spans(len(row), random)
        shuffled = [spans[index] for index in random.permutation(len(spans))]
        shifted = [(first + len(start), end + len(start)) for first, end in shuffled]
        return fill_spans(config, start + row, shifted)
    if layout.is_causal:
        cuts = [1]
    elif layout == BLOCK or layout.functions:
        count = 2 if layout == BLOCK else int(random.integers(_MOST_SHOTS + 1)) + 1
        cuts = sorted(random.choice(np.arange(1, len(row)), count, replace=False).tolist())
    else:
        shortest = math.ceil(_LEAST_SUFFIX * len(row)) if layout.has_blank else 1
        cuts = [int(random.integers(1, len(row) - shortest + 1))]
    sequence, targets = _continuing(config, layout, start, row, cuts)
    looks_ahead = (sequence.reach > np.arange(len(sequence)))[1 - len(row) :].any()
    return Sample(sequence, row[1:] if layout.functions and not looks_ahead else targets)


def has_second_sample(config: ModelConfig, layout: Layout) -> bool:
    """Whether the tokens before the cut are predicted too.

    That gives a model exactly the targets of its causal control. With only those after the cut it
    would learn half as much, whatever its mask. Gates keep the causal function that this needs.
    """
    is_cut = not (layout.is_causal or layout.shows_text_after_blank)
    return config.gated_lookahead and is_cut


def draw_samples(
    config: ModelConfig, layout: Layout, row: Tokens, random: np.random.Generator, start: Tokens
) -> list[Sample]:
    sample = draw_sample(config, layout, row, random, start)
    before_cut = row[: -len(sample.targets)]
    if has_second_sample(config, layout) and len(before_cut) > 1:
        # As an answer, these tokens are causal, and a function still hides what it hides.
        return [
            sample,
            _continuing(config, layout if layout.functions else CAUSAL, start, before_cut, [1]),
        ]
    return [sample]


def held_out_sample(config: ModelConfig, layout: Layout, row: Tokens, start: Tokens) -> Sample:
    """Gives every layout the same targets after the same text, half of which counts as shots."""
    end = len(row) - HELD_OUT_TARGETS
    return _continuing(config, layout, start, row, [(end - len(start)) // 2, end])


def draw_spans(length: int, random: np.random.Generator) -> list[Span]:
    """Draws half-open spans of Poisson length that cover 15% of `length` and never touch."""
    sizes: list[int] = []
    while sum(sizes) < _masked(length) and len(sizes) < _most_spans(length):
        size = int(random.poisson(_MEAN_SPAN))
        if 1 <= size <= min(_LONGEST_SPAN, length // 2):
            sizes.append(size)
    sizes = random.permutation(sizes).tolist()
    gaps = np.sort(random.choice(length - sum(sizes) + 1, len(sizes), replace=False))
    ends = (gaps + np.cumsum(sizes)).tolist()
    return [(end - size, end) for end, size in zip(ends, sizes, strict=True)]


def fill_spans(config: ModelConfig, text: Tokens, spans: Sequence[Span]) -> Sample:
    """Replaces each span with a blank, and appends the answers in the order of `spans`."""
    assert config.mask_token is not None and config.eop_token is not None
    corrupted = list(text)
    for first, end in sorted(spans, reverse=True):
        corrupted[first:end] = [config.mask_token]
    framed = INFILL.frame(config, tuple(corrupted))
    positions = [framed.pieces[0][1], *later_blanks(config, framed)]
    blank_of = dict(zip(sorted(spans), positions, strict=True))
    context, targets = framed.without_pieces(), []
    for span in spans:
        answer = text[slice(*span)]
        context = open_blank(config, context, blank_of[span]).extended(answer)
        targets += [*answer, config.eop_token]
    return Sample(arrange(context), tuple(targets))


def padded_sizes(layout: Layout, length: int) -> tuple[int, int]:
    """Returns the most tokens and the most targets in a sample from `length` tokens of text."""
    if not layout.shows_text_after_blank:
        return length + _SPECIAL_TOKENS, length
    spans = _most_spans(length)
    most_masked = _masked(length) + min(_LONGEST_SPAN, length // 2)
    return length + 2 * spans + _SPECIAL_TOKENS, most_masked + spans


def collate(samples: Sequence[Sample], rows: int, width: int, reads: int) -> Batch:
    """Pads the samples into a batch. Padding has zero weight, and no real token attends to it."""
    batch = Batch(
        np.zeros((rows, width), np.int32),
        np.zeros((rows, width, 2), np.int32),
        np.zeros((rows, width), np.int32),
        np.zeros((rows, reads), np.int32),
        np.zeros((rows, reads), np.int32),
        np.zeros((rows, reads), np.float32),
    )
    for row, (sequence, targets) in enumerate(samples):
        size, count = len(sequence), len(targets)
        inputs = (sequence.tokens, sequence.positions, sequence.reach)
        wanted = (np.arange(size - count, size), np.array(targets), np.ones(count))
        for array, values in zip(batch[:6], (*inputs, *wanted), strict=True):
            array[row, : len(values)] = values
    batch = batch._replace(allowed=_allowed([sample.sequence for sample in samples], rows, width))
    if any((kinds := variants(samples)).values()):
        tables, numbers = np.full((rows, width, 3), roles.PADDING, np.int32), np.zeros(rows, "i4")
        for row, (sequence, _) in enumerate(samples):
            tables[row, : len(sequence), : sequence.roles.shape[1]] = sequence.roles
            numbers[row] = list(kinds).index(sequence.rule.hooks_digest if sequence.rule else "")
        batch = batch._replace(roles=tables, variants=numbers)
    return batch


def variants(samples: Sequence[Sample]) -> dict[str, Any]:
    """The samples' different hooks by their digest, with None for samples that have none."""
    rules = (sample.sequence.rule for sample in samples)
    found = {rule.hooks_digest if rule else "": rule and rule.hooks for rule in rules}
    return {digest: found[digest] for digest in sorted(found)}


def _allowed(sequences: Sequence[Arranged], rows: int, width: int) -> np.ndarray | None:
    if not any(sequence.rule and sequence.rule.function for sequence in sequences):
        return None
    masks = [sequence.masks() for sequence in sequences]
    layers_and_heads = np.broadcast_shapes(*(mask.shape[:2] for mask in masks))
    allowed = np.ones((rows, *layers_and_heads, width, width), bool)
    for row, mask in zip(allowed, masks, strict=False):
        row[..., : mask.shape[2], : mask.shape[3]] = mask
    return allowed


def _continuing(
    config: ModelConfig, layout: Layout, start: Tokens, row: Tokens, cuts: Sequence[int]
) -> Sample:
    """The last of `cuts` ends the item, and each earlier one a shot."""
    *shots, item = np.diff([0, *cuts]).tolist()
    spans = [roles.Span(len(start), roles.BEFORE_SHOTS)]
    spans += [roles.Span(length, number, roles.INPUT) for number, length in enumerate(shots)]
    spans += [roles.Span(item, len(shots), roles.INPUT | roles.ITEM)]
    text, answer = start + row[: cuts[-1]], row[cuts[-1] :]
    context = layout.frame(config, text, len(start) + sum(shots), tuple(spans))
    return Sample(arrange(context, answer[:-1]), answer)


def _masked(length: int) -> int:
    return int(_MASKED_SHARE * length)


def _most_spans(length: int) -> int:
    """A cap far above the usual number of spans, so that every batch has the same shape."""
    return _masked(length) // 2 + 2
