"""`tare study attention`: accuracy, bias and attention weights under several masks (layouts)."""

import dataclasses
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from experiments.backends import supported_layouts
from experiments.reporting.figures import plotted_methods
from experiments.reporting.notes import method_notes, same_weights_notes
from experiments.reporting.plots import Axes, Plot, side_by_side
from experiments.reporting.section import Section
from experiments.reporting.table import Table
from experiments.results.grouping import Frame, Row, first, rows
from experiments.results.pairing import interval
from experiments.results.subsets import (
    conditions,
    scored,
)
from experiments.spec.cell import Cell
from experiments.spec.options import Spec
from experiments.studies import changes, order, patterns
from experiments.studies.common import (
    NAME_COLUMNS,
    UNTRAINED,
    check_insides,
    name_values,
    short_name,
    subject,
)
from experiments.studies.study import Facts, Pairs, Study, StudyPlan

_PATTERN_DIVISOR = 8
"""There are many patterns of labels, so each is run on an eighth of the items."""
_INSPECTED_ITEMS = 4
"""Each takes a whole forward pass, and the shares vary more with the shots than with the item."""
_UNTRAINED_NOTE = (
    f"In a row marked '{UNTRAINED}', the model runs with an attention mask that it was not "
    "trained with, so a low score does not mean that the mask is bad. Fine-tune the model for it "
    "with tare adapt."
)
_PART_COLOURS = ("#999999", "#56b4e9", "#d55e00", "#009e73", "#f0e442")


def plan(spec: Spec, cells: list[Cell]) -> StudyPlan:
    check_insides("attention", spec)
    if len(spec.model) == 1 and all(cell.attention is None for cell in cells):
        layouts = supported_layouts(spec.model[0])
        cells = [dataclasses.replace(c, attention=layout) for layout in layouts for c in cells]
    return StudyPlan(cells, partial(_cells_for, spec.orders))


def _cells_for(orders: int | None, cells: Sequence[Cell]) -> list[Cell]:
    inspected = [dataclasses.replace(cell, inspected_items=_INSPECTED_ITEMS) for cell in cells]
    reordered = [] if orders is None else order.in_orders(cells, orders)
    return [*inspected, *reordered, *patterns.cells(list(map(_with_fewer_items, cells)))]


def _with_fewer_items(cell: Cell) -> Cell:
    return dataclasses.replace(cell, limit=max(len(cell.test_indices) // _PATTERN_DIVISOR, 2))


def _short_name(row: Row, among: Frame) -> str:
    return short_name(row, among) + ("" if row.trained_for_attention else f" ({UNTRAINED})")


def _accuracy_table(compared: Frame) -> Table:
    notes = [
        changes.note(_short_name(first(compared), compared)),
        *same_weights_notes(compared),
        *([] if compared.trained_for_attention.all() else [_UNTRAINED_NOTE]),
        *method_notes(compared),
    ]
    lines = [[*name_values(row), *values] for row, values in changes.lines(compared)]
    return Table(f"Attention: {subject(compared)}", [*NAME_COLUMNS, *changes.COLUMNS], lines, notes)


def _accuracy_plot(compared: Frame) -> Plot:
    name, layouts = subject(compared), conditions(compared)
    places = {row.condition: place for place, row in enumerate(layouts)}

    def draw(axes: Axes) -> None:
        for method, colour, offset in side_by_side(plotted_methods(compared), 0.6):
            same = scored(compared[compared.method == method])
            heights = same.condition.map(places) + offset
            lows, highs = 100 * np.array([interval(row)[1:] for row in rows(same)]).T
            axes.hlines(heights, lows, highs, color=colour, linewidth=1)
            axes.plot(100 * same.accuracy, heights, "o", color=colour, label=method)
        axes.set_yticks(range(len(layouts)), [_short_name(row, compared) for row in layouts])
        axes.set(title=name, xlabel="Accuracy (%)", ylim=(len(layouts) - 0.5, -0.5))

    caption = "Dots are means over seeds; lines are 95% intervals."
    return Plot(f"Attention: {name}", caption, [draw], (7.5, 0.45 * len(layouts) + 0.8))


def _last_token_plots(compared: Frame) -> list[Plot]:
    """Returns a figure by part of the prompt, and one by shot if there are several shots."""
    panels = [
        (_short_name(row, compared), shares)
        for row in conditions(compared)
        if (shares := [s for cell in row.cells if (s := cell.info.get("last_token_attention"))])
    ]
    if not panels:
        return []
    name, prompts = subject(compared), sum(shares["items"] for shares in panels[0][1])
    by_part = Plot(
        f"What the last token attends to: {name}",
        "The last token of a prompt predicts the answer. These are its attention weights, summed "
        f"over each part of the prompt, and averaged over the heads and {prompts} prompts.",
        [partial(_draw_parts, *panel) for panel in panels],
        (3.4, 2.7),
    )
    by_place = Plot(
        f"Attention by a shot's place: {name}",
        "The last token's attention to each shot, without the prompt's first token, averaged over "
        "layers and heads. Bars that rise towards the last shot show a preference for recent "
        "shots. Lines run from the lowest seed to the highest.",
        [partial(_draw_places, *panel) for panel in panels],
        (3.4, 2.7),
    )
    return [by_part, by_place] if first(compared).shots > 1 else [by_part]


def _draw_parts(name: str, shares: Sequence[Any], axes: Axes) -> None:
    parts = list(shares[0]["by_part"])
    means = 100 * np.mean([list(cell["by_part"].values()) for cell in shares], axis=0)
    layers, bottoms = np.arange(means.shape[1]), means.cumsum(0) - means
    for part, colour, mean, bottom in zip(parts, _PART_COLOURS, means, bottoms, strict=True):
        axes.bar(layers, mean, 1, bottom, color=colour, label=part)
    axes.set(title=name, xlabel="Layer", ylabel="Attention (%)")
    axes.set(xlim=(-0.5, len(layers) - 0.5), ylim=(0, 100))
    axes.locator_params(axis="x", integer=True)


def _draw_places(name: str, shares: Sequence[Any], axes: Axes) -> None:
    bars = [("by_shot", -0.2, "the whole shot"), ("by_label", 0.2, "its label")]
    for (key, offset, label), colour in zip(bars, _PART_COLOURS[1:3], strict=True):
        by_seed = 100 * np.mean([cell[key] for cell in shares], axis=1)
        places = np.arange(by_seed.shape[1]) + 1 + offset
        axes.bar(places, by_seed.mean(0), 0.4, color=colour, label=label)
        axes.vlines(places, by_seed.min(0), by_seed.max(0), color="black", linewidth=0.8)
    axes.set(title=name, xlabel="Shot, first to last", ylabel="Attention (%)")
    axes.locator_params(axis="x", integer=True)


def section(scores: Frame, facts: Facts, compare: Pairs) -> Section:
    result = Section("Attention layouts")
    for compared in changes.comparable(scores):
        result.tables.append(_accuracy_table(compared))
        result.plots += [_accuracy_plot(compared), *_last_token_plots(compared)]
    result.tables += [*order.tables(scores, compare), *patterns.tables(scores, compare)]
    return result


STUDY = Study(
    defaults={"task": ("sst2", "trec"), "shots": 4, "seeds": range(3), "limit": 100},
    options=("orders",),
    plan=plan,
    section=section,
    targets=lambda scores, compare: changes.targets(scores),
)
