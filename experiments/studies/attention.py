"""`tare study attention`: accuracy and bias under several attention masks (layouts)."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from experiments.backends import supported_layouts
from experiments.cells.cell import Cell
from experiments.cells.grid import Grid
from experiments.reporting import accuracy, plots
from experiments.reporting.plots import Axes, Plot
from experiments.reporting.section import Section
from experiments.results.series import (
    Series,
    alike_but_for,
    difference,
    headline_series,
    methods_in_all,
    methods_in_any,
    without_variants,
)
from experiments.studies.bias import patterns
from experiments.studies.study import Facts, Study, StudyPlan, StudyRequest
from experiments.table import Number, Table, Value, percent, points

_VARYING = ("model", "model_digest", "tokenizer_digest", "attention")
_PATTERN_DIVISOR = 8
"""There are many patterns of labels, so each is run on an eighth of the items."""
_UNTRAINED = "never trained for"
_UNTRAINED_NOTE = (
    f"In a row marked '{_UNTRAINED}', the model runs with an attention mask that it was not "
    "trained with, so a low score does not mean that the mask is bad. Fine-tune the model for it "
    "with tare adapt."
)


def plan(request: StudyRequest) -> StudyPlan:
    cells = request.cells
    if len(request.models) == 1 and all(cell.attention is None for cell in cells):
        layouts = supported_layouts(request.models[0])
        cells = [dataclasses.replace(c, attention=layout) for layout in layouts for c in cells]
    return StudyPlan([*cells, *patterns.cells([_with_fewer_items(cell) for cell in cells])])


def _with_fewer_items(cell: Cell) -> Cell:
    return dataclasses.replace(cell, limit=max(len(cell.test_indices) // _PATTERN_DIVISOR, 2))


def _name_values(series: Series) -> list[Value]:
    info = series.info
    return [info["model"], info["attention"], "" if info["trained_for_attention"] else _UNTRAINED]


def _short_name(series: Series) -> str:
    """Names the model and layout, without the model's parent folders."""
    info = series.info
    name = f"{info['model'].rstrip('/').rpartition('/')[2]}, {info['attention']}"
    return name if info["trained_for_attention"] else f"{name} ({_UNTRAINED})"


def _subject(series: Series) -> str:
    info = series.info
    format = "" if info["format"] == "default" else f", format {info['format']}"
    return f"{info['task']}{format}, {info['shots']}-shot"


def _accuracy_table(compared: Sequence[Series]) -> Table:
    first = compared[0]
    rows: list[list[Value]] = []
    for one in compared:
        mass = Number(100 * one.mean("label_mass"), ".3g") if one.labels else None
        for method in methods_in_all([one]):
            change = None if one is first else difference(first, method, one, method)
            values = accuracy.spread_values(one.values(method)) + accuracy.interval_values(change)
            rows.append([*_name_values(one), mass, method, *values])
    columns = ["model", "attention", "", "% on labels", "method", *accuracy.SPREAD_COLUMNS]
    columns += ["change", *accuracy.INTERVAL_COLUMNS]
    notes = [
        f"Accuracy is in %, over seeds. Change is the difference from {_short_name(first)} with "
        "the same method, shots and items. '% on labels' is the probability of the label words."
    ]
    if not all(one.info["trained_for_attention"] for one in compared):
        notes.append(_UNTRAINED_NOTE)
    notes += accuracy.method_notes(compared)
    return Table(f"Attention: {_subject(first)}", columns, rows, notes)


def _bias_table(pattern_sets: Sequence[Sequence[Series]]) -> Table:
    rows: list[list[Value]] = []
    for series in pattern_sets:
        for method in methods_in_all(series):
            effects = patterns.effects(series, method)
            measures = [percent(effects.share), points(effects.majority), points(effects.recency)]
            rows.append([*_name_values(series[0]), method, *measures])
    first = pattern_sets[0][0]
    label = first.labels[1]
    note = (
        f"Every pattern of the shots' labels was run on {first.info['size']} items, half of each "
        f"class. Majority is how many points more often {label} is predicted when one more shot "
        f"is labelled {label}. Recency is that effect for the last shot minus that for the first. "
        "A model that nearly always gives the same answer shows neither bias."
    )
    columns = ["model", "attention", "", "method", f"% {label}", "majority", "recency"]
    return Table(f"Attention and bias: {_subject(first)}", columns, rows, [note])


def _plot(compared: Sequence[Series]) -> Plot:
    subject, count = _subject(compared[0]), len(compared)

    def draw(axes: Axes) -> None:
        for method, colour, offset in plots.side_by_side(plots.plotted_methods(compared), 0.6):
            by_y = {i + offset: s.values(method) for i, s in enumerate(compared) if s.seeds(method)}
            lows, means, highs = ([100 * f(v) for v in by_y.values()] for f in (min, np.mean, max))
            axes.hlines(list(by_y), lows, highs, color=colour, linewidth=1)
            axes.plot(means, list(by_y), "o", color=colour, label=method)
        axes.set_yticks(range(count), [_short_name(one) for one in compared])
        axes.set(title=subject, xlabel="Accuracy (%)", ylim=(count - 0.5, -0.5))

    caption = "Dots are means over seeds; lines run from the worst seed to the best."
    return Plot(f"Attention: {subject}", caption, [draw], (7.5, 0.45 * count + 0.8))


def section(series: Sequence[Series], facts: Facts) -> Section:
    result = Section("Attention layouts")
    scored = [one for one in headline_series(without_variants(series)) if methods_in_any([one])]
    for compared in alike_but_for(scored, *_VARYING):
        result.tables.append(_accuracy_table(compared))
        result.plots.append(_plot(compared))
    by_first = {same[0]: same for same in patterns.pattern_sets(series)}
    for firsts in alike_but_for(by_first, *_VARYING, "variant"):
        result.tables.append(_bias_table([by_first[one] for one in firsts]))
    return result


STUDY = Study(
    grid=Grid(task=("sst2", "trec"), shots=4, seeds=range(3), limit=100),
    methods=("contextual", "batch"),
    plan=plan,
    section=section,
)
