"""`experiments.load`, and the results that it and `run` return."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from data.files.buckets import as_path
from experiments.errors import RunError
from experiments.reporting.sections import terminal_text
from experiments.results.cell_result import CellResult
from experiments.results.run import FinishedRun
from experiments.results.tidy import Row, cell_rows, item_rows
from experiments.store.merging import read_runs

if TYPE_CHECKING:
    import pandas


@dataclass(frozen=True, eq=False, repr=False)
class Results(FinishedRun):
    """What `run`, `study` and `load` return. Printing it shows the accuracy or study tables.

    Attributes:
        cells: a `CellResult` for each combination of model, task, format, layout, shots and seed.
    """

    preview: str = ""
    """What a dry run shows, in place of cells."""

    def __repr__(self) -> str:
        return self.preview or terminal_text(self)

    def to_pandas(self) -> "pandas.DataFrame":
        """Tabulates the results, with every metric as a column. Accuracies are fractions.

        Returns:
            A row for each cell and method. An ensemble counts as a cell, and its `variant` says so.
        """
        return self._frame(cell_rows)

    def items_to_pandas(self) -> "pandas.DataFrame":
        """Tabulates the predictions.

        Returns:
            A row for each cell, method and item. The mean of `correct` is the accuracy.
        """
        return self._frame(item_rows)

    def _frame(self, rows_of: Callable[[CellResult], Iterator[Row]]) -> "pandas.DataFrame":
        import pandas  # slow to load

        return pandas.DataFrame([row for cell in self.cells_and_ensembles for row in rows_of(cell)])


def load(*folders: str | os.PathLike[str]) -> Results:
    """Reads finished runs, without loading any model.

    Args:
        *folders: run folders. A cell that occurs in several must have the same settings and
            predictions in each, and gets the methods of all.

    Returns:
        The cells of all the folders.
    """
    if wrong := [each for each in folders if not isinstance(each, str | os.PathLike)]:
        raise RunError(f"A run folder is a string or a path, not {wrong[0]!r:.60}.")
    run = read_runs(map(as_path, folders))
    return Results(run.cells, run.studies)
