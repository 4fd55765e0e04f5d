"""The intervals of a share of the gap and of a correlation, against theory and by simulation."""

import numpy as np
import pytest
from scipy.stats import t

from calib.agreement import correlation_interval, share_interval
from calib.spread import Scores


def share(gain, gap):
    return share_interval([Scores(0 * gain)], [Scores(gain)], [Scores(gap)], [1])


def test_a_share_has_fiellers_closed_form_on_independent_items():
    gain, gap = np.random.default_rng(0).normal([[0.3], [1]], 1, (2, 40))
    (a, b), (_, c) = np.cov(gain, gap) * t.ppf(0.975, 39) ** 2 / 40
    x, y = gain.mean(), gap.mean()
    ends = sorted(np.roots([y * y - c, -2 * (x * y - b), x * x - a]))
    assert share(gain[None], gap[None]) == pytest.approx([x / y, *ends])


def test_a_share_needs_a_clear_gap_and_may_be_certain():
    gap = np.array([[1.0, 0, 1, 1, 0, 1, 1, 1]])
    assert share(gap, gap - 0.7) is None
    assert share(gap, gap) == pytest.approx([1, 1, 1])
    assert share(0 * gap, gap) == pytest.approx([0, 0, 0])


def test_a_correlations_interval_covers_it_with_five_seeds():
    random = np.random.default_rng(0)

    def draw(seeds):
        x, noise = random.normal(size=(2, seeds, 4))
        return np.arange(4) + x, np.arange(4) + x / 2 + noise

    truth = np.corrcoef(*(values.ravel() for values in draw(50_000)))[0, 1]
    found = [correlation_interval(*draw(5)) for _ in range(300)]
    assert 0.92 <= np.mean([low <= truth <= high for _, low, high in found]) < 0.99
    assert correlation_interval(*draw(3)) is None
    assert correlation_interval(np.arange(5.0), np.ones(5)) is None
