"""`tare study order`: each set of shots in every order (the paper's figure 2)."""

import dataclasses
import itertools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from experiments.cells.grid import Grid, check_size
from experiments.errors import RunError
from experiments.reporting import plots
from experiments.reporting.accuracy import method_notes, title
from experiments.reporting.section import Plot, Section
from experiments.results.series import Series, grouped, setting
from experiments.studies.study import Facts, Study, StudyPlan, StudyRequest, applicable
from experiments.studies.variation import RANGE_COLUMNS, draw_boxes, range_cells
from experiments.table import Table, Value

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_ORDERS = 24
_VARIANT = "order "


def orders_of(shots: int, count: int) -> list[tuple[int, ...]]:
    """All orders, or `count` random ones that start with the drawn order and extend any fewer."""
    if math.factorial(shots) <= count:
        return list(itertools.permutations(range(shots)))
    random = np.random.RandomState(0)
    found = {tuple(range(shots)): None}
    while len(found) < count:
        found[tuple(random.permutation(shots).tolist())] = None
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
                demo_indices=tuple(cell.demo_indices[place] for place in order),
                variant=_VARIANT + "-".join(str(place + 1) for place in order),
            )
            for cell in request.cells
            for order in orders_of(len(cell.demo_indices), count)
        ]
    )


def _by_seed(orders: Sequence[Series], method: str) -> dict[int, np.ndarray]:
    """Each set of shots' accuracies, one an order."""
    pairs = [p for s in orders for p in zip(s.seeds(method), s.values(method), strict=True)]
    by_seed = grouped(pairs, lambda pair: pair[0])
    return {seed: np.array([value for _, value in by_seed[seed]]) for seed in sorted(by_seed)}


def _table(name: str, orders: Sequence[Series]) -> Table:
    rows: list[list[Value]] = []
    for method, consumes in applicable(orders).items():
        by_seed = _by_seed(orders, method)
        samples = {str(seed): values for seed, values in by_seed.items()}
        samples["all"] = np.concatenate(list(by_seed.values()))
        rows += [[method, consumes, seed, len(v), *range_cells(v)] for seed, v in samples.items()]
    notes = [
        f"Accuracy in % over orders, on {orders[0].info['size']} items.",
        *method_notes(orders),
    ]
    return Table(
        f"Order: {name}", ["method", "uses", "seed", "orders", *RANGE_COLUMNS], rows, notes
    )


def _plot(name: str, orders: Sequence[Series]) -> Plot:
    def draw(figure: "Figure") -> None:
        (axes,) = plots.panels(figure, 1, size=(8, 3.4))
        samples = {m: _by_seed(orders, m) for m in plots.plotted_methods(orders)}
        seeds = sorted(set.intersection(*map(set, samples.values())))
        boxes = {method: [by_seed[seed] for seed in seeds] for method, by_seed in samples.items()}
        draw_boxes(axes, [str(seed) for seed in seeds], boxes)
        axes.set(xlabel="Set of shots (seed)", title=name)
        plots.shared_legend(figure)

    return Plot(f"Order: {name}", "Quartiles and extremes over the orders of each set.", draw)


def section(series: Sequence[Series], facts: Facts) -> Section:
    result = Section("Order of the shots")
    ordered = [one for one in series if one.info["variant"].startswith(_VARIANT)]
    for orders in grouped(ordered, lambda one: setting(one, "variant")).values():
        name = f"{title(orders[0], 'variant')}, {orders[0].info['shots']} shots"
        result.tables.append(_table(name, orders))
        result.plots.append(_plot(name, orders))
    return result


STUDY = Study(grid=Grid(task="sst2", shots=4, limit=100), plan=plan, section=section)
