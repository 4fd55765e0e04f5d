"""Greedy generation through a server."""

import functools

from experiments.backends.endpoint.abilities import Abilities
from experiments.backends.endpoint.completions import Completions
from experiments.backends.endpoint.journal import Journal
from experiments.backends.endpoint.server_tokenizer import encode_continuation
from gpt.inference.generation import Decoding
from gpt.text.contexts import Tokens


def generate(
    completions: Completions,
    abilities: Abilities,
    journal: Journal,
    rules: Decoding,
    prompt: Tokens,
) -> list[int]:
    if abilities.forces and abilities.gives_ids:
        return _token_by_token(completions, journal, rules, prompt)
    send = functools.partial(completions.text, prompt, rules.max_tokens)
    text = journal.once([prompt, rules.max_tokens], send)
    tokens: list[int] = []
    for token in encode_continuation(completions.tokenizer, text):
        tokens.append(token)
        if rules.finished(tokens):
            break
    return tokens


def _token_by_token(
    completions: Completions, journal: Journal, rules: Decoding, prompt: Tokens
) -> list[int]:
    """llama.cpp fails on text that is not UTF-8, so it is asked only which token it would write."""

    def likeliest(so_far: Tokens) -> int | None:
        position = completions.next_token(so_far, 1, completions.plain_token)
        best = max(position.top, key=position.top.__getitem__)
        return None if best in position.textless else int(best)

    tokens: list[int] = []
    while len(tokens) < rules.max_tokens and not (tokens and rules.finished(tokens)):
        so_far = (*prompt, *tokens)
        token = journal.once([so_far], functools.partial(likeliest, so_far))
        if token is None:
            break
        tokens.append(token)
    return tokens
