"""Chooses a method, fits it, and calibrates its confidence. `predict` and `Classifier` share it."""

from typing import NamedTuple

import numpy as np

from calib.clustering import ClusterFit
from calib.confidence import fit_temperature
from calib.hidden_states import HiddenFit
from calib.readout import Readout
from calib.weights import ClassWeights
from data.values import folded
from experiments.cells.cell import Cell
from experiments.cells.job import Job
from experiments.cells.labelled_rows import labelled_rows
from experiments.cells.settings import Settings
from experiments.errors import RunError
from experiments.evaluators import classification
from experiments.evaluators.classification import ClassPlan
from experiments.methods.builtin import MethodLike, resolve
from experiments.methods.calibrating import Calibrated
from experiments.methods.method import Method
from experiments.predicting.confidence import HeldOut, with_temperature
from experiments.predicting.fitted import KeptFit, as_method
from experiments.prompts.classes import ClassPrompts
from experiments.scoring.scorer import Scorer

_FEWEST_FOR_HIDDEN = 16
_FEWEST_FOR_AUTO = 10
_FEWEST_FOR_TEMPERATURE = 10


class Classified(NamedTuple):
    logprobs: np.ndarray
    """The rows' calibrated log-probabilities, with any temperature."""
    fit: KeptFit
    held_out: HeldOut | None
    row_notes: list[str]
    """Warnings about particular rows."""
    notes: list[str]


def choose_method(
    given: MethodLike | None, cell: Cell, settings: Settings, has_states: bool = True
) -> Method:
    """The default is the method that makes the most of what the user has."""
    has_states = has_states and not settings.endpoint
    if given is None and has_states and len(labelled_rows(cell, settings)) >= _FEWEST_FOR_HIDDEN:
        given = "hidden"
    # `auto` estimates the classes' shares from the rows, which takes more than a few of them.
    has_shares = settings.prior or len(cell.test_indices) >= _FEWEST_FOR_AUTO
    *others, method = resolve([given or ("auto" if has_shares else "contextual")])
    if len(others) > 1 or method.traits.reads_answers:
        raise RunError(
            "--method takes one method that needs no labels of these rows, such as auto."
        )
    return method


def check_can_be_kept(method: Method, needed_by: str) -> None:
    if not method.traits.can_be_saved:
        raise RunError(
            f"{needed_by} applies a fit to other rows, and {method.name} does not give one. Choose "
            "a --method such as hidden, auto, contextual or batch."
        )


def classify(job: Job, method: Method, scorer: Scorer, needs_held_out: bool = False) -> Classified:
    """Fits the method, labels the items, and fits a temperature if there are labelled rows."""
    plan, calibrated = _calibrate(ClassPrompts(job), method, scorer)
    logprobs, fits, notes = calibrated
    fit: KeptFit = _weights_by_shots(plan, calibrated)
    held_out, row_notes = None, plan.prompts.items.notes()
    match fits.get(plan.prompts.whole_cell):
        case HiddenFit(readout=fit, out_of_fold=out_of_fold):  # it has a temperature of its own
            held_out = HeldOut.of(out_of_fold, plan.prompts.labelled.answers)
            row_notes += _replace_fitted_rows(logprobs, plan.prompts, out_of_fold)
        case ClusterFit(readout=fit) | (Readout() as fit):
            pass
    is_wanted = method.traits.can_be_saved and (needs_held_out or method.name != "none")
    if held_out is None and is_wanted:
        held_out = _on_labelled_rows(plan.prompts, as_method(method.name, fit, warn=False), scorer)
    notes = notes + plan.prompts.notes()
    return Classified(with_temperature(logprobs, held_out), fit, held_out, row_notes, notes)


def _calibrate(
    prompts: ClassPrompts, method: Method, scorer: Scorer
) -> tuple[ClassPlan, Calibrated]:
    """Steps 1 to 3 of a cell."""
    plan = classification.plan_prompts(prompts, [method])
    scorer.compute(plan.to_score)
    calibrated = classification.calibrate(plan, classification.score(plan, scorer))
    if (reason := calibrated.not_applicable.get(method.name)) is not None:
        raise RunError(f"--method {method.name} does not apply: {reason}.")
    return plan, calibrated.by_method[method.name]


def _replace_fitted_rows(
    logprobs: np.ndarray, prompts: ClassPrompts, out_of_fold: np.ndarray
) -> list[str]:
    """A read-out would just repeat the labels of its own rows, so they get out-of-fold scores."""
    fitted_on = {folded(fit.item.input): n for n, fit in enumerate(prompts.labelled.items.fitted)}
    found = np.array([fitted_on.get(folded(fit.item.input), -1) for fit in prompts.items.fitted])
    logprobs[found >= 0] = out_of_fold[found[found >= 0]]
    note = f"{(found >= 0).sum():,} of the rows are labelled, so each got a fit that left it out."
    return [note] if (found >= 0).any() else []


def _weights_by_shots(plan: ClassPlan, calibrated: Calibrated) -> dict[int, ClassWeights]:
    unweighted = ClassWeights(np.zeros(calibrated.logprobs.shape[1]))
    found = {len(group.shots): calibrated.fits.get(group) for group in plan.groups}
    return {n: fit if isinstance(fit, ClassWeights) else unweighted for n, fit in found.items()}


def _on_labelled_rows(prompts: ClassPrompts, fitted: Method, scorer: Scorer) -> HeldOut | None:
    """The fit used no labelled row's answer, so all of them are held out."""
    if len(labelled_rows(prompts.job.cell, prompts.job.settings)) < _FEWEST_FOR_TEMPERATURE:
        return None
    logprobs, answers = (
        _calibrate(prompts.labelled, fitted, scorer)[1].logprobs,
        prompts.labelled.answers,
    )
    temperature = 1.0 if fitted.name == "none" else fit_temperature(logprobs, answers)
    return HeldOut.of(logprobs, answers, temperature)
