"""The built-in methods: which prompts each needs, and which function of `calib` it calls."""

import dataclasses
import difflib
import functools
import math
from collections.abc import Callable, Sequence

import numpy as np
from einops import rearrange
from numpy.typing import ArrayLike

import calib
from calib.content_free import PROBES
from calib.supervised import Form
from data.prompting.prompts import Item
from experiments.errors import NotApplicable, RunError
from experiments.methods.evidence import Evidence, Group
from experiments.methods.method import FirstToken, Method, Recipe
from experiments.results.consumes import EVALUATED_LABELS, LABELS, NOTHING, UNLABELLED
from experiments.scoring.scorer import Encoded

METHODS_VERSION = 1
"""Raising it supersedes every stored cell. To fix a method, append to `CORRECTIONS` instead."""

MethodLike = str | Method | Callable[[Evidence], ArrayLike]
Prompts = Callable[[Group], list[Encoded]]

_DOMAIN_PROBES = 20
_LINEAR_ROWS = 100
_FOLDS = 5
_PRIDE_SHARE = 0.05


def _scrambled(group: Group) -> list[Encoded]:
    prompter = group.scorer.prompter
    return group.encode(prompter.scrambled(group.cell_fields, _DOMAIN_PROBES, group.seed))


def _cue(group: Group) -> list[Encoded]:
    return group.scorer.encode_whole([group.scorer.window.cue()])


def _shots_left_out(group: Group) -> list[Encoded]:
    shots = group.shots
    return [
        group.scorer.encode_beside([shot], shots[:place] + shots[place + 1 :])[0]
        for place, shot in enumerate(shots)
    ]


def _labelled_rows(group: Group) -> list[Encoded]:
    return group.encode(group.training_rows(_LINEAR_ROWS))


def _rotated_rows(group: Group) -> list[int]:
    size = len(group.inputs)
    return (
        np.random.RandomState(group.seed)
        .permutation(size)[: math.ceil(_PRIDE_SHARE * size)]
        .tolist()
    )


def _rotations(group: Group) -> list[Encoded]:
    """Some items, each with its options' texts in every cyclic order."""
    prompter = group.scorer.prompter
    columns = prompter.task.lettered or ()
    turns = [
        dict(zip(columns, columns[n:] + columns[:n], strict=True)) for n in range(len(columns))
    ]
    rows = [group.fields[row] for row in _rotated_rows(group)]
    turned = [{name: row[turn.get(name, name)] for name in row} for row in rows for turn in turns]
    return group.encode([prompter.unanswered(fields) for fields in turned])


def _scores(group: Group, prompts: Prompts) -> np.ndarray:
    return group.scorer.score(prompts(group))


def _classes(group: Group, rows: Sequence[Item]) -> list[int]:
    return [group.labels.index(row.answer) for row in rows]


def _enough(group: Group, items: int) -> np.ndarray:
    if len(group.inputs) < items:
        raise NotApplicable(f"it needs at least {items} items with the same shots")
    return group.logprobs


def _leave_one_out(group: Group, _: np.ndarray) -> np.ndarray:
    if not group.shots:
        raise NotApplicable("it needs at least one shot")
    answers = _classes(group, group.shots)
    return calib.leave_one_out(group.logprobs, _scores(group, _shots_left_out), answers)


def _auto(group: Group, _: np.ndarray) -> np.ndarray:
    return calib.auto(
        group.logprobs,
        probes=_scores(group, Group.encode_probes),
        domain_probes=_scores(group, _scrambled),
        shots=_scores(group, _shots_left_out),
        shot_answers=_classes(group, group.shots),
        prior=group.prior,
        label_lengths=group.scorer.words.lengths,
    )


def _linear(group: Group, _: np.ndarray) -> np.ndarray:
    answers = _classes(group, group.training_rows(_LINEAR_ROWS))
    if len(answers) < _LINEAR_ROWS:
        raise NotApplicable(f"it needs {_LINEAR_ROWS} training rows besides shots and test items")
    return calib.linear(group.logprobs, _scores(group, _labelled_rows), answers)


def _pride(group: Group, _: np.ndarray) -> np.ndarray:
    if not group.scorer.prompter.task.lettered:
        raise NotApplicable("it needs lettered options")
    rotated = rearrange(_scores(group, _rotations), "(r t) c -> r t c", t=len(group.labels))
    return calib.pride(group.logprobs, rotated, _rotated_rows(group))


