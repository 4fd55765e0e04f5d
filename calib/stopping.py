"""How many items to give each seed, and when a rotation has enough seeds.

Stopping depends on an interval's width alone, and never on whether it excludes zero, so that it
keeps its coverage. Nothing here depends on time, so a repeated run makes the same decisions.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from calib.spread import Spread

FEWEST_SEEDS = 12
"""Fewer seeds may agree by chance, and a run would stop just when its interval is too narrow."""
USUAL_SPREAD = Spread(shots=0.09, items=0.2, rest=0.35, classes=0)
"""About what small models show on classification tasks."""
_ITEM_COUNTS = (8, 16, 32, 64, 128, 256, 512)
MOST_ITEMS_A_SEED = _ITEM_COUNTS[-1]
_NEAR_THE_FLOOR = 1.15
_SAVING_WORTH_A_RESTART = 1.15


class Standing(NamedTuple):
    """An interval, and the rotation that it comes from.

    Attributes:
        half_width: of the interval, as a fraction.
        spread: the sources of luck in what it estimates.
        seeds: how many seeds have run.
        items: how many items each seed gets.
        test_size: how many items they rotate through.
        has_one_prompt: whether all seeds have the same shots, so that they only divide the items.
    """

    half_width: float
    spread: Spread
    seeds: int
    items: int
    test_size: int
    has_one_prompt: bool = False

    @property
    def floor(self) -> float:
        """The half-width that endless seeds would leave."""
        now, last = (
            self.spread.half_width(seeds, self.items, self.test_size)
            for seeds in (self.seeds, math.inf)
        )
        if self.seeds * self.items < self.test_size:
            return min(last, self.half_width)
        # Starting from the interval itself, a run ends even where the prediction is too hopeful.
        return math.sqrt(max(self.half_width**2 - now**2 + last**2, 0))

    def goal(self, precision: float) -> float:
        """The half-width to stop at: `precision`, unless the test set is too small for it."""
        return max(precision, _NEAR_THE_FLOOR * self.floor)

    def seeds_needed(self, precision: float) -> int:
        """Predicts the seeds that `goal` takes. The run may stop if it has that many."""
        fewest, one_pass = 1 if self.has_one_prompt else FEWEST_SEEDS, self.test_size / self.items
        if self.half_width <= precision:
            return fewest
        goal, floor = self.goal(precision), self.floor
        needed = self.seeds * (self.half_width**2 - floor**2) / max(goal**2 - floor**2, 1e-8)
        if self.has_one_prompt:
            needed = min(self.seeds * (self.half_width / max(precision, 1e-4)) ** 2, one_pass)
        elif goal > precision:  # the floor shows only once seeds have shared their items
            needed = max(needed, 2 * one_pass)
        return max(math.ceil(needed), fewest)


def next_look(seeds: int, has_one_prompt: bool = False) -> int:
    """The number of seeds at which to look at the intervals next.

    The looks are the same for any precision, so a tighter one continues a looser one's run.
    """
    return seeds + max(1 if has_one_prompt else 4, seeds // 8)


def items_a_seed(seed_cost: float, fewest: int = 0, pilot: Sequence[Standing] = ()) -> int:
    """Chooses the number of items for each seed that reaches any precision most cheaply.

    The cost of a precision is (shots² + rest² / items) * (seed_cost + items).

    Args:
        seed_cost: a seed's own tokens, such as its shots', over those of one item.
        fewest: the items that the calibration methods need.
        pilot: the intervals of a first few seeds. Other items a seed mean starting again, so the
            pilot's number stays unless another is clearly cheaper.

    Returns:
        A power of two.
    """

    def cost(items: int) -> float:
        variances = [(_shot_variance(each), each.spread.rest**2) for each in pilot]
        variances = variances or [(USUAL_SPREAD.shots**2, USUAL_SPREAD.rest**2)]
        return max(shots + rest / items for shots, rest in variances) * (seed_cost + items)

    best = min(
        (count for count in _ITEM_COUNTS if count >= min(fewest, MOST_ITEMS_A_SEED)), key=cost
    )
    if pilot and cost(pilot[0].items) <= _SAVING_WORTH_A_RESTART * cost(best):
        return pilot[0].items
    return best


def _shot_variance(pilot: Standing) -> float:
    """The noisier a pilot's estimate, the more it is drawn towards the usual variance."""
    usual = USUAL_SPREAD.shots**2
    error = pilot.spread.rest**2 / pilot.items * math.sqrt(2 / (pilot.seeds - 1))
    trust = usual**2 / (usual**2 + error**2)
    return trust * pilot.spread.shots**2 + (1 - trust) * usual
