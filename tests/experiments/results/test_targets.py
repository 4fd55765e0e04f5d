"""The intervals that `--precision` narrows."""

import numpy as np
import pytest
from hand_made import cell, results

from experiments import studies
from experiments.results.targets import of_run, standing_of


def scores_of(models):
    right = np.random.default_rng(0).random((models, 3, 4, 50)) < 0.6
    cells = [
        cell("".join(map(str, 1 * right[m, f, s])), model="ab"[m], format=f"f{f}", seed=s)
        for m, f, s in np.ndindex(*right.shape[:3])
    ]
    return results(*cells)


def test_a_comparison_waits_for_the_luck_of_formats_unless_that_alone_is_too_much():
    found = scores_of(models=2)
    (target,) = (each for each in of_run(found.scores, [("a", "b")]) if each.name == "b minus a")
    shown = (found.compare("a", "b").eval("high - low") / 2).item()
    assert standing_of(target, 4, precision=2 * shown).half_width == pytest.approx(shown)
    assert standing_of(target, 4, precision=0.01).half_width == target.interval.half_width < shown


def test_a_mean_over_formats_counts_where_a_table_shows_it():
    def means(targets):
        return [len(each.rows) for each in targets if each.name == "mean over formats"]

    one, two = scores_of(models=1).scores, scores_of(models=2).scores
    assert (means(of_run(one, ())), means(of_run(two, ()))) == ([], [3, 3])
    assert means(studies.find("format").targets(one, ())) == [3]
