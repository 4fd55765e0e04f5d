"""The intervals' coverage and width, and how often equal models get a verdict.

    tare run --model distilgpt2 --task trec,sst2,agnews --shots 4 --seeds 0-31 \\
        --methods contextual,batch --out runs/crossed
    python -m benchmarks.intervals runs/crossed        about six minutes on one core

A population is a matrix of seeds by items: a simulated one, or one of a run with fixed items. A
trial draws seeds and a test set from it with replacement, so the truth is the matrix's mean.
"""

import argparse
import functools
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import experiments
from calib.intervals import Interval, gain_interval, score_interval
from calib.spread import Scores, spread
from calib.stopping import FEWEST_SEEDS, Standing, next_look
from data.prompting.sampling import rotation, turn
from experiments.reporting.table import Number, Table, Value, percent
from experiments.results import pairing
from experiments.results.grouping import rows, split

sys.path.insert(0, str(Path(__file__).parents[1] / "tests/support"))
import hand_made  # type: ignore[import-not-found]

METHODS = ("none", "contextual", "batch")
PRECISIONS = (0.1, 0.05, 0.035)
ROTATIONS = ((8, 40), (32, 500), (16, 7600))  # items a seed, and in the test set
WIDTH_AT_SEEDS = (FEWEST_SEEDS, 32)
CROSSED = ((2, 300), (3, 20), (5, 20), (5, 300))  # seeds and items
REPORTS = ((5, 300, 300), (FEWEST_SEEDS, 32, 500))  # seeds, items a seed, and in the test set

Random = np.random.Generator
Line = dict[str, Value]


class Population(NamedTuple):
    name: str
    right: np.ndarray  # [methods, seeds, items]
    classes: np.ndarray

    def truth(self, quantity: "Quantity") -> float:
        means = self.right.mean((1, 2))
        return float(means[quantity.method] - quantity.is_gain * means[0])

    def draw(self, random: Random, items: int, test_size: int) -> "Trial":
        test = random.integers(0, len(self.classes), test_size)
        seeds = random.integers(0, self.right.shape[1], 5000)
        return Trial(self, seeds, test[rotation(self.classes[test])], items)


class Quantity(NamedTuple):
    method: int
    is_gain: bool = False

    def __str__(self) -> str:
        return f"{'gain of ' * self.is_gain}{METHODS[self.method]}"


QUANTITIES = (Quantity(0), Quantity(1), Quantity(1, is_gain=True))


class Trial(NamedTuple):
    population: Population
    seeds: np.ndarray
    test: np.ndarray  # in the order of the rotation
    items: int

    def scores(self, seeds: int) -> list[Scores]:
        """Each method's, on the first seeds. Seeds that get the whole test set are crossed."""
        size, (_, right, classes) = len(self.test), self.population
        turns = turns_of(seeds, self.items, size)
        used = self.test[: turns.max() + 1]
        values = np.full((len(right), seeds, len(used)), np.nan)
        drawn = right[:, self.seeds[:seeds, None], self.test[turns]]
        np.put_along_axis(values, turns[None], drawn, 2)
        return [Scores(each, classes[used], size if self.items < size else None) for each in values]


@functools.cache
def turns_of(seeds: int, items: int, test_size: int) -> np.ndarray:
    return np.array([turn(np.arange(test_size), items, seed) for seed in range(seeds)])


def interval_of(scores: Sequence[Scores], quantity: Quantity) -> Interval:
    own = scores[quantity.method]
    return gain_interval([scores[0]], [own]) if quantity.is_gain else score_interval(own)


def stopped(trial: Trial, quantity: Quantity, precisions: Sequence[float]) -> list[Interval]:
    """The interval that each precision ends with, if no other interval keeps the run going."""
    found: dict[float, Interval] = {}
    seeds = 0
    while len(found) < len(precisions):
        seeds = next_look(seeds)
        if seeds < FEWEST_SEEDS:
            continue
        scores = trial.scores(seeds)
        interval, own = interval_of(scores, quantity), scores[quantity.method]
        luck = spread([own._replace(values=own.values - quantity.is_gain * scores[0].values)])
        standing = Standing(interval.half_width, luck, seeds, trial.items, len(trial.test))
        for precision in precisions:
            if seeds >= standing.seeds_needed(precision):
                found.setdefault(precision, interval)
    return [found[precision] for precision in precisions]


def coverage(intervals: Sequence[Interval], truth: float) -> float:
    return float(np.mean([low <= truth <= high for _, low, high in intervals]))


def relative_width(intervals: Sequence[Interval]) -> float:
    """The mean half-width, over 1.96 standard deviations of the estimates."""
    means, lows, highs = np.array(intervals).T
    return float(np.mean(highs - lows) / 2 / (1.96 * means.std()))


def simulated(random: Random, seeds: int = 1000, items: int = 2000) -> Iterator[Population]:
    """A method is right where its skill, the seed's luck, the item's and chance sum above zero."""
    shape = (len(METHODS), seeds, 1)
    classes = random.choice(3, items, p=[0.5, 0.3, 0.2])
    kinds = {
        "normal seeds": (0.2, random.normal(0, 0.3, shape)),
        "equal seeds": (0.2, np.zeros(shape)),
        "skewed seeds": (0.2, random.gamma(2, 0.2, shape)),
        "bimodal seeds": (0.2, 0.7 * (random.random(shape) < 0.3)),
        "biased prompts": (0.2, random.normal(0, 1, (*shape[:2], 3))[..., classes] + classes - 1),
        "nearly perfect": (2.2, random.normal(0, 0.3, shape)),
    }
    for name, (skill, luck) in kinds.items():
        chance = random.normal(size=(len(METHODS), seeds, items))
        yield Population(name, skill + luck + random.normal(0, 0.7, items) + chance > 0, classes)


