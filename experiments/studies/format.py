"""`tare study format`: accuracy in every prompt format (figures 3, 7 and 9 of Zhao et al. 2021)."""

from functools import partial

import numpy as np

from experiments.errors import RunError
from experiments.reporting.columns import (
    ACCURACY_COLUMNS,
    INTERVAL_COLUMNS,
    accuracy_values,
    interval_values,
)
from experiments.reporting.figures import draw_spread_over_formats, plotted_in_all
from experiments.reporting.notes import method_notes
from experiments.reporting.plots import Axes, Plot
from experiments.reporting.section import Section
from experiments.reporting.table import Table, Value
from experiments.results.grouping import Frame, first, grouped, rows, split
from experiments.results.pairing import gain
from experiments.results.pooling import Pool
from experiments.results.subsets import alike_but_for, scored, without_variants
from experiments.results.targets import means_over_formats
from experiments.results.titles import title
from experiments.spec.cell import Cell
from experiments.spec.options import Spec
from experiments.studies import common
from experiments.studies.study import Facts, Pairs, Study, StudyPlan


def plan(spec: Spec, cells: list[Cell]) -> StudyPlan:
    for task, same in grouped(cells, lambda cell: cell.dataset.task.name).items():
        if len({cell.format for cell in same}) < 2:
            raise RunError(
                f"The study of format needs two or more formats of {task}. Add some to its task "
                "file, or name more with --format."
            )
    return StudyPlan(cells)


def _summary_table(name: str, scores: Frame) -> Table:
    lines: list[list[Value]] = []
    for formats in split(scores, "shots"):
        by_method = common.by_method(formats)
        for method, same in by_method.items():
            row, means, plain = first(same), same.accuracy.to_numpy(), by_method["none"]
            accuracy = Pool([[(each,) for each in rows(same)]]).interval()
            lines.append([row.shots, method, row.uses, len(same)])
            lines[-1] += [*common.numbers(accuracy, ".1f", 100), *common.range_values(means)[1:]]
            gains = np.round(means - plain.accuracy.to_numpy(), 12)
            lines[-1] += [None if same is plain else int(n.sum()) for n in (gains > 0, gains < 0)]
    columns = ["shots", "method", "uses", "formats", "mean", *INTERVAL_COLUMNS]
    columns += [*common.RANGE_COLUMNS[1:], "gains on", "loses on"]
    note = (
        "Accuracy is in %, over formats. The interval covers the choice of formats, shots and "
        "items. The last two columns count the formats on which the method scored higher, and "
        "lower, than no calibration."
    )
    return Table(f"Across formats: {name}", columns, lines, [note, *method_notes(scores)])


def _detail_table(name: str, scores: Frame) -> Table:
    names = ["format", "shots", "method", "uses"]
    lines = [
        [*(row[key] for key in names), *accuracy_values(row), *interval_values(gain(row))]
        for row in rows(scored(scores))
    ]
    columns = [*names, *ACCURACY_COLUMNS, "gain", *INTERVAL_COLUMNS]
    return Table(f"Each format: {name}", columns, lines)


def _box_plot(name: str, formats: Frame) -> Plot:
    def draw(axes: Axes) -> None:
        boxes = {m: list(formats.accuracies[formats.method == m]) for m in plotted_in_all(formats)}
        common.draw_boxes(axes, list(formats.format[formats.method == "none"]), boxes)
        axes.set_title(f"{name}, {first(formats).shots}-shot")

    return Plot(f"Formats: {name}", common.BOX_CAPTION.format("seeds"), [draw], (10, 3.6))


def _draw_curves(name: str, scores: Frame, axes: Axes) -> None:
    draw_spread_over_formats(axes, scores)
    axes.set_title(name)


def section(scores: Frame, facts: Facts, compare: Pairs) -> Section:
    result = Section("Format of the prompt")
    tasks = without_variants(scores[~scores.is_group]).sort_values("shots", kind="stable")
    curves = []
    for same in alike_but_for(tasks, "format", "shots"):
        compared = same[same.groupby("shots").condition.transform("nunique") > 1]
        if not compared.empty:
            name, most_shots = title(first(same), "format"), split(compared, "shots")[-1]
            result.tables.append(_summary_table(name, compared))
            result.details.append(_detail_table(name, compared))
            result.plots.append(_box_plot(name, most_shots))
            curves.append(partial(_draw_curves, name, compared))
    caption = "Lines are the mean accuracy over formats, and bands are one standard deviation."
    result.plots.append(Plot("Accuracy across formats", caption, curves, most_columns=2))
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
    targets=lambda scores, compare: means_over_formats(scores),
)
