"""What a run's summary says limits its intervals."""

import numpy as np
import pytest
from hand_made import cell, results


def summary(accuracies, items, **entry):
    draws = np.random.default_rng(0).random((len(accuracies), items))
    marks = ["".join(map(str, 1 * (row < p))) for row, p in zip(draws, accuracies, strict=True)]
    cells = (cell(right, seed=n, **{"test_rows": 5000} | entry) for n, right in enumerate(marks))
    return str(results(*cells))


@pytest.mark.parametrize(
    ("accuracies", "items", "entry", "phrase"),
    [
        ([0.3, 0.5, 0.8], 300, {}, "the few sets of shots limit it. --precision 5 would take"),
        ([0.5] * 5, 20, {}, "the few items limit it"),
        ([0.5], 300, {}, "with one seed it leaves out the luck of the shots"),
        ([0.5], 50, {"shots": 0, "test_rows": 50}, "the best that the test set allows"),
        # 1.96² p (1 - p) / 0.05² is 384 items, or 12 seeds of 32.
        ([0.5], 100, {"shots": 0}, "would take up to about 13 seeds, and 4.2 times"),
    ],
)
def test_the_summary_names_the_limit_and_the_cost(accuracies, items, entry, phrase):
    assert phrase in summary(accuracies, items, **entry)


def test_a_run_that_stopped_by_itself_needs_no_advice():
    assert "--precision" not in summary([0.5] * 3, 20, stopped="precision")
