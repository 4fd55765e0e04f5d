"""Reads the two shapes that a completion's log-probabilities come in, and its token count."""

import math
from typing import Any, NamedTuple

from experiments.backends.endpoint.client import Refused
from experiments.errors import RunError

_PLACEHOLDER = -9999
_ID_PREFIX = "token_id:"

TokenName = int | str
"""A token's id, or its text if the server gives no ids."""


class Position(NamedTuple):
    token: TokenName
    logprob: float | None
    """None where the server gave null or a placeholder."""
    top: dict[TokenName, float]
    """The likeliest tokens at this position."""
    textless: frozenset[TokenName] = frozenset()
    """Those of `top` that print nothing, such as the end of a turn."""


class Choice(NamedTuple):
    text: str
    positions: list[Position]


def read_choices(reply: dict[str, Any], count: int) -> list[Choice]:
    """Returns a choice for each of the request's `count` prompts, in their order."""
    try:
        by_index = {choice.get("index", 0): choice for choice in reply["choices"]}
        choices = [by_index[index] for index in range(count)]
        return [Choice(str(c.get("text") or ""), _positions(c.get("logprobs"))) for c in choices]
    except (AttributeError, KeyError, TypeError, ValueError):
        raise Refused(
            "The reply of --endpoint is not a completion for each prompt. Check that the address "
            "belongs to an OpenAI-compatible server."
        ) from None


def check_read_whole(reply: dict[str, Any], lengths: list[int]) -> None:
    """Some servers cut a prompt that is too long, and only their count of its tokens shows it."""
    usage = reply.get("usage")
    read = usage.get("prompt_tokens") if isinstance(usage, dict) else None
    # A server that does not count reports 0, and llama.cpp counts only one prompt of a batch.
    if type(read) is int and 0 < read < sum(lengths) and read not in lengths:
        raise RunError(
            f"--endpoint read only {read:,} of the {sum(lengths):,} tokens that it was sent, so it "
            "cuts long prompts. Start the server with a longer context, or lower --shots."
        )


def _positions(logprobs: dict[str, Any] | None) -> list[Position]:
    if not logprobs:
        return []
    if "content" in logprobs:
        return [_listed_position(entry) for entry in logprobs["content"] or ()]
    tokens = logprobs["tokens"]
    tops = logprobs.get("top_logprobs") or [None] * len(tokens)
    return [
        Position(_name(token), _score(logprob), _scores({_name(k): top[k] for k in top or ()}))
        for token, logprob, top in zip(tokens, logprobs["token_logprobs"], tops, strict=True)
    ]


def _listed_position(entry: dict[str, Any]) -> Position:
    def name(each: dict[str, Any]) -> TokenName:
        return int(each["id"]) if "id" in each else _name(each["token"])

    listed = entry.get("top_logprobs") or ()
    top = _scores({name(each): each["logprob"] for each in listed})
    textless = frozenset(name(each) for each in listed if each.get("bytes") == [])
    return Position(name(entry), _score(entry["logprob"]), top, textless)


def _name(token: str) -> TokenName:
    return int(token.removeprefix(_ID_PREFIX)) if token.startswith(_ID_PREFIX) else token


def _score(value: Any) -> float | None:
    is_number = type(value) in (int, float) and math.isfinite(value)
    return float(value) if is_number and value > _PLACEHOLDER else None


def _scores(values: dict[TokenName, Any]) -> dict[TokenName, float]:
    return {name: score for name, value in values.items() if (score := _score(value)) is not None}
