"""A task's label words as tokens, and how they overlap."""

import itertools

import gpt
from data.prompting.prompts import Prompter
from gpt.text.layouts import Tokens


class LabelWords:
    """The words of every class in turn, tokenised as they follow the first item.

    Attributes:
        words: as the task spells them.
        answers: the same with the space that the template puts before them.
        owners: the class of each word.
        tokens: each word's token ids.
        nested: pairs of words' numbers where the first's tokens start the second's, so that its
            probability includes the second's.
    """

    def __init__(self, prompter: Prompter, lm: gpt.LanguageModel, attention: str) -> None:
        classes = prompter.format.labels or ()
        self.words = [word for synonyms in classes for word in synonyms]
        self.answers = [prompter.gap + word for word in self.words]
        self.owners = [number for number, synonyms in enumerate(classes) for _ in synonyms]
        self._is_per_token = prompter.task.length_normalised
        self.tokens: list[Tokens] = []
        if classes:
            query = prompter.query(prompter.input(prompter.dataset.test[0].fields))
            self.tokens = [r.answer for r in lm.requests(query, self.answers, attention)]
        self.nested = [
            (short, long)
            for (short, start), (long, whole) in itertools.permutations(enumerate(self.tokens), 2)
            if whole[: len(start)] == start and (whole != start or short < long)
        ]

    @property
    def lengths(self) -> list[int]:
        """The tokens that each class's score sums over: those of its shortest word, or one."""
        by_class = itertools.groupby(zip(self.owners, self.tokens, strict=True), lambda p: p[0])
        shortest = [min(len(tokens) for _, tokens in own) for _, own in by_class]
        return [1] * len(shortest) if self._is_per_token else shortest

    def included(self, within_class: bool = False) -> list[int]:
        """The words whose probability is part of another word's, and must not be added to it."""
        return [
            long
            for short, long in self.nested
            if not within_class or self.owners[short] == self.owners[long]
        ]

    def warnings(self) -> list[str]:
        """One for each word that can never lose to another class's."""
        return [
            f"The label {self.words[short]!r} is the start of {self.words[long]!r}, so it is "
            "always at least as likely. Choose other words, or end every label with a full stop."
            for short, long in self.nested
            if self.owners[short] != self.owners[long] and not self._is_per_token
        ]