def _dividing(
    name: str, consumes: str, prompts: Prompts, first_token: FirstToken | None = None
) -> Recipe:
    """A method that divides by the mean probability after `prompts`."""
    return Recipe(
        name,
        consumes,
        lambda group, _: calib.contextual(group.logprobs, _scores(group, prompts)),
        prompts=prompts,
        first_token=first_token,
        reads_probes=first_token is not None,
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
        lambda group: group.encode_probes(probes),
        _subtracting(probes),
    )


def _oracles(form: Form) -> list[Recipe]:
    def starts(group: Group) -> list[np.ndarray]:
        both = group.logprobs, _scores(group, Group.encode_probes)
        return [calib.contextual(*both), calib.contextual_released(*both)]

    def fitted(group: Group, answers: np.ndarray) -> np.ndarray:
        return calib.oracle(group.logprobs, answers, form=form, starts=starts(group))

    def held_out(group: Group, answers: np.ndarray) -> np.ndarray:
        logprobs = _enough(group, _FOLDS)
        return calib.oracle_heldout(
            logprobs, answers, form=form, starts=starts(group), folds=_FOLDS, seed=group.seed
        )

    suffix = "" if form == "diagonal" else f"-{form}"
    recipe = functools.partial(
        Recipe, prompts=Group.encode_probes, reads_answers=True, reads_probes=True
    )
    return [
        recipe(f"oracle{suffix}", EVALUATED_LABELS, fitted),
        recipe(f"oracle-heldout{suffix}", LABELS, held_out),
    ]


_MAIN = [
    Recipe(
        "none",
        NOTHING,
        lambda group, _: group.logprobs,
        first_token=FirstToken(lambda *_: (), lambda items, *_: items.argmax(-1)),
        on_options=lambda scores, _: scores,
    ),
    _dividing("contextual", NOTHING, Group.encode_probes, _subtracting()),
    Recipe(
        "contextual-released",
        NOTHING,
        lambda group, _: calib.contextual_released(
            group.logprobs, _scores(group, Group.encode_probes)
        ),
        prompts=Group.encode_probes,
        reads_probes=True,
        first_token=FirstToken(
            lambda given, task: given or task.released_probes or PROBES,
            lambda items, content_free, task: calib.first_token_released(
                items, content_free, top=task.released_top_tokens
            ),
        ),
    ),
    dataclasses.replace(
        _dividing("pmi", NOTHING, _cue),
        on_options=lambda scores, after_cue: list(map(np.subtract, scores, after_cue())),
    ),
    Recipe("leave-one-out", NOTHING, _leave_one_out, prompts=_shots_left_out),
    _dividing("domain", UNLABELLED, _scrambled),
    Recipe(
        "batch",
        UNLABELLED,
        lambda group, _: calib.batch(_enough(group, 2), prior=group.prior),
        reads_prior=True,
    ),
    Recipe(
        "prototypical",
        UNLABELLED,
        lambda group, _: calib.prototypical(_enough(group, 2 * len(group.labels)), seed=group.seed),
        is_diagonal=False,
    ),
    Recipe(
        "auto",
        UNLABELLED,
        _auto,
        prompts=lambda group: _scrambled(group) + _shots_left_out(group),
        reads_probes=True,
        reads_prior=True,
    ),
    Recipe("pride", UNLABELLED, _pride, prompts=_rotations, is_diagonal=False),
    Recipe("linear", LABELS, _linear, prompts=_labelled_rows, is_diagonal=False),
    *_oracles("diagonal")[::-1],
]
_OTHER_FORMS = [
    Recipe(
        "contextual-softmax",
        NOTHING,
        lambda group, _: calib.contextual(
            group.logprobs, _scores(group, Group.encode_probes), softmax=True
        ),
        prompts=Group.encode_probes,
        reads_probes=True,
        is_diagonal=False,
    ),
    Recipe(
        "batch-probability",
        UNLABELLED,
        lambda group, _: calib.batch(_enough(group, 2), probabilities=True),
        is_diagonal=False,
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

    return Recipe(
        own.name,
        own.consumes,
        lambda group, _: own.function(Evidence(group, may_use_labels=own.consumes == LABELS)),
        is_users=True,
        reads_probes=True,
        reads_prior=True,
        is_diagonal=False,
    )
