"""Writes examples as prompts, in one of a task's formats."""

import itertools
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from data.files.text import UNSPACED
from data.schema import templates
from data.schema.dataset import Dataset, Example

_UNSPACED = re.compile(f"[{UNSPACED}]")

Piece = tuple[str, Literal["input", "label", "template"]]
"""A part of a prompt, and whether it is a field's text, a shot's answer, or neither."""


@dataclass(frozen=True, slots=True)
class Item:
    """One example, as the pieces of text that a prompt shows."""

    input: str
    answer: str = ""
    after: str = ""
    """The text that follows the answer."""
    ending: str = ""
    """The text that follows `after`, in shots only."""
    options: tuple[str, ...] = ()
    shown_answer: str = ""
    """If set, a shot shows this instead of `answer`. It is a BIG-bench example's `target`."""
    as_shot: tuple[str, str, str] | None = None
    """If a shot departs from the format: the text before its answer, the answer, and the rest."""
    fields: Mapping[str, str] | None = field(default=None, compare=False, repr=False)
    """The row that the texts were made from. Without one, all of `input` counts as one field."""


class Prompter:
    """Builds prompts as `shots_text(shots) + query(input)`. The answer follows after `gap`."""

    def __init__(self, dataset: Dataset, format: str = "default") -> None:
        self.dataset, self.task, self.format = dataset, dataset.task, dataset.task.format(format)
        self.constants = {name: dataset.test[0].fields[name] for name in self.format.constants}
        following = templates.fields(self.format.after)
        rows = dataset.train + dataset.test
        for name in () if self.task.shared_continuation else following:
            if all(row.fields[name] == rows[0].fields[name] for row in rows):
                self.constants[name] = rows[0].fields[name]
        self.columns_after = [name for name in following if name not in self.constants]
        """The columns that follow the answer and differ between rows."""
        self.columns = list(dict.fromkeys(templates.fields(self.format.input) + self.columns_after))
        question, _ = templates.partition(self.format.template, "answer")
        self._question = question.rstrip(" ")
        self.gap = question[len(self._question) :]

    @property
    def labels(self) -> list[str]:
        """Each class's first label word. The list is empty if the task has no classes."""
        return [synonyms[0] for synonyms in self.format.labels or ()]

    @property
    def has_several_lines(self) -> bool:
        """Whether the text before an answer has a last line that can open the assistant's turn."""
        return "\n" in self.query(self.format.input).strip()

    @property
    def answer_cue(self) -> str:
        """The words between the input and the answer."""
        _, cue = templates.partition(self._question, "input")
        return templates.fill(cue, self.constants).lstrip()

    @property
    def ending(self) -> str:
        """The words that follow the answer in every shot."""
        template = self.format.after + self.format.shot_ending
        if varying := [name for name in templates.fields(template) if name not in self.constants]:
            template, _ = templates.partition(template, varying[0])
        return templates.fill(template, self.constants)

    def input(self, fields: Mapping[str, str]) -> str:
        return self._replaced(templates.fill(self.format.input, fields))

    def unanswered(self, fields: Mapping[str, str]) -> Item:
        return Item(self.input(fields), after=self._after(fields), fields=fields)

    def item_for(self, input: str, answer: str = "") -> Item:
        """An item for a given input. The columns that follow the answer are left empty."""
        return Item(input, answer, self._after(dict.fromkeys(self.columns_after, "")))

    def shot(self, example: Example) -> Item:
        answer, fields = example.answer, example.fields
        shown_answer = ""
        if isinstance(answer, int):
            answer = (example.options or self.labels)[answer]
            shown_answer = "".join(example.accepted[:1])
        ending = templates.fill(self.format.shot_ending, fields)
        input, after = self.input(fields), self._after(fields)
        return Item(
            input, answer, after, ending, example.options, shown_answer, example.as_shot, fields
        )

    def probe(self, text: str) -> Item:
        """A content-free item, with `text` in the fields of `probe_replaces` and the rest empty."""
        replaced = self.task.probe_replaces
        if replaced == ("input",):
            return self.item_for(text)
        return self.unanswered({name: text if name in replaced else "" for name in self.columns})

    def scrambled(self, rows: Sequence[Mapping[str, str]], count: int, seed: int) -> list[Item]:
        """Draws inputs of random words from `rows`, at each field's mean length (Fei et al. 2023).

        In a field that is written without spaces, the words are characters.
        """
        random = np.random.RandomState(seed)
        pools = {name: _WordPool([row[name] for row in rows]) for name in self.columns}
        return [
            self.unanswered({name: pool.random_text(random) for name, pool in pools.items()})
            for _ in range(count)
        ]

    @property
    def opening(self) -> str:
        """The instruction, with what separates it from the first example."""
        format = self.format
        joint = format.separator if format.after_instruction is None else format.after_instruction
        return format.instruction + joint if format.instruction else ""

    def shots_text(self, shots: Sequence[Item]) -> str:
        """The start of a prompt: the instruction and the shots."""
        return self.opening + "".join(text for shot in shots for text, _ in self.shot_pieces(shot))

    def query(self, input: str) -> str:
        return templates.fill(self._question, {**self.constants, "input": input})

    def shot_pieces(self, shot: Item) -> list[Piece]:
        """A shot as the prompt shows it, up to and including the separator."""
        if shot.as_shot:
            question, answer, rest = shot.as_shot
            return [(question, "input"), (answer, "label"), (rest, "template")]
        pieces = self.query_pieces(shot)
        pieces += [(self.gap, "template"), (shot.shown_answer or shot.answer, "label")]
        if shot.fields is None:
            return [*pieces, (shot.after + shot.ending + self.format.separator, "template")]
        pieces += _pieces(self.format.after, self._values_after(shot.fields))
        pieces += _pieces(self.format.shot_ending, shot.fields)
        return [*pieces, (self.format.separator, "template")]

    def query_pieces(self, item: Item) -> list[Piece]:
        """Splits `query(item.input)` into the fields' texts and the template's own words."""
        before, after = templates.partition(self._question, "input")
        constants = self.constants | {"input": item.input}
        return [*_pieces(before, constants), *self._input_pieces(item), *_pieces(after, constants)]

    def _input_pieces(self, item: Item) -> list[Piece]:
        if item.fields is None:
            return [(item.input, "input")]
        texts, roles = zip(*_pieces(self.format.input, item.fields), strict=True)
        ends = np.array([len(self._replaced(start)) for start in itertools.accumulate(texts)])
        ends -= ends[-1] - len(item.input)  # the input may have been cut from the left
        bounds = itertools.pairwise([0, *np.maximum.accumulate(ends.clip(0)).tolist()])
        return [(item.input[a:b], role) for (a, b), role in zip(bounds, roles, strict=True)]

    def _after(self, fields: Mapping[str, str]) -> str:
        return templates.fill(self.format.after, self._values_after(fields))

    def _values_after(self, fields: Mapping[str, str]) -> dict[str, str]:
        return self.constants | {name: self._replaced(fields[name]) for name in self.columns_after}

    def _replaced(self, text: str) -> str:
        for old, new in self.task.replace:
            text = text.replace(old, new)
        return text


def _pieces(template: str, values: Mapping[str, str]) -> list[Piece]:
    filled = templates.pieces(template, values)
    return [(text, "input" if slot else "template") for text, slot in filled]


class _WordPool:
    """Draws words from texts by position. A list of all the words would take far more memory."""

    def __init__(self, texts: Sequence[str]) -> None:
        counts = [len(text.split()) for text in texts]
        self._texts = texts
        self._is_unspaced = sum(len(_UNSPACED.findall(text)) for text in texts) > sum(counts)
        if self._is_unspaced:
            counts = [len(self._words(text)) for text in texts]
        self._starts = np.cumsum([0, *counts])

    def random_text(self, random: np.random.RandomState) -> str:
        total = int(self._starts[-1])
        positions = random.choice(total, math.ceil(total / len(self._texts)))
        text_indices = np.searchsorted(self._starts, positions, "right") - 1
        pairs = zip(text_indices, positions - self._starts[text_indices], strict=True)
        words = [self._words(self._texts[index])[position] for index, position in pairs]
        return "".join([*words, "。"]) if self._is_unspaced else " ".join([*words, "."])

    def _words(self, text: str) -> Sequence[str]:
        return "".join(text.split()) if self._is_unspaced else text.split()
