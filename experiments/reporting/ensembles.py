"""The table of ensembles: what averaging over prompts gains, and what it costs."""

from collections.abc import Iterator

from experiments.reporting.columns import VERDICTS, interval_values
from experiments.reporting.table import Number, Table, Value, percent
from experiments.results.ensembles import FORMATS, against_parts
from experiments.results.grouping import Frame, first, grouped, split
from experiments.results.pairing import RISK, sign_of
from experiments.results.titles import title

_COLUMNS = (
    *("shots", "method", "members", "ensemble", "low", "high", "ECE"),
    *("gain", "gain low", "gain high", "", "items", "cost"),
)
_NOTE = (
    "An ensemble averages its members' probabilities, after each is calibrated by the method. "
    "Members is their mean accuracy in %, and gain is the ensemble's minus that, on the same "
    "items. Cost is the number of prompts that it takes to label one item."
)


def ensemble_tables(ensembles: Frame) -> list[Table]:
    each = split(ensembles, "over", "condition")
    gains = sum(len(first(one).cell.info["metrics"]) for one in each)
    return [
        Table(name, _COLUMNS, [line for one in same for line in _lines(one, gains)], [_NOTE])
        for name, same in grouped(each, _title).items()
    ]


def _title(ensemble: Frame) -> str:
    row = first(ensemble)
    varying = ["format"] if row.over == FORMATS else []
    return f"Ensemble over {row.over}: {title(row, *varying)}"


def _lines(ensemble: Frame, gains: int) -> Iterator[list[Value]]:
    """The verdicts allow for so many `gains`."""
    row, by_seed = first(ensemble), [cell.info["metrics"] for cell in ensemble.cell]
    for method in (name for name in by_seed[0] if all(name in each for each in by_seed)):
        together, gain = against_parts(ensemble, method)
        sign = sign_of(against_parts(ensemble, method, 1 - RISK / gains)[1])
        error = Number(sum(each[method]["ece"] for each in by_seed) / len(by_seed), ".2f")
        yield [
            *(
                row.shots,
                method,
                percent(together.mean - gain.mean),
                *map(percent, together),
                error,
            ),
            *(*interval_values(gain), VERDICTS[sign], row.cell.info["size"], len(row.parts)),
        ]
