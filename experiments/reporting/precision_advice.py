"""Says what limits a run's intervals, and what --precision would cost."""

from collections.abc import Iterator, Sequence

import numpy as np

from calib.spread import Spread
from calib.stopping import FEWEST_SEEDS, USUAL_SPREAD, Standing
from data.values import counted
from experiments.results.grouping import Frame, Row, grouped
from experiments.results.scores import info_of
from experiments.results.subsets import without_variants
from experiments.results.targets import Target, accuracies_and_gains, standing_of

_USUAL_POINTS, _USUAL_ITEMS = 5, 32


def precision_advice(scores: Frame) -> Iterator[str]:
    """Yields a line for each task."""
    targets = accuracies_and_gains(without_variants(scores[scores.stopped.isna()]))
    for task, same in grouped(targets, lambda target: target.rows[0].task).items():
        widest = max(same, key=lambda target: target.interval.half_width)
        width = 100 * widest.interval.half_width
        opening = f"{task}: the widest interval is ±{width:.1f}, and {_limiting(widest)}."
        if all(_is_exhausted(target.rows[0]) for target in same):
            yield f"{opening} Every test row was used, so --precision would not narrow it."
        elif any("test_rows" not in cell.info for each in same for cell in each.rows[0].cells):
            yield opening  # an earlier release did not record the size of the test set
        else:
            points = _USUAL_POINTS if width > _USUAL_POINTS else max(round(width / 2, 1), 0.1)
            yield f"{opening} --precision {points:g} would {_cost(same, points / 100)}."


def _is_exhausted(row: Row) -> bool:
    """Whether further seeds would only repeat prompts."""
    return row.has_one_prompt and not _has_unseen_shots(row) and not row.partial_because


def _limiting(target: Target) -> str:
    (row,) = target.rows
    if _has_unseen_shots(row):
        return "with one seed it leaves out the luck of the shots"
    now = standing_of(target, len(row.seeds))
    design = now.seeds, now.items, now.test_size if row.rotate else now.items
    of_shots, of_items = Spread(now.spread.shots, 0, 0, 0), now.spread._replace(shots=0)
    is_of_shots = of_shots.half_width(*design) > of_items.half_width(*design)
    return f"the choice of {'shots' if is_of_shots else 'items'} limits it"


def _cost(targets: Sequence[Target], precision: float) -> str:
    """Work is counted in examples, each of which a seed computes once."""
    seeds, floor, work, done = 0, 0.0, 0, 0
    for arm in grouped(targets, lambda target: target.rows[0].condition).values():
        (row,), standings = arm[0].rows, list(map(_if_rotating, arm))
        needed, tasks = max(each.seeds_needed(precision) for each in standings), len(row.members)
        seeds, floor = max(seeds, needed), max(floor, *(each.floor for each in standings))
        work += tasks * needed * (standings[0].items + row.shots)
        done += row.prompts + tasks * len(row.seeds) * row.shots
    cost = f"up to about {counted(seeds, 'seed')}, and {work / done:.2g} times this run's work"
    if floor > precision:
        return f"stop near ±{100 * floor:.1f}, the best that the test set allows, after {cost}"
    return f"take {cost}"


def _if_rotating(target: Target) -> Standing:
    """Predicts where a rotation would stand at its first look."""
    (row,) = target.rows
    spread = USUAL_SPREAD if _has_unseen_shots(row) else target.spread
    has_one_prompt = row.has_one_prompt and not _has_unseen_shots(row)
    # A group's mean is as precise as if each of its tasks had this many rows.
    sizes = np.array([info_of(member)["test_rows"] for member in row.members])
    test_size = round(1 / np.average(1 / sizes, weights=row.weights**2))
    seeds, items = 1 if has_one_prompt else FEWEST_SEEDS, min(_USUAL_ITEMS, test_size)
    half_width = spread.half_width(seeds, items, test_size)
    return Standing(half_width, spread, seeds, items, test_size, has_one_prompt)


def _has_unseen_shots(row: Row) -> bool:
    info = row.cells[0].info
    return len(row.seeds) == 1 and bool(info["demo_indices"]) and info["select"] != "first"
