"""The built-in methods. Each passes its `Evidence` to a function of `calib`."""

import difflib
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike

import calib
from calib.affine import AffineMap
from calib.clustering import ClusterFit, fit_cluster
from calib.combined import fit_auto
from calib.content_free import (
    PROBES,
    fit_contextual,
    fit_contextual_released,
    fit_contextual_softmax,
)
from calib.hidden_states import HiddenFit, fit_hidden
from calib.label_free import fit_batch, fit_leave_one_out
from calib.supervised import Form, fit_linear, fit_oracle
from calib.weights import ClassWeights
from data.schema.task import Task
from experiments.errors import NotApplicable, RunError
from experiments.evaluate.methods.evidence import Evidence
from experiments.evaluate.methods.method import FirstTokenRule, Fit, Method, OptionScores, Traits
from experiments.evaluate.prompts.classes import ItemGroup
from experiments.results.consumes import EVALUATED_LABELS, LABELS, NOTHING, UNLABELLED

MethodLike = str | Method | Callable[[Evidence], ArrayLike]

DEFAULT_METHODS = ("contextual", "batch")
_LINEAR_ROWS = 100
FEWEST_LABELLED_ROWS = 4
FEWEST_FOR_BATCH = 10
_FOLDS = 5
_MANY_ITEMS = 256
_EMPTY_LENGTH = 1e-6  # so that an empty option loses, as in lm-evaluation-harness


def built_in(
    name: str,
    consumes: str,
    function: Callable[[Evidence], ArrayLike | Fit],
    **traits: Any,
) -> Method:
    return Method(name, function, consumes=consumes, _traits=Traits(**traits))


def _at_least(items: int, evidence: Evidence) -> np.ndarray:
    if len(evidence.logprobs) < items:
        raise NotApplicable(f"it needs at least {items} items with the same shots")
    return evidence.logprobs


def _batch(evidence: Evidence) -> ClassWeights:
    if len(set(evidence.inputs)) < 2 and not np.ptp(evidence.logprobs, axis=0).any():
        raise NotApplicable("it needs at least 2 different items with the same shots")
    # Balancing a few items that happen to share their shots would force them apart.
    if not evidence.is_largest_group and len(set(evidence.inputs)) < FEWEST_FOR_BATCH:
        raise NotApplicable(f"under {FEWEST_FOR_BATCH} items have the same shots as each of them")
    return fit_batch(evidence.logprobs, evidence.prior)


def _leave_one_out(evidence: Evidence) -> ClassWeights:
    if not evidence.shots:
        raise NotApplicable("it needs at least one shot")
    return fit_leave_one_out(evidence.left_out_logprobs, evidence.shot_classes)


def _auto(evidence: Evidence) -> ClassWeights:
    return fit_auto(
        evidence.logprobs,
        probes=evidence.probe_logprobs,
        domain_probes=evidence.domain_logprobs,
        shots=evidence.left_out_logprobs,
        shot_answers=evidence.shot_classes,
        prior=evidence.prior,
        label_lengths=evidence.label_lengths,
    )


def _linear(evidence: Evidence) -> AffineMap:
    labelled, classes = evidence.score_training_rows(_LINEAR_ROWS)
    if len(classes) < _LINEAR_ROWS:
        raise NotApplicable(f"it needs {_LINEAR_ROWS} training rows besides shots and test items")
    return fit_linear(labelled, classes)


def _batch_probability(evidence: Evidence) -> AffineMap:
    mean = np.exp(calib.normalise(_at_least(2, evidence))).mean(0)
    return AffineMap(np.eye(len(mean)), -mean)


def _cluster(evidence: Evidence) -> ClusterFit:
    return fit_cluster(_at_least(2, evidence), evidence.stored_states(), prior=evidence.prior)


def _hidden(evidence: Evidence) -> HiddenFit:
    rows = evidence.labelled
    if len(rows.classes) < FEWEST_LABELLED_ROWS:
        raise NotApplicable(
            f"it needs {FEWEST_LABELLED_ROWS} training rows that are neither shots nor test "
            f"items, and has {len(rows.classes)}"
        )
    return fit_hidden(*rows, prior=evidence.prior)


