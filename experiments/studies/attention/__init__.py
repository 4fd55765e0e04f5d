"""`tare study attention`: accuracy, bias and attention weights under several masks (layouts)."""

import dataclasses
from collections.abc import Sequence

from experiments.backends import supported_layouts
from experiments.errors import RunError
from experiments.reporting.section import Section
from experiments.results.series import (
    Series,
    alike_but_for,
    headline_series,
    methods_in_any,
    without_variants,
)
from experiments.spec.cell import Cell
from experiments.studies import order
from experiments.studies.attention import figures, tables
from experiments.studies.bias import patterns
from experiments.studies.study import Facts, Study, StudyPlan, StudyRequest

_VARYING = ("model", "model_digest", "tokenizer_digest", "attention", "attention_digest")
_PATTERN_DIVISOR = 8
"""There are many patterns of labels, so each is run on an eighth of the items."""
_INSPECTED_ITEMS = 4
"""Each takes a whole forward pass, and the shares vary more with the shots than with the item."""


def plan(request: StudyRequest) -> StudyPlan:
    if request.settings.endpoint:
        raise RunError(
            "The study attention does not apply to --endpoint, because a server neither takes "
            "attention masks nor shows its weights. Leave out --endpoint, or choose another study."
        )
    cells = request.cells
    if len(request.models) == 1 and all(cell.attention is None for cell in cells):
        layouts = supported_layouts(request.models[0])
        cells = [dataclasses.replace(c, attention=layout) for layout in layouts for c in cells]
    inspected = [dataclasses.replace(cell, inspected_items=_INSPECTED_ITEMS) for cell in cells]
    reordered = [] if request.orders is None else order.cells(cells, request.orders)
    return StudyPlan([*inspected, *reordered, *patterns.cells(list(map(_with_fewer_items, cells)))])


def _with_fewer_items(cell: Cell) -> Cell:
    return dataclasses.replace(cell, limit=max(len(cell.test_indices) // _PATTERN_DIVISOR, 2))


def section(series: Sequence[Series], facts: Facts) -> Section:
    result = Section("Attention layouts")
    scored = [one for one in headline_series(without_variants(series)) if methods_in_any([one])]
    for compared in alike_but_for(scored, *_VARYING):
        result.tables.append(tables.accuracy_table(compared))
        result.plots += [figures.accuracy_plot(compared), *figures.last_token_plots(compared)]
    for variants, table in [
        (order.order_sets(headline_series(series)), tables.order_table),
        (patterns.pattern_sets(series), tables.bias_table),
    ]:
        by_first = {same[0]: same for same in variants}
        for firsts in alike_but_for(by_first, *_VARYING, "variant"):
            result.tables.append(table([by_first[one] for one in firsts]))
    return result


STUDY = Study(
    defaults={"task": ("sst2", "trec"), "shots": 4, "seeds": range(3), "limit": 100},
    methods=("contextual", "batch"),
    plan=plan,
    section=section,
)
