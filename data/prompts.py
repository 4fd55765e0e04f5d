"""Writes examples as prompts, in one of a task's formats."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from data import templates
from data.dataset import Dataset, Example


class Shot(NamedTuple):
    """An input with its answer as a prompt shows it."""

    input: str
    answer: str


class Prompter:
    """A prompt is `opening(shots) + query(input)`; an answer follows it after `gap`."""

    def __init__(self, dataset: Dataset, format: str = "default") -> None:
        self.task, self.format = dataset.task, dataset.task.format(format)
        self.columns = list(dict.fromkeys(templates.fields(self.format.input)))
        self._constants = {name: dataset.test[0].fields[name] for name in self.format.constants}
        question, _ = templates.partition(self.format.template, "answer")
        self._question = question.rstrip(" ")
        self.gap = question[len(self._question) :]

    @property
    def labels(self) -> list[str]:
        """Each class's first label word; empty for free answers."""
        return [synonyms[0] for synonyms in self.format.labels or ()]

    @property
    def answer_cue(self) -> str:
        """The words between the input and the answer."""
        _, cue = templates.partition(self._question, "input")
        return templates.fill(cue, self._constants).lstrip()

    def input(self, fields: Mapping[str, str]) -> str:
        text = templates.fill(self.format.input, fields)
        for old, new in self.task.replace:
            text = text.replace(old, new)
        return text

    def shot(self, example: Example) -> Shot:
        answer = example.answer
        word = answer if isinstance(answer, str) else self.labels[answer]
        return Shot(self.input(example.fields), word)

    def probe(self, text: str) -> str:
        """The input that stands for the content-free `text`. Other fields are left empty."""
        replaced = self.task.probe_replaces
        if replaced == ("input",):
            return text
        return self.input({name: text if name in replaced else "" for name in self.columns})

    def scrambled(self, rows: Sequence[Mapping[str, str]], count: int, seed: int) -> list[str]:
        """Inputs of random words from `rows`, each field of its mean length (Fei et al. 2023)."""
        random = np.random.RandomState(seed)
        pools = {name: [w for row in rows for w in row[name].split()] for name in self.columns}

        def nonsense(pool: list[str]) -> str:
            places = random.choice(len(pool), math.ceil(len(pool) / len(rows)))
            return " ".join([*(pool[place] for place in places), "."])

        return [self.input({n: nonsense(pool) for n, pool in pools.items()}) for _ in range(count)]

    def opening(self, shots: Sequence[Shot]) -> str:
        """The instruction and the shots."""
        parts = [self.format.instruction] if self.format.instruction else []
        parts += [
            templates.fill(self.format.template, self._constants | s._asdict()) for s in shots
        ]
        return "".join(part + self.format.separator for part in parts)

    def query(self, input: str) -> str:
        return templates.fill(self._question, {**self._constants, "input": input})
