"""The forms in which users give a context, and how each becomes tokens under a layout."""

import enum
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from gpt.config import ModelConfig
from gpt.errors import ModelError
from gpt.text.contexts import Context, Tokens
from gpt.text.layouts import INFILL, Layout, LayoutLike, as_layout
from gpt.text.requests import Request
from gpt.text.roles import BEFORE_SHOTS, INPUT, ITEM, LABEL, Span, Spans
from gpt.text.tokenizer import Tokenizer, common_length


class _Blank(enum.Enum):
    """The type of `gpt.BLANK`, which marks where the answer goes in a `Prompt`.

    No text can spell it. Only `infill` attention allows text after it.
    """

    BLANK = "___"

    def __repr__(self) -> str:
        return "gpt.BLANK"


BLANK = _Blank.BLANK
Text = str | Sequence[int]
Shot = Text | Sequence[str]
Part = Text | _Blank


class Input(str):
    """Marks a part of a `Prompt` as a field's text, which mask functions see as `is_input`."""


class Label(str):
    """Marks a part of a shot as its answer, which mask functions see as `is_label`."""


@dataclass(frozen=True, init=False)
class Prompt:
    """A context made of parts, for layouts that need to know where the shots or the blank are.

    Args:
        *parts: Strings, lists of token ids, or `gpt.BLANK`. They are joined without separators.
        shots: The few-shot examples, which precede the parts: a list with an entry for each, or
            else one text. An entry is a string, a list of token ids, or a list of strings, and
            includes the separator that follows it.
        instruction: What comes before the shots.

    >>> print(Prompt("Paris is in ", BLANK, ".", shots="Rome is in Italy. "))
    Rome is in Italy. Paris is in ___.
    >>> print(Prompt(Input("dull"), " is", shots=[[Input("fun"), " is", Label(" good"), ". "]]))
    fun is good. dull is
    """

    parts: tuple[str | Tokens | _Blank, ...]
    shots: str | Tokens
    """The instruction and all the shots, joined."""
    spans: Spans
    """The roles of all before the blank. Their lengths count characters, or else token ids."""
    adds_start_token: ClassVar[bool] = True
    ends_before_spaces: ClassVar[bool] = False
    """Whether its last spaces belong to the answer even if that is not known yet."""

    def __init__(
        self, *parts: Part, shots: Text | Sequence[Shot] = "", instruction: Text = ""
    ) -> None:
        kept = tuple(part if part is BLANK else _text_or_ids(part) for part in parts)
        by_shot = _parts_by_shot(shots)
        opening = [(_text_or_ids(instruction), BEFORE_SHOTS)]
        opening += [(part, number) for number, shot in enumerate(by_shot) for part in shot]
        spans = [Span(len(part), shot, _flags(part)) for part, shot in opening]
        for part in kept:
            if part is BLANK:
                break
            spans.append(Span(len(part), len(by_shot), _flags(part) & INPUT | ITEM))
        object.__setattr__(self, "parts", kept)
        object.__setattr__(self, "shots", _joined([part for part, _ in opening if part]))
        object.__setattr__(self, "spans", (*spans, Span(0, len(by_shot), ITEM)))

    def __str__(self) -> str:
        return "".join(p.value if p is BLANK else str(p) for p in (self.shots, *self.parts))


class HarnessPrompt(Prompt):
    """A prompt that is divided from its answers just as lm-evaluation-harness does it.

    All white space at its end goes to the answer, and it keeps the tokens that it has by itself.
    """


ContextLike = Text | Prompt


