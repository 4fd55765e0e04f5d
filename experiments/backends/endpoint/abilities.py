"""Finds out what a server can do from a few short requests.

Only replies count, because servers ignore fields that they do not know: llama.cpp answers `echo`
with status 200. Each way of scoring must reproduce a score from the server's plain list of the
likeliest tokens.
"""

import contextlib
import itertools
from dataclasses import dataclass

from experiments.backends.endpoint.client import Refused
from experiments.backends.endpoint.completions import EXTENSIONS, Completions
from experiments.backends.endpoint.replies import Position
from experiments.errors import RunError
from gpt.text.contexts import Tokens

_OPENING = "One, two, three"
_LIST_SIZES = (100, 20, 10, 5)
_TOLERANCE = 0.5  # wide enough for 16-bit arithmetic; a bias or a shifted position changes more


@dataclass(frozen=True)
class Abilities:
    top: int
    """How many of the likeliest tokens it lists."""
    gives_ids: bool
    echoes: bool = False
    """Whether it scores a prompt's own tokens."""
    forces: bool = False
    """Whether it generates the token that `logit_bias` favours, and scores it without the bias."""

    @property
    def is_exact(self) -> bool:
        return self.echoes or self.forces

    def __str__(self) -> str:
        if self.is_exact:
            return "echoed prompts" if self.echoes else "forced tokens"
        return f"the top {self.top} tokens only"


def find_abilities(completions: Completions) -> Abilities:
    """Also sets `completions.extensions`."""
    tokenizer = completions.tokenizer
    opening = tokenizer.start + tokenizer.encode(_OPENING)
    # Any server must answer this. Once it has, an error means that it lacks what was asked for.
    completions.extensions = {}
    shortest = completions.next_token(opening, 1)
    completions.is_on_trial = True
    try:
        return _try_out(completions, opening, shortest)
    finally:
        completions.is_on_trial = False


def _try_out(completions: Completions, opening: Tokens, shortest: Position) -> Abilities:
    size, plain = _top_list(completions, opening, shortest)
    gives_ids = isinstance(plain.token, int)
    token, logprob = _listed_token(completions, plain)
    if _echoes(completions, opening, token, logprob):
        return Abilities(size, gives_ids, echoes=True)
    if _forces(completions, opening, size, plain):
        return Abilities(size, gives_ids, forces=True)
    return Abilities(min(size, len(plain.top)), gives_ids)


def _top_list(
    completions: Completions, opening: Tokens, shortest: Position
) -> tuple[int, Position]:
    """Asks for shorter and shorter lists until the server accepts one."""
    for size, extensions in [*itertools.product(_LIST_SIZES, (EXTENSIONS, {})), (1, EXTENSIONS)]:
        completions.extensions = extensions
        with contextlib.suppress(Refused):
            return size, completions.next_token(opening, size)
    completions.extensions = {}
    return 1, shortest


def _listed_token(completions: Completions, plain: Position) -> tuple[int, float | None]:
    """A token of the list whose id is certain, with its score."""
    for name, logprob in plain.top.items():
        if isinstance(name, int):
            return name, logprob
        tokens = completions.tokenizer.encode(name) if name.strip() != name else ()
        if len(tokens) == 1 and completions.text_of(tokens[0]) == name:
            return tokens[0], logprob
    return completions.plain_token, None


def _echoes(completions: Completions, opening: Tokens, token: int, logprob: float | None) -> bool:
    try:
        choice, _ = completions.echo([(*opening, token), opening])
    except Refused:
        return False
    if choice.text.strip() and len(choice.text) > len(_OPENING) / 2 and "two" not in choice.text:
        raise RunError(
            "The server reads the tokenizer's ids as other text. Give the served model's own "
            "tokenizer as --tokenizer."
        )
    echoed = choice.positions[-1].logprob
    return echoed is not None and (logprob is None or abs(echoed - logprob) < _TOLERANCE)


def _forces(completions: Completions, opening: Tokens, size: int, plain: Position) -> bool:
    """Forces an unlikely token. If scores come after the bias, it seems certain."""
    token = completions.plain_token
    try:
        forced = completions.next_token(opening, size, token)
    except Refused:
        return False
    if forced.token != completions.name_in(forced, token) or forced.logprob is None:
        return False
    best = max(plain.top, key=plain.top.__getitem__)
    is_unmoved = abs(forced.top.get(best, float("inf")) - plain.top[best]) < _TOLERANCE
    ceiling = plain.top.get(forced.token, min(plain.top.values()))
    return is_unmoved and forced.logprob < ceiling + _TOLERANCE
