import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import calib

pytestmark = pytest.mark.slow

seeds = st.integers(0, 10**6)


def case(seed, classes, items=25):
    """Rounded scores, so that margins coincide as they do in low precision."""
    random = np.random.default_rng(seed)
    answers = random.integers(0, classes, items)
    signal = random.uniform(-0.5, 1.5) * np.eye(classes)[answers]
    scores = signal + random.normal(0, 1, (items, classes)) + random.normal(0, 2, classes)
    return scores.round(1), answers


def right(scores, answers):
    return (calib.predict(scores) == answers).sum()


@given(seeds)
def test_two_classes_equal_brute_force(seed):
    scores, answers = case(seed, 2)
    margins = scores[:, 1] - scores[:, 0]
    thresholds = [*(margins - 0.05), margins.max() + 1]
    best = max(((margins > threshold) == answers).sum() for threshold in thresholds)
    assert right(calib.oracle(scores, answers), answers) == best


@given(seeds)
def test_the_oracle_is_diagonal_and_never_below_its_starts(seed):
    scores, answers = case(seed, 3)
    start = calib.contextual(scores, np.random.default_rng(seed).normal(0, 2, (3, 3)))
    fitted = calib.oracle(scores, answers, starts=[start])
    assert all(
        right(fitted, answers) >= right(s, answers) for s in (scores, calib.batch(scores), start)
    )
    weights = (fitted - scores) - (fitted - scores)[:, :1]
    np.testing.assert_allclose(weights, np.tile(weights[0], (len(scores), 1)), atol=1e-8)


@pytest.mark.parametrize("seed", range(5))
def test_richer_forms_are_never_below_the_diagonal(seed):
    scores, answers = case(seed, 3)
    counts = [
        right(calib.oracle(scores, answers, form=form), answers)
        for form in ("diagonal", "bias", "full")
    ]
    assert counts == sorted(counts)


def test_only_a_full_matrix_undoes_rotated_labels():
    answers = np.arange(60) % 3
    scores = 3 * np.eye(3)[(answers + 1) % 3] + np.random.default_rng(0).normal(0, 0.2, (60, 3))
    assert right(calib.oracle(scores, answers), answers) < 45
    assert right(calib.oracle(scores, answers, form="full"), answers) == 60


@pytest.mark.parametrize("fit", [calib.oracle, calib.oracle_heldout])
def test_cells_fitted_together_equal_cells_fitted_alone(fit):
    scores, answers = zip(*(case(seed, 3) for seed in range(5)), strict=True)
    alone = [calib.predict(fit(*cell)) for cell in zip(scores, answers, strict=True)]
    np.testing.assert_array_equal(calib.predict(fit(scores, answers)), alone)


@pytest.mark.parametrize("form", ["diagonal", "bias", "full"])
def test_the_heldout_oracle_never_sees_the_label_it_predicts(form):
    scores, answers = case(0, 3, items=15)
    before = calib.oracle_heldout(scores, answers, form=form)
    others_moved = False
    for item in range(len(answers)):
        changed = answers.copy()
        changed[item] = (changed[item] + 1) % 3
        after = calib.oracle_heldout(scores, changed, form=form)
        np.testing.assert_array_equal(after[item], before[item])
        others_moved |= not np.allclose(after, before)
    assert others_moved


def test_constant_scores_give_the_majority_class():
    assert list(calib.predict(calib.oracle(np.zeros((5, 3)), [2, 2, 2, 0, 1]))) == [2] * 5
