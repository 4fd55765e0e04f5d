"""The finished cells of one or more runs, and the frames that are derived from them."""

import functools
from dataclasses import dataclass, field
from typing import Any

from experiments.results.cell_result import CellResult
from experiments.results.ensembles import ensemble_frame
from experiments.results.grouping import Frame
from experiments.results.scores import score_frame


@dataclass(frozen=True, eq=False, repr=False)
class FinishedRun:
    """Finished cells, and the facts that each study recorded beside them."""

    cells: list[CellResult]
    studies: dict[str, dict[str, Any]] = field(default_factory=dict)

    @functools.cached_property
    def scores(self) -> Frame:
        """Cached, because its rows remember their intervals."""
        return score_frame(self.cells)

    @functools.cached_property
    def ensembles(self) -> Frame:
        return ensemble_frame(self.scores)

    @property
    def cells_and_ensembles(self) -> list[CellResult]:
        return [*self.cells, *self.ensembles.cell]
