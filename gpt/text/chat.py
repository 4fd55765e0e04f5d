"""Writes conversations in a model's own chat template.

A prompt is the start of the *finished* conversation, up to where the last answer stands. A
template's generation prompt is not used, since many write more before an answer than it shows: a
space, a channel's name, or an empty thought.

Only the template's own text becomes special tokens. While the template runs, each special token
that a message spells is replaced by a placeholder. The spellings that then remain are the
template's, and they get the prefix by which the tokenizer recognises them.
"""

import contextlib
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
from gpt.text.end_tokens import GENERATION_FILE, declared_end_tokens
from gpt.text.prompts import Input, Label, Prompt
from gpt.text.sandbox import SandboxedTemplate, TemplateFailure
from gpt.text.tokenizer import SPECIAL, JsonTokenizer, Tokenizer

_JINJA_FILE = "chat_template.jinja"
# Where a model may keep its template and its tokens' names. A later file overrides an earlier.
_SETTINGS = ("special_tokens_map.json", "chat_template.json", "tokenizer_config.json", _JINJA_FILE)
CHAT_FILES = (*_SETTINGS, GENERATION_FILE)
"""The files that say how a model's turns are written and ended."""
# Gemma's base models have no template, and some of its tuned ones do not list this as an end token.
_GEMMA_END_OF_TURN = "<end_of_turn>"

# Random letters, so that no user's text can spell the placeholders that are made from them.
_NONCE = secrets.token_hex(8)
_HIDDEN_SPELLING = re.compile(f"{_NONCE}h([0-9a-f]+)h")
_BOUNDARY = f"{_NONCE}b"
_ANSWER = f"{_NONCE}a"
_SAMPLE = {role: f"{_NONCE}s{role}" for role in ("system", "user", "assistant")}
_SAMPLE_TURNS = [(role, _SAMPLE[role]) for role in ("user", "assistant") * 2]

Turns = Sequence[tuple[str, str]]
"""Each message's role and content."""


class Exchange(NamedTuple):
    """A user's turn and the assistant's, as strings of which some may be `Input` or `Label`."""

    user: Sequence[str]
    assistant: Sequence[str] = ()


class ChatPrompt(Prompt):
    """A rendered conversation. Its template has written any start token that the model expects."""

    adds_start_token = False
    ends_before_spaces = True

    def __str__(self) -> str:
        return super().__str__().replace(SPECIAL, "")


