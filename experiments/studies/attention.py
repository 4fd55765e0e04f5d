"""`tare study attention`: accuracy and bias of several layouts, on the same items and shots."""

import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from experiments.cells.cell import Cell
from experiments.cells.grid import Grid, PathLike
from experiments.reporting import accuracy, plots
from experiments.reporting.section import Plot, Section
from experiments.results.series import Series, difference, grouped, methods_of, setting
from experiments.studies.bias import patterns
from experiments.studies.study import Facts, Study, StudyPlan, StudyRequest, applicable, plain
from experiments.table import Number, Table, Value, percent, points
from gpt.config import LAYOUTS
from gpt.loading import find_checkpoint
from gpt.text.layouts import can_run

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_VARYING = ("model", "model_digest", "tokenizer_digest", "attention")
_PATTERN_SHARE = 8
"""Each of the many patterns of labels gets this much fewer items than the main cell."""
_UNTRAINED = "never trained for"
_UNTRAINED_NOTE = (
    f"A variant marked '{_UNTRAINED}' shows how the weights break under a layout that is new to "
    "them, not whether the layout is good. Train them for it with tare adapt."
)


def plan(request: StudyRequest) -> StudyPlan:
    cells = request.cells
    if len(request.models) == 1 and all(cell.attention is None for cell in cells):
        layouts = _layouts_of(request.models[0])
        cells = [dataclasses.replace(c, attention=layout) for layout in layouts for c in cells]
    return StudyPlan([*cells, *patterns.cells([_with_fewer_items(cell) for cell in cells])])


def _layouts_of(model: PathLike) -> list[str]:
    """All that the model can run, its default first."""
    config = find_checkpoint(model).config
    others = (layout for layout in LAYOUTS if can_run(config, layout))
    return list(dict.fromkeys([config.trained_attention, *others]))


def _with_fewer_items(cell: Cell) -> Cell:
    return dataclasses.replace(cell, limit=max(len(cell.test_indices) // _PATTERN_SHARE, 2))


def _variant(series: Series) -> list[Value]:
    info = series.info
    return [info["model"], info["attention"], "" if info["trained_for_attention"] else _UNTRAINED]


def _name(series: Series) -> str:
    """Without the folders above a model, which say little and take much room."""
    model, attention, mark = map(str, _variant(series))
    return f"{model.rstrip('/').rpartition('/')[2]}, {attention}" + f" ({mark})" * bool(mark)


def _subject(series: Series) -> str:
    info = series.info
    format = f", format {info['format']}" * (info["format"] != "default")
    return f"{info['task']}{format}, {info['shots']}-shot"


def _notes(variants: Sequence[Series]) -> list[str]:
    untrained = not all(one.info["trained_for_attention"] for one in variants)
    return [*[_UNTRAINED_NOTE] * untrained, *accuracy.method_notes(variants)]


def _accuracy_table(variants: Sequence[Series]) -> Table:
    first = variants[0]
    rows: list[list[Value]] = []
    for one in variants:
        masses = [cell.info["label_mass"] for cell in one.cells if "label_mass" in cell.info]
        mass = Number(100 * float(np.mean(masses)), ".3g") if masses else None
        for method in applicable([one]):
            change = None if one is first else difference(first, method, one, method)
            spread = accuracy.spread_cells(one.values(method))
            rows.append([*_variant(one), mass, method, *spread, *accuracy.interval_cells(change)])
    columns = ["model", "attention", "", "% on labels", "method", "mean", "sd", "worst"]
    note = (
        f"Accuracy in % over seeds. The change is from {_name(first)} under the same method, "
        "paired on shots and items."
    )
    columns += ["change", *accuracy.INTERVAL_COLUMNS]
    return Table(f"Attention: {_subject(first)}", columns, rows, [note, *_notes(variants)])


def _bias_table(families: Sequence[Sequence[Series]]) -> Table:
    rows: list[list[Value]] = []
    for family in families:
        for method in applicable(family):
            own = patterns.effects(family, method)
            measures = [percent(own.share), points(own.majority), points(own.recency)]
            rows.append([*_variant(family[0]), method, *measures])
    first = families[0][0]
    second = first.labels[1]
    note = (
        f"Over every pattern of the shots' labels, each on {first.info['size']} balanced items. "
        f"Majority is the rise in predictions of {second}, in points, when one more shot is "
        f"{second}; recency is that rise for the last shot less that for the first. A variant "
        "that nearly always gives one answer shows neither."
    )
    columns = ["model", "attention", "", "method", f"% {second}", "majority", "recency"]
    return Table(f"Attention and bias: {_subject(first)}", columns, rows, [note])


def _plot(variants: Sequence[Series]) -> Plot:
    def draw(figure: "Figure") -> None:
        (axes,) = plots.panels(figure, 1, size=(7.5, 0.45 * len(variants) + 0.8))
        methods = plots.colours(plots.plotted_methods(variants))
        for number, (method, ink) in enumerate(methods.items()):
            shift = 0.6 * ((number + 0.5) / len(methods) - 0.5)
            found = {
                p + shift: one.values(method) for p, one in enumerate(variants) if one.seeds(method)
            }
            lows, means, highs = ([100 * f(v) for v in found.values()] for f in (min, np.mean, max))
            axes.hlines(list(found), lows, highs, color=ink, linewidth=1)
            axes.plot(means, list(found), "o", color=ink, label=method)
        axes.set_yticks(range(len(variants)), [_name(one) for one in variants])
        axes.set(
            title=_subject(variants[0]), xlabel="Accuracy (%)", ylim=(len(variants) - 0.5, -0.5)
        )
        plots.shared_legend(figure)

    caption = "Dots are means over seeds; lines run from the worst seed to the best."
    return Plot(f"Attention: {_subject(variants[0])}", caption, draw)


def section(series: Sequence[Series], facts: Facts) -> Section:
    result = Section("Attention variants")
    headline = [one for one in accuracy.headline_series(plain(series)) if methods_of([one])]
    for variants in grouped(headline, lambda one: setting(one, *_VARYING)).values():
        result.tables.append(_accuracy_table(variants))
        result.plots.append(_plot(variants))
    alike = grouped(patterns.families(series), lambda f: setting(f[0], *_VARYING, "variant"))
    result.tables += map(_bias_table, alike.values())
    return result


STUDY = Study(
    grid=Grid(task=("sst2", "trec"), shots=4, seeds=range(3), limit=100),
    methods=("contextual", "batch"),
    plan=plan,
    section=section,
)
