"""The intervals that `--precision` narrows."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from calib.intervals import Interval
from calib.spread import Spread
from calib.stopping import Standing
from experiments.errors import RunError
from experiments.results import pairing
from experiments.results.comparing import axis_of, comparisons
from experiments.results.grouping import Frame, Row, rows
from experiments.results.pooling import Pool, pools
from experiments.results.subsets import headline, scored, without_variants

_MOST_LEFT_TO_FORMATS = 0.8
"""If the choice of formats takes up more of a precision, seeds cannot make up for it."""


class Target(NamedTuple):
    """An interval in fractions, its sources of luck, and the rows whose seeds would narrow it."""

    name: str
    interval: Interval
    spread: Spread
    rows: Sequence[Row]
    formats_margin: float = 0
    """What the choice of formats adds to the interval, in squares."""


def of_run(scores: Frame, pairs: Sequence[tuple[str, str]]) -> Iterator[Target]:
    """The intervals of the accuracy tables, of the table of models, and of --compare."""
    yield from accuracies_and_gains(without_variants(scores))
    if scores.model_label.nunique() > 1:
        yield from means_over_formats(scores)
    for first, second in pairs:
        found = comparisons(scores, axis_of(scores, first, second), first, second)
        yield from _of_each_task(f"{second} minus {first}", found)


def accuracies_and_gains(scores: Frame) -> Iterator[Target]:
    """A group stands for its members."""
    for row in rows(scored(headline(scores))):
        is_normalised = row.average == "normalised"  # as BIG-bench's table shows it
        spread = Spread(*(sd / (1 - is_normalised * row.chance) for sd in pairing.spread(row)))
        yield Target(row.method, pairing.interval(row, is_normalised), spread, [row])
        if gain := pairing.gain(row):
            spread = pairing.spread(pairing.baseline(row), row)
            yield Target(f"gain of {row.method}", gain, spread, [row])


def means_over_formats(scores: Frame) -> Iterator[Target]:
    found = pools((row,) for row in rows(scored(headline(without_variants(scores)))))
    return _of_each_task("mean over formats", (pool for pool in found if len(pool.pairs) > 1))


def _of_each_task(name: str, found: Iterable[Pool]) -> Iterator[Target]:
    """A mean over tasks needs no target, since it is narrower than the widest of them."""
    for pool in found:
        if len(pool.tasks) == 1 and pool.rows[0].part_of is None:
            part, whole = pool.interval(formats=False), pool.interval()
            if part and whole:
                margin = math.sqrt(max(whole.half_width**2 - part.half_width**2, 0))
                yield Target(name, part, pairing.spread(*pool.pairs[0]), pool.rows, margin)


def can_compare(scores: Frame, first: str, second: str) -> bool:
    try:
        return bool(axis_of(scores, first, second))
    except RunError:
        return False


def standing_of(target: Target, seeds: int, precision: float = 0) -> Standing:
    """Of a group's tasks, the largest counts, since it is the last to run out of items."""
    infos = (cell.info for row in target.rows for cell in row.cells)
    test_size, items = max((info.get("test_rows", info["size"]), info["size"]) for info in infos)
    has_one_prompt = all(row.has_one_prompt for row in target.rows)
    half_width = target.interval.half_width
    if target.formats_margin < _MOST_LEFT_TO_FORMATS * precision:
        half_width = math.hypot(half_width, target.formats_margin)
    return Standing(half_width, target.spread, seeds, items, test_size, has_one_prompt)