class Encoder:
    """Turns contexts and answers into the engine's requests. Token ids need no tokenizer."""

    def __init__(self, config: ModelConfig, tokenizer: Tokenizer | None) -> None:
        self._config, self._tokenizer = config, tokenizer
        self._without_start_token = replace(config, start_token=None)

    @property
    def tokenizer(self) -> Tokenizer:
        if self._tokenizer is None:
            raise ModelError(
                "This model has no tokenizer, so it takes only token ids. Put a tokenizer.json in "
                "its folder, or convert it with --tokenizer."
            )
        return self._tokenizer

    def context(self, context: ContextLike, attention: LayoutLike) -> Context:
        layout = as_layout(attention)
        last, finish = self._split_at_answer(context, layout)
        drops_spaces = isinstance(context, Prompt) and context.ends_before_spaces
        return finish(self._encode(last, before_blank=layout.has_blank or drops_spaces))

    def requests(
        self, context: ContextLike, answers: Sequence[Text], attention: LayoutLike
    ) -> list[Request]:
        given = [_text_or_ids(answer) for answer in answers]
        layout = as_layout(attention)
        last, finish = self._split_at_answer(context, layout)
        texts = [answer for answer in given if isinstance(answer, str) and answer]
        pairs: dict[str | Tokens, tuple[Tokens, Tokens]] = {}
        if isinstance(last, str) and isinstance(context, HarnessPrompt):
            pairs.update(zip(texts, self._split_as_the_harness(last, texts), strict=True))
        elif isinstance(last, str) and texts:
            pairs.update(zip(texts, self.tokenizer.split(last, texts), strict=True))
        if layout.has_blank or len(pairs) < len(set(given)):
            head = self._encode(last, before_blank=layout.has_blank)
            # If joint encoding would put a token across the blank, encode the answers on their own.
            merges = any(before != head for before, _ in pairs.values())
            if layout.has_blank and isinstance(last, str) and merges:
                spaces = last[len(last.rstrip(" ")) :]
                pairs = {text: (head, self.tokenizer.encode(spaces + text)) for text in texts}
            pairs.update((a, (head, self._encode(a))) for a in given if a not in pairs)
        if not all(tail for _, tail in pairs.values()):
            raise ModelError("An option is empty; each needs at least one token.")
        contexts = {head: finish(head) for head in dict(pairs.values())}
        return [Request(contexts[pairs[a][0]], self.checked(pairs[a][1])) for a in given]

    def checked(self, tokens: Tokens) -> Tokens:
        if tokens and not 0 <= min(tokens) <= max(tokens) < self._config.vocab_size:
            raise ModelError(
                f"Token ids must lie between 0 and {self._config.vocab_size - 1}. "
                "Check that the ids or the tokenizer belong to this model."
            )
        return tokens

    def _split_as_the_harness(self, text: str, answers: list[str]) -> list[tuple[Tokens, Tokens]]:
        stem = text.rstrip()
        pairs = self.tokenizer.split(stem, [text[len(stem) :] + answer for answer in answers])
        alone = self.tokenizer.encode_context(stem)
        return [(alone, (head + tail)[len(alone) :]) for head, tail in pairs]

    def _split_at_answer(
        self, context: ContextLike, layout: Layout
    ) -> tuple[str | Tokens, Callable[[Tokens], Context]]:
        """Returns the segment before the answer, and a function from its tokens to a context."""
        prompt = context if isinstance(context, Prompt) else Prompt(context)
        segments = _segments(prompt)
        blank = segments.index(BLANK) if BLANK in segments else len(segments)
        *lead, last = segments[:blank] or [()]
        assert last is not BLANK
        if segments[blank + 1 :] and not layout.shows_text_after_blank:
            raise ModelError(
                f"Under {layout} attention the blank must end the context. Use infill "
                "attention, or leave out what follows the blank."
            )
        config = self._config if prompt.adds_start_token else self._without_start_token
        is_text = isinstance([*lead, last][0], str)
        start = self.tokenizer.start if is_text and prompt.adds_start_token else ()
        before = start + self._encode_segments(lead)
        after = self._encode_segments(segments[blank:]) if layout.shows_text_after_blank else ()
        shot_tokens: Tokens = ()
        if prompt.shots and layout.has_blocks:
            trimmed = prompt.shots.rstrip() if isinstance(prompt.shots, str) else prompt.shots
            shot_tokens = start + self._encode(trimmed)

        def finish(head: Tokens) -> Context:
            tokens = self.checked(before + head + after)
            spans: Spans = ()
            if layout.reads_roles:
                encoded = [*((s, self._encode(s)) for s in lead if s is not BLANK), (last, head)]
                spans = (Span(len(start), BEFORE_SHOTS), *self._in_tokens(prompt.spans, encoded))
            return layout.frame(config, tokens, common_length(shot_tokens, tokens), spans)

        return last, finish

    def _in_tokens(self, spans: Spans, segments: Sequence[tuple[str | Tokens, Tokens]]) -> Spans:
        """Gives each token to the span in which its last character lies."""
        ends = np.cumsum([span.length for span in spans])
        counts = np.zeros(len(spans), int)
        for segment, tokens in segments:
            is_inside = (ends > 0) & (ends < len(segment))
            inside = ends[is_inside].tolist()
            if isinstance(segment, str):
                inside = list(self.tokenizer.counts_within(segment, tokens, inside))
            counts[is_inside] += np.array(inside, int)
            counts[ends >= len(segment)] += len(tokens)
            ends -= len(segment)
        lengths = np.diff(np.maximum.accumulate(counts), prepend=0).tolist()
        return tuple(span._replace(length=n) for span, n in zip(spans, lengths, strict=True))

    def _encode_segments(self, segments: Sequence[str | Tokens | _Blank]) -> Tokens:
        tokens: Tokens = ()
        for segment, following in itertools.zip_longest(segments, segments[1:]):
            if segment is BLANK:
                INFILL.check(self._config)
                assert self._config.mask_token is not None
                tokens += (self._config.mask_token,)
            else:
                tokens += self._encode(segment, before_blank=following is BLANK)
        return tokens

    def _encode(self, segment: str | Tokens, before_blank: bool = False) -> Tokens:
        """Spaces before a blank are dropped, since the answer begins with its own space."""
        if not isinstance(segment, str):
            return segment
        return self.tokenizer.encode_context(segment.rstrip(" ") if before_blank else segment)


