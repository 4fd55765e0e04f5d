"""Quantities that compare an item's answers under several variants of one seed's shots.

The biases and the effect of order are such quantities. Each has a value for every seed and item,
so it gets an interval as accuracy does, and can be paired between two models, layouts or methods.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from calib.intervals import Interval, mean_interval, paired_interval, score_interval
from calib.spread import Scores, spread
from experiments.errors import RunError
from experiments.reporting.columns import INTERVAL_COLUMNS
from experiments.reporting.notes import method_notes
from experiments.reporting.table import Number, Table, Value, percent, points
from experiments.results.comparing import axis_of, comparisons
from experiments.results.frames import item_frame
from experiments.results.grouping import Frame, Row, first, joined, rows, split
from experiments.results.pooling import MEAN
from experiments.results.subsets import alike_but_for
from experiments.results.targets import Target
from experiments.studies.common import NAME_COLUMNS, by_method, name_values, short_name, subject
from experiments.studies.study import Pairs

_PAIRED_NOTE = "Each difference is taken on the same seeds and items."
_ANSWER_COLUMNS = ("prediction", "correct", "confidence")
_SHARE_PER_LOG_ODDS = 0.25
"""The slope of a probability at even odds, by which --precision applies to log-odds."""


@dataclass(frozen=True, eq=False)
class Measures:
    """One method's quantities, which are log-odds or else shares from 0 to 1."""

    variants: Frame
    """The rows of the scores that they were computed from."""
    values: Sequence[Frame]
    """For each task, a row for every seed and item, and a column for each quantity."""
    are_log_odds: bool
    is_difference: bool = False

    @classmethod
    def of(
        cls, variants: Frame, measure: Callable[[Frame], dict[str, ArrayLike]], are_log_odds: bool
    ) -> Self:
        """`measure` gets the items' frame, with each of its columns spread over the variants."""
        seeds, values = sorted(set.intersection(*map(set, variants.seeds))), []
        for of_task in zip(*variants.members, strict=True):
            cells = [member[seed] for member in of_task for seed in seeds]
            items = item_frame(cells, [first(variants).method]).fillna({"prediction": ""})
            answers = items.set_index(["seed", "index", "variant"]).filter(_ANSWER_COLUMNS)
            table = answers.unstack("variant")
            values.append(table[[]].droplevel("variant", axis=1).assign(**measure(table)))
        return cls(variants, values, are_log_odds)

    @property
    def row(self) -> Row:
        return first(self.variants)

    def minus(self, other: Self) -> Self:
        """The paired difference, over the seeds and items that both have."""
        pairs = zip(self.values, other.values, strict=True)
        values = [(ours - theirs).dropna() for ours, theirs in pairs]
        variants = joined([self.variants, other.variants])
        return replace(self, variants=variants, values=values, is_difference=True)

    def interval(self, name: str) -> Interval:
        bounded = paired_interval if self.is_difference else score_interval
        function = mean_interval if self.are_log_odds else bounded
        return function(*self._parts(name), weights=self.row.weights)

    def columns(self) -> list[str]:
        return [column for name in self.values[0] for column in (name, *INTERVAL_COLUMNS)]

    def numbers(self) -> list[Value]:
        show = log_odds if self.are_log_odds else points if self.is_difference else percent
        return [show(value) for name in self.values[0] for value in self.interval(name)]

    def target(self, name: str) -> Target:
        scale = _SHARE_PER_LOG_ODDS if self.are_log_odds else 1
        interval = Interval(*(scale * end for end in self.interval(name)))
        luck = spread([Scores(scale * part) for part in self._parts(name)], self.row.weights)
        unit = f" in units of {0.01 / scale:g} log-odds" * self.are_log_odds
        return Target(
            "change in " * self.is_difference + name + unit, interval, luck, rows(self.variants)
        )

    def _parts(self, name: str) -> list[np.ndarray]:
        return [of_task[name].unstack("index").to_numpy(float) for of_task in self.values]


def log_odds(value: float) -> Number:
    return Number(value, "+z.2f")


def by_setup(variants: Frame) -> list[Frame]:
    """Groups the rows into the variants of each method, model, layout and so on."""
    setups = alike_but_for(variants, "variant")
    return [same for setup in setups for same in by_method(setup).values()]


def tables(
    name: str,
    found: Sequence[Measures],
    compare: Pairs,
    beside: Callable[[Frame], dict[str, Value]],
    note: Callable[[Frame], str],
) -> Iterator[Table]:
    """Yields a table of models, layouts and methods for each task, and then their differences.

    `beside` makes further columns of one method's variants, and `note` explains the table.
    """
    for same in alike_but_for(_frame(found), "model", "attention") if found else ():
        lines = [
            [*name_values(m.row), m.row.method, *beside(m.variants).values(), *m.numbers()]
            for m in same.measures
        ]
        one = first(same).measures
        header = [*NAME_COLUMNS, "method", *beside(one.variants), *one.columns()]
        notes = [note(one.variants), *method_notes(same)]
        yield Table(f"{name}: {subject(same)}", header, lines, notes)
    yield from difference_tables(name, found, compare)


def difference_tables(name: str, found: Sequence[Measures], compare: Pairs) -> Iterator[Table]:
    if changes := list(differences(found, compare)):
        lines = [
            [subject(m.variants), *name_values(m.row), m.row.method, other, *m.numbers()]
            for other, m in changes
        ]
        header = ["task", *NAME_COLUMNS, "method", "minus", *found[0].columns()]
        yield Table(f"{name}: paired differences", header, lines, [_PAIRED_NOTE])


def targets(found: Sequence[Measures], compare: Pairs) -> list[Target]:
    """The intervals that --precision narrows: those of the measures, and of --compare."""
    changes = [change for _, change in differences(found, compare)] if compare else []
    return [one.target(name) for one in (*found, *changes) for name in one.values[0]]


def differences(found: Sequence[Measures], compare: Pairs) -> Iterator[tuple[str, Measures]]:
    """Yields the paired differences that --compare asks for, and what each one subtracts.

    Without it, the first model and layout is subtracted from each of the others.
    """
    if found:
        each = _frame(found)
        for name, ours, theirs in _asked(each, compare) if compare else _with_the_first(each):
            difference = theirs.measures.minus(ours.measures)
            if not any(of_task.empty for of_task in difference.values):
                yield name, difference


def _frame(found: Sequence[Measures]) -> Frame:
    """Has a row like those of the scores for each of `found`, which is in the column `measures`."""
    return joined([one.variants.iloc[:1] for one in found]).assign(variant="", measures=found)


def _asked(each: Frame, compare: Pairs) -> Iterator[tuple[str, Row, Row]]:
    for a, b in compare:
        try:
            axis = axis_of(each, a, b)
        except RunError:  # the tables of accuracy say so, if they lack one of the two as well
            continue
        for pool in comparisons(each, axis, a, b):
            for ours, theirs in pool.pairs if pool.task != MEAN else ():
                yield a, ours, theirs


def _with_the_first(each: Frame) -> Iterator[tuple[str, Row, Row]]:
    for same in alike_but_for(each, "model", "attention"):
        for base, *others in map(rows, split(same, "method")):
            yield from ((short_name(base, same), base, row) for row in others)
