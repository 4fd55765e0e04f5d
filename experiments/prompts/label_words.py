"""A task's label words (its verbalizer) as tokens, and how they overlap."""

import itertools

from experiments.cells.cell import CHANNEL
from experiments.cells.job import Job
from experiments.prompts.conversations import single_turn
from gpt.text.contexts import Tokens


class LabelWords:
    """The words of every class in turn, tokenised as they would follow the first test item.

    Attributes:
        words: as the task spells them. A class may have several synonyms.
        answers: the same with the space that the template puts before them.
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
        self.words = [word for synonyms in by_class for word in synonyms]
        self.answers = [job.spaced(word) for word in self.words]
        self.classes = [number for number, synonyms in enumerate(by_class) for _ in synonyms]
        self.is_length_normalised = job.task.length_normalised
        self.tokens: list[Tokens] = []
        if by_class:
            text = prompter.query(prompter.input(job.dataset.test[0].fields))
            query = single_turn(job, text) if job.chat_template else text
            self.tokens = [r.answer for r in job.backend.prepare(query, self.answers, job.layout)]
        self.nested = [
            (short, long)
            for (short, start), (long, whole) in itertools.permutations(enumerate(self.tokens), 2)
            if is_scored and whole[: len(start)] == start and (whole != start or short < long)
        ]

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

    def warnings(self) -> list[str]:
        """Warns of each word that can never lose to a word of another class."""
        return [
            f"The label {self.words[short]!r} is the start of {self.words[long]!r}, so it is "
            "always at least as likely. Choose other words, or end every label with a full stop."
            for short, long in self.nested
            if self.classes[short] != self.classes[long] and not self.is_length_normalised
        ]
