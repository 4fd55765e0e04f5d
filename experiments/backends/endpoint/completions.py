"""The three requests that tare makes of `/completions`: next token, echo and free text."""

import functools
from collections.abc import Sequence
from typing import Any

from experiments.backends.endpoint.client import Client, Refused
from experiments.backends.endpoint.replies import (
    Choice,
    Position,
    TokenName,
    check_read_whole,
    read_choices,
)
from gpt.text.contexts import Tokens
from gpt.text.tokenizer import Tokenizer

EXTENSIONS = {"return_tokens_as_token_ids": True, "repetition_penalty": 1.0}
"""vLLM otherwise names tokens by their text, and takes a penalty from the model's own settings."""
_FORCING_BIAS = 100


class NoScores(Refused):
    def __init__(self, what: str) -> None:
        super().__init__(
            f"--endpoint gave no log-probability for {what}. Use a server whose completions have "
            "them, such as llama.cpp, vLLM or SGLang."
        )


class Completions:
    def __init__(
        self, client: Client, model: str, tokenizer: Tokenizer, is_llama_cpp: bool
    ) -> None:
        self._client, self._model, self.tokenizer = client, model, tokenizer
        self._is_llama_cpp = is_llama_cpp
        self.extensions: dict[str, Any] = {}
        """Fields beyond OpenAI's, which a strict server refuses."""
        self.is_on_trial = False
        """Set while tare tries out what the server can do."""
        self.text_of = functools.cache(self._text_of)

    @functools.cached_property
    def plain_token(self) -> int:
        """A token that is always safe to generate."""
        return self.tokenizer.encode("a")[-1]

    def is_partial(self, token: int) -> bool:
        """Whether it is a part of a UTF-8 character, which llama.cpp cannot generate alone."""
        return "\ufffd" in self.text_of(token)

    def name_in(self, position: Position, token: int) -> TokenName:
        return token if isinstance(position.token, int) else self.text_of(token)

    def next_token(self, prompt: Tokens, top: int, forced: int | None = None) -> Position:
        bias = {} if forced is None else {"logit_bias": {str(forced): _FORCING_BIAS}}
        (choice,) = self._ask([prompt], max_tokens=1, logprobs=top, **bias)
        if not (choice.positions and choice.positions[0].top):
            raise NoScores("the next token")
        return choice.positions[0]

    def echo(self, prompts: Sequence[Tokens]) -> list[Choice]:
        """Scores each prompt's own tokens. One more is generated, since SGLang insists on it."""
        choices = self._ask(prompts, max_tokens=1, logprobs=1, echo=True)
        for prompt, choice in zip(prompts, choices, strict=True):
            if len(choice.positions) - len(prompt) not in (0, 1):
                raise NoScores("the prompt's tokens")
            del choice.positions[len(prompt) :]
        return choices

    def text(self, prompt: Tokens, max_tokens: int) -> str:
        return self._ask([prompt], max_tokens=max_tokens)[0].text

    def _ask(self, prompts: Sequence[Tokens], **fields: Any) -> list[Choice]:
        prompt = prompts[0] if len(prompts) == 1 else prompts
        body = {"model": self._model, "prompt": prompt, "temperature": 0, **self.extensions}
        if self._is_llama_cpp and "logprobs" in fields:
            # Left to itself it may generate a part of a character, and then it gives no scores.
            body["logit_bias"] = {str(self.tokenizer.encode("b")[-1]): _FORCING_BIAS}
        reply = self._client.complete(body | fields, self.is_on_trial)
        check_read_whole(reply, [len(prompt) for prompt in prompts])
        return read_choices(reply, len(prompts))

    def _text_of(self, token: int) -> str:
        """It is decoded after another token, because SentencePiece drops a text's first space."""
        before = self.tokenizer.decode([self.plain_token])
        return self.tokenizer.decode([self.plain_token, token]).removeprefix(before)
