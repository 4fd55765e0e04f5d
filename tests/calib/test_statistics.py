import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.metrics import accuracy_score, f1_score, recall_score

import calib
from calib.intervals import gain_interval, ratio_interval, score_interval


@given(st.integers(0, 10**6), st.integers(1, 40))
def test_metrics(seed, items):
    random = np.random.default_rng(seed)
    p, answers = random.dirichlet(np.ones(4), items), random.integers(0, 4, items)
    predicted, confidence = p.argmax(-1), p.max(-1)
    bins = [(confidence > n / 10) & (confidence <= (n + 1) / 10) for n in range(10)]
    expected = {
        "accuracy": accuracy_score(answers, predicted),
        "balanced_accuracy": recall_score(
            answers, predicted, labels=np.unique(answers), average="macro"
        ),
        "macro_f1": f1_score(answers, predicted, average="macro"),
        "ece": sum(abs((confidence - (predicted == answers))[b].sum()) for b in bins) / items,
        "right_probability": np.mean([row[y] for row, y in zip(p, answers, strict=True)]),
        "brier": np.mean([1 - 2 * row[y] + row @ row for row, y in zip(p, answers, strict=True)]),
        "ties": 0,
    }
    assert calib.evaluate(np.log(p) - 3, answers) == pytest.approx(expected)


def test_label_mass():
    assert calib.label_mass(np.log([[0.1, 0.2], [0.3, 0.4]])) == pytest.approx(0.5)


def test_a_tie_goes_to_the_first_class_and_is_counted():
    metrics = calib.evaluate([[0, 0], [0, 0], [0.3, 0.1 + 0.2], [0, 1]], [0, 1, 1, 1])
    assert (metrics["accuracy"], metrics["ties"]) == (0.5, 3)


def simulated(random, seeds, items, seed_noise, item_noise):
    """A method is right where gain + the seed's luck + the item's + chance is positive."""
    luck = random.normal(0, seed_noise, (seeds, 1)) + random.normal(0, item_noise, items)
    after = 0.3 + luck + random.normal(size=(seeds, items)) > 0
    truth = stats.norm.cdf(0.3 / np.sqrt(1 + seed_noise**2 + item_noise**2)) - 0.5
    return random.random((seeds, items)) < 0.5, after, truth


@pytest.mark.slow
@pytest.mark.parametrize("items", [5, 80])
@pytest.mark.parametrize(
    ("seeds", "seed_noise", "item_noise"),
    [(5, 0.3, 0.8), (5, 0.05, 1.5), (5, 0.6, 0.2), (1, 0, 0.8)],
)
def test_intervals_cover_the_true_gain_as_often_as_they_claim(seeds, seed_noise, item_noise, items):
    random, covered = np.random.default_rng(0), []
    for _ in range(400):
        before, after, truth = simulated(random, seeds, items, seed_noise, item_noise)
        _, low, high = calib.paired_interval(after.astype(float) - before)
        covered.append(low <= truth <= high)
    assert 0.92 <= np.mean(covered) <= (0.99 if items > 5 else 1)


@pytest.mark.parametrize(("right", "items"), [(0, 1), (1, 1), (0, 5), (5, 5), (3, 20), (200, 300)])
def test_the_interval_of_a_score_is_clopper_and_pearson_s(right, items):
    _, low, high = score_interval(np.array([np.arange(items) < right], float), weights=[1])
    exact = stats.binomtest(right, items).proportion_ci()
    assert (low, high) == pytest.approx(tuple(exact), abs=0.015)


@pytest.mark.parametrize(("seeds", "items"), [(1, 1), (5, 3), (1, 18), (5, 300)])
def test_unanimous_items_leave_room_for_one_that_differs(seeds, items):
    unseen = 1 - 0.025 ** (1 / items)
    wins, ties = (calib.paired_interval(np.full((seeds, items), value)) for value in (1, 0))
    assert (1 - wins.low, wins.high) == pytest.approx((2 * unseen, 1), rel=0.08)
    assert ties == pytest.approx((0, -unseen, unseen), rel=0.08)


@given(st.integers(0, 10**6), st.integers(1, 4), st.integers(1, 12), st.integers(1, 3))
def test_an_interval_holds_its_mean_and_stays_in_range(seed, seeds, items, parts):
    random = np.random.default_rng(seed)
    before, after = 1.0 * (random.random((2, parts, seeds, items)) < random.random((2, 1, 1, 1)))
    for mean, low, high in (calib.paired_interval(*after - before), gain_interval(before, after)):
        assert (
            low - 1e-9 <= mean <= high + 1e-9
            and max(-low, high) <= 1
            and high - low > 1 / (items * parts)
        )
    mean, low, high = score_interval(*after, weights=np.ones(parts))
    assert 0 <= low <= mean <= high <= 1


def test_two_seeds_cannot_gain_more_than_the_baseline_leaves():
    before = np.tile(np.arange(40) < 10, (2, 1)).astype(float)
    after = np.array([np.arange(40) < 14, np.arange(40) < 30], float)
    assert gain_interval([before], [after]) == pytest.approx((0.3, -0.25, 0.75))


def test_a_perfect_baseline_on_few_items_still_leaves_room():
    right = np.ones((1, 18))
    assert gain_interval([right], [right]) == pytest.approx((0, -0.185, 0.185), abs=0.015)


def test_the_cut_keeps_the_coverage_of_a_nearly_perfect_method():
    random, covered = np.random.default_rng(0), []
    for _ in range(100):
        before, after = 1.0 * (random.random((2, 1, 20)) < [[[0.5]], [[0.97]]])
        _, low, high = gain_interval([before], [after])
        covered.append(low <= 0.47 <= high)
    assert np.mean(covered) >= 0.92


def test_with_one_kind_of_noise_the_interval_is_the_textbook_one():
    random = np.random.default_rng(0)
    for values, table in [
        (by_item := random.integers(-1, 2, 300), np.tile(by_item, (5, 1))),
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
    interval = calib.paired_interval(small, large)
    assert interval.mean == 0.5
    assert interval == pytest.approx(calib.paired_interval(np.ones((2, 3)), large))


@pytest.mark.parametrize("documents", [2, 30])
def test_the_interval_of_bits_per_byte_covers_even_two_documents(documents):
    random, covered = np.random.default_rng(0), []
    for _ in range(500):
        sizes = random.integers(500, 2000, documents)
        _, low, high = ratio_interval(sizes * random.normal(1, 0.1, documents), sizes)
        covered.append(0 <= low <= 1 <= high)
    assert 0.92 <= np.mean(covered) <= 0.98


@pytest.mark.parametrize(
    ("differences", "level"), [([[np.nan]], 0.95), ([[np.inf]], 0.95), ([[1, 0]], 95), ([1], 0.95)]
)
def test_what_has_no_interval_is_refused(differences, level):
    with pytest.raises(ValueError, match="must"):
        calib.paired_interval(differences, level=level)
