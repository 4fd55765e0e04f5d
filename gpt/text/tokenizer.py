"""Tokenizers, and the rule that splits a joined context and answer into their tokens."""

import abc
import functools
import hashlib
import itertools
import json
import re
import secrets
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import sentencepiece
import tokenizers

from gpt.config import ModelConfig
from gpt.errors import ModelError
from gpt.text.contexts import Tokens

JSON_FILE = "tokenizer.json"
SENTENCEPIECE_FILE = "tokenizer.model"
SPECIAL = f"\ufdd0{secrets.token_hex(8)}"
"""Marks the spelling that follows it as a special token. It is random, so no user's text has it."""
_TAIL_CHARACTERS = 100
_ANCHOR_TOKENS = 4
# tokenizers 1.0 moved encoding to a compiled object, which takes its options in each call.
_COMPILES = hasattr(tokenizers.Tokenizer, "compile")
_POST_PROCESSOR = re.compile(rb'"post_processor"\s*:\s*\{')
_TRAINING_SETTINGS = re.compile(rb'"(truncation|padding)"\s*:\s*\{|"dropout"\s*:\s*0\.')


class Tokenizer(abc.ABC):
    """The interface of both kinds of tokenizer. Text that spells a special token stays text."""

    def __init__(self, name: str, content: bytes, origin: object) -> None:
        """`content` is parsed on first use, so a run whose scores are stored never parses it."""
        self.files = {name: content}
        self.digest = hashlib.sha256(content).hexdigest()
        self._content, self._origin = content, origin
        # Cached, because the same shots and contexts are encoded several times in a row.
        self.encode_context = functools.lru_cache(maxsize=8)(self.encode)
        self._encode_excerpt = functools.lru_cache(maxsize=8192)(self.encode)

    @functools.cached_property
    def start(self) -> Tokens:
        """The start token, if the model expects one before every text. GPT-2 does not."""
        return ()

    @property
    @abc.abstractmethod
    def size(self) -> int:
        """One more than the largest id."""

    @functools.cached_property
    def has_training_settings(self) -> bool:
        """Whether the file asks for truncation, padding or BPE dropout, which tare switches off."""
        return bool(_TRAINING_SETTINGS.search(self._content))

    def encode(self, text: str) -> Tokens:
        try:
            text.encode()
        except UnicodeEncodeError as error:
            excerpt = text[max(error.start - 20, 0) : error.end]
            raise ModelError(
                f"The text {excerpt!r} ends in half of a surrogate pair, which is not a character. "
                "Remove it, or decode the text with its own encoding."
            ) from None
        return self._token_ids(text)

    @abc.abstractmethod
    def _token_ids(self, text: str) -> Tokens: ...

    @abc.abstractmethod
    def decode(self, tokens: Sequence[int]) -> str:
        """Skips ids that stand for no text, such as a mask token's."""

    def token_id(self, piece: str, /) -> int | None:
        """The id of the one token that is spelt so, if the tokenizer can tell."""
        return None

    def split(self, context: str, answers: Sequence[str]) -> list[tuple[Tokens, Tokens]]:
        """For each answer, tokenises context + answer and returns (context tokens, answer tokens).

        Trailing spaces of the context go to the answer, and so does a token that spans the join.
        """
        stem = context.rstrip(" ")
        alone = self.encode_context(stem)
        tail = stem[-_TAIL_CHARACTERS:]
        tail_alone = self.encode(tail)
        anchored = len(tail_alone) > 2 * _ANCHOR_TOKENS and (
            tail_alone[-_ANCHOR_TOKENS:] == alone[-_ANCHOR_TOKENS:]
        )
        pairs = []
        for answer in answers:
            rest = context[len(stem) :] + answer
            # If the answer does not change the tail's tokens, the shots need no new encoding.
            joined = self.encode(tail + rest) if anchored else ()
            if len(joined) > len(tail_alone) and joined[: len(tail_alone)] == tail_alone:
                pairs.append((alone, joined[len(tail_alone) :]))
            else:
                joined = self.encode(stem + rest)
                cut = min(common_length(alone, joined), max(len(joined) - 1, 0))
                pairs.append((joined[:cut], joined[cut:]))
        return pairs

    def counts_within(self, text: str, tokens: Tokens, ends: Iterable[int]) -> Iterator[int]:
        """For each of the ascending `ends`, counts the `tokens` of `text` that end before it."""
        count = 0
        for alone, kept in self._openings(text, ends):
            count = min(count, kept)
            count += common_length(alone[count:], tokens[count : len(alone)])
            within = count
            if count < len(alone):
                # The opening's end is split differently when more follows, so compare the text.
                anchor = max(count - _ANCHOR_TOKENS, 0)
                ending = self.decode(alone[anchor:])
                while within < len(tokens) and ending.startswith(
                    self.decode(tokens[anchor : within + 1])
                ):
                    within += 1
            yield within

    def _openings(self, text: str, ends: Iterable[int]) -> Iterator[tuple[list[int], int]]:
        """Yields the tokens of each `text[:end]`, and how many it keeps from the one before.

        Only the last characters are encoded again, as long as they give the tokens known so far.
        """
        alone: list[int] = []
        for previous, end in itertools.pairwise([0, *ends]):
            start = max(previous - 2 * _TAIL_CHARACTERS, 0)
            tail, longer = (self._encode_excerpt(text[start:stop]) for stop in (previous, end))
            # The tail's last tokens may change, and those before them must agree in all three.
            kept, cut = len(alone) - _ANCHOR_TOKENS, len(tail) - _ANCHOR_TOKENS
            anchor = slice(cut - _ANCHOR_TOKENS, cut)
            is_anchored = cut >= _ANCHOR_TOKENS and tail[anchor] == longer[anchor]
            if is_anchored and tail[anchor.start :] == tuple(alone[-2 * _ANCHOR_TOKENS :]):
                alone[kept:] = longer[cut:]
            else:
                alone, kept = list(self.encode(text[:end]) if start else longer), 0
            yield alone, kept


