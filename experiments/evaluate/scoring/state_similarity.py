"""`--select nearest-states`: inputs are compared by the model's own hidden states."""

import dataclasses
import functools
from collections.abc import Sequence

import numpy as np

from calib.readout import features_of, fit_scaling
from experiments.backends import StateBackend
from experiments.errors import RunError
from experiments.evaluate.prompts.spool import Spool
from experiments.evaluate.scoring.scorer import Scorer
from experiments.spec.cell import Cell
from experiments.spec.selection import NEAREST_STATES, Selector

_OPENING = "Text:\n"  # takes the first position, whose states are the same for every text
_MOST_TOKENS = 512


class StateSimilarity:
    """The cosine of inputs' features. An input is read alone, with no template and no shots."""

    def __init__(self, scorer: Scorer) -> None:
        self._scorer = scorer
        # A cache of a bound method would be a reference cycle, which keeps the model in memory.
        self._index = functools.lru_cache(1)(functools.partial(_indexed, scorer))

    def __call__(self, items: Sequence[str], candidates: Sequence[str]) -> np.ndarray:
        scaling, features = self._index(tuple(candidates))
        return np.asarray(features_of(_states(self._scorer, items), *scaling) @ features.T)

    def given_to(self, cell: Cell) -> Cell:
        """Returns the cell with this similarity, if it asks for `nearest-states`."""
        if cell.selector is not NEAREST_STATES:
            return cell
        if not isinstance(self._scorer.backend, StateBackend):
            kind = "server" if self._scorer.backend.model.endpoint else "function"
            raise RunError(f"A {kind} does not show hidden states. Use --select nearest.")
        return dataclasses.replace(cell, selector=Selector(NEAREST_STATES.name, self))


def _indexed(
    scorer: Scorer, texts: tuple[str, ...]
) -> tuple[tuple[np.ndarray, np.ndarray], np.ndarray]:
    states = _states(scorer, texts)
    scaling = fit_scaling(states)
    return scaling, features_of(states, *scaling)


def _states(scorer: Scorer, texts: Sequence[str]) -> np.ndarray:
    backend, spool, prompts = scorer.backend, Spool(), []
    layout, encode = backend.choose_layout(None), backend.tokenizer.encode
    opening = backend.tokenizer.start + encode(_OPENING)
    room = min(_MOST_TOKENS, backend.model.context_window // 2)
    for text in texts:
        tokens = opening + encode(text)[:room]
        prompt = spool.add(backend.prepare(tokens, [opening[-1:]], layout))
        prompts.append(prompt._replace(states_from=min(len(opening), len(tokens) - 1)))
    return scorer.states(prompts)
