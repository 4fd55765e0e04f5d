"""What a study is."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from experiments.cells.cell import Cell
from experiments.cells.grid import Grid, Names, PathLike
from experiments.cells.settings import Settings
from experiments.methods.method import Method
from experiments.reporting.section import Section
from experiments.results.series import Series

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
    recipes: Sequence[Method] = ()
    """Methods besides the user's."""
    facts: Facts = field(default_factory=dict)
    """Kept in the run folder, for what the section needs and no cell records."""


@dataclass(frozen=True, kw_only=True)
class Study:
    """`grid` and `methods` are defaults. `section` picks what concerns it from all series."""

    grid: Grid
    methods: tuple[str, ...] = ("contextual", "auto")
    plan: Callable[[StudyRequest], StudyPlan] = lambda request: StudyPlan(request.cells)
    section: Callable[[Sequence[Series], Facts], Section]


def plain(series: Sequence[Series]) -> list[Series]:
    """The series whose shots and items were drawn as usual."""
    return [one for one in series if not one.info["variant"]]


def applicable(series: Sequence[Series]) -> dict[str, str]:
    """The methods that have a result in all of `series`, with what they consume."""
    return {m: use for m, use in series[0].consumes.items() if all(s.seeds(m) for s in series)}
