"""Evaluates a cell whose items bring their own answers: options to rank, or one to match."""

import dataclasses
import functools
from collections.abc import Sequence
from statistics import fmean

import numpy as np

import calib
import gpt
from calib.arrays import count_ties
from calib.metrics import perplexity
from data.prompting.prompts import Prompter
from experiments.cells.cell import Cell, Settings
from experiments.evaluators.outcome import Items, Outcome
from experiments.methods.method import Recipe
from experiments.prompts.glm_window import window_for
from experiments.scoring.scorer import Encoded, Scorer
from experiments.scoring.store import Store
from gpt.text.layouts import Context
from gpt.text.prompts import Text
from gpt.text.requests import Request


def rank_options(
    cell: Cell, recipes: Sequence[Recipe], settings: Settings, lm: gpt.LanguageModel, store: Store
) -> Outcome:
    scorer, task = Scorer(lm, store), cell.dataset.task
    items = _items(cell, settings, lm, scorer)
    prompts = [fit.encoded for fit in items.fitted]
    records = list(items.records())
    outcome = items.outcome(records)

    def scores(encoded: Sequence[Encoded]) -> list[np.ndarray]:
        lengths = [prompt.answer_lengths if task.length_normalised else 1 for prompt in encoded]
        return list(map(np.divide, scorer.scores(encoded), lengths))

    @functools.cache
    def after_cue() -> list[np.ndarray]:
        cue = _as_the_task_has_it(lm.context(items.window.cue(), cell.layout), cell, lm)
        every = map(scorer.requests, prompts)
        return scores([scorer.keep([Request(cue, r.answer) for r in own]) for own in every])

    raw = scorer.scores(prompts)
    examples = [cell.dataset.test[row] for row in cell.test_indices]
    for record, fit, own in zip(records, items.fitted, raw, strict=True):
        record.update(options=list(fit.item.options), logprobs=own, confidence={}, credit={})
        if task.length_normalised:
            record["tokens"] = fit.encoded.answer_lengths
    for recipe in recipes:
        assert recipe.on_options is not None
        ranked = [calib.normalise(row) for row in recipe.on_options(scores(prompts), after_cue)]
        for record, example, row in zip(records, examples, ranked, strict=True):
            best = int(calib.predict(row))
            record["predictions"][recipe.name] = record["options"][best]
            record["confidence"][recipe.name] = float(np.exp(row[best]))
            record["credit"][recipe.name] = example.credits[best]
        outcome.metrics[recipe.name] = {
            "accuracy": fmean(record["credit"][recipe.name] for record in records),
            "ties": sum(map(count_ties, ranked)),
        }
    return outcome


def match_greedily(
    cell: Cell, recipes: Sequence[Recipe], settings: Settings, lm: gpt.LanguageModel, store: Store
) -> Outcome:
    """An item is right if each token of its answer is the likeliest. Nothing is generated."""
    scorer = Scorer(lm, store)
    items = _items(cell, settings, lm, scorer)
    records = list(items.records())
    outcome = items.outcome(records)
    scores = list(scorer.scores([fit.encoded for fit in items.fitted], with_greedy=True))
    for record, (logprob, greedy) in zip(records, scores, strict=True):
        prediction = record["answer"] if greedy else None
        record.update(logprobs=[logprob], greedy=bool(greedy), predictions={"none": prediction})
    logprob, accuracy = np.mean(scores, axis=0).tolist()
    outcome.metrics["none"] = {"accuracy": accuracy, "perplexity": perplexity(logprob)}
    return outcome


def _items(cell: Cell, settings: Settings, lm: gpt.LanguageModel, scorer: Scorer) -> Items[Encoded]:
    def encode(prompt: gpt.Prompt, options: Sequence[Text]) -> tuple[Encoded, int]:
        requests = [
            Request(_as_the_task_has_it(request.context, cell, lm), request.answer)
            for request in lm.requests(prompt, options, cell.layout)
        ]
        return scorer.keep(requests), max(request.length for request in requests)

    window = window_for(Prompter(cell.dataset, cell.format), lm, cell.layout, encode)
    return Items(cell, window, settings.overflow)


def _as_the_task_has_it(context: Context, cell: Cell, lm: gpt.LanguageModel) -> Context:
    """In GLM-130B's multi-task encoding, an answer's positions count on from the blank's."""
    rules = cell.dataset.task.glm
    is_multitask = rules and rules.multitask and cell.layout == "infill" and lm.config.is_rotary
    return dataclasses.replace(context, counting=True) if is_multitask else context
