"""The rules by which --precision chooses the items a seed, and stops."""

import itertools
import math

import numpy as np
import pytest

from calib.spread import Spread
from calib.stopping import FEWEST_SEEDS, Standing, items_a_seed, next_look

SPREAD = Spread(shots=0.1, items=0.25, rest=0.35, classes=0)


def standing(seeds, items=16, test_size=10_000, spread=SPREAD):
    """By the textbook's formula, with none of the tested code."""
    variance = (spread.shots**2 + spread.rest**2 / items) / seeds
    variance += spread.items**2 / min(seeds * items, test_size)
    return Standing(1.96 * math.sqrt(variance), spread, seeds, items, test_size)


def stop(precision, **design):
    seeds = next_look(0)
    while seeds < standing(seeds, **design).seeds_needed(precision):
        seeds = next_look(seeds)
    return standing(seeds, **design)


@pytest.mark.parametrize("precision", [0.02, 0.035, 0.05])
def test_a_run_stops_soon_after_the_precision_and_predicts_when(precision):
    exact = next(n for n in itertools.count(1) if standing(n).half_width <= precision)
    assert exact <= stop(precision).seeds <= 1.13 * exact + 4
    assert standing(24).seeds_needed(precision) == pytest.approx(exact, rel=0.15)


def test_few_seeds_never_suffice_however_well_they_agree():
    assert stop(0.5).seeds == FEWEST_SEEDS


@pytest.mark.parametrize("precision", [0, 0.001, 0.03])
def test_a_small_test_set_stops_a_run_near_its_floor(precision):
    last, floor = stop(precision, test_size=100), 1.96 * 0.25 / 10
    assert last.floor == pytest.approx(floor, rel=0.05)
    assert 1.05 * floor < last.half_width < 1.16 * floor


def test_an_interval_that_seeds_do_not_narrow_ends_after_two_passes():
    stuck = Standing(0.2, Spread(0, 0, 0, 0), seeds=24, items=10, test_size=200)
    assert stuck.seeds_needed(0.05) == 40


def test_an_early_interval_that_is_wider_than_predicted_raises_no_floor():
    early = standing(4)._replace(half_width=0.4)
    assert early.floor == pytest.approx(1.96 * 0.25 / 100, rel=0.05)


def test_one_prompt_needs_no_item_twice():
    one = Standing(0.1, Spread(0, 0.5, 0, 0), seeds=3, items=32, test_size=500, has_one_prompt=True)
    assert [one.seeds_needed(precision) for precision in (0.1, 0.05, 0.01)] == [1, 12, 16]


@pytest.mark.parametrize("seed_cost", np.geomspace(3, 3000, 7))
def test_the_items_a_seed_are_near_the_optimum_and_suffice_for_the_methods(seed_cost):
    optimum = 0.35 / 0.09 * math.sqrt(seed_cost)
    assert optimum / 1.5 < items_a_seed(seed_cost) < 1.5 * optimum
    assert items_a_seed(seed_cost, fewest=56) == max(64, items_a_seed(seed_cost))


@pytest.mark.parametrize(("shots", "items"), [(0, 512), (0.07, 64), (0.3, 16)])
def test_a_pilot_changes_the_items_only_for_a_clear_saving(shots, items):
    pilot = standing(FEWEST_SEEDS, items=64, spread=SPREAD._replace(shots=shots))
    assert items_a_seed(150, pilot=[pilot]) == items
