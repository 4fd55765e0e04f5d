"""Evaluates a cell whose answers are classes."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

import calib
import gpt
from data.prompting.prompts import Item, Prompter
from experiments.cells.cell import Cell, Settings
from experiments.errors import NotApplicable, RunError
from experiments.evaluators.outcome import Items, Outcome, cut_note
from experiments.methods.evidence import Group
from experiments.methods.method import Recipe
from experiments.scoring.label_scorer import LabelScorer
from experiments.scoring.store import Store


class Scored:
    """A cell's items and their scores, with all that `recipes` will ask for."""

    def __init__(
        self,
        cell: Cell,
        recipes: Sequence[Recipe],
        settings: Settings,
        lm: gpt.LanguageModel,
        store: Store,
    ) -> None:
        prompter = Prompter(cell.dataset, cell.format)
        self.scorer = LabelScorer(lm, store, prompter, cell.layout)
        self.items = Items(cell, self.scorer.window, settings.overflow)
        self.encoded = [fit.encoded for fit in self.items.fitted]
        fields = [cell.dataset.test[row].fields for row in cell.test_indices]
        spare_rows = functools.cache(functools.partial(_spare_rows, cell, prompter))
        self.groups = {
            Group(
                scorer=self.scorer,
                logprobs=np.empty((len(places), len(prompter.labels))),
                inputs=[self.items.fitted[place].item.input for place in places],
                fields=[fields[place] for place in places],
                shots=shots,
                seed=cell.seed,
                probes=settings.probe_texts,
                prior=settings.prior,
                cell_fields=fields,
                training_rows=spare_rows,
            ): places
            for shots, places in self.items.groups().items()
        }
        # The probes cost little and are always scored, so that `contextual` can be added for free.
        extra = [p for group in self.groups for p in group.encode_probes()]
        extra += [p for group in self.groups for recipe in recipes for p in recipe.prompts(group)]
        self.logprobs = self.scorer.score(self.encoded + extra)[: len(self.encoded)]
        for group, places in self.groups.items():
            group.logprobs[:] = self.logprobs[places]

    def calibrated(self, recipe: Recipe, answers: np.ndarray, notes: list[str]) -> np.ndarray:
        """Fits the method on each group. It does not apply if it applies to no group."""
        calibrated = self.logprobs.copy()
        refusals = []
        for group, places in self.groups.items():
            try:
                calibrated[places] = _checked(recipe, group, answers[places])
            except NotApplicable as reason:
                refusals.append((len(places), reason))
        if len(refusals) == len(self.groups):
            raise refusals[0][1]
        if refusals:
            left = sum(size for size, _ in refusals)
            notes.append(f"{recipe.name} left {left} of the items uncalibrated: {refusals[0][1]}.")
        return calib.normalise(calibrated)

    def notes(self) -> list[str]:
        """Once the methods have run."""
        return self.scorer.words.warnings() + cut_note(len(self.scorer.cut_inputs))


def classify(
    cell: Cell, recipes: Sequence[Recipe], settings: Settings, lm: gpt.LanguageModel, store: Store
) -> Outcome:
    scored = Scored(cell, recipes, settings, lm, store)
    scorer, items, labels = scored.scorer, scored.items, scored.scorer.prompter.labels
    per_token = cell.dataset.task.length_normalised
    raw = scorer.score(scored.encoded, raw=True) if per_token else scored.logprobs
    chosen: dict[str, tuple[np.ndarray, np.ndarray]] = {}

    def records() -> Iterator[dict[str, Any]]:
        for place, record in enumerate(items.records()):
            record["logprobs"] = raw[place].tolist()
            record["predictions"] = {m: labels[best[place]] for m, (best, _) in chosen.items()}
            record["confidence"] = {m: float(sure[place]) for m, (_, sure) in chosen.items()}
            yield record | ({"tokens": scored.encoded[place].answer_lengths} if per_token else {})

    outcome = items.outcome(records())
    outcome.facts["label_mass"] = scorer.label_mass(scored.encoded)
    outcome.facts["probe_logprobs"] = {
        _name(group, items.shots, cell.test_indices[places[0]]): (
            scorer.score(group.encode_probes(), raw=True).tolist()
        )
        for group, places in scored.groups.items()
    }
    answers = np.array([cell.dataset.test[row].answer for row in cell.test_indices])
    outcome.facts["majority"] = float(np.bincount(answers).max() / len(answers))
    for recipe in recipes:
        try:
            calibrated = scored.calibrated(recipe, answers, outcome.notes)
        except NotApplicable as reason:
            outcome.not_applicable[recipe.name] = str(reason)
            continue
        outcome.metrics[recipe.name] = calib.evaluate(calibrated, answers)
        chosen[recipe.name] = calib.predict(calibrated), np.exp(calibrated.max(-1))
    outcome.notes += scored.notes()
    return outcome


def _name(group: Group, shots: Sequence[Item], first_row: int) -> str:
    """The number of shots kept; an item that had a spare shot is a group by itself."""
    kept = len(group.shots)
    is_usual = group.shots == tuple(shots[len(shots) - kept :])
    return str(kept) if is_usual else f"{kept} for row {first_row}"


def _checked(recipe: Recipe, group: Group, answers: np.ndarray) -> np.ndarray:
    scores = np.asarray(recipe.classify(group, answers))
    shape = (len(group.inputs), len(group.labels))
    if scores.shape != shape or scores.dtype.kind not in "iuf":
        raise RunError(
            f"Method {recipe.name} must return numbers of shape {shape}, not {scores.dtype} of "
            f"shape {scores.shape}."
        )
    if not np.isfinite(scores).all():
        raise RunError(f"Method {recipe.name} returned NaN or infinity; log-scores must be finite.")
    return scores


def _spare_rows(cell: Cell, prompter: Prompter, count: int) -> list[Item]:
    dataset = cell.dataset
    taken = {*cell.demo_indices, *(cell.test_indices if dataset.shares_rows else ())}
    order = np.random.RandomState(cell.seed).permutation(len(dataset.train)).tolist()
    rows = [row for row in order if row not in taken][:count]
    return [prompter.shot(dataset.train[row]) for row in rows]
