"""`tare study order`: each set of shots in every order (figure 2 of Zhao et al. 2021)."""

import dataclasses
import itertools
import math
from collections.abc import Sequence

import numpy as np

from experiments.cells.grid import Grid, check_size
from experiments.errors import RunError
from experiments.reporting import plots
from experiments.reporting.accuracy import method_notes, title
from experiments.reporting.plots import Axes, Plot
from experiments.reporting.section import Section
from experiments.results.series import (
    Series,
    alike_but_for,
    grouped,
    methods_in_all,
)
from experiments.studies.common import (
    BOX_CAPTION,
    RANGE_COLUMNS,
    draw_boxes,
    range_values,
)
from experiments.studies.study import Facts, Study, StudyPlan, StudyRequest
from experiments.table import Table, Value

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
    count = _ORDERS if request.orders is None else request.orders
    if count < 2 or any(len(cell.demo_indices) < 2 for cell in request.cells):
        raise RunError("The study of order needs --shots and --orders of at least 2.")
    check_size(sum(min(count, math.factorial(len(cell.demo_indices))) for cell in request.cells))
    return StudyPlan(
        [
            dataclasses.replace(
                cell,
                demo_indices=tuple(cell.demo_indices[index] for index in order),
                variant=_VARIANT + "-".join(str(index + 1) for index in order),
            )
            for cell in request.cells
            for order in orders_of(len(cell.demo_indices), count)
        ]
    )


def _by_seed(orders: Sequence[Series], method: str) -> dict[int, np.ndarray]:
    """Returns, for each seed, the accuracy under each order of its shots."""
    pairs = [p for s in orders for p in zip(s.seeds(method), s.values(method), strict=True)]
    by_seed = grouped(pairs, lambda pair: pair[0])
    return {seed: np.array([value for _, value in by_seed[seed]]) for seed in sorted(by_seed)}


def _table(name: str, orders: Sequence[Series]) -> Table:
    rows: list[list[Value]] = []
    for method, uses in methods_in_all(orders).items():
        samples = {str(seed): values for seed, values in _by_seed(orders, method).items()}
        samples["all"] = np.concatenate(list(samples.values()))
        rows += [[method, uses, seed, len(v), *range_values(v)] for seed, v in samples.items()]
    columns = ["method", "uses", "seed", "orders", *RANGE_COLUMNS]
    note = f"Accuracy is in % on {orders[0].info['size']} items, over orders of each seed's shots."
    return Table(f"Order: {name}", columns, rows, [note, *method_notes(orders)])


def _plot(name: str, orders: Sequence[Series]) -> Plot:
    def draw(axes: Axes) -> None:
        samples = {m: _by_seed(orders, m) for m in plots.plotted_methods(orders)}
        seeds = sorted(set.intersection(*map(set, samples.values())))
        boxes = {method: [by_seed[seed] for seed in seeds] for method, by_seed in samples.items()}
        draw_boxes(axes, [str(seed) for seed in seeds], boxes)
        axes.set(xlabel="Set of shots (seed)", title=name)

    return Plot(f"Order: {name}", BOX_CAPTION.format("orders of the same shots"), [draw], (8, 3.4))


def section(series: Sequence[Series], facts: Facts) -> Section:
    result = Section("Order of the shots")
    ordered = [one for one in series if one.info["variant"].startswith(_VARIANT)]
    for orders in alike_but_for(ordered, "variant"):
        name = f"{title(orders[0], 'variant')}, {orders[0].info['shots']} shots"
        result.tables.append(_table(name, orders))
        result.plots.append(_plot(name, orders))
    return result


STUDY = Study(grid=Grid(task="sst2", shots=4, limit=100), plan=plan, section=section)
