"""The prompts of a classification cell: its items', and those that calibration methods add."""

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from data.prompting.prompts import Item
from experiments.backends import StateBackend
from experiments.errors import NotApplicable, RunError
from experiments.evaluate.job import Job
from experiments.evaluate.labelled_rows import job_on_training_rows, labelled_rows, spare_rows
from experiments.evaluate.prompts.conversations import single_turn
from experiments.evaluate.prompts.fitting import Shots
from experiments.evaluate.prompts.items import ItemPrompts, truncated_probes_notes
from experiments.evaluate.prompts.label_words import LabelWords
from experiments.evaluate.prompts.spool import PreparedPrompt, Spool
from experiments.spec.cell import CHANNEL
from gpt.text.prompts import ContextLike, Text
from gpt.text.tokenizer import common_length

_DOMAIN_PROBES = 20
_ROTATED_SHARE = 0.05
_MOST_STATE_BYTES = 4 << 30
_BYTES_PER_NUMBER = 2


class ClassPrompts:
    """Prepares prompts whose possible answers are the task's label words."""

    def __init__(self, job: Job) -> None:
        self.job, self.words, spool = job, LabelWords(job), Spool()

        def tokenise(prompt: ContextLike, texts: Sequence[Text] = ()) -> tuple[PreparedPrompt, int]:
            requests = job.backend.prepare(prompt, texts or self.words.answers, job.layout)
            return spool.add(requests), max(request.length for request in requests)

        self._tokenise, self._truncated = tokenise, set[Item]()
        self.items = ItemPrompts(job, tokenise, spool.merge)

    def groups(self) -> list["ItemGroup"]:
        return [ItemGroup(self, *group) for group in self.items.by_shots().items()]

    @functools.cached_property
    def most_items_with_same_shots(self) -> int:
        return max(map(len, self.items.by_shots().values()))

    @functools.cached_property
    def whole_cell(self) -> "ItemGroup":
        """All the items as one group, whatever shots they kept."""
        return ItemGroup(self, self.items.shots, list(range(len(self.items.fitted))))

    @functools.cached_property
    def labelled(self) -> "ClassPrompts":
        """The prompts of the training rows that --labelled chooses."""
        rows = labelled_rows(self.job.cell, self.job.settings)
        if not rows:
            raise NotApplicable("it needs training rows that are neither shots nor test items")
        return ClassPrompts(job_on_training_rows(self.job, rows))

    @functools.cached_property
    def answers(self) -> np.ndarray:
        """The items' true classes."""
        return np.array([self.job.dataset.test[row].answer for row in self.job.cell.test_indices])

    @functools.cached_property
    def with_states(self) -> list[PreparedPrompt]:
        """The items' prompts, marked so that scoring them also keeps their hidden states.

        The mean is taken from the first token at which a prompt departs from that of no input.
        """
        if reason := why_no_states(self.job):
            raise NotApplicable(reason)
        no_input, marked = self.job.prompter.item_for(""), []

        @functools.lru_cache(64)
        def opening(shots: Shots) -> tuple[int, ...]:
            return self.after_shots([no_input], shots)[0].requests()[0].context.tokens

        for fit in self.items.fitted:
            tokens = fit.tokenised.requests()[0].context.tokens
            start = min(common_length(opening(fit.shots), tokens), len(tokens) - 1)
            marked.append(fit.tokenised._replace(states_from=start))
        return marked

    def after_shots(self, items: Iterable[Item], shots: Shots) -> list[PreparedPrompt]:
        fitted = [(item, self.items.fitter.truncate_input(item, shots)) for item in items]
        self._truncated |= {item for item, fit in fitted if fit.cut}
        return [fit.tokenised for _, fit in fitted]

    def verbatim(self, prompts: Iterable[ContextLike]) -> list[PreparedPrompt]:
        """Adds no instruction, shots or template. Under --chat, a string is the user's turn."""
        if self.job.cell.scoring == CHANNEL:
            raise NotApplicable("it scores label words, and channel scoring scores inputs")
        if self.job.chat_template:
            prompts = [single_turn(self.job, p) if isinstance(p, str) else p for p in prompts]
        measured, window = list(map(self._tokenise, prompts)), self.job.model.context_window
        if any(length > window for _, length in measured):
            raise RunError(
                f"A method's prompt is longer than the window of {window} tokens. Shorten it."
            )
        return [prepared for prepared, _ in measured]

    def notes(self) -> list[str]:
        """Call it after the methods have run, since their inputs may have been truncated too."""
        return truncated_probes_notes(len(self._truncated))

    @functools.cached_property
    def domain_inputs(self) -> list[Item]:
        job = self.job
        rows = [job.dataset.test[row].fields for row in job.cell.test_indices]
        return job.prompter.scrambled(rows, _DOMAIN_PROBES, job.cell.seed)

    def training_rows(self, count: int) -> list[Item]:
        """Up to `count` random training rows that are neither shots nor evaluated."""
        job = self.job
        return [job.prompter.shot(job.dataset.train[row]) for row in self._spare_rows[:count]]

    def training_rows_with_own_shots(self, count: int) -> list[PreparedPrompt]:
        if not (rows := self._spare_rows[:count]):
            return []
        return ClassPrompts(job_on_training_rows(self.job, rows)).items.tokenised

    @functools.cached_property
    def _spare_rows(self) -> list[int]:
        return list(spare_rows(self.job.cell))