def token_ids(tokens: ArrayLike) -> Tokens:
    try:
        array = np.asarray(tokens)
    except ValueError:
        array = np.asarray(None)
    if array.ndim != 1 or (array.size and array.dtype.kind not in "iu"):
        raise ModelError(f"Expected text or a flat list of token ids, not {tokens!r:.60}.")
    return tuple(array.tolist())


def _text_or_ids(part: Text) -> str | Tokens:
    return part if isinstance(part, str) else token_ids(part)


def _parts_by_shot(shots: Any) -> list[list[str | Tokens]]:
    def holds(kinds: Any, values: object) -> bool:
        return isinstance(values, list | tuple) and any(isinstance(v, kinds) for v in values)

    if not holds(str | list | tuple, shots):
        only = _text_or_ids(shots)
        return [[only]] if only else []
    return [list(map(_text_or_ids, shot if holds(str, shot) else [shot])) for shot in shots]


def _flags(part: str | Tokens) -> int:
    return INPUT * isinstance(part, Input) | LABEL * isinstance(part, Label)


def _joined(parts: Sequence[Any]) -> str | Tokens:
    if all(isinstance(part, str) for part in parts):
        return "".join(parts)
    if any(isinstance(part, str) for part in parts):
        raise ModelError("Give the instruction and the shots all as text, or all as token ids.")
    return tuple(itertools.chain(*parts))


def _segments(prompt: Prompt) -> list[str | Tokens | _Blank]:
    """Returns the shots and parts with adjacent strings joined, and later empty parts dropped."""
    parts = (prompt.shots, *prompt.parts) if prompt.shots else prompt.parts
    segments: list[str | Tokens | _Blank] = []
    for part in parts:
        if segments and isinstance(part, str) and isinstance(segments[-1], str):
            segments[-1] += part
        elif part or not segments:
            segments.append(part)
    return segments
