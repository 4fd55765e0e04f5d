"""All that a calibration method may know of a cell."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from einops import rearrange

from data.prompting.prompts import Item
from experiments.errors import NotApplicable, RunError
from experiments.evaluate.prompts.classes import ItemGroup
from experiments.evaluate.prompts.spool import PreparedPrompt
from experiments.evaluate.scoring.class_scores import score_classes
from experiments.evaluate.scoring.scorer import Scorer


class Shot(NamedTuple):
    """An input with its answer, as a prompt shows them."""

    input: str
    answer: str


class LabelledRows(NamedTuple):
    """Training rows as the model sees them, each after the cell's shots."""

    logprobs: np.ndarray
    states: np.ndarray
    classes: np.ndarray


class Evidence:
    """The argument of every method: items that have the same shots, and the means to score more.

    All scores are log-probabilities under the whole vocabulary, with one column for each class.

    Attributes:
        logprobs: the items' scores [items, classes].
        inputs: the items' texts.
        labels: each class's first label word.
        label_lengths: the number of tokens that each class's score sums over.
        shots: (input, answer) pairs, as the prompt shows them.
        shot_classes: each shot's class number.
        seed: the cell's seed, for random draws.
        probes: the run's content-free inputs.
        prior: the classes' known shares, or None.
        answers: the items' true classes for the built-in oracles, and None for any other method.
    """

    def __init__(
        self,
        group: ItemGroup,
        logprobs: np.ndarray,
        scorer: Scorer,
        may_read_training_rows: bool,
        answers: np.ndarray | None,
        why_incomplete: str | None = None,
    ) -> None:
        job = group.prompts.job
        self._group, self._job, self._scorer = group, job, scorer
        self._may_read_training_rows = may_read_training_rows
        self._logprobs, self._why_incomplete, self.answers = logprobs, why_incomplete, answers
        self.inputs = [group.prompts.items.fitted[index].item.input for index in group.indices]
        self.labels, self.label_lengths = job.prompter.labels, group.prompts.words.lengths
        self.shots = tuple(Shot(shot.input, shot.answer) for shot in group.shots)
        self.shot_classes = [self.labels.index(shot.answer) for shot in group.shots]
        self.seed, self.prior = job.cell.seed, job.prior
        self.probes = [job.prompter.probe(text).input for text in job.settings.probe_texts]

    @functools.cached_property
    def logprobs(self) -> np.ndarray:
        """The items' scores. Like all scores, they raise `NotApplicable` if a server hid some."""
        if self._why_incomplete:
            raise NotApplicable(self._why_incomplete)
        return self._logprobs

    @property
    def is_largest_group(self) -> bool:
        """Whether no other list of shots has more items than these."""
        return len(self.inputs) >= self._group.prompts.most_items_with_same_shots

    @functools.cached_property
    def states(self) -> np.ndarray:
        """The items' hidden states [items, 6, width], in float32; see `docs/methods.md`."""
        return self.stored_states().astype(np.float32)

    @functools.cached_property
    def labelled(self) -> LabelledRows:
        """The `logprobs`, `states` and `classes` of the training rows that --labelled chooses.

        They are neither shots nor evaluated. A method that reads them needs `consumes="labels"`.
        """
        self._check_may_read_training_rows()
        rows = self._group.prompts.labelled
        states = self._scorer.states(rows.with_states).astype(np.float32)
        return LabelledRows(self._score(rows.items.tokenised), states, rows.answers)

    @property
    def probe_logprobs(self) -> np.ndarray:
        """The scores [probes, classes] of the run's content-free inputs."""
        return self._score(self._group.probes())

    @property
    def domain_logprobs(self) -> np.ndarray:
        """The scores [20, classes] of inputs made of random words from the cell's items."""
        return self._score(self._group.domain_probes())

    @property
    def cue_logprobs(self) -> np.ndarray:
        """The scores [1, classes] after the words that precede an answer, such as "Mood:"."""
        return self._score(self._group.answer_cue())

    @property
    def left_out_logprobs(self) -> np.ndarray:
        """The scores [shots, classes] of each shot's input after the other shots."""
        return self._score(self._group.shots_left_out())

    def score(
        self, inputs: Sequence[str], *, shots: Sequence[tuple[str, str]] | None = None
    ) -> np.ndarray:
        """Scores other inputs in the task's template.

        Args:
            inputs: texts that take the place of an item's input.
            shots: (input, answer) pairs to show first; by default, the items' own shots.

        Returns:
            Log-probabilities [inputs, classes].
        """
        items = map(self._item, _listed(inputs))
        if shots is None:
            return self._score(self._group.after_shots(items))
        shown = tuple(self._item(*shot) for shot in shots)
        return self._score(self._group.prompts.after_shots(items, shown))

    def score_prompts(self, prompts: Sequence[str]) -> np.ndarray:
        """Scores the label words after whole prompts.

        Args:
            prompts: texts to which no instruction, shots or template are added.

        Returns:
            Log-probabilities [prompts, classes].
        """
        return self._score(self._group.prompts.verbatim(_listed(prompts)))

    def score_probes(self, texts: Sequence[str]) -> np.ndarray:
        """Scores other content-free inputs, placed in the template as --probe places them."""
        return self._score(self._group.probes(_listed(texts)))

    def score_rotations(self) -> tuple[np.ndarray, list[int]]:
        """Scores 5% of the items with their lettered options in every cyclic order.

        Returns:
            The arguments `rotated` and `rows` of `calib.pride`.
        """
        if not self._job.task.lettered:
            raise NotApplicable("it needs lettered options")
        scores = self._score(self._group.rotations())
        return rearrange(scores, "(i o) c -> i o c", o=len(self.labels)), self._group.rotated_items

    def training_rows(self, count: int) -> list[Shot]:
        """Draws labelled rows that are neither shots nor evaluated. Needs `consumes="labels"`.

        Args:
            count: how many to draw, if there are that many.

        Returns:
            (input, answer) pairs.
        """
        rows = self._training_items(count)
        self._known_items.update((row.input, row) for row in rows)
        return [Shot(row.input, row.answer) for row in rows]

    def score_training_rows(self, count: int) -> tuple[np.ndarray, list[int]]:
        """Returns the scores [rows, classes] and the class numbers of `training_rows(count)`."""
        classes = [self.labels.index(row.answer) for row in self._training_items(count)]
        return self._score(self._group.training_rows(count)), classes

    def stored_states(self, items: slice = slice(None)) -> np.ndarray:
        """Reads the states of some or all items in bfloat16, at half the memory of `states`."""
        return self._scorer.states(self._with_states[items])

    @functools.cached_property
    def _with_states(self) -> list[PreparedPrompt]:
        return self._group.with_states()

    def _score(self, prompts: Sequence[PreparedPrompt]) -> np.ndarray:
        return score_classes(self._scorer, self._group.prompts.words, prompts).exact_logprobs()

    def _training_items(self, count: int) -> list[Item]:
        self._check_may_read_training_rows()
        return self._group.prompts.training_rows(count)

    def _check_may_read_training_rows(self) -> None:
        if not self._may_read_training_rows:
            raise RunError(
                "A method that reads training rows must say so: "
                "Method(name, function, consumes='labels')."
            )

    @functools.cached_property
    def _known_items(self) -> dict[str, Item]:
        """By input, so that an input taken from here gets back the text that follows its answer."""
        job, group = self._job, self._group
        rows = (job.dataset.test[job.cell.test_indices[index]] for index in group.indices)
        items = [job.prompter.unanswered(row.fields) for row in rows]
        probes = map(job.prompter.probe, job.settings.probe_texts)
        return {item.input: item for item in [*items, *probes, *group.shots]}

    def _item(self, input: str, answer: str = "") -> Item:
        item = self._known_items.get(input) or self._job.prompter.item_for(input)
        if answer == item.answer:
            return item
        return dataclasses.replace(item, answer=answer, shown_answer="")


def _listed(texts: Sequence[str]) -> Sequence[str]:
    if isinstance(texts, str):
        raise RunError("Expected a list of texts; put brackets around a single one.")
    return texts
