"""Text to tokens, with one rule for the join between a context and its answer."""

import functools
import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import tokenizers

from gpt.errors import ModelError

_TAIL_CHARACTERS = 100
_ANCHOR_TOKENS = 4

Tokens = tuple[int, ...]


class Tokenizer:
    """Reads a `tokenizer.json`. Text that spells a special token stays plain text."""

    def __init__(self, path: Path) -> None:
        try:
            raw: Any = tokenizers.Tokenizer.from_file(str(path))
        except Exception as error:  # the library raises nothing narrower
            raise ModelError(f"{path} is not a readable tokenizer file: {error}") from None
        self.digest = hashlib.sha256(path.read_bytes()).hexdigest()
        # tokenizers 1.0 moved encoding to a compiled object, and ignores the attribute.
        if hasattr(raw, "compile"):
            self._backend = raw.compile()
            self._encode = functools.partial(self._backend.encode, encode_special_tokens=True)
        else:
            raw.encode_special_tokens = True
            raw.no_truncation()
            raw.no_padding()
            self._backend, self._encode = raw, raw.encode
        bare, framed = self.encode("a"), tuple(self._encode("a", add_special_tokens=True).ids)
        self.start: Tokens = framed[: framed.index(bare[0])] if bare else ()
        """The start token, if the model expects one before all text; GPT-2 does not."""

    def encode(self, text: str) -> Tokens:
        return tuple(self._encode(text, add_special_tokens=False).ids)

    def decode(self, tokens: Sequence[int]) -> str:
        return str(self._backend.decode(list(tokens), skip_special_tokens=False))

    def split(self, context: str, answers: Sequence[str]) -> list[tuple[Tokens, Tokens]]:
        """The tokens of context + answer, cut in two, for each answer.

        Spaces that end the context belong to the answer. The cut comes after the tokens that the
        context also has alone, so a token that spans the join is the answer's.
        """
        stem = context.rstrip(" ")
        alone = self.encode(stem)
        tail = stem[-_TAIL_CHARACTERS:]
        tail_alone = self.encode(tail)
        anchored = len(tail_alone) > 2 * _ANCHOR_TOKENS and (
            tail_alone[-_ANCHOR_TOKENS:] == alone[-_ANCHOR_TOKENS:]
        )
        pairs = []
        for answer in answers:
            rest = context[len(stem) :] + answer
            # Where the answer leaves the last tokens alone, the shots need not be encoded again.
            joined = self.encode(tail + rest) if anchored else ()
            if len(joined) > len(tail_alone) and joined[: len(tail_alone)] == tail_alone:
                pairs.append((alone, joined[len(tail_alone) :]))
            else:
                joined = self.encode(stem + rest)
                cut = min(common_length(alone, joined), max(len(joined) - 1, 0))
                pairs.append((joined[:cut], joined[cut:]))
        return pairs


def common_length(first: Sequence[int], second: Sequence[int]) -> int:
    differences = (n for n, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(differences, min(len(first), len(second)))
