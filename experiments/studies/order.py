"""`tare study order`: each set of shots in every order (figure 2 of Zhao et al. 2021)."""

import dataclasses
import itertools
import math
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from experiments.errors import RunError
from experiments.reporting.figures import plotted_methods
from experiments.reporting.notes import method_notes
from experiments.reporting.plots import Axes, Plot
from experiments.reporting.section import Section
from experiments.reporting.table import Table, Value, percent
from experiments.results.grouping import Frame, first
from experiments.results.subsets import alike_but_for, headline, scored
from experiments.results.titles import title
from experiments.spec.cell import Cell
from experiments.spec.grid import check_size
from experiments.spec.options import Spec
from experiments.studies import common, measures
from experiments.studies.measures import Measures
from experiments.studies.study import Facts, Pairs, Study, StudyPlan

_ORDERS = 24
_MOST_DRAWN_SEEDS = 10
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


def plan(spec: Spec, cells: list[Cell]) -> StudyPlan:
    count = _ORDERS if spec.orders is None else spec.orders
    return StudyPlan(cells, partial(in_orders, count=count))


def in_orders(usual: Sequence[Cell], count: int) -> list[Cell]:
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


def reordered(scores: Frame) -> Frame:
    """Keeps the rows that stand for one order of the shots."""
    return scores[scores.variant.str.startswith(_VARIANT)]


def _measures(scores: Frame) -> list[Measures]:
    def measure(items: Frame) -> dict[str, ArrayLike]:
        pairs = itertools.combinations(items.prediction.to_numpy().T, 2)
        changed = np.mean([one != other for one, other in pairs], axis=0)
        return {"accuracy": items.correct.mean(axis=1), "% changed": changed}

    found = measures.by_setup(reordered(headline(scores)))
    return [Measures.of(orders, measure, are_log_odds=False) for orders in found if len(orders) > 1]


def tables(scores: Frame, compare: Pairs) -> Iterator[Table]:
    """Tabulates how much the order matters, over all the sets of shots."""

    def spread(orders: Frame) -> dict[str, Value]:
        return {
            "sd": percent(np.mean([each.std() for each in accuracies_by_seed(orders).values()]))
        }

    def note(orders: Frame) -> str:
        return (
            f"Each set of shots was run in {len(orders)} orders. Sd is the standard deviation of "
            "accuracy over the orders, in points, averaged over the sets; it grows as a set gets "
            "fewer items. '% changed' is how often two orders of the same shots give an item "
            "different predictions."
        )

    return measures.tables("Effect of order", _measures(scores), compare, spread, note)


def accuracies_by_seed(orders: Frame) -> dict[str, np.ndarray]:
    """Returns, for each seed, one method's accuracy under each order of that seed's shots."""
    each = scored(orders)[["seeds", "accuracies"]].explode(["seeds", "accuracies"])
    return {str(seed): same.to_numpy(float) for seed, same in each.groupby("seeds").accuracies}


def _table(name: str, orders: Frame) -> Table:
    lines: list[list[Value]] = []
    for method, same in common.by_method(orders).items():
        samples = accuracies_by_seed(same)
        samples["all"] = np.concatenate(list(samples.values()))
        for seed, sample in samples.items():
            uses = first(same).uses
            lines.append([method, uses, seed, len(sample), *common.range_values(sample)])
    columns = ["method", "uses", "seed", "orders", *common.RANGE_COLUMNS]
    size = first(orders).cells[0].info["size"]
    note = f"Accuracy is in % on {size} items, over orders of each seed's shots."
    return Table(f"Order: {name}", columns, lines, [note, *method_notes(orders)])


def _plot(name: str, orders: Frame) -> Plot:
    def draw(axes: Axes) -> None:
        found = {m: accuracies_by_seed(orders[orders.method == m]) for m in plotted_methods(orders)}
        seeds = sorted(set.intersection(*map(set, found.values())), key=int)[:_MOST_DRAWN_SEEDS]
        common.draw_boxes(axes, seeds, {m: [found[m][seed] for seed in seeds] for m in found})
        axes.set(xlabel="Set of shots (seed)", title=name)

    caption = common.BOX_CAPTION.format("orders of the same shots")
    return Plot(f"Order: {name}", caption, [draw], (8, 3.4))


def section(scores: Frame, facts: Facts, compare: Pairs) -> Section:
    result = Section("Order of the shots", tables=list(tables(scores, compare)))
    for orders in alike_but_for(reordered(scores), "variant"):
        name = f"{title(first(orders), 'variant')}, {first(orders).shots} shots"
        result.details.append(_table(name, orders))
        result.plots.append(_plot(name, orders))
    return result


STUDY = Study(
    defaults={"task": "sst2", "shots": 4, "limit": 100},
    options=("orders",),
    plan=plan,
    section=section,
    targets=lambda scores, compare: measures.targets(_measures(scores), compare),
)