class JsonTokenizer(Tokenizer):
    def __init__(self, content: bytes, origin: object) -> None:
        super().__init__(JSON_FILE, content, origin)
        self._markup_backend: Any = None
        self._markup_ids: dict[int, int] = {}

    @functools.cached_property
    def start(self) -> Tokens:
        bare, framed = self.encode("a"), self._encode(self._backend, "a", add_special_tokens=True)
        return framed[: framed.index(bare[0])] if bare else ()

    @functools.cached_property
    def size(self) -> int:
        return int(self._backend.get_vocab_size())

    @property
    def has_post_processor(self) -> bool:
        """Whether the file says which special tokens surround a text, even if it says none."""
        return bool(_POST_PROCESSOR.search(self._content))

    def _token_ids(self, text: str) -> Tokens:
        ids = self._encode(self._markup_backend or self._backend, text)
        return tuple(map(self._markup_ids.get, ids, ids) if self._markup_ids else ids)

    def enable_markup(self, template: str) -> dict[str, int]:
        """Makes `SPECIAL` and a special token's spelling encode as that token.

        A copy of the tokenizer gets each such pair as an added token. So the text around it is
        split exactly as it would be around the token itself.

        Returns:
            The special tokens' ids by spelling. Other added tokens count if `template` spells them,
            as Qwen3's does `<think>`.
        """
        size, content = self.size, self._parsed()
        markup = _markup(content, template)
        for number, token in enumerate(markup):
            marked = {"id": size + number, "content": SPECIAL + token["content"]}
            content["added_tokens"].append(
                token | marked | {"special": False, "single_word": False}
            )
            token["special"] = True
        if prefix := _prepended(content.get("normalizer")):
            # A normalised token's spelling gains the prefix too, and so matches only after spaces.
            undo = {"type": "Replace", "pattern": {"String": prefix + SPECIAL}, "content": SPECIAL}
            content["normalizer"] = {
                "type": "Sequence",
                "normalizers": [content["normalizer"], undo],
            }
        self._markup_backend = self._load(lambda: json.dumps(content))
        ids = {token["content"]: token["id"] for token in markup}
        self._markup_ids = {self._markup_backend.token_to_id(SPECIAL + s): ids[s] for s in ids}
        return ids

    def overlooks_markup(self, template: str) -> bool:
        """Whether the file by itself takes some special token for text when it follows a word."""
        content = self._parsed()
        has_prefix = _prepended(content.get("normalizer"))
        markup = _markup(content, template)
        return any(t.get("single_word") or (has_prefix and t.get("normalized")) for t in markup)

    def decode(self, tokens: Sequence[int]) -> str:
        known = [token for token in tokens if token < self.size]
        return str(self._backend.decode(known, skip_special_tokens=False))

    def token_id(self, piece: str) -> int | None:
        found: int | None = self._backend.token_to_id(piece)
        return found

    @functools.cached_property
    def _backend(self) -> Any:
        if self.has_training_settings:
            return self._load(lambda: json.dumps(self._parsed()))
        return self._load(self._content.decode)

    def _parsed(self) -> dict[str, Any]:
        """Returns the file's content, with its training settings switched off."""
        content: dict[str, Any] = json.loads(self._content) | {"truncation": None, "padding": None}
        content["model"].pop("dropout", None)
        return content

    def _load(self, read: Callable[[], str]) -> Any:
        try:
            raw: Any = tokenizers.Tokenizer.from_str(read())
            if _COMPILES:
                return raw.compile()
        except Exception as error:  # the library raises nothing narrower
            raise ModelError(f"{self._origin} is not a readable tokenizer file: {error}") from None
        raw.encode_special_tokens = True
        return raw

    @staticmethod
    def _encode(backend: Any, text: str, add_special_tokens: bool = False) -> Tokens:
        options = {"encode_special_tokens": True} if _COMPILES else {}
        return tuple(backend.encode(text, add_special_tokens=add_special_tokens, **options).ids)


