"""Majority-label and recency bias: how the shots' labels shift the odds between two classes.

Every pattern of labels, such as 0011, is run on the same items. A shot's *effect* is the mean rise
in the log-odds of class 1 when that shot is of class 1. Majority bias is the mean of the shots'
effects, and recency bias is the last one's less the first one's.
"""

import dataclasses
import itertools
import logging
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import ArrayLike

from data.prompting.sampling import draw_items, turn
from experiments.errors import RunError
from experiments.reporting.figures import plotted_in_all
from experiments.reporting.plots import Axes, Plot, side_by_side
from experiments.reporting.table import Table, Value, percent
from experiments.results.grouping import Frame, distinct, first, rows
from experiments.results.subsets import cells_of
from experiments.spec.cell import Cell
from experiments.studies import measures
from experiments.studies.common import items_of, method_table
from experiments.studies.measures import Measures, log_odds
from experiments.studies.study import Pairs

_VARIANT = "labels "
MOST_SHOTS = 6
_ROTATING_ITEMS = 4
"""A bias varies far more with the shots than with the item, so a seed needs few items."""
_MOST_CONFIDENCE = 1 - 1e-15
_log = logging.getLogger("tare")


def cells(usual: Sequence[Cell]) -> list[Cell]:
    """Expands each cell that has two classes and some shots into every pattern of labels."""
    binary = [c for c in usual if len(c.dataset.task.classes or ()) == 2 and c.demo_indices]
    small = [cell for cell in binary if len(cell.demo_indices) <= MOST_SHOTS]
    if len(small) < len(binary):
        _log.warning("Label patterns are skipped above %d shots: there are too many.", MOST_SHOTS)
    return [pattern for cell in small for pattern in _pattern_cells(cell)]


