"""`tare study content-free`: how much the choice of probe matters (the paper's probe ablation)."""

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING

from calib.content_free import PROBES
from experiments.cells.grid import Grid
from experiments.methods.builtin import with_probes
from experiments.methods.method import SINGLE_PROBE
from experiments.reporting import accuracy, plots
from experiments.reporting.section import Plot, Section
from experiments.results.cell_result import shots_text
from experiments.results.series import Series
from experiments.studies.study import Facts, Study, StudyPlan, StudyRequest, plain

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_GIBBERISH = ("qzvkwrtplo", "blorf wug snee-tarn vox")
_SINGLE_PROBES = (*PROBES, "the", "abc", "the man.", *_GIBBERISH)


def plan(request: StudyRequest) -> StudyPlan:
    """Each probe alone. `contextual` stands for the run's probes together."""
    texts = dict.fromkeys([*_SINGLE_PROBES, *request.settings.probe_texts])
    names = {text: SINGLE_PROBE + json.dumps(text, ensure_ascii=False) for text in texts}
    return StudyPlan(request.cells, [with_probes(name, [text]) for text, name in names.items()])


def _plot(series: Sequence[Series]) -> Plot:
    def draw(figure: "Figure") -> None:
        for axes, one in zip(plots.panels(figure, len(series), 2, (5.2, 3.0)), series, strict=True):
            gains = {m: gain for m in one.consumes if (gain := one.gain(m)) is not None}
            like = ["contextual-released" if m.startswith(SINGLE_PROBE) else m for m in gains]
            inks = plots.colours(like)
            for place, (mean, low, high) in enumerate(gains.values()):
                ink = inks[like[place]]
                axes.plot([100 * low, 100 * high], [place, place], color=ink)
                axes.plot(100 * mean, place, "o", color=ink)
            axes.set_yticks(range(len(gains)), [*map(plots.marked, gains)])
            axes.invert_yaxis()
            axes.locator_params(axis="x", nbins=5)
            axes.axvline(0, color="black", linewidth=0.8)
            axes.set_title(f"{accuracy.title(one)}, {shots_text(one.info['shots'])}")
            axes.set_xlabel("Gain over none (points)")

    return Plot("Gain by probe", "Paired gains with their 95% intervals.", draw)


def section(series: Sequence[Series], facts: Facts) -> Section:
    probed = [one for one in plain(series) if any(m.startswith(SINGLE_PROBE) for m in one.consumes)]
    blocks = accuracy.blocks(accuracy.headline_series(probed))
    return Section(
        "Choice of the content-free input",
        [accuracy.LEGEND],
        [accuracy.accuracy_table(block) for block in blocks],
        [_plot([one for block in blocks for one in block])],
    )


STUDY = Study(
    grid=Grid(task=("sst2", "agnews"), shots=(0, 1)),
    methods=("contextual",),
    plan=plan,
    section=section,
)
