"""What a model is asked to score, and what it answers."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpt.text.layouts import Arranged, Context, arrange

Done = Callable[[int, float, bool], None]
"""Told a request's number, log-probability and greediness as soon as they are known."""


@dataclass(frozen=True)
class Request:
    """One answer of at least one token, after its context."""

    context: Context
    answer: tuple[int, ...]

    @property
    def length(self) -> int:
        """The tokens fed to the model: the answer's last is predicted but never read."""
        return len(self.context.tokens) + len(self.answer) - 1

    def arranged(self) -> Arranged:
        """The sequence whose last `len(answer)` tokens predict the answer's."""
        return arrange(self.context, self.answer[:-1])


class Scores(NamedTuple):
    """Each answer's summed log-probability, and whether greedy decoding would give it."""

    logprobs: np.ndarray
    greedy: np.ndarray
