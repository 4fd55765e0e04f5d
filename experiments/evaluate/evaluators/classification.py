"""Evaluates a cell whose items all choose among the same classes."""

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

import calib
from calib.affine import AffineMap
from calib.clustering import ClusterFit
from calib.hidden_states import HiddenFit
from calib.weights import ClassWeights
from experiments.errors import NotApplicable, RunError
from experiments.evaluate.evaluators.evaluator import (
    Evaluator,
    Outcome,
    Plan,
    blank_records,
    start_outcome,
)
from experiments.evaluate.job import Job
from experiments.evaluate.methods.builtin import RECOMMENDED
from experiments.evaluate.methods.calibrating import Calibrated, apply_method
from experiments.evaluate.methods.method import Fit, Method
from experiments.evaluate.methods.recommending import Choice, prompts_to_choose_by, recommend
from experiments.evaluate.prompts.classes import ClassPrompts, ItemGroup
from experiments.evaluate.scoring.class_scores import ClassScores, recorded, score_classes
from experiments.evaluate.scoring.scorer import Scorer
from experiments.results.consumes import NOTHING
from experiments.results.entry import Calibration, ItemRecord
from experiments.spec.cell import DIRECT


@dataclass(frozen=True, kw_only=True)
class ClassPlan(Plan):
    prompts: ClassPrompts
    groups: list[ItemGroup]

    def groups_of(self, method: Method) -> list[ItemGroup]:
        """The sets of items for each of which the method makes one fit."""
        # With shots of its own an item is alone in its group, where it could teach nothing.
        is_pooled = self.job.cell.has_own_shots and (
            method.consumes != NOTHING or method.name == "none"
        )
        return (
            [self.prompts.whole_cell] if is_pooled or method.traits.fits_whole_cell else self.groups
        )


class ScoredClasses(NamedTuple):
    items: ClassScores
    probes: dict[ItemGroup, ClassScores]
    scorer: Scorer
    """For what methods ask of the model beyond the plan."""


class CalibratedClasses(NamedTuple):
    scores: ScoredClasses
    by_method: dict[str, Calibrated]
    not_applicable: dict[str, str]
    choice: Choice | None = None
    """What `recommended` stood for, if it ran."""


def plan(job: Job, methods: Sequence[Method]) -> ClassPlan:
    return plan_prompts(ClassPrompts(job), methods)


def plan_prompts(prompts: ClassPrompts, methods: Sequence[Method]) -> ClassPlan:
    job, groups = prompts.job, prompts.groups()
    # The probes cost little and are always scored, so that `contextual` can be added for free.
    to_score = prompts.items.tokenised + [probe for group in groups for probe in group.probes()]
    planned = ClassPlan(job=job, methods=methods, to_score=to_score, prompts=prompts, groups=groups)
    for method in methods:
        for prompt_set, group in itertools.product(
            method.traits.prefetch, planned.groups_of(method)
        ):
            with contextlib.suppress(NotApplicable):  # the method will give its reason
                to_score += prompt_set(group)
    if RECOMMENDED in methods:
        to_score += prompts_to_choose_by(prompts)
    return planned


def score(plan: ClassPlan, scorer: Scorer) -> ScoredClasses:
    words = plan.prompts.words
    return ScoredClasses(
        items=score_classes(scorer, words, plan.prompts.items.tokenised),
        probes={group: score_classes(scorer, words, group.probes()) for group in plan.groups},
        scorer=scorer,
    )


def calibrate(plan: ClassPlan, scores: ScoredClasses) -> CalibratedClasses:
    """For callers that hand out probabilities, which only complete scores give."""
    if reason := scores.items.why_incomplete():
        return CalibratedClasses(scores, {}, {method.name: reason for method in plan.methods})
    return calibrate_listed(plan, scores)


def calibrate_listed(plan: ClassPlan, scores: ScoredClasses) -> CalibratedClasses:
    """Where a server left labels out, only the methods that do not read the items' scores apply."""
    items, by_method, not_applicable, recommended = scores.items, {}, {}, None
    for method in plan.methods:
        try:
            if method.traits.divides_by_length and plan.job.cell.scoring != DIRECT:
                raise NotApplicable("channel scoring scores the same input for every class")
            if method.traits.divides_by_length and plan.job.scores_text_after_blank:
                raise NotApplicable("each class is scored along with the text after the blank")
            if method is RECOMMENDED:
                recommended = recommend(plan.prompts, items, scores.scorer)
            used, prior = recommended if recommended and method is RECOMMENDED else (method, None)
            groups = plan.groups_of(used)
            result = apply_method(used, groups, items, scores.scorer, prior)
            if items.top_tokens:
                _check_decided(method, result, items)
            by_method[method.name] = result
        except NotApplicable as reason:
            not_applicable[method.name] = str(reason)
    return CalibratedClasses(scores, by_method, not_applicable, recommended)


