import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.metrics import accuracy_score, f1_score

import calib


@given(st.integers(0, 10**6), st.integers(1, 40))
def test_metrics(seed, items):
    random = np.random.default_rng(seed)
    p, answers = random.dirichlet(np.ones(4), items), random.integers(0, 4, items)
    predicted, confidence = p.argmax(-1), p.max(-1)
    bins = [(confidence > n / 10) & (confidence <= (n + 1) / 10) for n in range(10)]
    expected = {
        "accuracy": accuracy_score(answers, predicted),
        "macro_f1": f1_score(answers, predicted, average="macro"),
        "ece": sum(abs((confidence - (predicted == answers))[b].sum()) for b in bins) / items,
        "brier": np.mean([1 - 2 * row[y] + row @ row for row, y in zip(p, answers, strict=True)]),
        "ties": 0,
    }
    assert calib.evaluate(np.log(p) - 3, answers) == pytest.approx(expected)


def test_label_mass():
    assert calib.label_mass(np.log([[0.1, 0.2], [0.3, 0.4]])) == pytest.approx(0.5)


def test_a_tie_goes_to_the_first_class_and_is_counted():
    metrics = calib.evaluate([[0, 0], [0, 0], [0.3, 0.1 + 0.2], [0, 1]], [0, 1, 1, 1])
    assert (metrics["accuracy"], metrics["ties"]) == (0.5, 3)


@pytest.mark.parametrize(
    ("seeds", "seed_noise", "item_noise"),
    [(5, 0.3, 0.8), (5, 0.05, 1.5), (5, 0.6, 0.2), (5, 0, 0), (1, 0, 0.8)],
)
def test_intervals_cover_the_true_gain_as_often_as_they_claim(seeds, seed_noise, item_noise):
    """A method is right where gain + the seed's luck + the item's + chance is positive."""
    random = np.random.default_rng(0)
    spread = np.sqrt(1 + seed_noise**2 + item_noise**2)
    truth = stats.norm.cdf(0.3 / spread) - 0.5
    covered = []
    for trial in range(400):
        luck = random.normal(0, seed_noise, (seeds, 1)) + random.normal(0, item_noise, 80)
        after = 0.3 + luck + random.normal(size=(seeds, 80)) > 0
        before = random.random((seeds, 80)) < 0.5
        _, low, high = calib.paired_interval(after.astype(float) - before, seed=trial)
        covered.append(low <= truth <= high)
    assert 0.92 <= np.mean(covered) <= 0.98


def test_with_one_kind_of_noise_the_interval_is_the_textbook_one():
    random = np.random.default_rng(0)
    for values, table in [
        (by_item := random.normal(size=300), np.tile(by_item, (5, 1))),
        (by_seed := random.normal(size=5), np.tile(by_seed[:, None], (1, 300))),
    ]:
        _, low, high = calib.paired_interval(table)
        expected = stats.ttest_1samp(values, 0).confidence_interval()
        assert high - low == pytest.approx(expected.high - expected.low, rel=0.1)


@pytest.mark.parametrize("cancelling", [False, True])
def test_seeds_that_agree_by_chance_do_not_close_the_interval(cancelling):
    first = np.pad([1] * 20 + [-1] * 20, (0, 260))
    second = -first if cancelling else np.roll(first, 40)
    _, low, high = calib.paired_interval([first, second])
    assert (high - low) / 2 == pytest.approx(1.96 * first.std() / np.sqrt(600), rel=0.5)


def test_parts_weigh_the_same_and_missing_items_are_skipped():
    small, large = [[1, 1, np.nan], [np.nan, 1, 1]], np.zeros((2, 50))
    assert calib.paired_interval(small, large) == (0.5, 0.5, 0.5)
