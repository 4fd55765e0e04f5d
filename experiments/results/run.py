"""The finished cells of one or more runs."""

import functools
from dataclasses import dataclass, field
from typing import Any

from experiments.results.cell_result import CellResult
from experiments.results.ensembles import Ensemble, ensembles_of
from experiments.results.grouping import Frame
from experiments.results.scores import score_frame
from experiments.results.series import Series, series_of


@dataclass(frozen=True, eq=False, repr=False)
class FinishedRun:
    """Finished cells, and the facts that each study recorded beside them."""

    cells: list[CellResult]
    studies: dict[str, dict[str, Any]] = field(default_factory=dict)

    @functools.cached_property
    def scores(self) -> Frame:
        return score_frame(self.cells)

    @functools.cached_property
    def series(self) -> list[Series]:
        """The cells, gathered over seeds. Cached, because each series memoises its intervals."""
        return series_of(self.cells)

    @functools.cached_property
    def ensembles(self) -> list[Ensemble]:
        return ensembles_of(self.series)

    @property
    def cells_and_ensembles(self) -> list[CellResult]:
        return [*self.cells, *(cell for ensemble in self.ensembles for cell in ensemble.cells)]
