"""All that a calibration method may know of a cell. The test labels are not among it."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from data.prompting.prompts import Item
from experiments.errors import RunError
from experiments.scoring.label_scorer import LabelScorer
from experiments.scoring.scorer import Encoded


class Shot(NamedTuple):
    """An input with its answer as a prompt shows it."""

    input: str
    answer: str


@dataclass(frozen=True, eq=False, kw_only=True)
class Group:
    """The items of a cell that kept the same shots, as the built-in methods see them."""

    scorer: LabelScorer
    logprobs: np.ndarray
    """Filled in once the methods have said which other prompts they need."""
    inputs: Sequence[str]
    fields: Sequence[Mapping[str, str]]
    shots: tuple[Item, ...]
    seed: int
    probes: Sequence[str]
    prior: Sequence[float] | None
    cell_fields: Sequence[Mapping[str, str]]
    """Of all the cell's items, not only these."""
    training_rows: Callable[[int], Sequence[Item]]

    @property
    def labels(self) -> list[str]:
        return self.scorer.prompter.labels

    def encode(self, items: Sequence[Item]) -> list[Encoded]:
        return self.scorer.encode_beside(items, self.shots)

    def encode_probes(self, texts: Sequence[str] = ()) -> list[Encoded]:
        """By default the run's."""
        return self.encode([self.scorer.prompter.probe(text) for text in texts or self.probes])


class Evidence:
    """What a user's method is given: items that share their shots, and the means to score more.

    Attributes:
        logprobs: the items' whole-vocabulary log-probabilities [items, classes].
        inputs: the items' texts.
        labels: each class's first label word.
        shots: (input, answer) pairs, as the prompt shows them.
        seed: the cell's seed, for random draws.
        probes: the run's content-free inputs.
        prior: the classes' known shares, or None.
    """

    def __init__(self, group: Group, may_use_labels: bool) -> None:
        self.logprobs, self.inputs = group.logprobs.copy(), list(group.inputs)
        self.labels = group.labels
        self.seed, self.prior = group.seed, group.prior
        self._group, self._may_use_labels = group, may_use_labels
        prompter = group.scorer.prompter
        probes = [prompter.probe(text) for text in group.probes]
        self._known = {i.input: i for i in [*map(prompter.unanswered, group.fields), *probes]}
        self.shots, self.probes = tuple(self._pairs(group.shots)), [p.input for p in probes]

    def score(
        self, inputs: Sequence[str], *, shots: Sequence[tuple[str, str]] | None = None
    ) -> np.ndarray:
        """Log-probabilities [inputs, classes] after these items' shots, or after `shots`."""
        shown = self._group.shots if shots is None else tuple(self._item(*shot) for shot in shots)
        scorer = self._group.scorer
        return scorer.score(scorer.encode_beside(map(self._item, _listed(inputs)), shown))

    def score_prompts(self, prompts: Sequence[str]) -> np.ndarray:
        """The same after whole prompts, with no instruction, shots or template added."""
        scorer = self._group.scorer
        return scorer.score(scorer.encode_whole(_listed(prompts)))

    def training_rows(self, count: int) -> list[Shot]:
        """Up to `count` random (input, answer) pairs that are neither shots nor evaluated."""
        if not self._may_use_labels:
            raise RunError(
                "A method that reads training rows must say so: "
                "Method(name, function, consumes='labels')."
            )
        return self._pairs(self._group.training_rows(count))

    def _pairs(self, items: Sequence[Item]) -> list[Shot]:
        self._known |= {item.input: item for item in items}
        return [Shot(item.input, item.answer) for item in items]

    def _item(self, input: str, answer: str = "") -> Item:
        """An input that came from here gets back the text that follows its answer."""
        known = self._known.get(input) or self._group.scorer.prompter.bare(input)
        return (
            known
            if answer == known.answer
            else dataclasses.replace(known, answer=answer, worded="")
        )


def _listed(texts: Sequence[str]) -> Sequence[str]:
    if isinstance(texts, str):
        raise RunError("Expected a list of texts; put brackets around a single one.")
    return texts
