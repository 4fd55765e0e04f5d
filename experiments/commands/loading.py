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
    """Printing it shows the accuracy tables, or those of its studies."""

    preview: str = ""
    """What a dry run shows, in place of cells."""

    def __repr__(self) -> str:
        return self.preview or terminal_text(self)


@type_checked
def load(*folders: str | os.PathLike[str]) -> Results:
    """Reads run folders as one. Cells that share a name must agree on settings and predictions."""
    run = read_runs(map(as_path, folders))
    return Results(run.cells, run.studies)
