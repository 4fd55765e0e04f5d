"""Fits a prompt into the model's context window, by dropping shots or truncating the input."""

import bisect
import dataclasses
import functools
import itertools
import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from data.prompting.prompts import Item
from experiments.errors import RunError
from experiments.evaluate.job import Job
from experiments.evaluate.prompts import conversations
from experiments.evaluate.prompts.answer_ends import options_to_score
from experiments.evaluate.prompts.conversations import marked, sliced
from gpt.text.prompts import BLANK, HarnessPrompt, Part, Prompt, Text

T = TypeVar("T")
Shots = tuple[Item, ...]
Tokenise = Callable[[Prompt, Sequence[Text]], tuple[T, int]]
"""Maps a prompt and its options to their tokenised form, and the length with the longest answer."""
Merge = Callable[[Sequence[T]], T]
"""Joins an item's tokenised prompts, where each class or option has a context of its own."""
first_of: Merge[Any] = operator.itemgetter(0)


@dataclass(frozen=True, slots=True)
class FittedPrompt(Generic[T]):
    """A prompt that fits, with the shots that it kept and what is left of the item."""

    tokenised: T
    item: Item
    shots: Shots
    cut: int = 0
    """How many characters of the input were removed; in GLM-130B's files, how many tokens."""


class PromptFitter(Generic[T]):
    def __init__(self, job: Job, tokenise: Tokenise[T], merge: Merge[T] = first_of) -> None:
        conversations.check_no_markup(job)
        self.job, self._tokenise, self._merge = job, tokenise, merge
        self._prompter, self._window = job.prompter, job.model.context_window
        self._shots_text = functools.cache(self._prompter.shots_text)
        self._tried: dict[tuple[Item, Shots], T | None] = {}

    def prompt(self, item: Item, shots: Shots) -> Prompt:
        if self.job.chat_template:
            return conversations.conversation(self.job, item, shots)
        prompter, query = self._prompter, self._prompter.query(item.input)
        task, kind = self.job.task, Prompt
        if task.harness and not self.job.layout.has_blank:
            kind = HarnessPrompt
        elif task.generation:  # a generated answer starts with a space of its own
            query = query.rstrip(" ")
        if not self.job.layout.reads_roles:
            return kind(query, *self._from_blank(item.after), shots=self._shots_text(shots))
        parts = sliced(marked(prompter.query_pieces(item)), 0, len(query))
        by_shot = [marked(prompter.shot_pieces(shot)) for shot in shots]
        parts_after = self._from_blank(item.after)
        return kind(*parts, *parts_after, shots=by_shot, instruction=prompter.opening)

    def answer_cue(self) -> Prompt:
        """The template's words around the answer, with no input and no shots."""
        if self.job.chat_template:
            return conversations.single_turn(self.job, self._prompter.answer_cue)
        after = self._prompter.item_for("").after
        return Prompt(self._prompter.answer_cue, *self._from_blank(after))

    def notes(self) -> list[str]:
        layout, columns = self.job.layout, self._prompter.columns_after
        if self._reads_text_after_blank or not columns:
            return []
        return [
            f"Only infill attention shows the text after the blank, so under {layout.name} "
            f"the items go without the column {', '.join(map(repr, columns))}.",
        ]

    def fit_test_row(self, row: int, shots: Shots) -> FittedPrompt[T]:
        """Drops shots from the front and then truncates the input, as far as --overflow allows."""
        job = self.job
        item = self._prompter.shot(job.dataset.test[row])
        if job.task.greedy_match:
            item = dataclasses.replace(item, options=(item.answer,))
        most_dropped = 0 if job.overflow == "error" else len(shots)
        measure = functools.cache(lambda dropped: self._measure(item, shots[dropped:]))

        def fits(dropped: int) -> bool:
            if self._is_far_too_long(item, shots[dropped:]):
                return False
            return measure(dropped)[1] <= self._window

        # Most prompts fit whole, so that is tried before the search.
        dropped = 0 if fits(0) else bisect.bisect_left(range(most_dropped), True, key=fits)
        tokenised, length = measure(dropped)
        if length <= self._window:
            return FittedPrompt(tokenised, item, shots[dropped:])
        if job.overflow == "truncate":
            return self.truncate_input(item, ())
        kept = len(shots) - most_dropped
        remedy = "Use fewer shots or --overflow drop-shots" if kept else "Use --overflow truncate"
        raise RunError(
            f"Test row {row} (from 0) of {job.task.name}{job.dataset.cite_rows([row])} needs "
            f"{length} tokens with {kept} shots, but the model's window is {self._window}. "
            f"{remedy}."
        )

    def truncate_input(self, item: Item, shots: Shots) -> FittedPrompt[T]:
        """Keeps all the shots, as a probe must, and truncates the input from the left if needed.

        If text follows the blank, the longer side loses the end that is farthest from the blank.
        """
        if (tokenised := self._try(item, shots)) is not None:
            return FittedPrompt(tokenised, item, shots)
        shows_after = self._reads_text_after_blank and self._prompter.columns_after
        before, after = len(item.input), len(item.after) if shows_after else 0

        def shortened(cut: int) -> Item:
            right = min(max((cut + after - before) // 2, 0), after, cut)
            kept = item.after[: len(item.after) - right]
            return dataclasses.replace(item, input=item.input[cut - right :], after=kept)

        cut = bisect.bisect_left(
            range(before + after), True, key=lambda n: self._try(shortened(n), shots) is not None
        )
        if (tokenised := self._try(shortened(cut), shots)) is None:
            raise RunError(
                f"With {len(shots)} shots, the prompt of {self.job.task.name} leaves no room "
                f"for an input in the model's window of {self._window}. Shorten the format."
            )
        return FittedPrompt(tokenised, shortened(cut), shots, cut)

    @property
    def _reads_text_after_blank(self) -> bool:
        return self.job.layout.shows_text_after_blank or self.job.scores_text_after_blank

    def _from_blank(self, after: str) -> tuple[Part, ...]:
        return (BLANK, after) if self.job.layout.shows_text_after_blank and after.strip() else ()

    def _is_far_too_long(self, item: Item, shots: Shots) -> bool:
        """Spares a mask function the work on such a prompt, which grows with its length squared."""
        if not (self.job.layout.reads_roles and shots):
            return False
        tokens = self.job.backend.tokenizer.encode_context(self.prompt(item, shots).shots)
        return len(tokens) > 2 * self._window

    def _measure(self, item: Item, shots: Shots) -> tuple[T, int]:
        return self._tokenise(self.prompt(item, shots), self._answers(item))

    def _measure_each(self, contexts: Iterable[Prompt], text: str) -> tuple[T, int]:
        """Like `_measure`, for one text after each of several contexts."""
        tokenised, lengths = zip(*(self._tokenise(each, [text]) for each in contexts), strict=True)
        return self._merge(tokenised), max(lengths)

    def _answers(self, item: Item) -> Sequence[Text]:
        """What is scored after the prompt. It is empty if that is just the label words."""
        if not (self.job.scores_text_after_blank and item.after):
            return options_to_score(self.job, item.options)
        words = item.options or itertools.chain(*self._prompter.format.labels or ())
        return [self.job.spaced(word) + item.after for word in words]

    def _try(self, item: Item, shots: Shots) -> T | None:
        """None if it is too long. Cached, as each probe is needed to plan and to calibrate."""
        if (item, shots) not in self._tried:
            tokenised, length = self._measure(item, shots)
            self._tried[item, shots] = tokenised if length <= self._window else None
        return self._tried[item, shots]
