"""A tokenizer that asks the server, through its routes `/tokenize` and `/detokenize`."""

import functools
import itertools
import json
import re
from collections.abc import Sequence
from typing import Any

from experiments.backends.endpoint.client import Client, Refused
from gpt.text.contexts import Tokens
from gpt.text.tokenizer import Tokenizer

SAMPLE = "The 12 quick foxes didn't jump over Zoë's dog (2,048 times)."
UNKNOWN_SIZE = 2**31 - 1
_TAIL_CHARACTERS = 10
# Such as <|im_end|>, </s> or [INST]. The group is what precedes the name.
_MARKUP = re.compile(r"(<[^\w\s<>]*)\w[^\s<>]{0,60}>|(\[/?)[A-Za-z_]{2,30}\]")


class ServerTokenizer(Tokenizer):
    """`field` holds a request's text: "content" for llama.cpp, "prompt" for vLLM and SGLang."""

    def __init__(self, client: Client, base: str, field: str, model: str, size: int | None) -> None:
        self._client, self._base, self._field, self._model = client, base, field, model
        self._size, self._is_trial = size or UNKNOWN_SIZE, True
        self._tokenise = functools.lru_cache(1024)(self._ask_for_tokens)
        self._detokenise = functools.lru_cache(4096)(self._ask_for_text)
        bare, framed = self._tokenise(SAMPLE), self._tokenise(SAMPLE, add_special=True)
        if not bare or bare[0] not in framed or not self.decode(bare):
            raise Refused(f"--endpoint: {base}/tokenize gave no tokens. Give --tokenizer.")
        super().__init__("server", json.dumps([framed, size]).encode(), base)
        self.start, self._is_trial = framed[: framed.index(bare[0])], False

    @property
    def size(self) -> int:
        return self._size

    def decode(self, tokens: Sequence[int]) -> str:
        known = tuple(int(token) for token in tokens if token < self._size)
        return self._detokenise(known) if known else ""

    def token_id(self, spelling: str) -> int | None:
        tokens = self._tokenise(spelling, parse_special=True)
        return tokens[0] if len(tokens) == 1 else None

    def split(self, context: str, answers: Sequence[str]) -> list[tuple[Tokens, Tokens]]:
        """Most prompts end alike, so one request for each is enough, whatever the answers."""
        stem = context.rstrip(" ")
        alone, tail = self.encode_context(stem), stem[-_TAIL_CHARACTERS:]
        tail_alone = self.encode(tail)
        if tail_alone[-2:] == alone[-2:]:
            pairs = super().split(tail + context[len(stem) :], answers)
            if all(before == tail_alone for before, _ in pairs):
                return [(alone, answer) for _, answer in pairs]
        return super().split(context, answers)

    def _token_ids(self, text: str) -> Tokens:
        """vLLM and SGLang always parse special tokens, so a text is cut inside any it spells."""
        found = (match for match in _MARKUP.finditer(text) if self._is_parsed(match[0]))
        cuts = [0, *(match.end(match.lastindex or 0) for match in found), len(text)]
        first, *others = (text[start:end] for start, end in itertools.pairwise(cuts))
        tokens = self._tokenise(first)
        for piece in others:
            tokens += encode_continuation(self, piece)
        return tokens

    def _is_parsed(self, markup: str) -> bool:
        tokens = self._tokenise(markup)
        return len(tokens) == 1 or (len(tokens) == 2 and not self.decode(tokens[:1]).strip())

    def _ask_for_tokens(
        self, text: str, add_special: bool = False, parse_special: bool = False
    ) -> Tokens:
        if not text:
            return ()
        options = {"add_special_tokens": add_special}
        if self._field == "content":
            options = {"add_special": add_special, "parse_special": parse_special}
        tokens = self._ask("tokenize", {self._field: text, **options}).get("tokens")
        if not isinstance(tokens, list) or not all(type(token) is int for token in tokens):
            raise Refused(f"--endpoint: {self._base}/tokenize gave no token ids. Give --tokenizer.")
        return tuple(tokens)

    def _ask_for_text(self, tokens: Tokens) -> str:
        reply = self._ask("detokenize", {"tokens": tokens, "skip_special_tokens": False})
        for key in ("content", "prompt", "text"):
            if isinstance(reply.get(key), str):
                return str(reply[key])
        raise Refused(f"--endpoint: {self._base}/detokenize gave no text. Give --tokenizer.")

    def _ask(self, route: str, body: dict[str, Any]) -> dict[str, Any]:
        body = {"model": self._model, **body}
        return self._client.ask(f"{self._base}/{route}", body, is_trial=self._is_trial)


def find_server_tokenizer(client: Client, model: str, size: int | None) -> ServerTokenizer | None:
    for base in dict.fromkeys([client.root, client.url]):
        for field in ("content", "prompt"):
            try:
                return ServerTokenizer(client, base, field, model, size)
            except Refused:
                continue
    return None


def encode_continuation(tokenizer: Tokenizer, text: str) -> Tokens:
    """Encodes text from the middle of a document. SentencePiece would put a space before it."""
    for opening in ("\n", "0"):
        before, joined = tokenizer.encode(opening), tokenizer.encode(opening + text)
        if joined[: len(before)] == before:
            return joined[len(before) :]
    return tokenizer.encode(text)
