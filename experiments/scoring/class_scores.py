"""From the scores of label words to the scores of classes."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from einops import rearrange

import calib
from experiments.prompts.label_words import LabelWords
from experiments.prompts.spool import PreparedPrompt
from experiments.scoring.scorer import Scorer


@dataclass(frozen=True, eq=False)
class ClassScores:
    """The log-probabilities `by_word` [prompts, words] of the label words after some prompts."""

    prompts: Sequence[PreparedPrompt]
    words: LabelWords
    by_word: np.ndarray

    def raw_logprobs(self) -> np.ndarray:
        """Log-probabilities [prompts, classes]; a class's synonyms add up."""
        by_word = self.by_word.copy()
        by_word[:, self.words.already_counted(within_class=True)] = -np.inf
        return self._sum_synonyms(by_word)

    def logprobs(self) -> np.ndarray:
        """The scores that methods calibrate: the raw ones, or per token if the task says so."""
        if not (self.prompts and self.words.is_length_normalised):
            return self.raw_logprobs()
        return self._sum_synonyms(self.by_word / [p.answer_lengths for p in self.prompts])

    def label_mass(self) -> float:
        """The mean probability that the answer starts with any label word."""
        return calib.label_mass(np.delete(self.by_word, self.words.already_counted(), axis=1))

    def _sum_synonyms(self, by_word: np.ndarray) -> np.ndarray:
        _, class_starts = np.unique(self.words.classes, return_index=True)
        return np.logaddexp.reduceat(by_word, class_starts, axis=1)


def score_classes(
    scorer: Scorer, words: LabelWords, prompts: Sequence[PreparedPrompt]
) -> ClassScores:
    flat = np.fromiter(itertools.chain.from_iterable(scorer.scores(prompts)), float)
    return ClassScores(prompts, words, rearrange(flat, "(p w) -> p w", w=len(words.words)))
