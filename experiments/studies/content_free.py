"""`tare study content-free`: how much the choice of the content-free input (probe) matters."""

import json
from functools import partial

from calib.content_free import PROBES
from experiments.evaluate.methods.builtin import with_probes
from experiments.evaluate.methods.method import SINGLE_PROBE
from experiments.reporting import plots
from experiments.reporting.plots import Axes, Plot
from experiments.reporting.section import Section
from experiments.reporting.task_tables import LEGEND, accuracy_tables
from experiments.results.grouping import Frame, first, rows, split
from experiments.results.pairing import gain
from experiments.results.subsets import by_shots, headline, without_variants
from experiments.results.titles import shots_text, title
from experiments.spec.cell import Cell
from experiments.spec.options import Spec
from experiments.studies.study import Facts, Pairs, Study, StudyPlan

_GIBBERISH = ("qzvkwrtplo", "blorf wug snee-tarn vox")
_SINGLE_PROBES = (*PROBES, "the", "abc", "the man.", *_GIBBERISH)


def plan(spec: Spec, cells: list[Cell]) -> StudyPlan:
    """Adds a method for each single probe. `contextual` uses the run's probes together."""
    texts = dict.fromkeys([*_SINGLE_PROBES, *spec.probe_texts])
    names = {text: SINGLE_PROBE + json.dumps(text, ensure_ascii=False) for text in texts}
    return StudyPlan(cells, methods=[with_probes(name, [text]) for text, name in names.items()])


def _draw_gains(scores: Frame, axes: Axes) -> None:
    gains = {row.method: found for row in rows(scores) if (found := gain(row))}
    # All single probes share one colour, a lighter shade of that of `contextual`.
    coloured_as = ["contextual-released" if m.startswith(SINGLE_PROBE) else m for m in gains]
    colours = plots.colours(coloured_as)
    for row, (mean, low, high) in enumerate(gains.values()):
        axes.plot([100 * low, 100 * high], [row, row], color=colours[coloured_as[row]])
        axes.plot(100 * mean, row, "o", color=colours[coloured_as[row]])
    axes.set_yticks(range(len(gains)), [plots.method_label(method) for method in gains])
    axes.invert_yaxis()
    axes.locator_params(axis="x", nbins=5)
    axes.axvline(0, color="black", linewidth=0.8)
    axes.set_title(f"{title(first(scores))}, {shots_text(first(scores).shots)}")
    axes.set_xlabel("Gain over none (points)")


def section(scores: Frame, facts: Facts, compare: Pairs) -> Section:
    probed = scores.condition[scores.method.str.startswith(SINGLE_PROBE)]
    blocks = by_shots(headline(without_variants(scores[scores.condition.isin(probed)])))
    caption = (
        "The gain from calibrating on each content-free input (probe) alone, with its 95% "
        "interval. The method contextual averages over the run's probes."
    )
    panels = [partial(_draw_gains, same) for block in blocks for same in split(block, "condition")]
    plot = Plot("Gain by probe", caption, panels, (5.2, 3.0), most_columns=2)
    tables = [table for block in blocks for table in accuracy_tables(block)]
    return Section("Choice of the content-free input", [LEGEND], tables, [plot])


STUDY = Study(
    defaults={"task": ("sst2", "agnews"), "shots": (0, 1)},
    methods=("contextual",),
    needs_shared_answers=True,
    plan=plan,
    section=section,
)
