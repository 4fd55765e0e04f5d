"""`tare study format`: the same shots and items in every format (the paper's figures 3, 7, 9)."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from experiments.cells.grid import Grid
from experiments.errors import RunError
from experiments.reporting import accuracy, plots
from experiments.reporting.section import Plot, Section
from experiments.results.series import Series, grouped, setting
from experiments.studies.study import Facts, Study, StudyPlan, StudyRequest, applicable, plain
from experiments.studies.variation import RANGE_COLUMNS, draw_boxes, range_cells
from experiments.table import Table, Value, percent

if TYPE_CHECKING:
    from matplotlib.figure import Figure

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
    """Each format's accuracy, averaged over seeds."""
    return np.array([one.values(method).mean() for one in formats])


def _summary(name: str, by_shots: ByShots) -> Table:
    rows: list[list[Value]] = []
    for shots, formats in by_shots.items():
        for method, consumes in applicable(formats).items():
            gains = np.round(_means(formats, method) - _means(formats, "none"), 12)
            counts = (
                [None] * 2 if method == "none" else [int(n.sum()) for n in (gains > 0, gains < 0)]
            )
            rows.append(
                [
                    shots,
                    method,
                    consumes,
                    len(formats),
                    *range_cells(_means(formats, method)),
                    *counts,
                ]
            )
    columns = ["shots", "method", "uses", "formats", *RANGE_COLUMNS, "gains on", "loses on"]
    notes = accuracy.method_notes([one for formats in by_shots.values() for one in formats])
    return Table(f"Across formats: {name}", columns, rows, ["Accuracy in % over formats.", *notes])


def _each_format(name: str, by_shots: ByShots) -> Table:
    rows: list[list[Value]] = [
        [
            *(one.info["format"], shots, method, consumes),
            percent(one.values(method).mean()),
            *accuracy.interval_cells(one.gain(method)),
        ]
        for shots, formats in by_shots.items()
        for one in formats
        for method, consumes in applicable([one]).items()
    ]
    columns = ["format", "shots", "method", "uses", "mean", "gain", *accuracy.INTERVAL_COLUMNS]
    return Table(f"Each format: {name}", columns, rows)


def _boxes(name: str, shots: int, formats: Sequence[Series]) -> Plot:
    def draw(figure: "Figure") -> None:
        (axes,) = plots.panels(figure, 1, size=(10, 3.6))
        methods = [m for m in plots.plotted_methods(formats) if m in applicable(formats)]
        samples = {method: [one.values(method) for one in formats] for method in methods}
        draw_boxes(axes, [one.info["format"] for one in formats], samples)
        axes.set_title(f"{name}, {shots}-shot")
        plots.shared_legend(figure)

    return Plot(f"Formats: {name}", "Quartiles and extremes over sets of shots.", draw)


def _curves(tasks: dict[str, ByShots]) -> Plot:
    def draw(figure: "Figure") -> None:
        for axes, (name, by_shots) in zip(
            plots.panels(figure, len(tasks), 2), tasks.items(), strict=True
        ):
            every = [one for formats in by_shots.values() for one in formats]
            methods = plots.plotted_methods(every)
            for method, consumes in methods.items():
                curve = {
                    n: _means(f, method) for n, f in by_shots.items() if method in applicable(f)
                }
                if curve:
                    plots.draw_curve(axes, method, consumes, curve, plots.colours(methods)[method])
            axes.set_title(name)
        plots.shared_legend(figure)

    return Plot("Accuracy across formats", "Mean and one standard deviation over formats.", draw)


def section(series: Sequence[Series], facts: Facts) -> Section:
    result = Section("Format of the prompt")
    single = sorted(
        (s for s in plain(series) if len(s.members) == 1), key=lambda s: s.info["shots"]
    )
    tasks = {}
    for same in grouped(single, lambda one: setting(one, "format", "shots")).values():
        counts = grouped(same, lambda one: one.info["shots"])
        if by_shots := {shots: formats for shots, formats in counts.items() if len(formats) > 1}:
            name = accuracy.title(same[0], "format")
            tasks[name] = by_shots
            result.tables.append(_summary(name, by_shots))
            result.details.append(_each_format(name, by_shots))
            result.plots.append(_boxes(name, max(by_shots), by_shots[max(by_shots)]))
    result.plots.append(_curves(tasks))
    return result


STUDY = Study(
    grid=Grid(
        task=("sst2", "lama/P19", "lama/P20", "lama/P159"),
        format="all",
        shots=(0, 4),
        seeds=range(3),
        limit=100,
    ),
    plan=plan,
    section=section,
)
