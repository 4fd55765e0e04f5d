"""The built-in methods: which prompts each needs, and which function of `calib` it calls."""

import copy
import difflib
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NoReturn

import numpy as np
from numpy.typing import ArrayLike

import calib
from calib.content_free import PROBES
from calib.supervised import Form
from data.prompts import Shot
from experiments.errors import NotApplicable, RunError
from experiments.evidence import Evidence
from experiments.methods import (
    EVALUATED_LABELS,
    LABELS,
    NOTHING,
    UNLABELLED,
    FirstToken,
    Method,
    Recipe,
)

if TYPE_CHECKING:
    from experiments.scorer import Encoded

METHODS_VERSION = 1
"""A change to what a built-in method predicts raises it, so that finished cells are redone."""

MethodLike = str | Method | Callable[[Evidence], ArrayLike]
Prompts = Callable[[Evidence], list["Encoded"]]

_DOMAIN_PROBES = 20
_LINEAR_ROWS = 100
_FOLDS = 5


def _probes(evidence: Evidence) -> list["Encoded"]:
    return evidence._encode(evidence.probes)


def _scrambled(evidence: Evidence) -> list["Encoded"]:
    prompter = evidence._scorer.prompter
    return evidence._encode(
        prompter.scrambled(evidence._cell_fields, _DOMAIN_PROBES, evidence.seed)
    )


def _cue(evidence: Evidence) -> list["Encoded"]:
    return evidence._scorer.encode_whole([evidence._scorer.prompter.answer_cue])


def _shots_left_out(evidence: Evidence) -> list["Encoded"]:
    shots = evidence.shots
    return [
        evidence._encode([shot.input], shots[:place] + shots[place + 1 :])[0]
        for place, shot in enumerate(shots)
    ]


def _labelled_rows(evidence: Evidence) -> list["Encoded"]:
    return evidence._encode([row.input for row in evidence.training_rows(_LINEAR_ROWS)])


def _scores(evidence: Evidence, prompts: Prompts) -> np.ndarray:
    return evidence._scorer.score(prompts(evidence))


def _classes(evidence: Evidence, rows: Sequence[Shot]) -> list[int]:
    return [evidence.labels.index(row.answer) for row in rows]


def _enough(evidence: Evidence, items: int) -> np.ndarray:
    if len(evidence.inputs) < items:
        raise NotApplicable(f"it needs at least {items} items with the same shots")
    return evidence.logprobs


def _leave_one_out(evidence: Evidence, _: np.ndarray) -> np.ndarray:
    if not evidence.shots:
        raise NotApplicable("it needs at least one shot")
    answers = _classes(evidence, evidence.shots)
    return calib.leave_one_out(evidence.logprobs, _scores(evidence, _shots_left_out), answers)


def _auto(evidence: Evidence, _: np.ndarray) -> np.ndarray:
    return calib.auto(
        evidence.logprobs,
        probes=_scores(evidence, _probes),
        domain_probes=_scores(evidence, _scrambled),
        shots=_scores(evidence, _shots_left_out),
        shot_answers=_classes(evidence, evidence.shots),
        prior=evidence.prior,
    )


def _linear(evidence: Evidence, _: np.ndarray) -> np.ndarray:
    answers = _classes(evidence, evidence.training_rows(_LINEAR_ROWS))
    if len(answers) < _LINEAR_ROWS:
        raise NotApplicable(f"it needs {_LINEAR_ROWS} training rows besides shots and test items")
    return calib.linear(evidence.logprobs, _scores(evidence, _labelled_rows), answers)


def _dividing(
    name: str, consumes: str, prompts: Prompts, first_token: FirstToken | None = None
) -> Recipe:
    """A method that divides by the mean probability after `prompts`."""
    return Recipe(
        name,
        consumes,
        lambda evidence, _: calib.contextual(evidence.logprobs, _scores(evidence, prompts)),
        prompts=prompts,
        first_token=first_token,
    )


def _subtracting(probes: Sequence[str] = ()) -> FirstToken:
    return FirstToken(
        lambda given, _: probes or given or PROBES,
        lambda items, content_free, _: calib.first_token(items, content_free),
    )


def with_probes(name: str, probes: Sequence[str]) -> Recipe:
    """`contextual` under another name, with probes of its own."""
    return _dividing(
        name,
        NOTHING,
        lambda evidence: evidence._encode([evidence._scorer.prompter.probe(p) for p in probes]),
        _subtracting(probes),
    )


