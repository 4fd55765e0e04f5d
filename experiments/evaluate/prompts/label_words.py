"""A task's label words (its verbalizer) as tokens, and how they overlap."""

import itertools
from collections.abc import Sequence

from experiments.errors import RunError
from experiments.evaluate.job import Job
from experiments.evaluate.prompts.answer_ends import answer_tokens, nested_pairs, with_ends
from experiments.spec.cell import CHANNEL
from gpt.text.prompts import Text


class LabelWords:
    """The words of every class in turn, tokenised as they would follow the first test item.

    Attributes:
        words: as the task spells them. A class may have several synonyms.
        answers: the same with the space that the template puts before them.
        have_ends: whether `answers` also have the token that ends an answer. They need it if a
            word begins a word of another class, which could otherwise never be the likelier.
        classes: the class of each word.
        tokens: each word's token ids.
        nested: pairs (short, long) of word indices, where the short word's tokens begin the long
            word's. The short word's probability then includes the long word's.
    """

    def __init__(self, job: Job) -> None:
        prompter = job.prompter
        by_class, is_scored = prompter.format.labels or (), job.cell.scoring != CHANNEL
        if not is_scored:  # the input is scored instead, after each class's first word
            by_class = tuple(synonyms[:1] for synonyms in by_class)
        self._has_own_lengths = is_scored and not job.task.length_normalised
        self._may_nest = bool(job.task.harness)  # the harness scores its choices as they are
        self.words = [word for synonyms in by_class for word in synonyms]
        self.classes = [number for number, synonyms in enumerate(by_class) for _ in synonyms]
        self.is_length_normalised = job.task.length_normalised
        spaced = [job.spaced(word) for word in self.words]
        self._tokenise(job, spaced)
        self.have_ends = bool(self._rivals())
        if self.have_ends:
            self._tokenise(job, with_ends(job, spaced))
        for short, long in self._rivals():
            raise RunError(
                f"The model cannot tell the label {self.words[short]!r} from the start of "
                f"{self.words[long]!r}, as their tokens are equal. Choose others with --labels."
            )

    def _tokenise(self, job: Job, answers: Sequence[Text]) -> None:
        self.answers, self.tokens = answers, answer_tokens(job, answers) if answers else []
        self.nested = nested_pairs(self.tokens) if job.cell.scoring != CHANNEL else []

    def _rivals(self) -> list[tuple[int, int]]:
        """The nested pairs in which one class could never lose to another."""
        pairs = self.nested if self._has_own_lengths and not self._may_nest else []
        return [(short, long) for short, long in pairs if self.classes[short] != self.classes[long]]

    @property
    def lengths(self) -> list[int]:
        """How many tokens each class's score sums over: those of its shortest word."""
        by_class = itertools.groupby(zip(self.classes, self.tokens, strict=True), lambda p: p[0])
        shortest = [min(len(tokens) for _, tokens in words) for _, words in by_class]
        return shortest if self._has_own_lengths else [1] * len(shortest)

    def already_counted(self, within_class: bool = False) -> list[int]:
        """The words whose probability is part of another word's, and must not be added to it."""
        return [
            long
            for short, long in self.nested
            if not within_class or self.classes[short] == self.classes[long]
        ]
