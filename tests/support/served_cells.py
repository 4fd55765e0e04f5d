"""Small tasks for a served model, and what the NumPy model says that their results must be."""

import numpy as np
from stand_ins import decode, encode

ROWS = [(f"e{n * 37}", "sad") for n in range(6)]
SHORT_LABELS = ["sad", "glad", "good", "bad"]
LONG_LABELS = ["sad", "not good", "not very bad", "né"]
"""Two start alike, and the last has two tokens that are each half of a character."""


def prompts(cell):
    """The tokens of each item's prompt, in a cell whose test rows are `ROWS`."""
    texts = [ROWS[record["index"]][0] for record in cell.records]
    shots = cell.info["first_prompt"].removesuffix(f"{texts[0]}\nMood:")
    return [encode(f"{shots}{text}\nMood:") for text in texts]


def label_scores(tiny, cell):
    labels = [encode(f" {label}") for label in cell.info["labels"]]
    return np.array([[tiny.score(prompt, label) for label in labels] for prompt in prompts(cell)])


def greedy_answers(tiny, cell, count):
    texts = [decode(tiny.greedy(prompt, count)) for prompt in prompts(cell)]
    return [text.split("\n")[0].strip() for text in texts]


def predictions(cell, method="none"):
    return [record["predictions"][method] for record in cell.records]
