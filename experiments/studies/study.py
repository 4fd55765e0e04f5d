"""A study chooses which cells to run, and makes a section of the report from their results."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from experiments.evaluate.methods.method import Method
from experiments.reporting.section import Section
from experiments.results.series import Series
from experiments.spec.cell import Cell
from experiments.spec.grid import Grid, Names, PathLike
from experiments.spec.settings import Settings

Facts = dict[str, Any]


@dataclass(frozen=True)
class StudyRequest:
    """The cells of the user's grid, and the options that only some studies read."""

    cells: list[Cell]
    models: list[PathLike]
    settings: Settings
    orders: int | None
    corpus: Names | None


@dataclass(frozen=True)
class StudyPlan:
    cells: list[Cell]
    methods: Sequence[Method] = ()
    """Methods besides the user's."""
    facts: Facts = field(default_factory=dict)
    """What the section needs besides the cells. It is stored in the run folder."""


@dataclass(frozen=True, kw_only=True)
class Study:
    """`grid` and `methods` are defaults. `section` gets all series, and must select its own."""

    grid: Grid
    methods: tuple[str, ...] = ("contextual", "batch")
    plan: Callable[[StudyRequest], StudyPlan] = lambda request: StudyPlan(request.cells)
    section: Callable[[Sequence[Series], Facts], Section]
