"""`tare study content-free`: how much the choice of the content-free input (probe) matters."""

import json
from collections.abc import Sequence
from functools import partial

from calib.content_free import PROBES
from experiments.evaluate.methods.builtin import with_probes
from experiments.evaluate.methods.method import SINGLE_PROBE
from experiments.reporting import accuracy, plots
from experiments.reporting.plots import Axes, Plot
from experiments.reporting.section import Section
from experiments.results.cell_result import shots_text
from experiments.results.series import (
    Series,
    headline_series,
    without_variants,
)
from experiments.studies.study import Facts, Study, StudyPlan, StudyRequest

_GIBBERISH = ("qzvkwrtplo", "blorf wug snee-tarn vox")
_SINGLE_PROBES = (*PROBES, "the", "abc", "the man.", *_GIBBERISH)


def plan(request: StudyRequest) -> StudyPlan:
    """Adds a method for each single probe. `contextual` uses the run's probes together."""
    texts = dict.fromkeys([*_SINGLE_PROBES, *request.settings.probe_texts])
    names = {text: SINGLE_PROBE + json.dumps(text, ensure_ascii=False) for text in texts}
    return StudyPlan(request.cells, [with_probes(name, [text]) for text, name in names.items()])


def _draw_gains(series: Series, axes: Axes) -> None:
    gains = {m: gain for m in series.consumes if (gain := series.gain(m)) is not None}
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
    axes.set_title(f"{accuracy.title(series)}, {shots_text(series.info['shots'])}")
    axes.set_xlabel("Gain over none (points)")


def section(series: Sequence[Series], facts: Facts) -> Section:
    probed = [one for one in series if any(m.startswith(SINGLE_PROBE) for m in one.consumes)]
    blocks = accuracy.blocks(headline_series(without_variants(probed)))
    caption = (
        "The gain from calibrating on each content-free input (probe) alone, with its 95% "
        "interval. The method contextual averages over the run's probes."
    )
    panels = [partial(_draw_gains, one) for block in blocks for one in block]
    return Section(
        "Choice of the content-free input",
        [accuracy.LEGEND],
        [accuracy.accuracy_table(block) for block in blocks],
        [Plot("Gain by probe", caption, panels, (5.2, 3.0), most_columns=2)],
    )


STUDY = Study(
    defaults={"task": ("sst2", "agnews"), "shots": (0, 1)},
    methods=("contextual",),
    plan=plan,
    section=section,
)