def _replaced(evidence: Evidence) -> NoReturn:
    raise AssertionError("`recommending.recommend` puts another method in the place of this one")


def _contextual_options(item: OptionScores) -> np.ndarray:
    return item.logprobs + fit_contextual(item.baselines).log_weights


def with_probes(name: str, probes: Sequence[str] = ()) -> Method:
    """Contextual calibration with these content-free inputs; by default, the run's."""
    return built_in(
        name,
        NOTHING,
        lambda evidence: fit_contextual(evidence.score_probes(probes)),
        prefetch=(lambda group: group.probes(probes),),
        first_token=FirstTokenRule(
            probes=lambda given, rules: probes or given or PROBES,
            choose=lambda items, content_free, rules: calib.first_token(items, content_free),
        ),
        on_options=None if probes else _contextual_options,
        option_baseline="probes",
        can_be_saved=True,
        reads_probes=True,
    )


def _oracle(form: Form, is_held_out: bool) -> Method:
    def fit(evidence: Evidence) -> np.ndarray | Fit:
        assert evidence.answers is not None
        logprobs = _at_least(_FOLDS if is_held_out else 1, evidence)
        probes = evidence.probe_logprobs
        starts = [calib.contextual(logprobs, probes), calib.contextual_released(logprobs, probes)]
        if not is_held_out:
            return fit_oracle(logprobs, evidence.answers, form=form, starts=starts)
        return calib.oracle_heldout(
            logprobs, evidence.answers, form=form, starts=starts, folds=_FOLDS, seed=evidence.seed
        )

    name, consumes = ("oracle-heldout", LABELS) if is_held_out else ("oracle", EVALUATED_LABELS)
    name = name if form == "diagonal" else f"{name}-{form}"
    return built_in(
        name, consumes, fit, fewest_items=_MANY_ITEMS, reads_answers=True, reads_probes=True
    )


_MAIN = [
    built_in(
        "none",
        NOTHING,
        lambda evidence: ClassWeights(np.zeros(len(evidence.labels))),
        first_token=FirstTokenRule(lambda *_: (), lambda items, *_: items.argmax(-1)),
        on_options=lambda item: item.logprobs,
        can_be_saved=True,
    ),
    with_probes("contextual"),
    built_in(
        "contextual-released",
        NOTHING,
        lambda evidence: fit_contextual_released(evidence.probe_logprobs),
        first_token=FirstTokenRule(
            probes=lambda given, rules: given or rules.released_probes or PROBES,
            choose=lambda items, content_free, rules: calib.first_token_released(
                items, content_free, top=rules.released_top_tokens
            ),
        ),
        can_be_saved=True,
        reads_probes=True,
    ),
    built_in(
        "pmi",
        NOTHING,
        lambda evidence: fit_contextual(evidence.cue_logprobs),
        prefetch=(ItemGroup.answer_cue,),
        on_options=lambda item: item.logprobs - item.baselines[0],
        option_baseline="answer cue",
        can_be_saved=True,
    ),
    built_in(
        "leave-one-out",
        NOTHING,
        _leave_one_out,
        prefetch=(ItemGroup.shots_left_out,),
        can_be_saved=True,
    ),
    built_in(
        "domain",
        UNLABELLED,
        lambda evidence: fit_contextual(evidence.domain_logprobs),
        prefetch=(ItemGroup.domain_probes,),
        can_be_saved=True,
    ),
    built_in(
        "batch",
        UNLABELLED,
        _batch,
        can_be_saved=True,
        balances_classes=True,
        reads_prior=True,
    ),
    built_in(
        "prototypical",
        UNLABELLED,
        lambda evidence: calib.prototypical(
            _at_least(2 * len(evidence.labels), evidence), seed=evidence.seed
        ),
        fewest_items=_MANY_ITEMS,
    ),
    built_in(
        "auto",
        UNLABELLED,
        _auto,
        prefetch=(ItemGroup.domain_probes, ItemGroup.shots_left_out),
        can_be_saved=True,
        reads_probes=True,
        balances_classes=True,
        reads_prior=True,
    ),
    built_in(
        "cluster",
        UNLABELLED,
        _cluster,
        prefetch=(ItemGroup.with_states,),
        fewest_items=_MANY_ITEMS,
        can_be_saved=True,
        fits_whole_cell=True,
        balances_classes=True,
        reads_prior=True,
    ),
    built_in(
        "pride",
        UNLABELLED,
        lambda evidence: calib.pride(evidence.logprobs, *evidence.score_rotations()),
        prefetch=(ItemGroup.rotations,),
        fewest_items=_MANY_ITEMS,
    ),
    built_in("linear", LABELS, _linear, prefetch=(lambda g: g.training_rows(_LINEAR_ROWS),)),
    built_in(
        "hidden",
        LABELS,
        _hidden,
        prefetch=(ItemGroup.labelled_and_items_with_states,),
        can_be_saved=True,
        fits_whole_cell=True,
        reads_prior=True,
    ),
    _oracle("diagonal", is_held_out=True),
    _oracle("diagonal", is_held_out=False),
]
"""The methods that `--methods all` stands for."""

