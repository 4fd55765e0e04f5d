"""Reads generated answers from the store, and has the model generate those that are not there.

Only the tokens are stored: the vocabulary-sized vectors behind a first token would be too large.
"""

import dataclasses
import functools
import string
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from data.prompting import answers
from data.schema.task_parts import Generation
from experiments.backends import Backend, Decoding, Search, VocabularyBackend
from experiments.evaluate.prompts.glm_fitting import as_text
from experiments.evaluate.scoring.scorer import PROMPTS_AT_ONCE, Scorer
from experiments.files import digest
from gpt.text.contexts import Context

# GLM-130B's LAMBADA code bans these ids, besides ASCII punctuation.
_BANNED_IDS = (20068, 146010, 146337)
_BANNED_FIRST_IDS = (46010, 146337)

Candidates = list[list[int]]
"""The tokens of each beam, best first, or of the one greedy answer."""


@dataclass(frozen=True)
class FirstTokenChoice:
    """How one method picks the first token for items that have the same shots."""

    digest: str
    """Covers all that decides the generated tokens, given the model and the context."""
    probes: tuple[Context, ...]
    choose: Callable[[np.ndarray, np.ndarray, Generation], np.ndarray]


def generate(
    scorer: Scorer,
    contexts: Sequence[Context],
    choices: Sequence[FirstTokenChoice],
    rules: Generation,
) -> list[list[Candidates]]:
    """Returns the generated tokens by context and choice."""
    backend, store = scorer.backend, scorer.store
    digests = {context: context.digest(rules.max_tokens) for context in contexts}

    def key(context: Context, choice: FirstTokenChoice) -> str:
        return digest(digests[context], choice.digest)

    missing = [c for c in digests if any(key(c, choice) not in store for choice in choices)]
    needed = [choice for choice in choices if any(key(c, choice) not in store for c in missing)]

    def keep(start: int, index: int, sequences: list[list[int]]) -> None:
        by_choice = [sequences] if rules.beams else [[tokens] for tokens in sequences]
        for choice, candidates in zip(needed, by_choice, strict=True):
            store.add(key(missing[start + index], choice), candidates)

    if missing:
        decoding = beam_search(backend, rules) if rules.beams else _greedy(backend, needed, rules)
        for start in range(0, len(missing), PROMPTS_AT_ONCE):
            batch = missing[start : start + PROMPTS_AT_ONCE]
            with scorer.storing([key(context, choice) for context in batch for choice in needed]):
                backend.generate(batch, decoding, functools.partial(keep, start))
    return [[store[key(context, choice)] for choice in choices] for context in contexts]


def _greedy(backend: Backend, choices: Sequence[FirstTokenChoice], rules: Generation) -> Decoding:
    probes = list(dict.fromkeys(probe for choice in choices for probe in choice.probes))
    probe_logprobs = np.zeros((0, 0))
    if probes:
        assert isinstance(backend, VocabularyBackend)
        probe_logprobs = backend.next_token_logprobs(probes)

    def is_finished(tokens: Sequence[int]) -> bool:
        has_ended = tokens[-1] in backend.model.end_tokens
        return has_ended or answers.is_complete(as_text(backend, tokens), rules)

    def choose(choice: FirstTokenChoice, logprobs: np.ndarray) -> np.ndarray:
        rows = [probes.index(probe) for probe in choice.probes]
        return choice.choose(logprobs, probe_logprobs[rows], rules)

    return Decoding(rules.max_tokens, is_finished, [functools.partial(choose, c) for c in choices])


def beam_search(backend: Backend, rules: Generation) -> Search:
    """If the first word is the answer, punctuation may neither stand alone nor begin it."""
    assert rules.beams is not None
    search = Search(
        beams=rules.beams.count,
        max_tokens=rules.max_tokens,
        **rules.beams.model_dump(exclude={"count"}),
    )
    if rules.extract != "first-word":
        return search
    marks = [backend.tokenizer.encode(mark) for mark in string.punctuation]
    spaced = [backend.tokenizer.encode(f" {mark}") for mark in string.punctuation]
    banned, starts = [mark[0] for mark in marks if len(mark) == 1], [*filter(None, marks + spaced)]
    if backend.model.is_glm_130b:
        banned += _BANNED_IDS
        starts += [(token,) for token in _BANNED_FIRST_IDS]
    return dataclasses.replace(search, banned=tuple(banned), banned_starts=tuple(starts))
