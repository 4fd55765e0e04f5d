"""The figures of `tare study attention`: accuracy, and what the last token attends to."""

from collections.abc import Sequence
from functools import partial
from typing import Literal

import numpy as np

from experiments.reporting import plots
from experiments.reporting.plots import Axes, Plot
from experiments.results.entry import AttentionShares
from experiments.results.series import Series
from experiments.studies.attention.tables import short_name, subject

_PART_COLOURS = ("#999999", "#56b4e9", "#d55e00", "#009e73", "#f0e442")


def accuracy_plot(compared: Sequence[Series]) -> Plot:
    name, count = subject(compared[0]), len(compared)

    def draw(axes: Axes) -> None:
        for method, colour, offset in plots.side_by_side(plots.plotted_methods(compared), 0.6):
            by_y = {i + offset: s.values(method) for i, s in enumerate(compared) if s.seeds(method)}
            lows, means, highs = ([100 * f(v) for v in by_y.values()] for f in (min, np.mean, max))
            axes.hlines(list(by_y), lows, highs, color=colour, linewidth=1)
            axes.plot(means, list(by_y), "o", color=colour, label=method)
        axes.set_yticks(range(count), [short_name(one, compared) for one in compared])
        axes.set(title=name, xlabel="Accuracy (%)", ylim=(count - 0.5, -0.5))

    caption = "Dots are means over seeds; lines run from the worst seed to the best."
    return Plot(f"Attention: {name}", caption, [draw], (7.5, 0.45 * count + 0.8))


def last_token_plots(compared: Sequence[Series]) -> list[Plot]:
    """Returns a figure by part of the prompt, and one by shot if there are several shots."""
    inspected = [one for one in compared if _shares(one)]
    if not inspected:
        return []
    name, prompts = subject(inspected[0]), sum(cell["items"] for cell in _shares(inspected[0]))
    by_part = Plot(
        f"What the last token attends to: {name}",
        "The last token of a prompt predicts the answer. These are its attention weights, summed "
        f"over each part of the prompt, and averaged over the heads and {prompts} prompts.",
        [partial(_draw_parts, one, short_name(one, compared)) for one in inspected],
        (3.4, 2.7),
    )
    by_place = Plot(
        f"Attention by a shot's place: {name}",
        "The last token's attention to each shot, without the prompt's first token, averaged over "
        "layers and heads. Bars that rise towards the last shot show a preference for recent "
        "shots. Lines run from the lowest seed to the highest.",
        [partial(_draw_places, one, short_name(one, compared)) for one in inspected],
        (3.4, 2.7),
    )
    return [by_part, by_place] if inspected[0].info["shots"] > 1 else [by_part]


def _shares(series: Series) -> list[AttentionShares]:
    return list(filter(None, (cell.info.get("last_token_attention") for cell in series.cells)))


def _draw_parts(series: Series, name: str, axes: Axes) -> None:
    parts = list(_shares(series)[0]["by_part"])
    means = 100 * np.mean([list(cell["by_part"].values()) for cell in _shares(series)], axis=0)
    layers, bottoms = np.arange(means.shape[1]), means.cumsum(0) - means
    for part, colour, mean, bottom in zip(parts, _PART_COLOURS, means, bottoms, strict=True):
        axes.bar(layers, mean, 1, bottom, color=colour, label=part)
    axes.set(title=name, xlabel="Layer", ylabel="Attention (%)")
    axes.set(xlim=(-0.5, len(layers) - 0.5), ylim=(0, 100))
    axes.locator_params(axis="x", integer=True)


def _draw_places(series: Series, name: str, axes: Axes) -> None:
    def draw(key: Literal["by_shot", "by_label"], offset: float, colour: str, label: str) -> None:
        by_seed = 100 * np.mean([cell[key] for cell in _shares(series)], axis=1)
        places = np.arange(by_seed.shape[1]) + 1 + offset
        axes.bar(places, by_seed.mean(0), 0.4, color=colour, label=label)
        axes.vlines(places, by_seed.min(0), by_seed.max(0), color="black", linewidth=0.8)

    draw("by_shot", -0.2, _PART_COLOURS[1], "the whole shot")
    draw("by_label", 0.2, _PART_COLOURS[2], "its label")
    axes.set(title=name, xlabel="Shot, first to last", ylabel="Attention (%)")
    axes.locator_params(axis="x", integer=True)
