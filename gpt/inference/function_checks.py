"""Tries a user's function on short texts, to find the faults that would give wrong scores.

A fault is measured against the effect of the earlier tokens, so that the checks mean the same for a
freshly initialised model as for a trained one. Most texts that are compared have one shape and one
layout, so a correct function gives them the same bits, even in bfloat16.
"""

import functools

import numpy as np

from gpt.errors import ModelError
from gpt.inference.function import ModelFunction

_TOLERANCE = 0.02  # a share of the earlier tokens' effect, or of the log-probabilities' spread
_FAR_TOLERANCE = 0.1  # for rows of another shape, whose rounding differs more
_ROUNDING = 1e-5
_MASKED_OUT = -1e4  # a lower log-probability marks the padding of a vocabulary


class Trial:
    """Compares the log-probabilities after the middle token of a random text and its variants."""

    def __init__(self, function: ModelFunction, vocabulary: int) -> None:
        self._function, width = function, function.width_for(1)
        random = np.random.default_rng(0)
        self._text, self._other = random.integers(vocabulary, size=(2, width), dtype=np.int32)
        self._places, self._middle = np.arange(width, dtype=np.int32), width // 2
        self._causal = np.tri(width, dtype=bool)
        self._plain = self._logprobs(self._text, self._places, self._causal, self._middle)
        self.live_tokens = np.flatnonzero(self._plain > _MASKED_OUT)

    def check(self) -> None:
        where, advice = self._function.where(), "Switch off dropout, and any dropping of tokens."
        if self._effect_of(self._places > self._middle) > self._negligible:
            raise ModelError(
                f"{where} is not causal: its logits at one token depend on later tokens, which "
                f"would give the answers away. Hide those in its attention. {advice}"
            )
        if self._function.takes_mask:
            self._check_gap()

    @functools.cached_property
    def hides_later_tokens(self) -> bool:
        """Whether it stays causal under a mask that is not."""
        everything = self._causal | True
        seeing_all = self._logprobs(self._text, self._places, everything, self._middle)
        return self._distance(seeing_all, self._plain) <= _ROUNDING < self._context_effect

    def check_long_rows(self, batch: int, width: int) -> None:
        """Finds a sliding window that counts indices, and so would hide the shots in a long row."""
        trusted = self._function.compiled.trusted_widths
        if width <= len(self._text) or width in trusted:
            return
        far = self._logprobs(*self._with_gap(width - 1, width, self._text), width - 1, batch)
        if self._distance(far, self._plain) > _FAR_TOLERANCE * self._context_effect + self._noise:
            raise ModelError(
                f"{self._function.where()} gives other logits when hidden tokens lie between the "
                f"visible ones, in a row of {width}. A sliding window must count positions, not "
                "indices. Change that, or leave out takes_mask."
            )
        if _FAR_TOLERANCE * self._context_effect > self._noise:  # else a fault might not show yet
            trusted.add(width)

    def _check_gap(self) -> None:
        place, width, where = 3 * self._middle // 2, len(self._text), self._function.where()
        tokens, positions, mask = self._with_gap(place, width, self._text)
        with_gap = self._logprobs(tokens, positions, mask, place)
        other_gap = self._logprobs(*self._with_gap(place, width, self._other), place)
        if self._distance(with_gap, other_gap) > self._negligible:
            raise ModelError(
                f"{where} ignores its mask: tokens that mask[b, i, j] hides still change its "
                "logits. Token i may see token j only where that is true. Use the mask in every "
                "layer, or leave out takes_mask."
            )
        if self._distance(with_gap, self._plain) > self._noise:  # a model may have no positions
            counted = self._logprobs(tokens, self._places, mask, place)
            if self._distance(counted, with_gap) <= _ROUNDING:
                raise ModelError(
                    f"{where} ignores its positions, which differ from the tokens' indices where "
                    "prompts share a row. Use them, or leave out takes_mask."
                )

    def _with_gap(
        self, place: int, width: int, filler: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Moves the middle token to `place`, behind hidden tokens, as another branch would."""
        indices = np.arange(width, dtype=np.int32)
        is_hidden = (self._middle <= indices) & (indices < place)
        positions = np.where(indices < place, indices, indices - place + self._middle)
        visible, hidden = (each.take(positions, mode="wrap") for each in (self._text, filler))
        mask = np.tri(width, dtype=bool) & (~is_hidden | is_hidden[:, None])
        return np.where(is_hidden, hidden, visible), positions, mask

    @property
    def _noise(self) -> float:
        """Moving a token changes the rounding, which this allows for in bfloat16."""
        return _TOLERANCE * float(self._plain[self.live_tokens].std()) + _ROUNDING

    @functools.cached_property
    def _context_effect(self) -> float:
        return self._effect_of(self._places < self._middle)

    @property
    def _negligible(self) -> float:
        return _TOLERANCE * self._context_effect + _ROUNDING

    def _effect_of(self, is_replaced: np.ndarray) -> float:
        text = np.where(is_replaced, self._other, self._text)
        changed = self._logprobs(text, self._places, self._causal, self._middle)
        return self._distance(changed, self._plain)

    def _distance(self, first: np.ndarray, second: np.ndarray) -> float:
        return float(np.abs(first[self.live_tokens] - second[self.live_tokens]).mean())

    def _logprobs(
        self,
        tokens: np.ndarray,
        positions: np.ndarray,
        mask: np.ndarray,
        place: int,
        batch: int = 0,
    ) -> np.ndarray:
        batch = batch or len(self._function.devices)
        logits = self._function.logits(*(np.stack([x] * batch) for x in (tokens, positions, mask)))
        return self._function.read(logits, np.full((batch, 1), place, np.int32))[0][0, 0]
