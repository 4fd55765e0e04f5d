"""A study chooses which cells to run, and makes a section of the report from their results."""

import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from experiments.evaluate.methods.builtin import DEFAULT_METHODS
from experiments.evaluate.methods.method import Method
from experiments.evaluate.scoring.scorer import Scorer
from experiments.reporting.section import Section
from experiments.results.grouping import Frame
from experiments.results.targets import Target
from experiments.spec.cell import Cell
from experiments.spec.options import Spec

Facts = dict[str, Any]
Pairs = Sequence[tuple[str, str]]
"""What --compare names."""


@dataclass(frozen=True)
class StudyPlan:
    cells: list[Cell]
    """Ordinary cells, without variants. --precision repeats them at further seeds."""
    cells_for: Callable[[Sequence[Cell]], list[Cell]] = list
    """Turns such cells into those to evaluate, such as every order of their shots."""
    methods: Sequence[Method] = ()
    """Methods besides the user's."""
    facts: Facts = field(default_factory=dict)
    """What the section needs besides the cells. It is stored in the run folder."""
    search: Callable[[Spec, Scorer, Path], "StudyPlan"] | None = None
    """Makes the final plan, if that takes the model's scores. It gets the run folder's path."""

    @functools.cached_property
    def all_cells(self) -> list[Cell]:
        return self.cells_for(self.cells)


@dataclass(frozen=True, kw_only=True)
class Study:
    """`defaults` are keywords of `run`. `section` gets all scores, and must select its own."""

    defaults: dict[str, Any]
    methods: tuple[str, ...] = DEFAULT_METHODS
    options: tuple[str, ...] = ()
    """The flags that it takes and other studies refuse."""
    needs_shared_answers: bool = False
    """Whether a task must have classes or generated answers, and not options for each item."""
    plan: Callable[[Spec, list[Cell]], StudyPlan] = lambda spec, cells: StudyPlan(cells)
    section: Callable[[Frame, Facts, Pairs], Section]
    targets: Callable[[Frame, Pairs], Iterable[Target]] = lambda scores, compare: ()
    """The intervals that --precision narrows, besides those of the ordinary cells."""