def _check_decided(method: Method, result: Calibrated, items: ClassScores) -> None:
    """A prediction that an unlisted label's true score could change would be a guess."""
    log_weights = np.zeros(result.logprobs.shape)
    for group, fit in result.fits.items():
        if isinstance(fit, ClassWeights):
            log_weights[group.indices] = fit.log_weights
    if not (undecided := items.count_undecided(log_weights)):
        return
    reason = (
        f"the top {items.top_tokens} tokens that --endpoint lists do not show which label is "
        f"likeliest for {undecided:,} of {len(log_weights):,} items"
    )
    if method.name != "none":
        raise NotApplicable(reason)
    raise RunError(
        f"Nothing can be graded, because {reason}. Use a server such as llama.cpp, vLLM or SGLang, "
        "or make the label words likelier with more --shots or other --labels."
    )


def record(plan: ClassPlan, calibrated: CalibratedClasses) -> Outcome:
    scores, answers = calibrated.scores, plan.prompts.answers
    outcome = start_outcome(plan.prompts.items, _records(plan, calibrated))
    if plan.job.cell.scoring == DIRECT:
        outcome.facts["label_mass"] = scores.items.label_mass()
    outcome.facts["probe_logprobs"] = {
        _group_name(group): recorded(probes.raw_logprobs(), probes.unlisted)
        for group, probes in scores.probes.items()
    }
    outcome.facts["majority"] = float(np.bincount(answers).max() / len(answers))
    outcome.not_applicable = calibrated.not_applicable
    outcome.facts["calibrations"] = {}
    if calibrated.choice:
        outcome.facts["chosen"] = {RECOMMENDED.name: str(calibrated.choice)}
    for name, result in calibrated.by_method.items():
        outcome.metrics[name] = calib.evaluate(result.logprobs, answers)
        for group, fit in result.fits.items():
            outcome.metrics[name] |= _fit_metrics(fit)
            if isinstance(fit, ClassWeights | AffineMap):
                outcome.facts["calibrations"].setdefault(name, []).append(_entry(group, fit))
        outcome.notes += result.notes
    outcome.notes += plan.prompts.notes()
    if scores.items.top_tokens:
        outcome.facts["top_tokens"] = scores.items.top_tokens
        outcome.facts["items_with_unlisted_labels"] = int(scores.items.unlisted.any(-1).sum())
    return outcome


def _records(plan: ClassPlan, calibrated: CalibratedClasses) -> Iterator[ItemRecord]:
    """Made one at a time, since a cell may have 100,000 of them."""
    items, labels = plan.prompts.items, plan.job.prompter.labels
    scores, results = calibrated.scores.items, calibrated.by_method.items()
    raw, unlisted = scores.raw_logprobs(), scores.unlisted
    chosen = {name: calib.predict(result.logprobs) for name, result in results}
    confidence = {name: np.exp(result.logprobs.max(-1)) for name, result in results}
    of_answers = np.arange(len(raw)), plan.prompts.answers
    right = {name: np.exp(result.logprobs[of_answers]) for name, result in results}
    for index, record in enumerate(blank_records(items)):
        record["logprobs"] = recorded(raw[index], unlisted[index])
        record["predictions"] = {name: labels[classes[index]] for name, classes in chosen.items()}
        record["confidence"] = {name: float(values[index]) for name, values in confidence.items()}
        record["right_probability"] = {name: float(values[index]) for name, values in right.items()}
        if plan.job.settings.ensemble:
            record["calibrated"] = {name: each.logprobs[index].tolist() for name, each in results}
        if plan.job.task.length_normalised:
            record["tokens"] = list(items.fitted[index].tokenised.answer_lengths)
        yield record


def _entry(group: ItemGroup, fit: ClassWeights | AffineMap) -> Calibration:
    fitted = group.prompts.items.fitted
    entry = Calibration(shots_kept=max(len(fitted[index].shots) for index in group.indices))
    if rows := _rows_with_own_shots(group):
        entry["rows"] = rows
    if isinstance(fit, ClassWeights):
        return entry | {"log_weights": np.asarray(fit.log_weights).tolist()}
    return entry | {"matrix": fit.matrix.tolist(), "bias": fit.bias.tolist()}


def _fit_metrics(fit: Fit) -> dict[str, float]:
    if isinstance(fit, HiddenFit):
        return {"labelled_rows": len(fit.out_of_fold)}
    return {"trust": float(fit.trust)} if isinstance(fit, ClusterFit) else {}


def _group_name(group: ItemGroup) -> str:
    rows = _rows_with_own_shots(group)
    return f"{len(group.shots)} for row {rows[0]}" if rows else str(len(group.shots))


def _rows_with_own_shots(group: ItemGroup) -> list[int]:
    """The group's test rows if its shots are not the cell's, as when one is a spare shot."""
    kept, usual_shots = len(group.shots), group.prompts.items.shots
    cell = group.prompts.job.cell
    if group.shots == usual_shots[len(usual_shots) - kept :] and not cell.has_own_shots:
        return []
    return [cell.test_indices[index] for index in group.indices]


EVALUATOR = Evaluator(plan=plan, score=score, calibrate=calibrate_listed, record=record)
