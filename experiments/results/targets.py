"""The intervals that `--precision` narrows."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from calib.intervals import Interval
from calib.spread import Spread
from experiments.results import pairing
from experiments.results.grouping import Frame, Row, rows
from experiments.results.subsets import headline, scored


class Target(NamedTuple):
    """An interval in fractions, its sources of luck, and the rows whose seeds would narrow it."""

    interval: Interval
    spread: Spread
    rows: Sequence[Row]


def accuracies_and_gains(scores: Frame) -> Iterator[Target]:
    """The intervals of a run's main table, where a group stands for its members."""
    for row in rows(scored(headline(scores))):
        yield Target(pairing.interval(row), pairing.spread(row), [row])
        if gain := pairing.gain(row):
            yield Target(gain, pairing.spread(pairing.baseline(row), row), [row])
