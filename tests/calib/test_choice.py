import numpy as np
import pytest
from scipy.stats import chisquare

from calib.choice import choose, is_skewed


def test_skew_must_be_both_large_and_beyond_chance():
    random = np.random.default_rng(0)
    for _ in range(300):
        shares = random.dirichlet([2] * random.integers(2, 6))
        counts = random.multinomial(random.integers(4, 200), shares)
        moved = np.maximum(counts / counts.sum() - 1 / len(counts), 0).sum()
        if not np.isclose(moved, 0.1):
            assert is_skewed(counts) == (moved > 0.1 and chisquare(counts).pvalue < 0.01)
    assert not is_skewed([0, 0]) and not is_skewed([])


@pytest.mark.parametrize(("accuracy", "least", "most"), [(0.6, 0, 0.08), (0.9, 0.95, 1)])
def test_only_a_better_method_displaces_the_first(accuracy, least, most):
    draws = np.random.default_rng(0).random((500, 2, 60)) < [[0.6], [accuracy]]
    chosen = [choose({"first": first, "other": other}) for first, other in draws]
    assert least <= chosen.count("other") / len(chosen) <= most


def test_balanced_accuracy_prefers_the_method_that_finds_the_rare_class():
    classes = np.array([0] * 90 + [1] * 10)
    correct = {"constant": classes == 0, "finds": np.arange(100) >= 20}
    assert choose(correct) == "constant" and choose(correct, classes) == "finds"
