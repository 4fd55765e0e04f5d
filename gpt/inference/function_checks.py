"""Tries a user's function on short texts, to find the faults that would give wrong scores.

A fault is measured against the effect of the earlier tokens, so that the checks mean the same for a
freshly initialised model as for a trained one. Most texts that are compared have one shape and one
layout, so a correct function gives them the same bits, even in bfloat16.
"""

import functools
from collections.abc import Sequence

import numpy as np

from gpt.errors import ModelError
from gpt.inference.function import Inputs, ModelFunction, padding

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
        self._checked: set[tuple[int, int]] = set()
        self.live_tokens = np.flatnonzero(self._plain > _MASKED_OUT)

    def check(self) -> None:
        """Finds a function that is not causal, or that ignores its mask or its positions."""
        if self._effect_of(self._places > self._middle) > self._negligible:
            raise ModelError(
                f"{self._function.where()} is not causal: its logits at one token depend on later "
                "tokens, which would give the answers away. Hide those in its attention."
            )
        if self._function.takes_mask:
            self._check_gap()

    @functools.cached_property
    def hides_later_tokens(self) -> bool:
        """Whether it stays causal under a mask that is not."""
        everything = self._causal | True
        seeing_all = self._logprobs(self._text, self._places, everything, self._middle)
        return self._distance(seeing_all, self._plain) <= _ROUNDING < self._context_effect

    def check_batches(self, batch: int, width: int) -> None:
        """Checks that the text keeps its logits in a batch of the shape that prompts will have."""
        function, shape = self._function, (batch, width)
        if shape in self._checked or shape in function.compiled.trusted:
            return
        margin = _FAR_TOLERANCE * self._context_effect

        def differs(place: int) -> bool:
            """The text is the last row, behind padding, with its middle token at `place`."""
            inputs = padding(batch, width)
            for rows, last in zip(inputs, self._with_gap(place, width, self._text), strict=True):
                rows[-1] = last
            found = self._last_row(inputs, place)
            return self._distance(found, self._plain) > margin + self._noise

        if differs(width - 1 if function.takes_mask else self._middle):
            if function.takes_mask and not differs(self._middle):
                raise ModelError(
                    f"{function.where()} gives other logits when hidden tokens lie between the "
                    f"visible ones, in a row of {width}. A sliding window must count positions, "
                    "not indices. Change that, or leave out takes_mask."
                )
            raise ModelError(
                f"{function.where()} gives one text other logits in a batch of {batch} rows of "
                f"{width} tokens than alone. Switch off dropout, batch statistics and any dropping "
                "of tokens, and give each row its own positions and mask, as in mask[:, None]."
            )
        self._checked.add(shape)
        if margin > self._noise:  # or else a fault might show only once the model has learned more
            function.compiled.trusted.add(shape)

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

    def _with_gap(self, place: int, width: int, filler: np.ndarray) -> Inputs:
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
        self, tokens: np.ndarray, positions: np.ndarray, mask: np.ndarray, place: int
    ) -> np.ndarray:
        batch = len(self._function.devices)
        return self._last_row([np.stack([x] * batch) for x in (tokens, positions, mask)], place)

    def _last_row(self, inputs: Sequence[np.ndarray], place: int) -> np.ndarray:
        logits = self._function.logits(*inputs)
        logprobs, _ = self._function.read(logits, np.full((len(logits), 1), place, np.int32))
        return logprobs[-1, 0]
