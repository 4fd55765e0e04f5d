"""Cuts documents of any length into sliding windows, to measure perplexity."""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TypeVar

from gpt.config import ModelConfig
from gpt.errors import ModelError
from gpt.text.contexts import Tokens
from gpt.text.layouts import Layout, LayoutLike, as_layout
from gpt.text.requests import Request
from gpt.text.tokenizer import Tokenizer

DEFAULT_WINDOW = 2048
"""A model's full window may be 100,000 tokens, whose keys and values would not fit in memory."""

_PIECE = 1 << 14
_MARGIN = 256
_BATCH_TOKENS = 1 << 15
Document = TypeVar("Document")


def stream_tokens(tokenizer: Tokenizer, pieces: Iterable[str]) -> Iterator[int]:
    """Tokenises the concatenation of `pieces`, some thousand characters at a time.

    Each chunk is encoded after the end of the previous one, whose tokens are then dropped. A
    tokenizer that marks the start of a text therefore does so only once.
    """
    previous = text = ""
    for piece in pieces:
        text += piece
        while len(text) > _PIECE + _MARGIN:
            cut = _safe_cut(tokenizer, text)
            yield from _encode_after(tokenizer, previous, text[:cut])
            previous, text = text[cut - _MARGIN : cut], text[cut:]
    yield from _encode_after(tokenizer, previous, text)


def _safe_cut(tokenizer: Tokenizer, text: str) -> int:
    """Finds an index at which no token would be cut in two, preferably the end of a word."""
    candidates = range(_PIECE, _PIECE - _MARGIN, -1)
    for cut in sorted(candidates, key=lambda cut: text[cut] != " " or text[cut - 1].isspace()):
        before = tokenizer.encode(text[cut - _MARGIN : cut])
        if tokenizer.encode(text[cut - _MARGIN : cut + _MARGIN])[: len(before)] == before:
            return cut
    return _PIECE


def _encode_after(tokenizer: Tokenizer, previous: str, text: str) -> Tokens:
    before, joined = tokenizer.encode(previous), tokenizer.encode(previous + text)
    return joined[len(before) :] if joined[: len(before)] == before else tokenizer.encode(text)


@dataclass(frozen=True)
class Windows:
    """Windows of up to `size` tokens. The first scores all its tokens, others the last `stride`."""

    config: ModelConfig
    attention: LayoutLike
    size: int
    stride: int
    start: Tokens = ()
    """The tokenizer's start token, which opens every window."""
    recounts: bool = False
    """Whether overlapping tokens are scored again, as GLM-130B's left-to-right code does."""

    def __post_init__(self) -> None:
        if self.size > self.config.window or self.most_stride < 1:
            raise ModelError(
                f"A window of {self.size} tokens does not suit this model. Give --window a number "
                f"from {self.size + 1 - self.most_stride} to {self.config.window}."
            )
        if self.stride > self.most_stride:
            raise ModelError(
                f"A stride of {self.stride} would skip tokens, since a window of {self.size} "
                f"scores at most {self.most_stride}. Lower --stride."
            )

    @property
    def layout(self) -> Layout:
        return as_layout(self.attention)

    @property
    def is_glm(self) -> bool:
        """Whether the scored text fills a blank, so that GLM's rules for windows apply."""
        return self.layout.has_blank or (not self.layout.has_blocks and self.config.unidirectional)

    @property
    def most_stride(self) -> int:
        return min(self._span, self.size)

    @property
    def _span(self) -> int:
        """How many tokens of text a window covers. The last one is predicted but not fed."""
        some_word = (-1,)
        framed = self.layout.frame(self.config, self.start + some_word)
        return self.size + 1 - (len(framed.tokens) - 1)

    def requests(self, tokens: Iterable[int]) -> Iterator[Request]:
        """Yields the windows. A short last one gets extra context, except under GLM's rules."""
        stream, span, count = iter(tokens), self._span, self.most_stride
        past: Tokens = ()
        while scored := tuple(itertools.islice(stream, count)):
            kept = span - (self.stride if self.is_glm else len(scored))
            prompt = past[max(len(past) - kept, 0) :]
            past, count = prompt + scored, self.stride
            if self.recounts:
                prompt, scored = (), past
            yield Request(self.layout.frame(self.config, self.start + prompt), scored)


def usual_windows(
    config: ModelConfig,
    attention: LayoutLike,
    start: Tokens = (),
    size: int | None = None,
    stride: int | None = None,
    usual_stride: int | None = None,
) -> Windows:
    """By default, left-to-right windows do not overlap. Others move by `usual_stride` or half."""
    windows = Windows(config, attention, size or min(config.window, DEFAULT_WINDOW), 1, start)
    most = windows.most_stride
    if not windows.is_glm and not windows.layout.looks_ahead(config):
        usual_stride = most
    elif usual_stride is None or usual_stride >= most:
        usual_stride = (most + 1) // 2
    return dataclasses.replace(windows, stride=stride or usual_stride)


def batches(
    windows: Iterable[tuple[Document, Request]], data_shards: int = 1
) -> Iterator[tuple[list[Document], list[Request]]]:
    """Groups (document, window) pairs into batches that are large enough to keep devices busy."""
    documents, requests, size = [], [], 0
    for document, request in windows:
        documents.append(document)
        requests.append(request)
        size += request.length
        if size >= _BATCH_TOKENS * data_shards:
            yield documents, requests
            documents, requests, size = [], [], 0
    yield documents, requests