class ChatTemplate:
    """A model's chat template. Nothing is compiled or checked before the first prompt."""

    def __init__(
        self, source: str, token_names: dict[str, str], tokenizer: Tokenizer | None, origin: Path
    ) -> None:
        self._source, self._token_names = source, token_names
        self._tokenizer, self._origin = tokenizer, origin
        self._template = SandboxedTemplate(source)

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
        end = self._spellings.search(self._after_answers[0])
        return (self._special_tokens[end[0]],) if end else ()

    @property
    def after_answer(self) -> str:
        """What follows the last answer or, if nothing does, a shot's, with its special tokens."""
        in_shot, last = self._after_answers
        return self._marked(last if last.strip() else in_shot)

    @functools.cached_property
    def is_instruction_tuned(self) -> bool:
        """Whether the model was trained on this template, and does not merely come with it.

        A tuned model must stop when its turn is over, so the turn ends with one of its end tokens.
        A template that `prompt` could not use gives False.
        """
        if not isinstance(self._tokenizer, JsonTokenizer):
            return False
        try:
            endings = "".join(self._after_answers)
        except ModelError:
            return False
        ends = [self._tokenizer.decode([token]) for token in declared_end_tokens(self._origin)]
        return any(end.strip() in endings for end in [*ends, _GEMMA_END_OF_TURN] if end.strip())

    @functools.cached_property
    def digest(self) -> str:
        """Covers all that decides how a conversation is written."""
        facts: list[Any] = [self._source, self._token_names]
        # Results stored before these two were handled are wrong, and must not match.
        if not self._answer_follows_generation_prompt():
            facts.append("finished conversation")
        if self._json_tokenizer.overlooks_markup(self._source):
            facts.append("special tokens everywhere")
        return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:24]

    def _answer_follows_generation_prompt(self) -> bool:
        for opening in ([("system", _SAMPLE["system"])], []):
            *turns, _ = opening + _SAMPLE_TURNS
            with contextlib.suppress(TemplateFailure):
                opened = self._render(turns, add_generation_prompt=True)
                closed = re.sub(r"<think>\s*\Z", "<think>\n\n</think>\n\n", opened)
                return self._render([*turns, ("assistant", _ANSWER)]).startswith(closed + _ANSWER)
        return False

    def _conversation(self, instruction: str, exchanges: Sequence[Exchange]) -> str:
        *turns, (_, prefill) = [
            (role, self._hide_spellings("".join(parts)))
            for exchange in exchanges
            for role, parts in zip(Exchange._fields, exchange, strict=True)
        ]
        if instruction and self._takes_system_message:
            turns.insert(0, ("system", self._hide_spellings(instruction)))
        elif instruction:
            turns[0] = ("user", f"{self._hide_spellings(instruction)}\n\n{turns[0][1]}")
        text, *rest = self._checked([*turns, ("assistant", prefill + _ANSWER)]).split(_ANSWER)
        if len(rest) != 1:
            raise self._error("it does not write the last answer once and as it is")
        return _HIDDEN_SPELLING.sub(lambda m: bytes.fromhex(m[1]).decode(), self._marked(text))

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
        """Some templates raise an error at one, and others drop it from a finished exchange."""
        try:
            return _SAMPLE["system"] in self._render(
                [("system", _SAMPLE["system"]), *_SAMPLE_TURNS]
            )
        except TemplateFailure:
            return False

    @functools.cached_property
    def _after_answers(self) -> tuple[str, str]:
        """The template's text after a shot's answer, and after the last answer."""
        text = self._checked(_SAMPLE_TURNS)
        for role in Exchange._fields:
            if text.count(_SAMPLE[role]) < 2:
                raise self._error(f"it leaves out the {role}'s messages")
        _, in_shot, *_, last = text.split(_SAMPLE["assistant"])
        return in_shot.partition(_SAMPLE["user"])[0], last

    def _checked(self, turns: Turns) -> str:
        try:
            return self._render(turns)
        except TemplateFailure as failure:
            raise self._error(str(failure)) from None

    def _render(self, turns: Turns, add_generation_prompt: bool = False) -> str:
        variables = {
            "messages": [{"role": role, "content": content} for role, content in turns],
            "add_generation_prompt": add_generation_prompt,
            # The label must be the first thing that the assistant says.
            "enable_thinking": False,
            "thinking": False,
            "tools": None,
            "documents": None,
        }
        return self._template.render(self._token_names | variables)

    def _error(self, cause: str) -> ModelError:
        return ModelError(
            f"The chat template in {self._origin} cannot be used: {cause!r:.200}. Put a corrected "
            f"{_JINJA_FILE} in a copy of the model's folder, or give --no-chat."
        )

    def _hide_spellings(self, content: str) -> str:
        return self._spellings.sub(lambda found: f"{_NONCE}h{found[0].encode().hex()}h", content)

    def _marked(self, text: str) -> str:
        return self._spellings.sub(lambda found: SPECIAL + found[0], text)

    @property
    def _json_tokenizer(self) -> JsonTokenizer:
        if not isinstance(self._tokenizer, JsonTokenizer):
            raise ModelError(f"--chat needs a tokenizer.json, and {self._origin} has none.")
        return self._tokenizer

    @functools.cached_property
    def _special_tokens(self) -> dict[str, int]:
        return self._json_tokenizer.enable_markup(self._source)

    @functools.cached_property
    def _spellings(self) -> re.Pattern[str]:
        longest_first = sorted(self._special_tokens, key=len, reverse=True)
        return re.compile("|".join(map(re.escape, longest_first)) or "(?!)")


def read_chat_template(folder: Path, tokenizer: Tokenizer | None) -> ChatTemplate | None:
    """Returns the chat template of the model in `folder`, or None if it has none."""
    settings: dict[str, Any] = {}
    for name, content in chat_files(folder, _SETTINGS).items():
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


def chat_files(folder: Path, names: Sequence[str] = CHAT_FILES) -> dict[str, bytes]:
    """Returns those of the files that `folder` has, by name."""
    return {name: (folder / name).read_bytes() for name in names if (folder / name).exists()}


def _kind(part: str) -> type[str]:
    return type(part) if isinstance(part, Input | Label) else str


def _with_boundaries(parts: Sequence[str]) -> list[str]:
    """Keeps the boundaries inside any white space at the turn's ends, which templates may trim."""
    text = "".join(parts)
    last = len(text.rstrip())
    first = min(len(text) - len(text.lstrip()), last)
    ends = [min(max(end, first), last) for end in itertools.accumulate(map(len, parts), initial=0)]
    return [_BOUNDARY.join(text[a:b] for a, b in itertools.pairwise([0, *ends, len(text)]))]
