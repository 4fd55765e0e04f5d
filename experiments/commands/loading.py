"""`experiments.load`, and the results that it and `run` return."""

import os
from dataclasses import dataclass

from data.files.buckets import as_path
from experiments.commands.argument_types import type_checked
from experiments.page.sections import terminal_text
from experiments.results.merging import read_runs
from experiments.results.run import FinishedRun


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


@type_checked
def load(*folders: str | os.PathLike[str]) -> Results:
    """Reads finished runs, without loading any model.

    Args:
        *folders: run folders. A cell that occurs in several must have the same settings and
            predictions in each, and gets the methods of all.

    Returns:
        The cells of all the folders.
    """
    run = read_runs(map(as_path, folders))
    return Results(run.cells, run.studies)
