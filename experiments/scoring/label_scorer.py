"""The scores of a task's label words, after any of its prompts."""

import itertools
from collections.abc import Iterable, Sequence

import numpy as np
from einops import rearrange

import calib
import gpt
from data.prompting.prompts import Item, Prompter
from experiments.errors import RunError
from experiments.prompts.label_words import LabelWords
from experiments.prompts.window import Shots, Window
from experiments.scoring.scorer import Encoded, Scorer
from experiments.scoring.store import Store
from gpt.text.prompts import Text


class LabelScorer:
    def __init__(
        self, lm: gpt.LanguageModel, store: Store, prompter: Prompter, attention: str
    ) -> None:
        self._lm, self._scorer, self._attention = lm, Scorer(lm, store), attention
        self.prompter = prompter
        self.words = LabelWords(prompter, lm, attention)
        self.window = Window(prompter, lm, attention, self._encode)
        self.cut_inputs: set[Item] = set()
        """The inputs that methods asked for and that had to be cut."""

    def encode_beside(self, items: Iterable[Item], shots: Shots) -> list[Encoded]:
        fitted = [(item, self.window.truncate_input(item, shots)) for item in items]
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
        by_word = self._by_word(prompts)
        if prompts and self.prompter.task.length_normalised and not raw:
            by_word /= [prompt.answer_lengths for prompt in prompts]
        else:
            by_word[:, self.words.included(within_class=True)] = -np.inf
        _, class_starts = np.unique(self.words.owners, return_index=True)
        return np.logaddexp.reduceat(by_word, class_starts, axis=1)

    def label_mass(self, prompts: Sequence[Encoded]) -> float:
        """The mean probability that the answer starts with any label word."""
        return calib.label_mass(np.delete(self._by_word(prompts), self.words.included(), axis=1))

    def _by_word(self, prompts: Sequence[Encoded]) -> np.ndarray:
        scores = itertools.chain.from_iterable(self._scorer.scores(prompts))
        return rearrange(np.fromiter(scores, float), "(p w) -> p w", w=len(self.words.words))

    def _encode(self, prompt: gpt.Prompt | str, _: Sequence[Text] = ()) -> tuple[Encoded, int]:
        requests = self._lm.requests(prompt, self.words.answers, self._attention)
        return self._scorer.keep(requests), max(request.length for request in requests)