def measured(folder: str) -> Iterator[Population]:
    for condition in split(experiments.load(folder).scores, "condition"):
        by_method = {row.method: row for row in rows(condition)}
        found = pairing.paired(*(by_method[method] for method in METHODS))
        assert found is not None
        right = np.array([parts[0].values for parts in found])
        yield Population(by_method["none"].task, right > 0, np.asarray(found[0][0].classes))


@dataclass(frozen=True, eq=False)
class DrawnCell(experiments.CellResult):
    """A cell without records, which would take most of the time to write and read."""

    items: np.ndarray
    classes: np.ndarray
    right: np.ndarray

    rows = property(lambda self: self.items)
    answers = property(lambda self: self.classes)

    def per_item(self, method: str, metric: str = "accuracy") -> np.ndarray:
        return np.asarray(self.right[METHODS.index(method)], float)


def has_false_verdict(random: Random, tasks: Sequence[Population], *design: int) -> bool:
    """Compares two models that are equal on average, but have their own luck with seeds and items.

    `design` is the number of seeds, of items a seed, and of test rows.
    """
    seeds, items, size = design
    usual = hand_made.cell(dict.fromkeys(METHODS, "10")).info
    cells: list[experiments.CellResult] = []
    for number, task in enumerate(tasks):
        classes = task.classes[task.draw(random, items, size).test]
        for model in "ab":
            test = np.empty(size, int)
            for each in np.unique(classes):
                alike = np.flatnonzero(task.classes == each)
                test[classes == each] = random.choice(alike, np.sum(classes == each))
            for seed, own in enumerate(turns_of(seeds, items, size)):
                right = task.right[:, random.integers(task.right.shape[1]), test[own]]
                info: Any = usual | {"model": model, "task": f"task {number}", "seed": seed}
                info |= {"demo_indices": [seed], "rotate": items < size, "test_rows": size}
                info["metrics"] = {
                    method: {"accuracy": marks.mean(), "right_probability": 0}
                    for method, marks in zip(METHODS, right, strict=True)
                }
                cells.append(DrawnCell(info, b"", own, classes[own], right))
    return any(experiments.Results(cells).compare("a", "b").verdict)


def after_stopping(random: Random, population: Population, trials: int) -> Iterator[Line]:
    for quantity in QUANTITIES:
        line: Line = {"population": population.name, "estimate": str(quantity)}
        for items, size in ROTATIONS:
            drawn = (population.draw(random, items, size) for _ in range(trials))
            found = [stopped(trial, quantity, PRECISIONS) for trial in drawn]
            for precision, each in zip(PRECISIONS, zip(*found, strict=True), strict=True):
                covered = coverage(each, population.truth(quantity))
                line[f"{size} rows, ±{100 * precision:.2g}"] = percent(covered)
        yield line


def at_fixed_seeds(random: Random, population: Population, trials: int) -> Iterator[Line]:
    lines: list[Line] = [{"population": population.name, "estimate": str(q)} for q in QUANTITIES]
    rotating = [(seeds, *design) for design in ROTATIONS for seeds in WIDTH_AT_SEEDS]
    for seeds, items, size in [*rotating, *((seeds, items, items) for seeds, items in CROSSED)]:
        drawn = (population.draw(random, items, size).scores(seeds) for _ in range(trials))
        found = [[interval_of(scores, quantity) for quantity in QUANTITIES] for scores in drawn]
        for line, quantity, each in zip(lines, QUANTITIES, zip(*found, strict=True), strict=True):
            if items < size:
                line[f"width, {seeds} seeds, {size} rows"] = Number(relative_width(each), ".2f")
            else:
                covered = coverage(each, population.truth(quantity))
                line[f"% covered, {seeds} x {items} crossed"] = percent(covered)
    yield from lines


def false_verdicts(random: Random, tasks: Sequence[Population], trials: int) -> Iterator[Line]:
    for seeds, items, size in REPORTS:
        found = [has_false_verdict(random, tasks, seeds, items, size) for _ in range(trials)]
        design = f"{seeds} seeds of {items} items from {size} rows"
        yield {"design": design, "% with a false verdict": percent(float(np.mean(found)))}


def main() -> None:
    parser = argparse.ArgumentParser(description="Prints three tables as CSV.")
    parser.add_argument("run", help="a run folder with fixed items and many seeds")
    parser.add_argument("--only", choices=["stopping", "fixed", "verdicts"])
    parser.add_argument("--trials", type=int, default=200)
    given = parser.parse_args()
    real = list(measured(given.run))
    every = [*real, *simulated(np.random.default_rng(0))]
    six_tasks = [real[number % len(real)] for number in range(6)]
    parts: dict[str, Callable[[Random], Iterator[Line]]] = {
        "stopping": lambda r: (x for p in every for x in after_stopping(r, p, given.trials)),
        "fixed": lambda r: (x for p in every for x in at_fixed_seeds(r, p, 3 * given.trials)),
        "verdicts": lambda r: false_verdicts(r, six_tasks, 2 * given.trials),
    }
    for name, measure in parts.items():
        if given.only in (None, name):
            print(Table.of(name, list(measure(np.random.default_rng(1)))).csv())


if __name__ == "__main__":
    main()
