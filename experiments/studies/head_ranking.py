"""Ranks the attention heads by the gradient of each bias, on sets of shots drawn for that alone."""

import dataclasses
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

import calib
from experiments.backends import InspectingBackend
from experiments.evaluate.job import Job
from experiments.evaluate.prompts.classes import ClassPrompts
from experiments.evaluate.scoring.class_scores import score_classes
from experiments.evaluate.scoring.scorer import Scorer
from experiments.files import digest
from experiments.spec.cell import Cell
from experiments.spec.options import Spec
from experiments.studies import patterns

Objective = Callable[[np.ndarray], np.ndarray]
"""Maps the classes' scores [prompts, classes] to each prompt's part [prompts] of a quantity."""

RANKING_SEEDS = range(10**9, 10**9 + 4)
"""So high that no run's own seeds reach them."""
_ITEMS_FOR_THE_LOSS = 16
_NUDGE = 1e-4


def pattern_cells(cells: Sequence[Cell]) -> list[Cell]:
    """There are many patterns and knock-outs, so each gets only one item of each class."""
    return patterns.cells([dataclasses.replace(cell, limit=2) for cell in cells])


def gradients(cell: Cell, spec: Spec, scorer: Scorer) -> dict[str, tuple[float, np.ndarray]]:
    """Returns the value of each bias and of the loss, with its gradient [layers, heads]."""

    def prompts_of(cells: Sequence[Cell]) -> list[ClassPrompts]:
        return [ClassPrompts(Job(each, spec, scorer.backend)) for each in cells]

    cell = dataclasses.replace(cell, rotates=True)
    usual = [cell.at(seed, _ITEMS_FOR_THE_LOSS) for seed in RANKING_SEEDS]
    patterned, found = prompts_of(pattern_cells(usual)), {}
    for name, weights in patterns.bias_weights(len(cell.demo_indices)).items():
        shares = np.tile(weights.repeat(2), len(usual)) / (2 * len(usual))
        found[name] = _differentiated(partial(_log_odds, shares), patterned, scorer)
    labelled = prompts_of(usual)
    answers = np.concatenate([each.answers for each in labelled])
    return found | {"loss": _differentiated(partial(_loss, answers), labelled, scorer)}


def _log_odds(shares: np.ndarray, scores: np.ndarray) -> np.ndarray:
    return np.asarray(shares * (scores[:, 1] - scores[:, 0]))


def _loss(answers: np.ndarray, scores: np.ndarray) -> np.ndarray:
    return -calib.normalise(scores)[np.arange(len(answers)), answers] / len(answers)


def _differentiated(
    objective: Objective, cells: Sequence[ClassPrompts], scorer: Scorer
) -> tuple[float, np.ndarray]:
    prompts = [prompt for cell in cells for prompt in cell.items.tokenised]
    scores = score_classes(scorer, cells[0].words, prompts)

    def at(nudges: np.ndarray) -> np.ndarray:
        return objective(dataclasses.replace(scores, by_word=scores.by_word + nudges).logprobs())

    # A class may have several label words, so each word's weight is found by nudging its score.
    nudges = _NUDGE * np.eye(scores.by_word.shape[1])
    weights = np.transpose([(at(each) - at(-each)) / (2 * _NUDGE) for each in nudges]).round(8)
    key = digest("head gradients", [prompt.key for prompt in prompts], weights.tolist())
    if key not in scorer.store:
        assert isinstance(scorer.backend, InspectingBackend)
        requests = [request for prompt in prompts for request in prompt.requests()]
        with scorer.storing([key]):
            scorer.store.add(key, scorer.backend.head_gradients(requests, weights.ravel()).tolist())
    return float(objective(scores.logprobs()).sum()), np.array(scorer.store[key])