def why_no_states(job: Job) -> str | None:
    """The reason why the hidden states of the job's items cannot be kept, or None if they can."""
    if not isinstance(job.backend, StateBackend):
        kind = "server" if job.model.endpoint else "function"
        return f"it reads the model's hidden states, which a {kind} does not show"
    if job.cell.scoring == CHANNEL:
        return "it reads the states before the label, and channel scoring puts the label first"
    most = _MOST_STATE_BYTES // (_BYTES_PER_NUMBER * math.prod(job.backend.state_shape))
    if len(job.cell.test_indices) > most:
        return f"it keeps the items' hidden states, and 4 GiB holds those of only {most:,}"
    return None


@dataclass(frozen=True, eq=False)
class ItemGroup:
    """The items that kept the same shots, and the extra prompts that calibrating them needs.

    A prompt's bias depends on its shots, so each group is calibrated by itself.
    """

    prompts: ClassPrompts
    shots: Shots
    indices: list[int]
    """Which of the cell's items these are."""

    def probes(self, texts: Sequence[str] = ()) -> list[PreparedPrompt]:
        """Content-free inputs; by default, the run's."""
        job = self.prompts.job
        return self.after_shots(map(job.prompter.probe, texts or job.settings.probe_texts))

    def domain_probes(self) -> list[PreparedPrompt]:
        return self.after_shots(self.prompts.domain_inputs)

    def answer_cue(self) -> list[PreparedPrompt]:
        return self.prompts.verbatim([self.prompts.items.fitter.answer_cue()])

    def shots_left_out(self) -> list[PreparedPrompt]:
        """Each shot's input after the other shots."""
        return [
            self.prompts.after_shots([shot], self.shots[:index] + self.shots[index + 1 :])[0]
            for index, shot in enumerate(self.shots)
        ]

    def with_states(self) -> list[PreparedPrompt]:
        return [self.prompts.with_states[index] for index in self.indices]

    def labelled_and_items_with_states(self) -> list[PreparedPrompt]:
        return self.prompts.labelled.with_states + self.with_states()

    def training_rows(self, count: int) -> list[PreparedPrompt]:
        if self.prompts.job.cell.has_own_shots:
            return self.prompts.training_rows_with_own_shots(count)
        return self.after_shots(self.prompts.training_rows(count))

    @property
    def rotated_items(self) -> list[int]:
        order = np.random.RandomState(self.prompts.job.cell.seed).permutation(len(self.indices))
        return order[: math.ceil(_ROTATED_SHARE * len(order))].tolist()

    def rotations(self) -> list[PreparedPrompt]:
        """Each of `rotated_items`, with the texts of its lettered options in every cyclic order."""
        job, prompts = self.prompts.job, []
        columns = job.task.lettered or ()
        for index in self.rotated_items:
            fields = job.dataset.test[job.cell.test_indices[self.indices[index]]].fields
            texts = [fields[column] for column in columns]
            for shift in range(len(columns)):
                rotated = dict(zip(columns, texts[shift:] + texts[:shift], strict=True))
                item = job.prompter.unanswered({**fields, **rotated})
                prompts += self.prompts.after_shots([item], self._shots_of(index))
        return prompts

    def after_shots(self, inputs: Iterable[Item]) -> list[PreparedPrompt]:
        """If the group's items have different shots, the inputs take those in turn."""
        return [
            self.prompts.after_shots([item], self._shots_of(number % len(self.indices)))[0]
            for number, item in enumerate(inputs)
        ]

    def _shots_of(self, index: int) -> Shots:
        if self.prompts.job.cell.has_own_shots:
            return self.prompts.items.fitted[self.indices[index]].shots
        return self.shots


PromptSet = Callable[[ItemGroup], list[PreparedPrompt]]
"""Such as `ItemGroup.probes`."""