RECOMMENDED = built_in(
    "recommended",
    LABELS,
    _replaced,
    fewest_items=_MANY_ITEMS,
    can_be_saved=True,
    reads_probes=True,
    reads_prior=True,
)

_VARIANTS = [
    RECOMMENDED,
    built_in(
        "per-character",
        NOTHING,
        lambda evidence: evidence.logprobs / [len(label) for label in evidence.labels],
        on_options=lambda item: item.logprobs / np.maximum(item.characters, _EMPTY_LENGTH),
        divides_by_length=True,
    ),
    built_in(
        "per-token",
        NOTHING,
        lambda evidence: evidence.logprobs / evidence.label_lengths,
        on_options=lambda item: item.logprobs / item.tokens,
        divides_by_length=True,
    ),
    built_in(
        "contextual-softmax",
        NOTHING,
        lambda evidence: fit_contextual_softmax(evidence.probe_logprobs),
        reads_probes=True,
    ),
    built_in("batch-probability", UNLABELLED, _batch_probability),
    _oracle("bias", is_held_out=False),
    _oracle("bias", is_held_out=True),
    _oracle("full", is_held_out=False),
    _oracle("full", is_held_out=True),
]
BUILT_IN = {method.name: method for method in _MAIN + _VARIANTS}


def resolve(given: Sequence[MethodLike]) -> list[Method]:
    """Turns names and functions into methods. `none` comes first: it is every gain's baseline."""
    methods: dict[str, Method] = {}
    for entry in ["none", *given]:
        for method in _MAIN if entry == "all" else [_as_method(entry)]:
            if methods.setdefault(method.name, method) is not method:
                raise RunError(f"Two methods are called {method.name!r}. Rename one.")
    return list(methods.values())


def usual_for(task: Task) -> list[str]:
    """The methods that a task adds to the default ones, and to `all`."""
    if task.options and not task.glm:
        return ["per-character", "per-token", "pmi"]
    return list(task.harness.metrics) if task.harness else []


def _as_method(entry: MethodLike) -> Method:
    if isinstance(entry, str):
        if entry in BUILT_IN:
            return BUILT_IN[entry]
        close = difflib.get_close_matches(entry, BUILT_IN, n=1)
        hint = f" Did you mean {close[0]}?" if close else ""
        raise RunError(f"Unknown method {entry!r}.{hint} Choose from all, {', '.join(BUILT_IN)}.")
    method = (
        entry if isinstance(entry, Method) else Method(getattr(entry, "__name__", "own"), entry)
    )
    if method.traits.is_users and method.name in BUILT_IN:
        raise RunError(f"A built-in method is called {method.name!r}. Give yours another name.")
    return method
