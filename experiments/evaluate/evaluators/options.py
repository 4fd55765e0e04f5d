"""Evaluates a cell whose items bring their own answers: options to rank, or one to match."""

import dataclasses
import functools
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

import numpy as np

import calib
from calib.arrays import count_ties
from calib.metrics import perplexity
from data.prompting.prompts import Item
from experiments.evaluate.evaluators.evaluator import (
    Evaluator,
    Outcome,
    Plan,
    blank_records,
    start_outcome,
)
from experiments.evaluate.job import Job
from experiments.evaluate.methods.method import Method, OptionScores
from experiments.evaluate.prompts.continuations import ContinuationFitter
from experiments.evaluate.prompts.fitting import FittedPrompt, Shots
from experiments.evaluate.prompts.items import ItemPrompts
from experiments.evaluate.prompts.spool import PreparedPrompt, Spool
from experiments.evaluate.scoring.scorer import Scorer
from gpt.text.contexts import Context
from gpt.text.prompts import Prompt, Text
from gpt.text.requests import Request

Scored = dict[str, list[float]]
"""The scores of each prompt, under its key."""


@dataclass(frozen=True, kw_only=True)
class OptionPlan(Plan):
    items: ItemPrompts[PreparedPrompt]
    baselines: dict[str, list[list[PreparedPrompt]]]
    """For each `option_baseline` that a method needs, every item's prompts."""


class RankedOptions(NamedTuple):
    raw: list[list[float]]
    by_method: dict[str, list[np.ndarray]]


def plan(job: Job, methods: Sequence[Method]) -> OptionPlan:
    spool, glm = Spool(with_greedy=job.task.kind == "greedy_match"), job.task.glm
    # In GLM-130B's multi-task encoding, an answer's positions count up from the blank's.
    is_multitask = glm and glm.multitask and job.layout.shows_text_after_blank

    def add(requests: list[Request]) -> PreparedPrompt:
        if is_multitask and job.model.has_rotary_positions:
            contexts = (dataclasses.replace(r.context, counting=True) for r in requests)
            requests = [Request(c, r.answer) for c, r in zip(contexts, requests, strict=True)]
        return spool.add(requests)

    def tokenise(prompt: Prompt, options: Sequence[Text]) -> tuple[PreparedPrompt, int]:
        requests = job.backend.prepare(prompt, options, job.layout)
        return add(requests), max(request.length for request in requests)

    def in_place_of(item: Item, probe: Item, shots: Shots) -> PreparedPrompt:
        """The item's options, with any text that is scored along with them, after another input."""
        after = item.after if job.scores_text_after_blank else probe.after
        probe = dataclasses.replace(probe, options=item.options, after=after, fields=None)
        return items.fitter.truncate_input(probe, shots).tokenised

    @functools.cache
    def cue() -> Context:
        return job.backend.prepare_context(items.fitter.answer_cue(), job.layout)

    def after_cue(fit: FittedPrompt[PreparedPrompt]) -> list[PreparedPrompt]:
        if isinstance(items.fitter, ContinuationFitter):
            return [in_place_of(fit.item, Item(""), ())]
        return [add([Request(cue(), request.answer) for request in fit.tokenised.requests()])]

    def after_probes(fit: FittedPrompt[PreparedPrompt]) -> list[PreparedPrompt]:
        probes = map(job.prompter.probe, job.settings.probe_texts)
        return [in_place_of(fit.item, probe, fit.shots) for probe in probes]

    items = ItemPrompts(job, tokenise, spool.merge)
    makers = {"answer cue": after_cue, "probes": after_probes}
    needed: set[str | None] = {method.traits.option_baseline for method in methods}
    baselines = {
        name: [*map(make, items.fitted)] for name, make in makers.items() if name in needed
    }
    # Prompts with the same probe stand together, so that options which start alike share tokens.
    by_probe = (same for by_item in baselines.values() for same in zip(*by_item, strict=True))
    extra = [prompt for same in by_probe for prompt in same]
    return OptionPlan(
        job=job, methods=methods, to_score=items.tokenised + extra, items=items, baselines=baselines
    )


def score(plan: OptionPlan, scorer: Scorer) -> Scored:
    keys = (prompt.key for prompt in plan.to_score)
    return dict(zip(keys, scorer.scores(plan.to_score), strict=True))


def calibrate(plan: OptionPlan, raw: Scored) -> RankedOptions:
    job, fitted = plan.job, plan.items.fitted

    def logprobs(prompt: PreparedPrompt) -> np.ndarray:
        lengths = prompt.answer_lengths if job.task.length_normalised else 1
        return np.divide(raw[prompt.key], lengths)

    def calibrated(method: Method, index: int) -> np.ndarray:
        item, prompt, traits = fitted[index].item, fitted[index].tokenised, method.traits
        after = item.after if job.scores_text_after_blank else ""
        baselines = plan.baselines[traits.option_baseline][index] if traits.option_baseline else []
        scores = OptionScores(
            logprobs=logprobs(prompt),
            characters=np.array([len(option + after) for option in item.options]),
            tokens=np.array(prompt.answer_lengths),
            baselines=np.array([logprobs(baseline) for baseline in baselines]),
        )
        assert traits.on_options is not None
        return calib.normalise(traits.on_options(scores))

    by_method = {m.name: [calibrated(m, n) for n in range(len(fitted))] for m in plan.methods}
    return RankedOptions([raw[fit.tokenised.key] for fit in fitted], by_method)


def record(plan: OptionPlan, ranked: RankedOptions) -> Outcome:
    job, records = plan.job, list(blank_records(plan.items))
    for index, (record, fit) in enumerate(zip(records, plan.items.fitted, strict=True)):
        rows = {name: by_item[index] for name, by_item in ranked.by_method.items()}
        best = {name: int(calib.predict(row)) for name, row in rows.items()}
        credits = job.dataset.test[record["index"]].credits
        record["options"], record["logprobs"] = list(fit.item.options), ranked.raw[index]
        record["predictions"] = {name: fit.item.options[option] for name, option in best.items()}
        record["confidence"] = {name: float(np.exp(row[best[name]])) for name, row in rows.items()}
        record["credit"] = {name: credits[option] for name, option in best.items()}
        record["right_probability"] = {n: float(np.exp(row) @ credits) for n, row in rows.items()}
        if job.task.length_normalised:
            record["tokens"] = list(fit.tokenised.answer_lengths)
    outcome = start_outcome(plan.items, records)
    for name, by_item in ranked.by_method.items():
        outcome.metrics[name] = {
            "accuracy": fmean(record["credit"][name] for record in records),
            "right_probability": fmean(record["right_probability"][name] for record in records),
            "ties": sum(map(count_ties, by_item)),
        }
    return outcome


def record_greedy_match(plan: OptionPlan, raw: Scored) -> Outcome:
    """An item is right if each token of its answer is the likeliest. Nothing is generated."""
    records, scores = list(blank_records(plan.items)), [raw[p.key] for p in plan.items.tokenised]
    for record, (logprob, is_greedy) in zip(records, scores, strict=True):
        record["logprobs"], record["greedy"] = [logprob], bool(is_greedy)
        record["predictions"] = {"none": record["answer"] if is_greedy else None}
    logprob, accuracy = np.mean(scores, axis=0).tolist()
    outcome = start_outcome(plan.items, records)
    outcome.metrics["none"] = {"accuracy": accuracy, "perplexity": perplexity(logprob)}
    return outcome


EVALUATOR = Evaluator(plan=plan, score=score, calibrate=calibrate, record=record)
GREEDY_MATCH_EVALUATOR = Evaluator(plan=plan, score=score, record=record_greedy_match)
