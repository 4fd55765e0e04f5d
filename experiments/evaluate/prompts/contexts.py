"""The tokenised contexts of a cell's items, for those who look at them and do not score them."""

import copy
import dataclasses
from collections.abc import Sequence

from experiments.evaluate.job import Job
from experiments.evaluate.prompts.fitting import PromptFitter
from experiments.evaluate.prompts.items import ItemPrompts
from experiments.evaluate.prompts.label_words import LabelWords
from gpt.text.contexts import Context
from gpt.text.prompts import Prompt, Text


def tokenise(job: Job, prompt: Prompt, answers: Sequence[Text]) -> tuple[Context, list[int]]:
    """Returns the context, and the number of tokens in each answer that may follow it."""
    if job.task.generation:
        return job.backend.prepare_context(prompt, job.layout), [job.task.generation.max_tokens]
    requests = job.backend.prepare(prompt, answers, job.layout)
    return requests[0].context, [len(request.answer) for request in requests]


def contexts_with_roles(job: Job, count: int) -> list[Context]:
    """Returns the first `count` items' contexts. They have their tokens' roles under any layout."""
    few, label_words = copy.copy(job), LabelWords(job).answers
    few.cell = dataclasses.replace(job.cell, test_indices=job.cell.test_indices[:count])
    few.layout = dataclasses.replace(job.layout, records_roles=True)

    def measured(prompt: Prompt, options: Sequence[Text]) -> tuple[Context, int]:
        context, lengths = tokenise(few, prompt, options or label_words)
        return context, len(context.tokens) + max(lengths) - 1

    return ItemPrompts(few, measured).tokenised


def context_of_shots(job: Job, count: int) -> Context:
    """Returns the context of the cell's last `count` shots and an empty input."""
    prompter, rows = job.prompter, job.cell.demo_indices
    shots = tuple(prompter.shot(job.dataset.train[row]) for row in rows[len(rows) - count :])

    def measured(prompt: Prompt, options: Sequence[Text]) -> tuple[Context, int]:
        context = job.backend.prepare_context(prompt, job.layout)
        return context, len(context.tokens)

    return PromptFitter(job, measured).truncate_input(prompter.item_for(""), shots).tokenised
