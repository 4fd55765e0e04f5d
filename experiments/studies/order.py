"""`tare study order`: each set of shots in every order (figure 2 of Zhao et al. 2021)."""

import dataclasses
import itertools
import math
from collections.abc import Sequence

import numpy as np

from calib.intervals import Interval, score_interval
from experiments.errors import RunError
from experiments.reporting import plots
from experiments.reporting.accuracy import method_notes, title
from experiments.reporting.plots import Axes, Plot
from experiments.reporting.section import Section
from experiments.reporting.table import Table, Value
from experiments.results.series import (
    Series,
    alike_but_for,
    grouped,
    methods_in_all,
)
from experiments.spec.cell import Cell
from experiments.spec.grid import check_size
from experiments.studies.common import (
    BOX_CAPTION,
    RANGE_COLUMNS,
    draw_boxes,
    item_measures,
    range_values,
)
from experiments.studies.study import Facts, Study, StudyPlan, StudyRequest

_ORDERS = 24
_VARIANT = "order "


def orders_of(shot_count: int, count: int) -> list[tuple[int, ...]]:
    """Returns up to `count` orders, the original first. A larger count extends the same sample."""
    if math.factorial(shot_count) <= count:
        return list(itertools.permutations(range(shot_count)))
    random = np.random.RandomState(0)
    found = {tuple(range(shot_count)): None}
    while len(found) < count:
        found[tuple(random.permutation(shot_count).tolist())] = None
    return list(found)


def plan(request: StudyRequest) -> StudyPlan:
    return StudyPlan(cells(request.cells, _ORDERS if request.orders is None else request.orders))


def cells(usual: Sequence[Cell], count: int) -> list[Cell]:
    """Expands each cell into up to `count` orders of its shots."""
    if count < 2 or any(len(cell.demo_indices) < 2 for cell in usual):
        raise RunError("The study of order needs --shots and --orders of at least 2.")
    check_size(sum(min(count, math.factorial(len(cell.demo_indices))) for cell in usual))
    return [
        dataclasses.replace(
            cell,
            demo_indices=tuple(cell.demo_indices[index] for index in order),
            variant=_VARIANT + "-".join(str(index + 1) for index in order),
        )
        for cell in usual
        for order in orders_of(len(cell.demo_indices), count)
    ]


def order_sets(series: Sequence[Series]) -> list[list[Series]]:
    """Groups the series that differ only in the order of their shots."""
    return alike_but_for((s for s in series if s.info["variant"].startswith(_VARIANT)), "variant")


def disagreement(orders: Sequence[Series], method: str) -> Interval:
    """Returns how often two orders of the same shots give an item different predictions."""

    def share_of_pairs(predictions: np.ndarray) -> np.ndarray:
        pairs = itertools.combinations(predictions, 2)
        return np.mean([first != second for first, second in pairs], axis=0)

    parts = item_measures(orders, method, share_of_pairs)
    return score_interval(*parts, weights=orders[0].weights)


def accuracies_by_seed(orders: Sequence[Series], method: str) -> dict[int, np.ndarray]:
    """Returns, for each seed, the accuracy under each order of its shots."""
    pairs = [p for s in orders for p in zip(s.seeds(method), s.values(method), strict=True)]
    by_seed = grouped(pairs, lambda pair: pair[0])
    return {seed: np.array([value for _, value in by_seed[seed]]) for seed in sorted(by_seed)}


def _table(name: str, orders: Sequence[Series]) -> Table:
    rows: list[list[Value]] = []
    for method, uses in methods_in_all(orders).items():
        samples = {str(seed): values for seed, values in accuracies_by_seed(orders, method).items()}
        samples["all"] = np.concatenate(list(samples.values()))
        rows += [[method, uses, seed, len(v), *range_values(v)] for seed, v in samples.items()]
    columns = ["method", "uses", "seed", "orders", *RANGE_COLUMNS]
    note = f"Accuracy is in % on {orders[0].info['size']} items, over orders of each seed's shots."
    return Table(f"Order: {name}", columns, rows, [note, *method_notes(orders)])


def _plot(name: str, orders: Sequence[Series]) -> Plot:
    def draw(axes: Axes) -> None:
        samples = {m: accuracies_by_seed(orders, m) for m in plots.plotted_methods(orders)}
        seeds = sorted(set.intersection(*map(set, samples.values())))
        boxes = {method: [by_seed[seed] for seed in seeds] for method, by_seed in samples.items()}
        draw_boxes(axes, [str(seed) for seed in seeds], boxes)
        axes.set(xlabel="Set of shots (seed)", title=name)

    return Plot(f"Order: {name}", BOX_CAPTION.format("orders of the same shots"), [draw], (8, 3.4))


def section(series: Sequence[Series], facts: Facts) -> Section:
    result = Section("Order of the shots")
    for orders in order_sets(series):
        name = f"{title(orders[0], 'variant')}, {orders[0].info['shots']} shots"
        result.tables.append(_table(name, orders))
        result.plots.append(_plot(name, orders))
    return result


STUDY = Study(defaults={"task": "sst2", "shots": 4, "limit": 100}, plan=plan, section=section)
