"""Makes a prompt fit the model's window, and says what that took."""

import bisect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

import gpt
from data.prompts import Prompter, Shot
from experiments.errors import RunError

Encoded = TypeVar("Encoded")
Shots = tuple[Shot, ...]


@dataclass(frozen=True)
class Fitted(Generic[Encoded]):
    encoded: Encoded
    shots: Shots
    characters_cut: int = 0


class Window(Generic[Encoded]):
    """`encode` gives a prompt's tokens, and how many it needs with its longest answer."""

    def __init__(
        self, prompter: Prompter, size: int, encode: Callable[[gpt.Prompt], tuple[Encoded, int]]
    ) -> None:
        self._prompter, self._size, self._encode = prompter, size, encode
        self._openings: dict[Shots, str] = {}
        self._tried: dict[tuple[str, Shots], Encoded | None] = {}

    def prompt(self, input: str, shots: Shots) -> gpt.Prompt:
        if shots not in self._openings:
            self._openings[shots] = self._prompter.opening(shots)
        return gpt.Prompt(self._prompter.query(input), shots=self._openings[shots])

    def fit_item(self, input: str, shots: Shots, overflow: str, row: int) -> Fitted[Encoded]:
        """Drops whole shots from the front and then cuts the input, as far as `overflow` allows."""
        for dropped in range(1 if overflow == "error" else len(shots) + 1):
            if (encoded := self._try(input, shots[dropped:])) is not None:
                return Fitted(encoded, shots[dropped:])
        if overflow == "truncate":
            return self.fit_beside(input, ())
        kept = shots if overflow == "error" else ()
        _, length = self._encode(self.prompt(input, kept))
        remedy = "Use fewer shots or --overflow drop-shots" if kept else "Use --overflow truncate"
        raise RunError(
            f"Test row {row} (from 0) of {self._prompter.task.name} needs {length} tokens with "
            f"{len(kept)} shots, but the model's window is {self._size}. {remedy}."
        )

    def fit_beside(self, input: str, shots: Shots) -> Fitted[Encoded]:
        """Keeps all of `shots`, as a probe must, and cuts the input from the left if need be."""
        if (encoded := self._try(input, shots)) is not None:
            return Fitted(encoded, shots)
        cut = bisect.bisect_left(
            range(len(input)), True, key=lambda cut: self._try(input[cut:], shots) is not None
        )
        if (encoded := self._try(input[cut:], shots)) is None:
            raise RunError(
                f"With {len(shots)} shots, the prompt of {self._prompter.task.name} leaves no room "
                f"for an input in the model's window of {self._size}. Shorten the format."
            )
        return Fitted(encoded, shots, cut)

    def _try(self, input: str, shots: Shots) -> Encoded | None:
        if (input, shots) not in self._tried:
            encoded, length = self._encode(self.prompt(input, shots))
            self._tried[input, shots] = encoded if length <= self._size else None
        return self._tried[input, shots]
