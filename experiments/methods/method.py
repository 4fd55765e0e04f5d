"""What a method is. The built-in ones are in `experiments.methods.builtin`."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass

import numpy as np
from numpy.typing import ArrayLike

from data.schema.task import Task
from data.schema.task_parts import Generation
from experiments.errors import RunError
from experiments.methods.evidence import Evidence, Group
from experiments.results.consumes import LABELS, NOTHING, UNLABELLED
from experiments.scoring.scorer import Encoded

SINGLE_PROBE = "probe "
"""Starts the name of each method that `tare study content-free` adds."""

ByItem = list[np.ndarray]


@dataclass(frozen=True)
class Method:
    """A user's calibration method.

    Attributes:
        function: takes `Evidence` and returns log-scores [items, classes], or raises
            `NotApplicable`.
        consumes: what it needs beyond the prompt, for the tables: "nothing", "unlabelled inputs"
            or "labels". Only with "labels" may it call `Evidence.training_rows`.
    """

    name: str
    function: Callable[[Evidence], ArrayLike]
    _: KW_ONLY
    consumes: str = UNLABELLED

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise RunError(f"A method is a name or a function, not {self.function!r:.60}.")
        if self.consumes not in (NOTHING, UNLABELLED, LABELS):
            raise RunError(
                f"Method {self.name}: consumes must be {NOTHING!r}, {UNLABELLED!r} or {LABELS!r}."
            )


@dataclass(frozen=True)
class FirstToken:
    """How a method picks the first token of a free answer."""

    probes: Callable[[Sequence[str], Generation], Sequence[str]]
    """From the run's probes, if the user gave any, and the task's settings."""
    choose: Callable[[np.ndarray, np.ndarray, Generation], np.ndarray]
    """From the items' and the probes' log-probabilities."""


@dataclass(frozen=True)
class Recipe:
    """A method as the runner sees it."""

    name: str
    consumes: str
    classify: Callable[[Group, np.ndarray], ArrayLike]
    """The second argument holds the test labels, which only the oracles read."""
    _: KW_ONLY
    prompts: Callable[[Group], list[Encoded]] = lambda group: []
    """What `classify` will ask for, so that it is scored with the items, sharing their prefix."""
    first_token: FirstToken | None = None
    on_options: Callable[[ByItem, Callable[[], ByItem]], ByItem] | None = None
    """From the options' scores, and a function that gives them after the answer cue alone."""
    is_users: bool = False
    is_diagonal: bool = True
    """It only weights the classes, so that its fit can be saved as one number a class."""
    reads_answers: bool = False
    reads_probes: bool = False
    reads_prior: bool = False

    def unsuited(self, task: Task) -> str | None:
        """Why the method cannot apply to such a task, if it cannot."""
        if self.name == "none" or task.classes:
            return None
        if task.options:
            return (
                None if self.on_options else "it weights classes, and each item has its own options"
            )
        if task.generation is None:
            return "this task scores given text, and chooses nothing"
        if not self.first_token:
            return "it weights classes, and this task's answers are free text"
        if task.generation.beams:
            return "it picks a first token, which a beam search does not"
        return "this task's prompts come finished, with no input for a probe" if task.glm else None
