"""All that a calibration method may know of a cell. The test labels are not among it."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from data.prompts import Shot

if TYPE_CHECKING:
    from experiments.scorer import Encoded, LabelScorer


class Evidence:
    """The items of a cell that share their shots, and the means to score further prompts.

    Attributes:
        labels: each class's first label word.
        inputs: the items' texts.
        shots: (input, label word) pairs, as the prompt shows them.
        seed: the cell's seed, for random draws.
        probes: the run's content-free inputs.
        prior: the classes' known shares, or None.
    """

    def __init__(
        self,
        scorer: "LabelScorer",
        *,
        items: Sequence["Encoded"],
        inputs: Sequence[str],
        shots: tuple[Shot, ...],
        seed: int,
        probes: Sequence[str],
        prior: Sequence[float] | None,
        cell_fields: Sequence[Mapping[str, str]],
        spare_rows: Callable[[int], list[Shot]],
    ) -> None:
        self.labels = scorer.prompter.labels
        self.inputs, self.shots, self.seed, self.prior = list(inputs), shots, seed, prior
        self.probes = [scorer.prompter.probe(text) for text in probes]
        self._scorer, self._items = scorer, items
        self._cell_fields, self._spare_rows = cell_fields, spare_rows

    @property
    def logprobs(self) -> np.ndarray:
        """The items' whole-vocabulary log-probabilities [items, classes]."""
        return self._scorer.score(self._items)

    def score(
        self, inputs: Sequence[str], *, shots: Sequence[tuple[str, str]] | None = None
    ) -> np.ndarray:
        """The same for other inputs, after these items' shots or after `shots`."""
        return self._scorer.score(self._encode(inputs, shots))

    def score_prompts(self, prompts: Sequence[str]) -> np.ndarray:
        """The same after whole prompts, with no instruction, shots or template added."""
        return self._scorer.score(self._scorer.encode_whole(_listed(prompts)))

    def training_rows(self, count: int) -> list[Shot]:
        """Up to `count` random (input, label word) pairs that are neither shots nor evaluated."""
        return self._spare_rows(count)

    def _encode(
        self, inputs: Sequence[str], shots: Sequence[tuple[str, str]] | None = None
    ) -> list["Encoded"]:
        shown = self.shots if shots is None else tuple(Shot(*shot) for shot in shots)
        return self._scorer.encode_beside(_listed(inputs), shown)


def _listed(texts: Sequence[str]) -> Sequence[str]:
    if isinstance(texts, str):
        raise TypeError("expected a list of texts; put brackets around a single one")
    return texts
