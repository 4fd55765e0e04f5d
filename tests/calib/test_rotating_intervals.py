"""Small versions of `benchmarks/intervals.py`, and the division of the spread."""

import math

import numpy as np
import pytest
from scipy import stats

import calib
from benchmarks import intervals as benchmark
from calib.intervals import mean_interval, score_interval
from calib.spread import Scores, spread


@pytest.fixture(scope="module")
def populations():
    return {each.name: each for each in benchmark.simulated(np.random.default_rng(0), 200, 500)}


def rotated(values, items):
    """Keeps each seed's next `items` of a full table."""
    seeds, size = values.shape
    return np.where(
        (np.arange(size) - items * np.arange(seeds)[:, None]) % size < items, values, np.nan
    )


def test_seeds_with_items_of_their_own_get_the_t_interval_of_their_means():
    values = rotated(1.0 * (np.random.default_rng(0).random((30, 600)) < 0.5), 20)
    expected = stats.ttest_1samp(np.nanmean(values, 1), 0).confidence_interval()
    for found in (mean_interval(values), calib.paired_interval(values)):
        assert found.half_width == pytest.approx((expected.high - expected.low) / 2, rel=0.06)


@pytest.mark.parametrize("items", [400, 150])
def test_the_spread_recovers_each_source_and_predicts_the_width(items):
    random = np.random.default_rng(0)
    by_seed, by_item = (stats.zscore(random.normal(size=size)) for size in [(60, 1), 400])
    values = rotated(0.1 * by_seed + 0.2 * by_item + random.normal(0, 0.4, (60, 400)), items)
    found, width = spread([Scores(values)]), mean_interval(values).half_width
    assert found == pytest.approx((0.1, 0.2, 0.4, 0), abs=0.012)
    assert found.half_width(60, items, 400) == pytest.approx(width, rel=0.03)
    assert found.half_width(math.inf, items, 400) == pytest.approx(1.96 * 0.2 / 20, rel=0.06)


def test_the_interval_leans_towards_a_few_seeds_that_lie_far_out():
    accuracies = np.array([0.25] * 9 + [0.3, 0.45, 0.5])
    mean, low, high = score_interval(np.repeat(accuracies[:, None], 100, 1))
    assert high - mean > 1.5 * (mean - low) > 0


@pytest.mark.parametrize(("name", "test_size"), [("biased prompts", 2000), ("normal seeds", 100)])
def test_a_rotation_s_interval_is_as_wide_as_its_estimates_vary(populations, name, test_size):
    random, population = np.random.default_rng(0), populations[name]
    drawn = (population.draw(random, 16, test_size).scores(24) for _ in range(400))
    found = [benchmark.interval_of(scores, benchmark.Quantity(0)) for scores in drawn]
    assert benchmark.coverage(found, population.right[0].mean()) > 0.92
    assert benchmark.relative_width(found) < 1.15


@pytest.mark.slow
@pytest.mark.parametrize("design", [(8, 40), (32, 2000)])
def test_stopping_keeps_the_coverage(populations, design):
    random, population = np.random.default_rng(0), populations["skewed seeds"]
    quantity = benchmark.Quantity(1, is_gain=True)
    trials = (population.draw(random, *design) for _ in range(250))
    found = [benchmark.stopped(trial, quantity, [0.08])[0] for trial in trials]
    assert benchmark.coverage(found, population.truth(quantity)) > 0.92


@pytest.mark.slow
def test_equal_models_seldom_get_a_verdict(populations):
    random, tasks = np.random.default_rng(0), list(populations.values())
    assert sum(benchmark.has_false_verdict(random, tasks, 8, 32, 500) for _ in range(30)) <= 3
