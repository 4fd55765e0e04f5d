"""The intervals that `--precision` narrows."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from calib.intervals import Interval
from calib.spread import Spread
from calib.stopping import Standing
from experiments.errors import RunError
from experiments.results import pairing
from experiments.results.comparing import axis_of, comparisons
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
        is_normalised = row.average == "normalised"  # as BIG-bench's table shows it
        spread = Spread(*(sd / (1 - is_normalised * row.chance) for sd in pairing.spread(row)))
        yield Target(pairing.interval(row, is_normalised), spread, [row])
        if gain := pairing.gain(row):
            yield Target(gain, pairing.spread(pairing.baseline(row), row), [row])


def differences(scores: Frame, pairs: Sequence[tuple[str, str]]) -> Iterator[Target]:
    """The intervals of --compare for each task, whose mean is narrower than the widest of them.

    No number of seeds reduces the luck of the format, so they leave it out.
    """
    for pair in pairs:
        for pool in comparisons(scores, axis_of(scores, *pair), *pair):
            is_headline = len(pool.tasks) == 1 and pool.rows[0].part_of is None
            if is_headline and (interval := pool.interval(formats=False)):
                yield Target(interval, pairing.spread(*pool.pairs[0]), pool.rows)


def can_compare(scores: Frame, first: str, second: str) -> bool:
    try:
        return bool(axis_of(scores, first, second))
    except RunError:
        return False


def standing_of(target: Target, seeds: int) -> Standing:
    """Of a group's tasks, the largest counts, since it is the last to run out of items."""
    infos = (cell.info for row in target.rows for cell in row.cells)
    test_size, items = max((info.get("test_rows", info["size"]), info["size"]) for info in infos)
    has_one_prompt = all(row.has_one_prompt for row in target.rows)
    return Standing(
        target.interval.half_width, target.spread, seeds, items, test_size, has_one_prompt
    )
