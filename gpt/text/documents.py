"""Scores texts of any length: tokens as a stream, and the stream as windows."""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TypeVar

from gpt.config import ModelConfig
from gpt.errors import ModelError
from gpt.text.layouts import Layout, Tokens, as_layout
from gpt.text.requests import Request
from gpt.text.tokenizer import Tokenizer

DEFAULT_WINDOW = 2048
"""A model's own may be a hundred thousand tokens, whose keys and values would not fit."""

_PIECE = 1 << 14
_MARGIN = 256
_BATCH_TOKENS = 1 << 15
Owner = TypeVar("Owner")


def stream_tokens(tokenizer: Tokenizer, pieces: Iterable[str]) -> Iterator[int]:
    """The tokens of the joined `pieces`, made from some thousand characters at a time.

    Each stretch is encoded behind the end of the last one, whose tokens are then dropped, so that
    a tokenizer that marks the start of a text does so only once.
    """
    lead = text = ""
    for piece in pieces:
        text += piece
        while len(text) > _PIECE + _MARGIN:
            cut = _seam(tokenizer, text)
            yield from _following(tokenizer, lead, text[:cut])
            lead, text = text[cut - _MARGIN : cut], text[cut:]
    yield from _following(tokenizer, lead, text)


def _seam(tokenizer: Tokenizer, text: str) -> int:
    """A place that no token spans; if there is one, the end of a word."""
    places = range(_PIECE, _PIECE - _MARGIN, -1)
    for cut in sorted(places, key=lambda cut: text[cut] != " " or text[cut - 1].isspace()):
        before = tokenizer.encode(text[cut - _MARGIN : cut])
        if tokenizer.encode(text[cut - _MARGIN : cut + _MARGIN])[: len(before)] == before:
            return cut
    return _PIECE


def _following(tokenizer: Tokenizer, lead: str, text: str) -> Tokens:
    before, joined = tokenizer.encode(lead), tokenizer.encode(lead + text)
    return joined[len(before) :] if joined[: len(before)] == before else tokenizer.encode(text)


@dataclass(frozen=True)
class Windows:
    """Sequences of up to `size` tokens. The first scores all its text, each later one `stride`."""

    config: ModelConfig
    attention: str | Layout
    size: int
    stride: int
    start: Tokens = ()
    """The tokenizer's start token, which opens every window."""
    recounts: bool = False
    """Scores the overlap again, as GLM-130B's code does left to right."""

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
        return self.layout.has_blank or (self.layout.is_causal and self.config.unidirectional)

    @property
    def most_stride(self) -> int:
        return min(self._room, self.size)

    @property
    def _room(self) -> int:
        """The text that one window spans: its last token is predicted but not fed."""
        some_word = (-1,)
        framed = self.layout.frame(self.config, self.start + some_word)
        return self.size + 1 - (len(framed.tokens) - 1)

    def requests(self, tokens: Iterable[int]) -> Iterator[Request]:
        """A short last run gets as much context as fits; under GLM's layouts, the usual amount."""
        stream, room, count = iter(tokens), self._room, self.most_stride
        past: Tokens = ()
        while run := tuple(itertools.islice(stream, count)):
            kept = room - (self.stride if self.is_glm else len(run))
            prompt = past[max(len(past) - kept, 0) :]
            past, count = prompt + run, self.stride
            prompt, run = ((), past) if self.recounts else (prompt, run)
            yield Request(self.layout.frame(self.config, self.start + prompt), run)


def usual_windows(
    config: ModelConfig,
    attention: str | Layout,
    start: Tokens = (),
    size: int | None = None,
    stride: int | None = None,
    usual_stride: int | None = None,
) -> Windows:
    """By default causal windows do not overlap, and others move by `usual_stride` or by half."""
    windows = Windows(config, attention, size or min(config.window, DEFAULT_WINDOW), 1, start)
    most = windows.most_stride
    if windows.layout.is_causal and not windows.is_glm:
        usual_stride = most
    elif usual_stride is None or usual_stride >= most:
        usual_stride = (most + 1) // 2
    return dataclasses.replace(windows, stride=stride or usual_stride)


def batches(
    windows: Iterable[tuple[Owner, Request]], lanes: int = 1
) -> Iterator[tuple[list[Owner], list[Request]]]:
    """As many windows at a time as keep the engine busy, each with its document."""
    owners, requests, size = [], [], 0
    for owner, request in windows:
        owners.append(owner)
        requests.append(request)
        size += request.length
        if size >= _BATCH_TOKENS * lanes:
            yield owners, requests
            owners, requests, size = [], [], 0
    yield owners, requests
