"""The scores of a task's label words, after any of its prompts."""

import itertools
from collections.abc import Iterable, Sequence

import numpy as np
from einops import rearrange

import gpt
from data.prompts import Item, Prompter
from experiments.errors import RunError
from experiments.evaluators.scorer import Encoded, Scorer
from experiments.evaluators.window import Shots, Window
from experiments.store import Store
from gpt.prompts import Text


class LabelScorer:
    def __init__(
        self, lm: gpt.LanguageModel, store: Store, prompter: Prompter, attention: str
    ) -> None:
        self._lm, self._scorer, self._attention = lm, Scorer(lm, store), attention
        self.prompter = prompter
        classes = prompter.format.labels or ()
        self._words = [word for synonyms in classes for word in synonyms]
        self._class_starts = np.cumsum([0, *map(len, classes)])[:-1]
        self.window = Window(prompter, lm, attention, self._encode)
        self.cut_inputs: set[Item] = set()
        """The inputs that methods asked for and that had to be cut."""

    def encode_beside(self, items: Iterable[Item], shots: Shots) -> list[Encoded]:
        fitted = [(item, self.window.fit_beside(item, shots)) for item in items]
        self.cut_inputs |= {item for item, fit in fitted if fit.cut}
        return [fit.encoded for _, fit in fitted]

    def encode_whole(self, prompts: Iterable[gpt.Prompt | str]) -> list[Encoded]:
        sized = [self._encode(prompt) for prompt in prompts]
        if any(length > self._lm.config.window for _, length in sized):
            raise RunError(
                f"A method's prompt is longer than the window of {self._lm.config.window} tokens. "
                "Shorten it."
            )
        return [encoded for encoded, _ in sized]

    def score(self, prompts: Sequence[Encoded], raw: bool = False) -> np.ndarray:
        """Log-probabilities [prompts, classes]; a class's synonyms are summed.

        Unless `raw`, they are per token where the task asks for that.
        """
        scores = itertools.chain.from_iterable(self._scorer.scores(prompts))
        by_word = rearrange(np.fromiter(scores, float), "(p w) -> p w", w=len(self._words))
        if prompts and self.prompter.task.length_normalised and not raw:
            by_word /= [prompt.answer_lengths for prompt in prompts]
        return np.logaddexp.reduceat(by_word, self._class_starts, axis=1)

    def label_warnings(self, prompt: Encoded) -> list[str]:
        """One for each label word whose probability includes another's."""
        if self.prompter.task.length_normalised:
            return []
        answers = zip(self._words, (r.answer for r in self._scorer.requests(prompt)), strict=True)
        return [
            f"The label {short!r} is the start of {long!r}, so it is always at least as likely. "
            "Choose other words, or end every label with a full stop."
            for (short, start), (long, whole) in itertools.permutations(answers, 2)
            if whole[: len(start)] == start
        ]

    def _encode(self, prompt: gpt.Prompt | str, _: Sequence[Text] = ()) -> tuple[Encoded, int]:
        answers = [self.prompter.gap + word for word in self._words]
        requests = self._lm.requests(prompt, answers, self._attention)
        return self._scorer.keep(requests), max(request.length for request in requests)
