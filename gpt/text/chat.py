"""Writes conversations in a model's own chat template.

Only the template's own text becomes special tokens. While the template runs, each special token
that a message spells is replaced by a placeholder. The spellings that then remain are the
template's, and they get the prefix by which the tokenizer recognises them.
"""

import functools
import hashlib
import itertools
import json
import re
import secrets
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from gpt.errors import ModelError
from gpt.text.contexts import Tokens
from gpt.text.prompts import Input, Label, Prompt
from gpt.text.sandbox import SandboxedTemplate, TemplateFailure
from gpt.text.tokenizer import SPECIAL, JsonTokenizer, Tokenizer

_JINJA_FILE = "chat_template.jinja"
CHAT_FILES = ("special_tokens_map.json", "chat_template.json", "tokenizer_config.json", _JINJA_FILE)
"""Where a model may keep its template and its tokens' names. A later file overrides an earlier."""

# Random letters, so that no user's text can spell the placeholders that are made from them.
_NONCE = secrets.token_hex(8)
_HIDDEN_SPELLING = re.compile(f"{_NONCE}h([0-9a-f]+)h")
_BOUNDARY = f"{_NONCE}b"
_SAMPLE = {role: f"{_NONCE}{role}" for role in ("system", "user", "assistant")}


class Exchange(NamedTuple):
    """A user's turn and the assistant's, as strings of which some may be `Input` or `Label`."""

    user: Sequence[str]
    assistant: Sequence[str] = ()


class ChatPrompt(Prompt):
    """A rendered conversation. Its template has written any start token that the model expects."""

    adds_start_token = False

    def __str__(self) -> str:
        return super().__str__().replace(SPECIAL, "")


class ChatTemplate:
    """A model's chat template. Nothing is compiled or checked before the first prompt."""

    def __init__(
        self, source: str, token_names: dict[str, str], tokenizer: Tokenizer | None, origin: Path
    ) -> None:
        self._source, self._token_names = source, token_names
        self._tokenizer, self._origin = tokenizer, origin
        content = json.dumps([source, token_names], sort_keys=True)
        self.digest = hashlib.sha256(content.encode()).hexdigest()[:24]

    def prompt(
        self, instruction: str, exchanges: Sequence[Exchange], with_roles: bool = False
    ) -> ChatPrompt:
        """Renders a conversation up to where the model's answer is scored or generated.

        Args:
            instruction: The system message, or "" for none. If the template takes no system
                message, it opens the first user turn instead.
            exchanges: One for each shot, and then the item's, whose assistant turn is left open.
            with_roles: Whether the prompt must tell its shots, inputs and labels apart.

        Returns:
            The prompt, in which only the template's own text counts as special tokens.
        """
        text = self._conversation(instruction, exchanges)
        return self._with_roles(text, instruction, exchanges) if with_roles else ChatPrompt(text)

    @functools.cached_property
    def end_tokens(self) -> Tokens:
        """The special token with which the template ends an assistant's turn, if it has one."""
        _, _, after = self._sample("user", "assistant", "user").partition(_SAMPLE["assistant"])
        end = self._spellings.search(after.partition(_SAMPLE["user"])[0])
        return (self._special_tokens[end[0]],) if end else ()

    def _conversation(self, instruction: str, exchanges: Sequence[Exchange]) -> str:
        *turns, (_, prefill) = [
            (role, "".join(parts))
            for exchange in exchanges
            for role, parts in zip(Exchange._fields, exchange, strict=True)
        ]
        if instruction and self._takes_system_message:
            turns.insert(0, ("system", instruction))
        elif instruction:
            turns[0] = ("user", f"{instruction}\n\n{turns[0][1]}")
        text = self._checked([(role, self._hide_spellings(content)) for role, content in turns])
        # Some templates open a thought for the model whatever they are told.
        if text.rstrip().endswith("<think>"):
            text = text.rstrip() + "\n\n</think>\n\n"
        text = self._spellings.sub(lambda found: SPECIAL + found[0], text)
        return _HIDDEN_SPELLING.sub(lambda found: bytes.fromhex(found[1]).decode(), text) + prefill

    def _with_roles(self, text: str, instruction: str, exchanges: Sequence[Exchange]) -> ChatPrompt:
        """Finds the turns' parts in `text`, by rendering again with a boundary around each.

        The template's text after an answer counts as the separator that ends that shot.
        """
        bounded = [Exchange(*map(_with_boundaries, exchange)) for exchange in exchanges]
        opening, *found = self._conversation(instruction, bounded).split(_BOUNDARY)
        count = sum(len(turn) + 1 for exchange in exchanges for turn in exchange)
        if opening + "".join(found) != text or len(found) != count:
            raise ModelError(
                f"The chat template in {self._origin} rewrites the messages, so tare cannot tell "
                "which tokens belong to which shot. Use causal attention with --chat."
            )
        rest, examples = iter(found), []
        for user, assistant in exchanges:
            kinds: list[type[str]] = [*map(_kind, user), str, *map(_kind, assistant), str]
            examples.append([kind(next(rest)) for kind in kinds])
        return ChatPrompt(*examples[-1], shots=examples[:-1], instruction=opening)

    @functools.cached_property
    def _takes_system_message(self) -> bool:
        """Some templates raise an error at a system message, and others leave it out."""
        try:
            text = self._render([(role, _SAMPLE[role]) for role in ("system", "user")])
        except TemplateFailure:
            return False
        return _SAMPLE["system"] in text

    def _sample(self, *roles: str) -> str:
        text = self._checked([(role, _SAMPLE[role]) for role in roles])
        for role in roles:
            if text.count(_SAMPLE[role]) < roles.count(role):
                raise self._error(f"it leaves out the {role}'s messages")
        return text

    def _checked(self, turns: Sequence[tuple[str, str]]) -> str:
        try:
            return self._render(turns)
        except TemplateFailure as failure:
            raise self._error(str(failure)) from None

    def _render(self, turns: Sequence[tuple[str, str]]) -> str:
        messages = [{"role": role, "content": content} for role, content in turns]
        # The label must be the first thing that the assistant says, so thinking is switched off.
        switches = {"add_generation_prompt": True, "enable_thinking": False, "thinking": False}
        unused = {"tools": None, "documents": None}
        return self._template.render(self._token_names | switches | unused | {"messages": messages})

    def _error(self, cause: str) -> ModelError:
        return ModelError(
            f"The chat template in {self._origin} cannot be used: {cause!r:.200}. Put a corrected "
            f"{_JINJA_FILE} in a copy of the model's folder, or leave out --chat."
        )

    def _hide_spellings(self, content: str) -> str:
        return self._spellings.sub(lambda found: f"{_NONCE}h{found[0].encode().hex()}h", content)

    @functools.cached_property
    def _template(self) -> SandboxedTemplate:
        return SandboxedTemplate(self._source)

    @functools.cached_property
    def _special_tokens(self) -> dict[str, int]:
        if not isinstance(self._tokenizer, JsonTokenizer):
            raise ModelError(f"--chat needs a tokenizer.json, and {self._origin} has none.")
        return self._tokenizer.enable_markup(self._source)

    @functools.cached_property
    def _spellings(self) -> re.Pattern[str]:
        longest_first = sorted(self._special_tokens, key=len, reverse=True)
        return re.compile("|".join(map(re.escape, longest_first)) or "(?!)")


