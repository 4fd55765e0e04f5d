"""The table of ensembles: what averaging over prompts gains, and what it costs."""

from collections.abc import Sequence

from experiments.reporting.accuracy import INTERVAL_COLUMNS, interval_values, title, verdict
from experiments.reporting.table import Number, Table, Value, percent
from experiments.results.ensembles import FORMATS, Ensemble
from experiments.results.series import grouped

_COLUMNS = (
    "shots",
    "method",
    "members",
    "ensemble",
    "ECE",
    "gain",
    *INTERVAL_COLUMNS,
    "",
    "items",
    "cost",
)
_NOTE = (
    "An ensemble averages its members' probabilities, after each is calibrated by the method. "
    "Members is their mean accuracy in %, and gain is the ensemble's minus that, on the same "
    "items. Cost is the number of prompts that it takes to label one item."
)


def ensemble_tables(ensembles: Sequence[Ensemble]) -> list[Table]:
    return [
        Table(name, _COLUMNS, [row for one in same for row in _rows(one)], [_NOTE])
        for name, same in grouped(ensembles, _title).items()
    ]


def _title(ensemble: Ensemble) -> str:
    varying = ["format"] * (ensemble.over == FORMATS)
    return f"Ensemble over {ensemble.over}: {title(ensemble.series, *varying)}"


def _rows(ensemble: Ensemble) -> list[list[Value]]:
    rows: list[list[Value]] = []
    sizes = ensemble.cells[0].info["size"], len(ensemble.members[0])
    for method in ensemble.methods:
        members, together, gain = ensemble.against_members(method)
        errors = [cell.info["metrics"][method]["ece"] for cell in ensemble.cells]
        row: list[Value] = [ensemble.series.info["shots"], method, percent(members)]
        row += [percent(together), Number(sum(errors) / len(errors), ".2f")]
        rows.append([*row, *interval_values(gain), verdict(gain), *sizes])
    return rows
