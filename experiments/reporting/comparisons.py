"""Tables of paired differences between two values of an axis, or between two methods."""

import itertools
from collections.abc import Sequence

from calib.intervals import Interval
from data.values import listing
from experiments.errors import RunError
from experiments.reporting.columns import INTERVAL_COLUMNS, interval_values
from experiments.reporting.notes import same_weights_notes
from experiments.reporting.table import Table, Value
from experiments.results.comparing import NAMES, axis_of, differences, keeps_shots, names_on
from experiments.results.grouping import Frame, Row, grouped, rows
from experiments.results.scores import WAYS
from experiments.results.subsets import without_variants
from experiments.results.titles import shortened, shots_text, stale_mark, value_name


def comparison_tables(scores: Frame, pairs: Sequence[tuple[str, str]]) -> list[Table]:
    """Compares each of `pairs`, or by default every two models, layouts or ways of prompting.

    Runs that cannot be paired get no rows, but a note that says why.
    """
    if not pairs:
        # A study's many variants of a task would bury the comparison on its usual prompts.
        usual = scores[(scores.variant == "") | ~scores.task.isin(without_variants(scores).task)]
        found = [
            _table(usual, axis, *pair)
            for axis in ("model", "attention", *WAYS)
            for pair in itertools.combinations(names_on(scores, axis).unique(), 2)
        ]
        return [table for table in found if table.notes]
    tables = []
    for first, second in pairs:
        tables.append(_table(scores, axis_of(scores, first, second), first, second))
        if not tables[-1].notes:
            raise RunError(
                f"{first} and {second} were never run on the same task, shots and seeds, so they "
                "cannot be paired. Run both with the same flags."
            )
    return tables


def _table(scores: Frame, axis: str, first: str, second: str) -> Table:
    varying = [k for k in NAMES if k in ("task", "shots") or names_on(scores, k).nunique() > 1]
    shown, has_stale = [key for key in (*varying, "method") if key != axis], any(scores.stale)

    def line(row: Row) -> list[Value]:
        names = (row.shots if key == "shots" else value_name(row[key]) for key in shown)
        interval = interval_values(Interval(row.difference, row.low, row.high))
        return [*names, row.uses, *interval, *[stale_mark(row)] * has_stale]

    by_reason = grouped(rows(differences(scores, axis, first, second)), lambda row: row.not_paired)
    lines = list(map(line, by_reason.pop("", [])))
    same = "shots and items" if keeps_shots(axis) else "items"
    notes = [f"Differences are in points of accuracy, on the same {same}."] if lines else []
    if lines and axis == "model":
        notes += same_weights_notes(scores[scores.model_label.isin([first, second])])
    for reasons, unpaired in by_reason.items():
        where = dict.fromkeys(f"{row.task} at {shots_text(row.shots)}" for row in unpaired)
        notes.append(f"Not paired, because the runs differ in {reasons}: {listing(list(where))}.")
    columns = [*shown, "uses", "difference", *INTERVAL_COLUMNS, *[""] * has_stale]
    return Table(f"{shortened(second)} minus {shortened(first)}", columns, lines, notes)