def read_chat_template(folder: Path, tokenizer: Tokenizer | None) -> ChatTemplate | None:
    """Returns the chat template of the model in `folder`, or None if it has none."""
    settings: dict[str, Any] = {}
    for name, content in chat_files(folder).items():
        try:
            if name == _JINJA_FILE:
                settings["chat_template"] = content.decode("utf-8-sig")
            else:
                settings |= json.loads(content)
        except (ValueError, TypeError) as error:
            raise ModelError(f"{folder / name} is damaged ({error}). Download it again.") from None
    source = settings.get("chat_template")
    if isinstance(source, list):  # named templates, such as one for using tools
        source = next((t.get("template") for t in source if t.get("name") == "default"), None)
    if not source or not isinstance(source, str):
        return None
    tokens = {name: value for name, value in settings.items() if name.endswith("_token")}
    spelt = {name: v.get("content") if isinstance(v, dict) else v for name, v in tokens.items()}
    names = {name: spelling for name, spelling in spelt.items() if isinstance(spelling, str)}
    return ChatTemplate(source, names, tokenizer, folder)


def chat_files(folder: Path) -> dict[str, bytes]:
    """Returns those of `CHAT_FILES` that `folder` has, by name."""
    return {name: (folder / name).read_bytes() for name in CHAT_FILES if (folder / name).exists()}


def _kind(part: str) -> type[str]:
    return type(part) if isinstance(part, Input | Label) else str


def _with_boundaries(parts: Sequence[str]) -> list[str]:
    """Keeps the boundaries inside any white space at the turn's ends, which templates may trim."""
    text = "".join(parts)
    last = len(text.rstrip())
    first = min(len(text) - len(text.lstrip()), last)
    ends = [min(max(end, first), last) for end in itertools.accumulate(map(len, parts), initial=0)]
    return [_BOUNDARY.join(text[a:b] for a, b in itertools.pairwise([0, *ends, len(text)]))]