def _pattern_cells(cell: Cell) -> list[Cell]:
    """Draws a shot of each class for every position. A pattern picks one of the two at each."""
    dataset, shot_count = cell.dataset, len(cell.demo_indices)
    order = np.random.RandomState(cell.seed).permutation(len(dataset.train)).tolist()
    drawn = [[row for row in order if dataset.train[row].answer == c][:shot_count] for c in (0, 1)]
    taken = {*drawn[0], *drawn[1]} if dataset.shares_rows else set()
    rows = [row for row in draw_items(dataset, len(dataset.test)) if row not in taken]
    by_class = [[row for row in rows if dataset.test[row].answer == c] for c in (0, 1)]
    limit = min(cell.limit or len(rows), _ROTATING_ITEMS if cell.rotates else len(rows))
    each = min(*map(len, by_class), limit // 2)
    if not each or min(map(len, drawn)) < shot_count:
        raise RunError(
            f"{dataset.task.name} needs {shot_count} training rows and a test row of each class "
            "for the patterns of labels. Lower --shots, or raise --limit."
        )
    items = [turn(np.array(rows), each, cell.seed if cell.rotates else 0) for rows in by_class]
    return [
        dataclasses.replace(
            cell,
            demo_indices=tuple(drawn[answer][index] for index, answer in enumerate(pattern)),
            test_indices=tuple(sorted(items[0] + items[1])),
            variant=_VARIANT + "".join(map(str, pattern)),
        )
        for pattern in itertools.product((0, 1), repeat=shot_count)
    ]


def patterned(scores: Frame) -> Frame:
    """Keeps the tasks' rows that stand for one pattern, and adds that as the column `pattern`."""
    found = scores[scores.variant.str.startswith(_VARIANT) & ~scores.is_group]
    return found.assign(pattern=found.variant.str.removeprefix(_VARIANT))


def in_order(patterns: Frame) -> Frame:
    """Sorts the rows from all 0s to all 1s."""
    counted = patterns.assign(ones=patterns.pattern.str.count("1"))
    return counted.sort_values(["ones", "pattern"], kind="stable")


def shares(patterns: Frame) -> np.ndarray:
    """Returns, for each of one method's patterns, how often the second class is predicted."""
    return np.array([(items_of(row).prediction == row.labels[1]).mean() for row in rows(patterns)])


def _effects(shots: int) -> np.ndarray:
    """Returns weights [shots, patterns] that turn the sorted patterns' log-odds into effects."""
    signs = np.array(list(itertools.product((-1, 1), repeat=shots))).T
    return np.asarray(signs / 2 ** (shots - 1))


def bias_weights(shots: int) -> dict[str, np.ndarray]:
    """Returns the weights [patterns] that turn the sorted patterns' log-odds into each bias."""
    effects = _effects(shots)
    return {"majority": effects.mean(0), "recency": effects[-1] - effects[0]}


def _weighted(patterns: Frame, weights: dict[str, np.ndarray]) -> Measures:
    def measure(items: Frame) -> dict[str, ArrayLike]:
        # With two classes, a method's prediction and confidence tell its log-odds.
        confidence = items.confidence.clip(upper=_MOST_CONFIDENCE)
        signs = np.where(items.prediction == first(patterns).labels[1], 1, -1)
        odds = (signs * np.log(confidence / (1 - confidence))).sort_index(axis=1)
        return {name: odds @ each for name, each in weights.items()}

    return Measures.of(patterns, measure, are_log_odds=True)


def is_measurable(patterns: Frame) -> bool:
    """Log-odds need every pattern, and the scores of both labels, which a server may withhold."""
    is_whole = patterns.variant.nunique() == 2 ** first(patterns).shots
    return is_whole and not any(
        c.info.get("items_with_unlisted_labels") for c in cells_of(patterns)
    )


def biases(scores: Frame) -> list[Measures]:
    found = filter(is_measurable, measures.by_setup(patterned(scores)))
    return [_weighted(same, bias_weights(first(same).shots)) for same in found]


def tables(scores: Frame, compare: Pairs) -> Iterator[Table]:
    def share(patterns: Frame) -> dict[str, Value]:
        return {f"% {first(patterns).labels[1]}": percent(shares(patterns).mean())}

    def note(patterns: Frame) -> str:
        row = first(patterns)
        return (
            f"Every pattern of the shots' labels was run on {row.cells[0].info['size']} items a "
            "seed, half of each class. Majority is the rise in the log-odds of "
            f"{row.labels[1]} when one more shot has that label. Recency is that rise for the last "
            "shot minus that for the first."
        )

    return measures.tables("Majority and recency", biases(scores), compare, share, note)


def effect_table(name: str, patterns: Frame) -> Table:
    weights = {f"shot {n}": each for n, each in enumerate(_effects(first(patterns).shots), 1)}

    def measure(same: Frame) -> dict[str, Value]:
        effects = _weighted(same, weights)
        return {shot: log_odds(effects.interval(shot).mean) for shot in weights}

    note = f"The rise in the log-odds of {first(patterns).labels[1]} when a shot has that label."
    return method_table(f"Effect of each shot: {name}", patterns, measure, note)


def plot(name: str, patterns: Frame) -> Plot:
    zero, one = first(patterns).labels
    marks = (zero[0], one[0]) if zero[0] != one[0] else ("0", "1")
    names = ["".join(marks[int(digit)] for digit in p) for p in distinct(patterns, "pattern")]

    def draw(axes: Axes) -> None:
        methods, ticks = plotted_in_all(patterns), np.arange(len(names))
        for method, colour, offset in side_by_side(methods, 0.8):
            heights = 100 * shares(patterns[patterns.method == method])
            axes.bar(ticks + offset, heights, 0.8 / len(methods), color=colour, label=method)
        axes.set_xticks(ticks, names, rotation=90 if len(names) > 16 else 0)
        axes.axhline(50, color="black", linewidth=0.8)
        axes.set(xlabel="Labels of the shots, first to last", ylabel=f"Predicted {one} (%)")
        axes.set(title=name, ylim=(0, 100))

    caption = f"{marks[0]} is {zero} and {marks[1]} is {one}. Half of the items are {one}."
    return Plot(f"Patterns of labels: {name}", caption, [draw], (10, 3.4))
