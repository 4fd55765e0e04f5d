"""Temperatures and acceptance thresholds, against SciPy and simulation."""

import numpy as np
import pytest
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax, softmax
from scipy.stats import binomtest

from calib.confidence import acceptance_threshold, fewest_rows, fit_temperature


def drawn_at(temperature, rows, classes=4):
    random = np.random.default_rng(0)
    scores = 3 * random.normal(size=(rows, classes))
    return scores, (scores / temperature + random.gumbel(size=scores.shape)).argmax(1)


@pytest.mark.parametrize("temperature", [0.5, 1, 6])
def test_temperature_minimises_the_cross_entropy(temperature):
    scores, answers = drawn_at(temperature, 4000)

    def loss(candidate):
        return -log_softmax(scores / candidate, 1)[np.arange(4000), answers].mean()

    fitted = fit_temperature(scores, answers)
    assert fitted == pytest.approx(minimize_scalar(loss, bounds=(0.01, 100)).x, rel=0.01)
    assert fitted == pytest.approx(temperature, rel=0.1)


def test_temperature_follows_the_scale_of_scores_and_ignores_their_shift():
    scores, answers = drawn_at(2, 50)
    moved = 1000 * scores - np.arange(50)[:, None]
    assert fit_temperature(moved, answers) == pytest.approx(1000 * fit_temperature(scores, answers))


@pytest.mark.parametrize("rows", [1, 5, 200])
def test_rows_that_are_all_right_give_the_rule_of_succession(rows):
    scores = np.tile([0.0, -0.1, -700], (rows, 1))
    confidence = softmax(scores[0] / fit_temperature(scores, [0] * rows))[0]
    assert confidence == pytest.approx((rows + 1) / (rows + 2), rel=1e-4)


def test_useless_scores_lose_their_confidence():
    scores, _ = drawn_at(1, 100)
    flattened = softmax(scores / fit_temperature(scores, scores.argmin(1)), 1)
    assert flattened == pytest.approx(0.25, abs=0.01)
    assert fit_temperature(np.zeros((5, 3)), [0, 1, 2, 0, 1]) == 1


@pytest.mark.parametrize("max_error", [0.01, 0.05, 0.1, 0.3])
@pytest.mark.parametrize("assurance", [0.8, 0.9, 0.99])
def test_fewest_rows_are_necessary_and_sufficient(max_error, assurance):
    fewest = fewest_rows(max_error, assurance=assurance)
    for rows in (fewest - 1, fewest, fewest + 1, 2 * fewest):
        found = acceptance_threshold(range(rows), [True] * rows, max_error, assurance=assurance)
        is_enough = binomtest(0, rows, max_error, "less").pvalue <= 1 - assurance
        assert is_enough == (rows >= fewest)
        assert found == (0 if is_enough else None)


LEVELS = (np.arange(2000) + 0.5) / 2000
ERROR_CURVES = {
    "just too high everywhere": np.full(2000, 0.101),
    "gentle slope": 0.14 - 0.07 * LEVELS,
    "calibrated": 0.6 * (1 - LEVELS) ** 2,
    "step": np.where(LEVELS > 0.7, 0.08, 0.13),
}


@pytest.mark.parametrize("curve", ERROR_CURVES)
@pytest.mark.parametrize(("rows", "distinct"), [(200, 2000), (600, 5)])
def test_thresholds_keep_their_promise(curve, rows, distinct):
    random, chances = np.random.default_rng(0), ERROR_CURVES[curve]
    confidences, trials, broken = np.floor(LEVELS * distinct), 200, 0
    for drawn in random.integers(2000, size=(trials, rows)):
        found = acceptance_threshold(confidences[drawn], random.random(rows) > chances[drawn], 0.1)
        broken += found is not None and chances[confidences >= found].mean() > 0.1
    assert binomtest(broken, trials, 0.1, "greater").pvalue > 0.05


def test_thresholds_accept_most_of_what_could_be_accepted():
    random, chances = np.random.default_rng(0), ERROR_CURVES["calibrated"]
    draws = random.integers(2000, size=(30, 1000))
    found = [acceptance_threshold(LEVELS[d], random.random(1000) > chances[d], 0.1) for d in draws]
    assert 1 - np.mean(found) > 0.62  # 0.71 is possible if the curve is known


def test_confident_mistakes_do_not_end_the_search():
    assert acceptance_threshold(-np.arange(200), np.arange(200) >= 3, 0.1) == -199


def test_a_tie_is_accepted_whole_or_not_at_all_in_any_order():
    confidence, correct = np.repeat([0.9, 0.6], 100), np.arange(200) < 160
    for order in (np.arange(200), np.random.default_rng(0).permutation(200)):
        assert acceptance_threshold(confidence[order], correct[order], 0.1) == 0.9


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([0.5], [True], 0), "max_error must lie between 0 and 1"),
        (([0.5], [True], float("nan")), "max_error must lie between 0 and 1"),
        (([np.nan], [True], 0.1), "finite number"),
        (([0.5], [True, False], 0.1), "1 booleans"),
        (([0.5], [2], 0.1), "1 booleans"),
    ],
)
def test_bad_arguments_are_explained(arguments, message):
    with pytest.raises(ValueError, match=message):
        acceptance_threshold(*arguments)
