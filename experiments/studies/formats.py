"""`tare study format`: accuracy in every prompt format (figures 3, 7 and 9 of Zhao et al. 2021)."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from experiments.errors import RunError
from experiments.reporting import accuracy, plots
from experiments.reporting.plots import Axes, Plot
from experiments.reporting.section import Section
from experiments.reporting.table import Table, Value, percent
from experiments.results.series import (
    Series,
    alike_but_for,
    grouped,
    methods_in_all,
    without_variants,
)
from experiments.studies.common import (
    BOX_CAPTION,
    RANGE_COLUMNS,
    draw_boxes,
    range_values,
)
from experiments.studies.study import Facts, Study, StudyPlan, StudyRequest

ByShots = dict[int, list[Series]]


def plan(request: StudyRequest) -> StudyPlan:
    for task, cells in grouped(request.cells, lambda cell: cell.dataset.task.name).items():
        if len({cell.format for cell in cells}) < 2:
            raise RunError(
                f"The study of format needs two or more formats of {task}. Add some to its task "
                "file, or name more with --format."
            )
    return StudyPlan(request.cells)


def _means(formats: Sequence[Series], method: str) -> np.ndarray:
    """Returns each format's accuracy, averaged over seeds."""
    return np.array([one.values(method).mean() for one in formats])


def _summary_table(name: str, by_shots: ByShots) -> Table:
    rows: list[list[Value]] = []
    for shots, formats in by_shots.items():
        for method, uses in methods_in_all(formats).items():
            means = _means(formats, method)
            gains = np.round(means - _means(formats, "none"), 12)
            counts = [None if method == "none" else int(n.sum()) for n in (gains > 0, gains < 0)]
            rows.append([shots, method, uses, len(formats), *range_values(means), *counts])
    columns = ["shots", "method", "uses", "formats", *RANGE_COLUMNS, "gains on", "loses on"]
    note = (
        "Accuracy is in %, over formats. The last two columns count the formats on which the "
        "method is better, and worse, than no calibration."
    )
    notes = accuracy.method_notes([one for formats in by_shots.values() for one in formats])
    return Table(f"Across formats: {name}", columns, rows, [note, *notes])


def _detail_table(name: str, by_shots: ByShots) -> Table:
    rows: list[list[Value]] = []
    for shots, formats in by_shots.items():
        for one in formats:
            for method, uses in methods_in_all([one]).items():
                mean, gain = one.values(method).mean(), accuracy.interval_values(one.gain(method))
                rows.append([one.info["format"], shots, method, uses, percent(mean), *gain])
    columns = ["format", "shots", "method", "uses", "mean", "gain", *accuracy.INTERVAL_COLUMNS]
    return Table(f"Each format: {name}", columns, rows)


def _box_plot(name: str, formats: Sequence[Series]) -> Plot:
    def draw(axes: Axes) -> None:
        samples = {m: [one.values(m) for one in formats] for m in plots.plotted_in_all(formats)}
        draw_boxes(axes, [one.info["format"] for one in formats], samples)
        axes.set_title(f"{name}, {formats[0].info['shots']}-shot")

    return Plot(f"Formats: {name}", BOX_CAPTION.format("seeds"), [draw], (10, 3.6))


def _draw_curves(name: str, by_shots: ByShots, axes: Axes) -> None:
    methods = plots.plotted_methods([one for formats in by_shots.values() for one in formats])
    plots.draw_curves(axes, methods, by_shots, _means, "± 1 sd over formats")
    axes.set_title(name)


def section(series: Sequence[Series], facts: Facts) -> Section:
    result = Section("Format of the prompt")
    tasks = [one for one in without_variants(series) if not one.is_group]
    curves = {}
    for same in alike_but_for(sorted(tasks, key=lambda one: one.info["shots"]), "format", "shots"):
        counts = grouped(same, lambda one: one.info["shots"])
        if by_shots := {shots: formats for shots, formats in counts.items() if len(formats) > 1}:
            name = accuracy.title(same[0], "format")
            result.tables.append(_summary_table(name, by_shots))
            result.details.append(_detail_table(name, by_shots))
            result.plots.append(_box_plot(name, by_shots[max(by_shots)]))
            curves[name] = partial(_draw_curves, name, by_shots)
    caption = "Lines are the mean accuracy over formats, and bands are one standard deviation."
    result.plots.append(
        Plot("Accuracy across formats", caption, [*curves.values()], most_columns=2)
    )
    return result


STUDY = Study(
    defaults={
        "task": ("sst2", "lama/P19", "lama/P20", "lama/P159"),
        "format": "all",
        "shots": (0, 4),
        "seeds": range(3),
        "limit": 100,
    },
    plan=plan,
    section=section,
)
