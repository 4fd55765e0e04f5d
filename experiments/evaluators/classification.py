"""Evaluates a cell whose items all choose among the same classes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

import calib
from experiments.cells.job import Job
from experiments.errors import NotApplicable
from experiments.evaluators.evaluator import Evaluator, Outcome, Plan, blank_records, start_outcome
from experiments.methods.calibrating import Calibrated, apply_method
from experiments.methods.evidence import ScoreMore
from experiments.methods.method import Method
from experiments.prompts.classes import ClassPrompts, ItemGroup
from experiments.results.entry import ItemRecord
from experiments.scoring.class_scores import ClassScores, recorded, score_classes
from experiments.scoring.scorer import Scorer


@dataclass(frozen=True, kw_only=True)
class ClassPlan(Plan):
    prompts: ClassPrompts
    groups: list[ItemGroup]


class ScoredClasses(NamedTuple):
    items: ClassScores
    probes: dict[ItemGroup, ClassScores]
    score_more: ScoreMore


class CalibratedClasses(NamedTuple):
    scores: ScoredClasses
    by_method: dict[str, Calibrated]
    not_applicable: dict[str, str]


def plan(job: Job, methods: Sequence[Method]) -> ClassPlan:
    prompts = ClassPrompts(job)
    groups = prompts.groups()
    # The probes cost little and are always scored, so that `contextual` can be added for free.
    wanted = [ItemGroup.probes, *(each for method in methods for each in method.traits.prefetch)]
    extra = [prompt for prompt_set in wanted for group in groups for prompt in prompt_set(group)]
    to_score = prompts.items.tokenised + extra
    return ClassPlan(job=job, methods=methods, to_score=to_score, prompts=prompts, groups=groups)


def score(plan: ClassPlan, scorer: Scorer) -> ScoredClasses:
    words = plan.prompts.words
    return ScoredClasses(
        items=score_classes(scorer, words, plan.prompts.items.tokenised),
        probes={group: score_classes(scorer, words, group.probes()) for group in plan.groups},
        score_more=lambda prompts: score_classes(scorer, words, prompts).exact_logprobs(),
    )


def calibrate(plan: ClassPlan, scores: ScoredClasses) -> CalibratedClasses:
    """For callers that hand out probabilities, which only complete scores give."""
    if reason := scores.items.why_incomplete():
        return CalibratedClasses(scores, {}, {method.name: reason for method in plan.methods})
    return calibrate_listed(plan, scores)


def calibrate_listed(plan: ClassPlan, scores: ScoredClasses) -> CalibratedClasses:
    """Where a server left labels out, only the methods that do not read the items' scores apply."""
    items, by_method, not_applicable = scores.items, {}, {}
    for method in plan.methods:
        try:
            by_method[method.name] = apply_method(method, plan.groups, items, scores.score_more)
        except NotApplicable as reason:
            not_applicable[method.name] = str(reason)
    return CalibratedClasses(scores, by_method, not_applicable)


def record(plan: ClassPlan, calibrated: CalibratedClasses) -> Outcome:
    job, scores = plan.job, calibrated.scores
    answers = np.array([job.dataset.test[row].answer for row in job.cell.test_indices])
    outcome = start_outcome(plan.prompts.items, _records(plan, calibrated))
    outcome.facts["label_mass"] = scores.items.label_mass()
    outcome.facts["probe_logprobs"] = {
        _group_name(group): recorded(probes.raw_logprobs(), probes.unlisted)
        for group, probes in scores.probes.items()
    }
    outcome.facts["majority"] = float(np.bincount(answers).max() / len(answers))
    outcome.not_applicable = calibrated.not_applicable
    for name, result in calibrated.by_method.items():
        outcome.metrics[name] = calib.evaluate(result.logprobs, answers)
        outcome.notes += result.notes
    outcome.notes += plan.prompts.notes()
    if scores.items.top_tokens:
        _record_unlisted(outcome, calibrated, scores.items.top_tokens)
    return outcome


def _record_unlisted(outcome: Outcome, calibrated: CalibratedClasses, top_tokens: int) -> None:
    items = calibrated.scores.items
    outcome.facts["top_tokens"] = top_tokens
    outcome.facts["items_with_unlisted_labels"] = int(items.unlisted.any(-1).sum())
    for name, result in calibrated.by_method.items():
        log_weights = np.zeros(result.logprobs.shape)
        for group, weights in result.weights.items():
            log_weights[group.indices] = weights.log_weights
        outcome.metrics[name]["undecided"] = items.count_undecided(log_weights)
    outcome.notes.append(
        f"The server lists only its top {top_tokens} tokens. A label outside them has no score, "
        "and counts as having probability zero."
    )


def _records(plan: ClassPlan, calibrated: CalibratedClasses) -> Iterator[ItemRecord]:
    """Made one at a time, since a cell may have 100,000 of them."""
    items, labels = plan.prompts.items, plan.job.prompter.labels
    scores, results = calibrated.scores.items, calibrated.by_method.items()
    raw, unlisted = scores.raw_logprobs(), scores.unlisted
    chosen = {name: calib.predict(result.logprobs) for name, result in results}
    confidence = {name: np.exp(result.logprobs.max(-1)) for name, result in results}
    for index, record in enumerate(blank_records(items)):
        record["logprobs"] = recorded(raw[index], unlisted[index])
        record["predictions"] = {name: labels[classes[index]] for name, classes in chosen.items()}
        record["confidence"] = {name: float(values[index]) for name, values in confidence.items()}
        if plan.job.task.length_normalised:
            record["tokens"] = list(items.fitted[index].tokenised.answer_lengths)
        yield record


def _group_name(group: ItemGroup) -> str:
    """The number of shots kept. An item that was given a spare shot is a group by itself."""
    kept, usual_shots = len(group.shots), group.prompts.items.shots
    if group.shots == usual_shots[len(usual_shots) - kept :]:
        return str(kept)
    return f"{kept} for row {group.prompts.job.cell.test_indices[group.indices[0]]}"


EVALUATOR = Evaluator(plan=plan, score=score, calibrate=calibrate_listed, record=record)
