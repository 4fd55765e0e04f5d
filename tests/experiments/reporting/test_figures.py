"""What the figures draw."""

import matplotlib
import numpy as np
from hand_made import cell, results
from matplotlib.figure import Figure

from experiments.evaluate.methods.builtin import BUILT_IN
from experiments.evaluate.methods.method import SINGLE_PROBE
from experiments.reporting import figures, plots, writing


def drawn(plot):
    plot.draw(figure := Figure(layout="constrained"))
    return figure


def test_curves_show_each_method_in_its_colour_with_the_baselines():
    probe = {SINGLE_PROBE + '"the"': "1111"}
    scores = results(
        cell({"none": "1000", "mine": "1100"} | probe, shots=0),
        cell({"none": "1100", "mine": "1111"}),
        cell({"none": "1100", "mine": "1100"}, seed=1),
    ).scores
    (axes,) = drawn(figures.shots_plot(scores)).axes
    curves = {line.get_label(): line for line in axes.lines}
    assert list(curves) == ["none", "mine", "chance", "majority class"]
    assert curves["mine"].get_xydata().tolist() == [[0, 50], [2, 75]]
    _, reliability = figures.class_plots(scores[scores.shots == 2])
    assert drawn(reliability).axes[-1].lines[-1].get_color() == curves["mine"].get_color()


def test_models_share_a_panel_whose_bands_are_the_intervals():
    marks = {"small": "1000" * 9, "large": "1110" * 9}
    run = results(*(cell(m, model=model, shots=n) for model, m in marks.items() for n in (0, 2)))
    (axes,) = drawn(figures.shots_plot(run.scores)).axes
    assert [line.get_label() for line in axes.lines[:2]] == ["small", "large"]
    for band, (_, row) in zip(axes.collections, run.estimates()[::2].iterrows(), strict=False):
        heights = band.get_paths()[0].vertices[:, 1] / 100
        np.testing.assert_allclose([heights.min(), heights.max()], [row.low, row.high])


def test_confusions_are_summed_over_seeds_and_titles_stay_inside():
    cells = [
        cell({"none": "1010", "oracle": marks}, seed=s) for s, marks in enumerate(["1110"] * 2)
    ]
    with matplotlib.rc_context(writing._STYLE):
        figure = drawn(figures.class_plots(results(*cells).scores)[0])
        figure.draw_without_rendering()
    none, oracle = (axes.images[0].get_array() for axes in figure.axes)
    np.testing.assert_array_equal([none, oracle], [[[1, 0], [1, 0]], [[1, 0], [0.5, 0.5]]])
    assert [text.get_text() for text in figure.axes[1].texts] == ["4", "2", "2"]
    assert all(axes.title.get_window_extent().x1 <= figure.bbox.x1 for axes in figure.axes)


def test_the_change_in_spread_counts_the_conditions_that_have_the_method():
    cells = [
        cell({"none": none, "batch": "11" if shots > 2 else none}, shots=shots, seed=seed)
        for shots in range(7)
        for seed, none in enumerate(["00", "11"])
    ]
    (plot,) = figures.spread_plots(results(*cells).scores)
    assert drawn(plot).axes[0].get_title() == "batch\nlower in 4 of 6"


def test_the_methods_of_a_figure_differ_in_colour():
    methods = [*BUILT_IN, *(f"mine-{number}" for number in range(20))]
    assert len(set(plots.colours(methods).values())) == len(methods)
