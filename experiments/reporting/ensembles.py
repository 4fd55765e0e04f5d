"""The table of ensembles: what averaging over prompts gains, and what it costs."""

from collections.abc import Iterator

from experiments.reporting.columns import INTERVAL_COLUMNS, interval_values, verdict
from experiments.reporting.table import Number, Table, Value, percent
from experiments.results.ensembles import FORMATS, against_parts
from experiments.results.grouping import Frame, first, grouped, split
from experiments.results.titles import title

_COLUMNS = (
    *("shots", "method", "members", "ensemble", "ECE", "gain", *INTERVAL_COLUMNS),
    *("", "items", "cost"),
)
_NOTE = (
    "An ensemble averages its members' probabilities, after each is calibrated by the method. "
    "Members is their mean accuracy in %, and gain is the ensemble's minus that, on the same "
    "items. Cost is the number of prompts that it takes to label one item."
)


def ensemble_tables(ensembles: Frame) -> list[Table]:
    return [
        Table(name, _COLUMNS, [line for ensemble in same for line in _lines(ensemble)], [_NOTE])
        for name, same in grouped(split(ensembles, "over", "condition"), _title).items()
    ]


def _title(ensemble: Frame) -> str:
    row = first(ensemble)
    varying = ["format"] if row.over == FORMATS else []
    return f"Ensemble over {row.over}: {title(row, *varying)}"


def _lines(ensemble: Frame) -> Iterator[list[Value]]:
    row, by_seed = first(ensemble), [cell.info["metrics"] for cell in ensemble.cell]
    for method in (name for name in by_seed[0] if all(name in each for each in by_seed)):
        members, together, gain = against_parts(ensemble, method)
        error = sum(each[method]["ece"] for each in by_seed) / len(by_seed)
        yield [
            *(row.shots, method, percent(members), percent(together), Number(error, ".2f")),
            *(*interval_values(gain), verdict(gain), row.cell.info["size"], len(row.parts)),
        ]
