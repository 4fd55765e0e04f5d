"""Curves over checkpoints and sizes, from hand-made cells."""

import numpy as np
import pytest
from hand_made import cell, lines, results
from matplotlib.figure import Figure

from experiments.reporting.sections import report_sections

RANDOM = np.random.default_rng(0)
ORDER = RANDOM.permutation(200)


def checkpoint(right, model="mine", **entry):
    """A model gets the `right` easiest items right, so a better one loses none."""
    marks = "".join(str(int(rank < right)) for rank in ORDER)
    return cell(marks, model=model, model_digest=f"{model}{right}", **entry)


def sections(*cells, compare=()):
    return {section.title: section for section in report_sections(results(*cells), compare)}


def column(table, name):
    return [line[name] for line in lines(table)]


def test_a_paired_change_shows_what_overlapping_intervals_hide():
    cells = [checkpoint(right, step=step) for step, right in [(20, 150), (0, 100), (10, 112)]]
    curves = sections(*cells)["Curves"]
    accuracy, smooth = curves.details
    assert column(accuracy, "accuracy") == ["50.0", "56.0", "75.0"]
    assert column(accuracy, "change") == ["", "+6.0", "+19.0"]
    assert column(smooth, "right probability") == ["50.0", "53.0", "62.5"]
    start, then, _ = lines(accuracy)
    assert float(then["95% low"]) < float(start["95% high"]) and float(then["change low"]) > 0

    curves.plots[0].draw(figure := Figure())
    (axes,) = figure.axes
    np.testing.assert_allclose(axes.lines[0].get_xydata(), [[0, 50], [10, 56], [20, 75]])
    bar = [[10, 50 + float(then[end])] for end in ("change low", "change high")]
    np.testing.assert_allclose(axes.collections[1].get_segments()[1], bar, atol=0.05)


def test_checkpoints_are_no_contest_unless_they_are_compared():
    cells = [checkpoint(100 + step, step=step) for step in (0, 10, 20)]
    shown = sections(*cells)
    assert "Paired differences" not in shown
    assert [table.title for table in shown["moods"].tables] == ["moods on mine@step20"]
    assert "mine@step10" not in str(results(*cells)) and "by step" in str(results(*cells))
    assert "Paired differences" in sections(*cells, compare=[("mine@step0", "mine@step10")])


def test_each_model_has_a_curve_of_steps_and_its_last_is_a_point_of_size():
    cells = [
        checkpoint(100 + size * step, f"{name}@step{step}", parameters=size * 10**6)
        for name, size in [("large", 5), ("small", 1)]
        for step in (2, 10)
    ]
    large, small, *_, by_size, _ = sections(*cells)["Curves"].details
    assert (column(large, "change"), column(small, "change")) == (["", "+20.0"], ["", "+4.0"])
    assert column(by_size, "model") == ["small@step10", "large@step10"]
    assert column(by_size, "accuracy") == ["55.0", "75.0"]


@pytest.mark.parametrize(
    "other",
    [{"step": 5, "shots": 3}, {"step": 5, "data_digest": "new"}, {"model": "b", "parameters": 101}],
)
def test_no_curve_joins_what_differs_in_more_than_the_model_or_hardly_in_size(other):
    cells = checkpoint(100, step=0, parameters=100), checkpoint(120, **other)
    assert "Curves" not in sections(*cells)
