"""From the scores of label words to the scores of classes."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

import calib
from experiments.errors import NotApplicable
from experiments.evaluate.prompts.label_words import LabelWords
from experiments.evaluate.prompts.spool import PreparedPrompt
from experiments.evaluate.scoring.scorer import Scorer

_LOG_OF_ZERO = -1e4  # finite, as `calib` requires


@dataclass(frozen=True, eq=False)
class ClassScores:
    """The log-probabilities `by_word` [prompts, words] of the label words after some prompts."""

    prompts: Sequence[PreparedPrompt]
    words: LabelWords
    by_word: np.ndarray
    """A word that the server did not list has probability zero here, and a bound in `at_most`."""
    at_most: np.ndarray
    top_tokens: int | None
    """Set if a server lists only this many of the likeliest tokens."""

    @property
    def unlisted(self) -> np.ndarray:
        """Marks [prompts, classes] the scores that lack a word, and so are not exact."""
        return np.logical_or.reduceat(self.by_word != self.at_most, self._class_starts, axis=1)

    def why_incomplete(self, rows: Sequence[int] | slice = slice(None)) -> str | None:
        """The reason why a method cannot read these prompts' scores, or None if it can."""
        if not (self.top_tokens and self.unlisted[rows].any()):
            return None
        return (
            f"it needs every label's score, and some lie outside the top {self.top_tokens} tokens "
            "that the server lists"
        )

    def exact_logprobs(self) -> np.ndarray:
        if reason := self.why_incomplete():
            raise NotApplicable(reason)
        return self.logprobs()

    def count_undecided(self, log_weights: np.ndarray) -> int:
        """Counts the prompts whose best class, after these weights, an unlisted word may change."""
        least = self.logprobs() + log_weights
        most = dataclasses.replace(self, by_word=self.at_most).logprobs() + log_weights
        most[np.arange(len(most)), calib.predict(least)] = -np.inf
        return int(((most > least.max(-1, keepdims=True)) & self.unlisted).any(-1).sum())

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

    @property
    def _class_starts(self) -> np.ndarray:
        return np.unique(self.words.classes, return_index=True)[1]

    def _sum_synonyms(self, by_word: np.ndarray) -> np.ndarray:
        return np.logaddexp.reduceat(by_word, self._class_starts, axis=1)


def recorded(logprobs: np.ndarray, unlisted: np.ndarray) -> Any:
    """Returns lists for a run folder, with None for each score that is not exact."""
    return np.where(unlisted, np.array(None), logprobs).tolist()


def score_classes(
    scorer: Scorer, words: LabelWords, prompts: Sequence[PreparedPrompt]
) -> ClassScores:
    by_word, at_most = np.empty((2, len(prompts), len(words.words)))
    top_tokens = None
    for row, scores in enumerate(scorer.partial_scores(prompts)):
        by_word[row] = [_LOG_OF_ZERO if value is None else value for value in scores.logprobs]
        at_most[row], top_tokens = scores.at_most, scores.top_tokens or top_tokens
    return ClassScores(prompts, words, by_word, at_most, top_tokens)