def _oracles(form: Form) -> list[Recipe]:
    def starts(evidence: Evidence) -> list[np.ndarray]:
        both = evidence.logprobs, _scores(evidence, _probes)
        return [calib.contextual(*both), calib.contextual_released(*both)]

    def fitted(evidence: Evidence, answers: np.ndarray) -> np.ndarray:
        return calib.oracle(evidence.logprobs, answers, form=form, starts=starts(evidence))

    def held_out(evidence: Evidence, answers: np.ndarray) -> np.ndarray:
        logprobs = _enough(evidence, _FOLDS)
        return calib.oracle_heldout(
            logprobs, answers, form=form, starts=starts(evidence), folds=_FOLDS, seed=evidence.seed
        )

    suffix = "" if form == "diagonal" else f"-{form}"
    return [
        Recipe(f"oracle{suffix}", EVALUATED_LABELS, fitted, prompts=_probes),
        Recipe(f"oracle-heldout{suffix}", LABELS, held_out, prompts=_probes),
    ]


_MAIN = [
    Recipe(
        "none",
        NOTHING,
        lambda evidence, _: evidence.logprobs,
        first_token=FirstToken(lambda *_: (), lambda items, *_: items.argmax(-1)),
    ),
    _dividing("contextual", NOTHING, _probes, _subtracting()),
    Recipe(
        "contextual-released",
        NOTHING,
        lambda e, _: calib.contextual_released(e.logprobs, _scores(e, _probes)),
        prompts=_probes,
        first_token=FirstToken(
            lambda given, task: given or task.released_probes or PROBES,
            lambda items, content_free, task: calib.first_token_released(
                items, content_free, top=task.released_top_tokens
            ),
        ),
    ),
    _dividing("pmi", NOTHING, _cue),
    Recipe("leave-one-out", NOTHING, _leave_one_out, prompts=_shots_left_out),
    _dividing("domain", UNLABELLED, _scrambled),
    Recipe("batch", UNLABELLED, lambda evidence, _: calib.batch(_enough(evidence, 2))),
    Recipe(
        "prototypical",
        UNLABELLED,
        lambda e, _: calib.prototypical(_enough(e, 2 * len(e.labels)), seed=e.seed),
    ),
    Recipe("auto", UNLABELLED, _auto, prompts=lambda e: _scrambled(e) + _shots_left_out(e)),
    Recipe("linear", LABELS, _linear, prompts=_labelled_rows),
    *_oracles("diagonal")[::-1],
]
_OTHER_FORMS = [
    Recipe(
        "contextual-softmax",
        NOTHING,
        lambda e, _: calib.contextual(e.logprobs, _scores(e, _probes), softmax=True),
        prompts=_probes,
    ),
    Recipe(
        "batch-probability", UNLABELLED, lambda e, _: calib.batch(_enough(e, 2), probabilities=True)
    ),
    *_oracles("bias"),
    *_oracles("full"),
]
BUILT_IN = {recipe.name: recipe for recipe in _MAIN + _OTHER_FORMS}


def resolve(methods: Sequence[MethodLike | Recipe]) -> list[Recipe]:
    """The recipes of `methods`, after that of `none`, against which every gain is measured."""
    recipes: dict[str, Recipe] = {}
    for method in ["none", *methods]:
        for recipe in _MAIN if method == "all" else [_recipe(method)]:
            if recipes.setdefault(recipe.name, recipe) is not recipe:
                raise RunError(f"Two methods are called {recipe.name!r}. Rename one.")
    return list(recipes.values())


def _recipe(method: MethodLike | Recipe) -> Recipe:
    if isinstance(method, Recipe):
        return method
    if isinstance(method, str):
        if method not in BUILT_IN:
            close = difflib.get_close_matches(method, BUILT_IN, n=1)
            hint = f" Did you mean {close[0]}?" if close else ""
            raise RunError(
                f"Unknown method {method!r}.{hint} Choose from all, {', '.join(BUILT_IN)}."
            )
        return BUILT_IN[method]
    own = (
        method if isinstance(method, Method) else Method(getattr(method, "__name__", "own"), method)
    )
    if own.name in BUILT_IN:
        raise RunError(f"A built-in method is called {own.name!r}. Give yours another name.")

    def refuse(count: int) -> NoReturn:
        raise RunError(
            f"Method {own.name} reads training rows, so it must say so: "
            f"Method(name, function, consumes={LABELS!r})."
        )

    def classify(evidence: Evidence, _: np.ndarray) -> ArrayLike:
        private = copy.copy(evidence)
        private.inputs, private.labels = list(evidence.inputs), list(evidence.labels)
        private.probes = list(evidence.probes)
        if own.consumes != LABELS:
            private._spare_rows = refuse
        return own.function(private)

    return Recipe(own.name, own.consumes, classify, is_users=True)
