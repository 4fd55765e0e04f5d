"""`experiments.load`, the results that it and `run` return, and their report."""

import dataclasses
import functools
import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from data.files.buckets import as_path
from experiments import studies
from experiments.errors import RunError
from experiments.files import digest
from experiments.reporting.comparisons import comparison_tables
from experiments.reporting.options import ReportOptions
from experiments.reporting.section import Section
from experiments.reporting.sections import terminal_text
from experiments.reporting.writing import current_page, write_page
from experiments.results.estimates import comparison_frame, estimate_frame
from experiments.results.frames import cell_frame, item_frame
from experiments.results.run import FinishedRun
from experiments.store.merging import read_runs
from experiments.store.provenance import software
from experiments.studies.study import Pairs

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
    compared: Pairs = ()

    def __repr__(self) -> str:
        if self.preview:
            return self.preview
        tables = comparison_tables(self.scores, self.compared) if self.compared else []
        summary = terminal_text(self, _study_sections(self, self.compared))
        return "\n\n".join([summary, *(table.text() for table in tables)])

    def estimates(self) -> "pandas.DataFrame":
        """Tabulates each method's accuracy over all seeds, with 95% intervals.

        Returns:
            A row for each method and combination of the axes. It has `accuracy`, `low` and `high`,
            and the paired `gain` over `none` with `gain_low` and `gain_high`, all as fractions.
            `seeds` and `items` count the seeds and the graded prompts, `shots_sd` is the spread
            due to the shots, and `stopped` says why `precision` added no more seeds.
        """
        return estimate_frame(self.scores)

    def compare(self, a: str | int, b: str | int) -> "pandas.DataFrame":
        """Tabulates the accuracy of `b` minus that of `a`, on the same items.

        Args:
            a: a model, a method, or a value of another axis, as `--compare` takes it.
            b: another of the same kind.

        Returns:
            A row for each `task`, `method` and value of the other axes, with the `difference` and
            its 95% interval from `low` to `high`, as fractions. Formats are pooled, and several
            tasks also have rows whose task is "mean". `verdict` says if `b` is "better" or "WORSE"
            even allowing for the number of rows, and is otherwise empty.

        Raises:
            RunError: If the two cannot be paired.
        """
        return comparison_frame(self.scores, str(a), str(b))

    def to_pandas(self) -> "pandas.DataFrame":
        """Tabulates the results, with a column for every axis, setting and metric.

        Returns:
            A row for each cell and method. Accuracies are fractions. An ensemble counts as a
            cell, and its `variant` says so.
        """
        return cell_frame(self.cells_and_ensembles)

    def items_to_pandas(self) -> "pandas.DataFrame":
        """Tabulates the predictions.

        Returns:
            A row for each cell, method and item. The mean of `correct` is the accuracy.
        """
        return item_frame(self.cells_and_ensembles)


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


def write_report(results: FinishedRun, folder: Path, options: ReportOptions) -> Path:
    sections = functools.partial(_study_sections, compare=options.compare)
    return write_page(results, folder, options, sections, _inputs(results, options))


def update_report(results: FinishedRun, folder: Path, compare: Pairs) -> Path:
    """Writes the report, unless the folder has an undamaged report of the same results."""
    options = ReportOptions(compare=compare)
    return current_page(folder, _inputs(results, options)) or write_report(results, folder, options)


def _inputs(results: FinishedRun, options: ReportOptions) -> str:
    infos = [cell.info for cell in results.cells]
    return digest(infos, results.studies, dataclasses.asdict(options), software())


def _study_sections(results: FinishedRun, compare: Pairs = ()) -> list[Section]:
    each = results.studies.items()
    found = [studies.find(name).section(results.scores, facts, compare) for name, facts in each]
    return [section for section in found if section.tables]
