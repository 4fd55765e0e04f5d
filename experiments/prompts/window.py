"""Makes a prompt fit the model's window, and says what that took."""

import bisect
import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

import gpt
from data.prompting.prompts import Item, Prompter
from data.schema.dataset import Example
from experiments.errors import RunError
from gpt.text.prompts import Text

Encoded = TypeVar("Encoded")
Shots = tuple[Item, ...]
Encode = Callable[[gpt.Prompt, Sequence[Text]], tuple[Encoded, int]]
"""From a prompt and its own options: its tokens, and how many it needs with its longest answer."""


@dataclass(frozen=True, slots=True)
class Fitted(Generic[Encoded]):
    """`item` is what is left after `cut` of its input's characters, or tokens, are gone."""

    encoded: Encoded
    item: Item
    shots: Shots
    cut: int = 0


class Window(Generic[Encoded]):
    unit = "characters"

    def __init__(
        self, prompter: Prompter, lm: gpt.LanguageModel, attention: str, encode: Encode[Encoded]
    ) -> None:
        self.prompter, self._lm, self._encode = prompter, lm, encode
        self._size, self._attention = lm.config.window, attention
        self._openings: dict[Shots, str] = {}
        self._tried: dict[tuple[Item, Shots], Encoded | None] = {}

    def item(self, example: Example) -> Item:
        item = self.prompter.shot(example)
        if self.prompter.task.greedy_match:
            return dataclasses.replace(item, options=(item.answer,))
        return item

    def prompt(self, item: Item, shots: Shots) -> gpt.Prompt:
        if shots not in self._openings:
            self._openings[shots] = self.prompter.opening(shots)
        query = self.prompter.query(item.input)
        if self.prompter.task.generation:  # the answer brings its own space, as an option does
            query = query.rstrip(" ")
        return self._around(query, item.after, self._openings[shots])

    def cue(self) -> gpt.Prompt:
        """The template's words around the answer, with no input."""
        return self._around(self.prompter.answer_cue, self.prompter.bare("").after)

    def notes(self) -> list[str]:
        if self._attention == "infill" or not self.prompter.columns_after:
            return []
        return [
            f"Only infill attention shows the text after the blank, so under {self._attention} "
            f"the items go without the column {', '.join(map(repr, self.prompter.columns_after))}."
        ]

    def fit_item(self, example: Example, shots: Shots, overflow: str, row: int) -> Fitted[Encoded]:
        """Drops whole shots from the front and then cuts the input, as far as `overflow` allows."""
        item = self.item(example)
        for dropped in range(1 if overflow == "error" else len(shots) + 1):
            encoded, length = self._sized(item, shots[dropped:])
            if length <= self._size:
                return Fitted(encoded, item, shots[dropped:])
        if overflow == "truncate":
            return self.truncate_input(item, ())
        kept = shots if overflow == "error" else ()
        remedy = "Use fewer shots or --overflow drop-shots" if kept else "Use --overflow truncate"
        raise RunError(
            f"Test row {row} (from 0) of {self.prompter.task.name}"
            f"{self.prompter.dataset.place([row])} needs {self._sized(item, kept)[1]} tokens with "
            f"{len(kept)} shots, but the model's window is {self._size}. {remedy}."
        )

    def truncate_input(self, item: Item, shots: Shots) -> Fitted[Encoded]:
        """Keeps all of `shots`, as a probe must, and cuts the input from the left if need be.

        With text after the blank, whichever side is longer loses its far end.
        """
        if (encoded := self._try(item, shots)) is not None:
            return Fitted(encoded, item, shots)
        has_own = self._attention == "infill" and self.prompter.columns_after
        before, after = len(item.input), len(item.after) if has_own else 0

        def shortened(cut: int) -> Item:
            right = min(max((cut + after - before) // 2, 0), after, cut)
            kept = item.after[: len(item.after) - right]
            return dataclasses.replace(item, input=item.input[cut - right :], after=kept)

        cut = bisect.bisect_left(
            range(before + after), True, key=lambda n: self._try(shortened(n), shots) is not None
        )
        if (encoded := self._try(shortened(cut), shots)) is None:
            raise RunError(
                f"With {len(shots)} shots, the prompt of {self.prompter.task.name} leaves no room "
                f"for an input in the model's window of {self._size}. Shorten the format."
            )
        return Fitted(encoded, shortened(cut), shots, cut)

    def _around(self, before: str, after: str, shots: str = "") -> gpt.Prompt:
        if self._attention == "infill" and after.strip():
            return gpt.Prompt(before, gpt.BLANK, after, shots=shots)
        return gpt.Prompt(before, shots=shots)

    def _sized(self, item: Item, shots: Shots) -> tuple[Encoded, int]:
        options = [self.prompter.gap + option for option in item.options]
        return self._encode(self.prompt(item, shots), options)

    def _try(self, item: Item, shots: Shots) -> Encoded | None:
        """Methods ask for their prompts twice: to have them scored, and for the scores."""
        if (item, shots) not in self._tried:
            encoded, length = self._sized(item, shots)
            self._tried[item, shots] = encoded if length <= self._size else None
        return self._tried[item, shots]
