"""Scores the answers to one prompt, in as few requests as the server allows."""

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from experiments.backends.endpoint.abilities import Abilities
from experiments.backends.endpoint.completions import Completions, NoScores
from experiments.backends.endpoint.journal import Journal
from experiments.backends.endpoint.replies import Position
from gpt.text.contexts import Tokens

_ECHOES_AT_ONCE = 16
_LONG_LIST = 2048
_WHOLE_VOCABULARY = 1 << 20


class Score(NamedTuple):
    """Of a token or a whole answer."""

    logprob: float
    is_greedy: bool
    is_bound: bool = False
    """Whether `logprob` is only an upper bound, because the server did not list a token."""


def next_tokens(answers: Iterable[Tokens]) -> dict[Tokens, list[int]]:
    """The answers as a tree: each proper prefix, depth first, with the tokens that follow it."""
    tree: dict[Tokens, list[int]] = {}
    for answer in sorted(answers):
        for length, token in enumerate(answer):
            if token not in (following := tree.setdefault(answer[:length], [])):
                following.append(token)
    return tree


def most_requests(completions: Completions, answers: Sequence[Tokens]) -> int:
    """As many as if every token had to be forced, or else found in one of two longer lists."""
    return sum(
        len(tokens) + any(map(completions.is_partial, tokens))
        for tokens in next_tokens(answers).values()
    )


@dataclass(frozen=True)
class AnswerScorer:
    completions: Completions
    abilities: Abilities
    journal: Journal

    def score(self, prompt: Tokens, answers: Sequence[Tokens]) -> dict[Tokens, Score]:
        if self.abilities.echoes:
            return self._by_echo(prompt, sorted(set(answers)))
        scores: dict[Tokens, Score] = {}
        for prefix, tokens in next_tokens(answers).items():
            so_far = scores.get(prefix, Score(0.0, True))
            if so_far.is_bound:  # further tokens could only tighten the bound
                scores |= {(*prefix, token): so_far for token in tokens}
                continue
            for token, step in self._after(prompt + prefix, tokens).items():
                scores[*prefix, token] = _total([so_far, step])
        return scores

    def _by_echo(self, prompt: Tokens, answers: list[Tokens]) -> dict[Tokens, Score]:
        """An echo bypasses the prefix cache, so one list first serves the answers of one token."""
        scores: dict[Tokens, Score] = {}
        single = [answer[0] for answer in answers if len(answer) == 1]
        if self.abilities.gives_ids and len(single) > 1:
            listed = self._list(prompt, single, self.abilities.top)
            scores = {(token,): score for token, score in listed.items() if not score.is_bound}
        rest = [answer for answer in answers if answer not in scores]
        for start in range(0, len(rest), _ECHOES_AT_ONCE):
            some = rest[start : start + _ECHOES_AT_ONCE]
            rows = self.journal.once([prompt, some], functools.partial(self._echo, prompt, some))
            scores |= {answer: Score(*row) for answer, row in zip(some, rows, strict=True)}
        return scores

    def _echo(self, prompt: Tokens, answers: list[Tokens]) -> list[Score]:
        choices = self.completions.echo([prompt + answer for answer in answers])
        return [_total(list(map(_own_score, each.positions[len(prompt) :]))) for each in choices]

    def _after(self, prompt: Tokens, tokens: list[int]) -> dict[int, Score]:
        """Scores tokens at one position. Each request forces one, and its list may give others."""
        completions, top = self.completions, self.abilities.top
        if not self.abilities.forces:
            return self._list(prompt, tokens, top)
        # A part of a character cannot be forced, so longer lists are read until it appears.
        long_lists = [_WHOLE_VOCABULARY, _LONG_LIST] if self.abilities.gives_ids else []
        scores: dict[int, Score] = {}
        while unknown := [token for token in tokens if token not in scores]:
            if not any(map(completions.is_partial, unknown)):
                found = self._list(prompt, unknown, top, forced=unknown[0])
            elif long_lists:
                found = self._list(prompt, unknown, long_lists.pop(), completions.plain_token)
            else:
                raise NoScores("a token that is a part of a character")
            scores |= {token: score for token, score in found.items() if not score.is_bound}
        return scores

    def _list(
        self, prompt: Tokens, tokens: list[int], top: int, forced: int | None = None
    ) -> dict[int, Score]:
        def send() -> list[Score]:
            position = self.completions.next_token(prompt, top, forced)
            return [self._read(position, token, token == forced) for token in tokens]

        rows = self.journal.once([prompt, tokens, top, forced], send)
        return {token: Score(*row) for token, row in zip(tokens, rows, strict=True)}

    def _read(self, position: Position, token: int, is_forced: bool) -> Score:
        name, best = self.completions.name_in(position, token), max(position.top.values())
        if is_forced:
            if position.token != name:
                raise NoScores(f"token {token}, which it would not generate")
            return _own_score(position)
        if isinstance(name, str) and self.completions.is_partial(token):
            return Score(best, False, is_bound=True)  # many such tokens have the same text
        if name in position.top:
            return Score(position.top[name], position.top[name] >= best)
        return Score(min(position.top.values()), False, is_bound=True)


def _own_score(position: Position) -> Score:
    if position.logprob is None or not position.top:
        raise NoScores("a token of an answer, only a placeholder")
    return Score(position.logprob, position.logprob >= max(position.top.values()))


def _total(steps: Sequence[Score]) -> Score:
    logprobs, greedy, bounds = zip(*steps, strict=True)
    return Score(sum(logprobs), all(greedy), any(bounds))
