"""How accuracy changes from the first model and layout to each of the others."""

from collections.abc import Iterator

from calib.intervals import Interval
from experiments.reporting import columns
from experiments.reporting.columns import ACCURACY_COLUMNS, INTERVAL_COLUMNS
from experiments.reporting.table import Value
from experiments.results.grouping import Frame, Row, first, rows
from experiments.results.pairing import difference, spread
from experiments.results.subsets import alike_but_for, headline, scored, without_variants
from experiments.results.targets import Target

COLUMNS = ("% on labels", "method", *ACCURACY_COLUMNS, "change", *INTERVAL_COLUMNS)


def comparable(scores: Frame) -> list[Frame]:
    """Groups the ordinary conditions that differ only in model and layout."""
    usual = headline(without_variants(scores))
    having_results = usual[usual.condition.isin(scored(usual).condition)]
    return alike_but_for(having_results, "model", "attention")


def lines(compared: Frame) -> Iterator[tuple[Row, list[Value]]]:
    """Yields each row of one such group, with its values for `COLUMNS`."""
    for row, _, change in _changes(compared):
        mass, accuracy = columns.number(100 * row.label_mass, ".3g"), columns.accuracy_values(row)
        yield row, [mass, row.method, *accuracy, *columns.interval_values(change)]


def note(baseline: str) -> str:
    return (
        f"Accuracy is in %. Change is the difference from {baseline} with the same method, shots "
        "and items. '% on labels' is the probability of the label words."
    )


def targets(scores: Frame) -> list[Target]:
    found = (change for compared in comparable(scores) for change in _changes(compared))
    return [
        Target(f"change in {row.method}", change, spread(base, row), [base, row])
        for row, base, change in found
        if change
    ]


def _changes(compared: Frame) -> Iterator[tuple[Row, Row, Interval | None]]:
    every, base = rows(scored(compared)), first(compared)
    baselines = {row.method: row for row in every if row.condition == base.condition}
    for row in every:
        baseline = baselines.get(row.method, row)
        yield row, baseline, None if baseline is row else difference(baseline, row)
