"""Evaluates a cell whose items bring their own answers: options to rank, or one to match."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

import numpy as np

import calib
from calib.arrays import count_ties
from calib.metrics import perplexity
from experiments.evaluate.evaluators.evaluator import (
    Evaluator,
    Outcome,
    Plan,
    blank_records,
    start_outcome,
)
from experiments.evaluate.job import Job
from experiments.evaluate.methods.method import Method
from experiments.evaluate.prompts.classes import ItemGroup
from experiments.evaluate.prompts.items import ItemPrompts
from experiments.evaluate.prompts.spool import PreparedPrompt, Spool
from experiments.evaluate.scoring.scorer import Scorer
from gpt.text.prompts import Prompt, Text
from gpt.text.requests import Request


@dataclass(frozen=True, kw_only=True)
class OptionPlan(Plan):
    """`to_score` has each item's prompt and then, if a method needs it, each item's answer cue."""

    items: ItemPrompts[PreparedPrompt]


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

    items = ItemPrompts(job, tokenise)
    to_score = items.tokenised
    if any(ItemGroup.answer_cue in method.traits.prefetch for method in methods):
        cue = job.backend.prepare_context(items.fitter.answer_cue(), job.layout)
        to_score += [add([Request(cue, r.answer) for r in p.requests()]) for p in items.tokenised]
    return OptionPlan(job=job, methods=methods, to_score=to_score, items=items)


def score(plan: OptionPlan, scorer: Scorer) -> list[list[float]]:
    return list(scorer.scores(plan.to_score))


def calibrate(plan: OptionPlan, raw: list[list[float]]) -> RankedOptions:
    count, is_per_token = len(plan.items.fitted), plan.job.task.length_normalised
    lengths = [prompt.answer_lengths if is_per_token else 1 for prompt in plan.to_score]
    scores, by_method = list(map(np.divide, raw, lengths)), {}
    for method in plan.methods:
        assert method.traits.on_options is not None
        calibrated = method.traits.on_options(scores[:count], scores[count:])
        by_method[method.name] = [calib.normalise(row) for row in calibrated]
    return RankedOptions(raw[:count], by_method)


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


def record_greedy_match(plan: OptionPlan, scores: list[list[float]]) -> Outcome:
    """An item is right if each token of its answer is the likeliest. Nothing is generated."""
    records = list(blank_records(plan.items))
    for record, (logprob, is_greedy) in zip(records, scores, strict=True):
        record["logprobs"], record["greedy"] = [logprob], bool(is_greedy)
        record["predictions"] = {"none": record["answer"] if is_greedy else None}
    logprob, accuracy = np.mean(scores, axis=0).tolist()
    outcome = start_outcome(plan.items, records)
    outcome.metrics["none"] = {"accuracy": accuracy, "perplexity": perplexity(logprob)}
    return outcome


EVALUATOR = Evaluator(plan=plan, score=score, calibrate=calibrate, record=record)
GREEDY_MATCH_EVALUATOR = Evaluator(plan=plan, score=score, record=record_greedy_match)
