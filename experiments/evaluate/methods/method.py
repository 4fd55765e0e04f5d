"""What a calibration method is. Built-in methods and users' own are both a `Method`."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from calib.affine import LabelFit
from calib.clustering import ClusterFit
from calib.hidden_states import HiddenFit
from calib.readout import Readout
from data.schema.task import Task
from data.schema.task_parts import Generation
from experiments.errors import NotApplicable, RunError
from experiments.evaluate.methods.evidence import Evidence
from experiments.evaluate.prompts.classes import PromptSet
from experiments.results.consumes import LABELS, NOTHING, UNLABELLED
from gpt.text.user_code import located

SINGLE_PROBE = "probe "
"""Starts the name of each method that `tare study content-free` adds."""
Fit = LabelFit | ClusterFit | HiddenFit | Readout
_FEWEST_TO_FIT_ON = 32


@dataclass(frozen=True)
class FirstTokenRule:
    """How a method calibrates generation: it picks the answer's first token."""

    probes: Callable[[Sequence[str], Generation], Sequence[str]]
    """Maps the user's --probe values, if any, and the task's rules to content-free inputs."""
    choose: Callable[[np.ndarray, np.ndarray, Generation], np.ndarray]
    """Maps the items' and the probes' next-token log-probabilities to token ids."""


class OptionScores(NamedTuple):
    """What a method may know of an item with options of its own. The last axis is the options'."""

    logprobs: np.ndarray
    characters: np.ndarray
    tokens: np.ndarray
    baselines: np.ndarray
    """The scores [prompts, options] after the method's `option_baseline`."""


@dataclass(frozen=True, kw_only=True)
class Traits:
    """What the runner knows of a method before calling it."""

    version: int = 1
    """Raise it with a fix that changes the method's results. Reruns then redo them."""
    prefetch: tuple[PromptSet, ...] = ()
    """Prompts that it will ask for. Scoring them with the items computes the shots only once."""
    first_token: FirstTokenRule | None = None
    on_options: Callable[[OptionScores], np.ndarray] | None = None
    """Calibrates an item with options of its own."""
    option_baseline: Literal["answer cue", "probes"] | None = None
    """The prompts after which it needs each item's options scored too."""
    divides_by_length: bool = False
    fewest_items: int = 0
    """The items that --precision gives each seed for its fit, if the usual 32 are too few."""
    can_be_saved: bool = False
    """Its fit is a weight for each class or a read-out, which --save-calibration can keep."""
    fits_whole_cell: bool = False
    """It makes one fit for all the items, even if some of them lost shots."""
    balances_classes: bool = False
    """Without a prior, it pushes the predictions towards equal shares."""
    reads_answers: bool = False
    reads_probes: bool = False
    reads_prior: bool = False
    is_users: bool = False


@dataclass(frozen=True)
class Method:
    """A calibration method of your own, which works wherever a built-in method's name does.

    Args:
        name: its name in tables and run folders.
        function: maps `Evidence` to log-scores [items, classes], or to a fit of `calib` such as
            `ClassWeights`, which the cell then keeps. It may raise `NotApplicable`.
        consumes: what it needs beyond the prompt, for the tables: "nothing", "unlabelled inputs"
            or "labels". Only with "labels" may it read training rows.

    >>> def half_way(evidence):
    ...     return evidence.logprobs - 0.5 * evidence.probe_logprobs.mean(0)
    >>> Method("half-way", half_way, consumes="nothing").name
    'half-way'
    """

    name: str
    function: Callable[[Evidence], ArrayLike | Fit]
    _: KW_ONLY
    consumes: str = UNLABELLED
    _traits: Traits = field(
        default=Traits(is_users=True, reads_probes=True, reads_prior=True), repr=False
    )

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise RunError(f"A method is a name or a function, not {self.function!r:.60}.")
        if self.traits.is_users and self.consumes not in (NOTHING, UNLABELLED, LABELS):
            raise RunError(
                f"Method {self.name}: consumes must be {NOTHING!r}, {UNLABELLED!r} or {LABELS!r}."
            )
        if self.traits.is_users:
            object.__setattr__(self, "function", functools.partial(_call_users, self.function))

    @property
    def traits(self) -> Traits:
        return self._traits

    @property
    def fewest_items(self) -> int:
        """With fewer items than this, it does noticeably worse or better than on all of them."""
        return self.traits.fewest_items or (_FEWEST_TO_FIT_ON if self.consumes == UNLABELLED else 0)

    def why_unsuited(self, task: Task, has_vocabulary_scores: bool = True) -> str | None:
        """The reason why the method cannot apply to this kind of task, or None if it can."""
        if self.traits.divides_by_length and task.length_normalised:
            return "this task's scores are per token already"
        if self.traits.divides_by_length and task.shared_continuation:
            return "it divides by length, and all of an item's options are scored on the same text"
        if self.name == "none" or task.classes:
            return None
        if task.glm and self.traits.reads_probes:
            return "this task's prompts come finished, with no input for a probe"
        if task.options:
            reason = "it weights classes, and each item has its own options"
            return None if self.traits.on_options else reason
        if task.generation is None:
            return "this task scores given text, and chooses nothing"
        if not self.traits.first_token:
            return "it weights classes, and this task's answers are free text"
        if task.generation.beams:
            return "it picks a first token, which a beam search does not"
        if not has_vocabulary_scores:
            return "it needs scores for the whole vocabulary, which this model does not give"
        return None


def _call_users(function: Callable[[Evidence], ArrayLike | Fit], evidence: Evidence) -> Any:
    """Calls a user's method, and turns a failure into an error that gives its file and line."""
    try:
        result = function(evidence)
        return result if isinstance(result, Fit) else np.asarray(result)
    except (NotApplicable, RunError, MemoryError):
        raise
    except Exception as error:
        raise RunError(
            f"{located('method', function, error)}. It is called as f(evidence), and must return "
            "log-scores [items, classes]."
        ) from error
