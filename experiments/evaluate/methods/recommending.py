"""The method `recommended`, which stands for whichever other method suits the data best.

It is the default of `predict` and `Classifier`, and `run` measures it on a user's table. The order
of preference was chosen on training rows of twelve data sets; see `docs/methods.md`.
"""

import contextlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

import calib
from calib.choice import choose, is_skewed
from calib.clustering import FEWEST_ITEMS, MOST_ITEMS
from calib.hidden_states import HiddenFit
from experiments.errors import NotApplicable
from experiments.evaluate.job import Job
from experiments.evaluate.labelled_rows import labelled_rows
from experiments.evaluate.methods.builtin import (
    BUILT_IN,
    FEWEST_FOR_BATCH,
    FEWEST_LABELLED_ROWS,
    RECOMMENDED,
)
from experiments.evaluate.methods.calibrating import applied, evidence_for
from experiments.evaluate.methods.method import Fit, Method
from experiments.evaluate.prompts.classes import ClassPrompts, ItemGroup, why_no_states
from experiments.evaluate.prompts.spool import PreparedPrompt
from experiments.evaluate.scoring.class_scores import ClassScores, score_classes
from experiments.evaluate.scoring.scorer import Scorer
from experiments.results.consumes import LABELS
from experiments.spec.cell import Cell
from experiments.spec.options import Spec

ROWS_TO_PREFER_HIDDEN = 8


class Choice(NamedTuple):
    method: Method
    prior: tuple[float, ...] | None = None
    """The training rows' shares, where they take the place of a --prior."""

    def __str__(self) -> str:
        return f"{self.method.name} with --prior train" if self.prior else self.method.name


def preferred(cell: Cell, settings: Spec, has_states: bool) -> list[Choice]:
    """The methods that can apply, starting with the one that usually does best on such data."""
    dataset, items = cell.dataset, len(cell.test_indices)
    classes = [dataset.train[row].answer for row in labelled_rows(cell, settings)]
    shares = cell.training_shares if is_skewed(cell.class_counts) and not settings.prior else None
    applies = {
        "hidden": has_states and len(classes) >= FEWEST_LABELLED_ROWS,
        "cluster": has_states and items >= FEWEST_ITEMS,
        "auto": shares or settings.prior,
        "batch": not (shares or settings.prior) and items >= FEWEST_FOR_BATCH,
        "contextual": True,
        "none": True,
    }
    names = [name for name in applies if applies[name]]
    if len(classes) < max(ROWS_TO_PREFER_HIDDEN, len(cell.class_counts)) or len(set(classes)) < 2:
        names.sort(key=lambda name: name == "hidden")
    methods = (BUILT_IN[name] for name in names)
    return [Choice(each, shares if each.traits.balances_classes else None) for each in methods]


def candidates(job: Job) -> list[Choice]:
    return preferred(job.cell, job.settings, has_states=not why_no_states(job))


def methods_for(job: Job, methods: Sequence[Method]) -> Sequence[Method]:
    """The run's methods that this job gets."""
    return methods_given(job.cell, job.settings, methods, has_states=not why_no_states(job))


def methods_given(
    cell: Cell, settings: Spec, methods: Sequence[Method], has_states: bool
) -> Sequence[Method]:
    """Unless the user gave the methods, those that do not suit the task are silently left out.

    Beside `recommended`, the method that it prefers is then shown under its own name.
    """
    if settings.methods:
        return methods
    suited = [method for method in methods if not method.why_unsuited(cell.dataset.task)]
    if RECOMMENDED in suited:
        first, *_ = preferred(cell, settings, has_states)
        if first.method not in suited and first.prior is None:
            suited.insert(-1, first.method)
    return suited


def rows_to_learn_from(methods: Sequence[Method], spec: Spec) -> int | None:
    """The fewest training rows besides the shots that the run could use, if it can use any."""
    if spec.prior == "train":
        return 1
    learns = any(m.consumes == LABELS and not m.traits.reads_answers for m in methods)
    return ROWS_TO_PREFER_HIDDEN if learns else None


def prompts_to_choose_by(prompts: ClassPrompts) -> list[PreparedPrompt]:
    """What `recommend` will ask for, so that it can be scored together with the items."""
    wanted, job = list[PreparedPrompt](), prompts.job
    every_item = _with_usual_shots(prompts, prompts.whole_cell.indices)
    with contextlib.suppress(NotApplicable):
        wanted += prompts.labelled.items.tokenised
    for choice in candidates(job):
        for prompt_set in choice.method.traits.prefetch:
            wanted += prompt_set(every_item)
    return wanted


def recommend(prompts: ClassPrompts, items: ClassScores, scorer: Scorer) -> Choice:
    """Fits each candidate, and lets the labelled rows overrule the order of preference."""
    job, logprobs = prompts.job, items.logprobs()
    sample = np.random.RandomState(0).permutation(len(logprobs))[:MOST_ITEMS]
    group = _with_usual_shots(prompts, sorted(sample.tolist()))
    has_rows = bool(labelled_rows(job.cell, job.settings))
    choices, correct = {}, {}
    for choice in candidates(job):
        evidence = evidence_for(choice.method, group, logprobs, items, scorer, choice.prior)
        try:
            fit = choice.method.function(evidence)
        except NotApplicable:
            continue
        assert isinstance(fit, Fit)
        # With a prior and no clusters to trust, `cluster` may find none of the rare classes.
        if choice.method.name == "cluster" and evidence.prior:
            predictions = calib.predict(applied(fit, logprobs[group.indices], evidence))
            if len(set(predictions)) == 1:
                continue
        if not has_rows:
            return choice
        choices[choice.method.name] = choice
        held_out = _on_labelled_rows(choice.method, fit, prompts.labelled, scorer)
        correct[choice.method.name] = calib.predict(held_out) == prompts.labelled.answers
    balance = prompts.labelled.answers if is_skewed(job.cell.class_counts) else None
    return choices[choose(correct, balance)]


def _with_usual_shots(prompts: ClassPrompts, indices: list[int]) -> ItemGroup:
    """Probes get the shots that most items kept, since all the drawn ones may not fit."""
    return ItemGroup(prompts, next(iter(prompts.items.by_shots())), indices)


def _on_labelled_rows(method: Method, fit: Fit, rows: ClassPrompts, scorer: Scorer) -> np.ndarray:
    """Each labelled row's scores from a fit that did not see its answer."""
    if isinstance(fit, HiddenFit):
        return fit.out_of_fold
    scores = score_classes(scorer, rows.words, rows.items.tokenised)
    logprobs = scores.logprobs()
    return applied(fit, logprobs, evidence_for(method, rows.whole_cell, logprobs, scores, scorer))
