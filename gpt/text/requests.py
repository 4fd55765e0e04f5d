"""A request to score one answer, and the scores that come back."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpt.text.contexts import Arranged, Context, arrange

Done = Callable[[int, float, bool], None]
"""A callback that gets a request's index and its two `Scores` as soon as they are known."""


@dataclass(frozen=True)
class Request:
    """An answer of at least one token, with its context."""

    context: Context
    answer: tuple[int, ...]

    @property
    def length(self) -> int:
        """How many tokens are fed to the model. The answer's last token is only predicted."""
        return len(self.context.tokens) + len(self.answer) - 1

    def arranged(self) -> Arranged:
        """Returns the sequence whose last `len(answer)` tokens predict the answer."""
        return arrange(self.context, self.answer[:-1])


class Scores(NamedTuple):
    """Each answer's summed log-probability, and whether greedy decoding would give it."""

    logprobs: np.ndarray
    greedy: np.ndarray
