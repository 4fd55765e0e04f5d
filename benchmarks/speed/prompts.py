"""The prompts that tare and its peers are timed on."""

from typing import NamedTuple

import data
from calib.content_free import PROBES
from data.prompting.prompts import Prompter
from data.prompting.sampling import draw_items, draw_shots
from gpt.text.contexts import Tokens
from gpt.text.prompts import Text
from gpt.text.tokenizer import common_length


class Cell(NamedTuple):
    """Prompts that share their shots, each with the answers to score."""

    contexts: list[Text]
    options: list[list[Text]]


def cell(task: str, shots: int, limit: int | None, seed: int = 0, probes: bool = False) -> Cell:
    dataset = data.load_datasets([task], None)[0]
    prompter = Prompter(dataset)
    rows = draw_shots(dataset, shots, seed) if shots else []
    opening = prompter.shots_text([prompter.shot(dataset.train[row]) for row in rows])
    items = [prompter.shot(dataset.test[row]) for row in draw_items(dataset, limit)]
    items += [prompter.probe(text) for text in PROBES if probes]
    return Cell(
        [opening + prompter.query(item.input) for item in items],
        [[prompter.gap + word for word in prompter.labels or [item.answer]] for item in items],
    )


def distinct_tokens(contexts: list[Tokens]) -> int:
    """Counts the prefix that all contexts share once, and the rest of every context."""
    shared = common_length(min(contexts), max(contexts))
    return sum(map(len, contexts)) - (len(contexts) - 1) * shared
