"""What a run's summary says limits its intervals."""

import re

import numpy as np
import pytest
from hand_made import cell, results


def summary(accuracies, items, **entry):
    draws = np.random.default_rng(0).random((len(accuracies), items))
    marks = ["".join(map(str, 1 * (row < p))) for row, p in zip(draws, accuracies, strict=True)]
    entry = {"test_rows": 5000} | entry
    entry["partial_because"] = ["only some items"] * (items < entry["test_rows"])
    cells = (cell(right, seed=n, **entry) for n, right in enumerate(marks))
    return str(results(*cells))


@pytest.mark.parametrize(
    ("accuracies", "items", "entry", "phrase"),
    [
        ([0.3, 0.5, 0.8], 300, {}, "the choice of shots limits it. --precision 5 would take"),
        ([0.5] * 5, 20, {}, "the choice of items limits it"),
        ([0.5], 300, {}, "with one seed it leaves out the luck of the shots"),
        ([0.5], 40, {"shots": 0, "test_rows": 50}, "the best that the test set allows"),
        ([0.5], 50, {"shots": 0, "test_rows": 50}, "so --precision would not narrow it"),
    ],
)
def test_the_summary_names_the_limit_and_the_cost(accuracies, items, entry, phrase):
    assert phrase in summary(accuracies, items, **entry)


@pytest.mark.parametrize("accuracy", [0.5, 0.85])
def test_without_shots_the_cost_is_about_the_binomials(accuracy):
    seeds = int(re.search(r"about (\d+) seed", summary([accuracy], 100, shots=0))[1])
    assert 1 <= 32 * seeds / (1.96**2 * accuracy * (1 - accuracy) / 0.05**2) < 2


def test_a_run_that_stopped_by_itself_needs_no_advice():
    assert "--precision" not in summary([0.5] * 3, 20, stopped="precision")