class PieceTokenizer(Tokenizer):
    """A SentencePiece model, whose ids start at `offset`."""

    def __init__(self, content: bytes, origin: object, offset: int = 0) -> None:
        super().__init__(SENTENCEPIECE_FILE, content, origin)
        self._offset = offset

    @functools.cached_property
    def size(self) -> int:
        return self._offset + int(self._model.vocab_size())

    def _token_ids(self, text: str) -> Tokens:
        return tuple(token + self._offset for token in self._model.encode(text))

    def decode(self, tokens: Sequence[int]) -> str:
        known = [token - self._offset for token in tokens if self._offset <= token < self.size]
        return str(self._model.decode(known)).replace("<n>", "\n")  # icetk's line break

    @functools.cached_property
    def _model(self) -> Any:
        model = sentencepiece.SentencePieceProcessor()
        try:
            model.LoadFromSerializedProto(self._content)
        except (RuntimeError, OSError):
            raise ModelError(
                f"{self._origin} is neither a tokenizer.json nor a SentencePiece model. Check the "
                "file."
            ) from None
        return model


def read_tokenizer(path: Path, offset: int = 0) -> Tokenizer:
    """Reads a `tokenizer.json` or a SentencePiece model, which it tells apart by content."""
    try:
        content = path.read_bytes()
    except OSError as error:
        raise ModelError(f"Cannot read the tokenizer {path}: {error.strerror}.") from None
    if path.suffix == ".json" or content.lstrip().startswith(b"{"):
        return JsonTokenizer(content, path)
    return PieceTokenizer(content, path, offset)


def open_tokenizer(folder: Path, config: ModelConfig) -> Tokenizer | None:
    """Reads a checkpoint's tokenizer. If the config has a start token, it replaces the file's."""
    paths = [folder / name for name in (JSON_FILE, SENTENCEPIECE_FILE)]
    found = next((read_tokenizer(p, config.first_text_token) for p in paths if p.exists()), None)
    if found is not None and config.start_token is not None:
        found.start = ()
    return found


def _markup(content: dict[str, Any], template: str) -> list[dict[str, Any]]:
    words = (token for token in content.get("added_tokens", ()) if token["content"].strip())
    return [token for token in words if token["special"] or token["content"] in template]


def _prepended(normalizer: dict[str, Any] | None) -> str:
    """What a normaliser puts before every text, as Llama 2's does the mark for a space."""
    if not normalizer:
        return ""
    return str(
        normalizer.get("prepend", "".join(map(_prepended, normalizer.get("normalizers", ()))))
    )


def common_length(first: Sequence[int], second: Sequence[int]) -> int:
    differences = (n for n, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(differences, min(len(first), len(second)))
