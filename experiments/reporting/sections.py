"""Decides which tables and figures the report and the terminal show."""

from collections.abc import Sequence

from experiments import studies
from experiments.reporting import accuracy, benchmarks, plots
from experiments.reporting.accuracy import Block
from experiments.reporting.comparisons import comparison_tables
from experiments.reporting.ensembles import ensemble_tables
from experiments.reporting.example import example_text
from experiments.reporting.pivot import pivot_tables
from experiments.reporting.section import Section
from experiments.reporting.table import Number, Table, Value, percent
from experiments.results.cell_result import (
    CellResult,
    describe,
    model_label,
    qualifiers,
    shots_text,
    stale_mark,
)
from experiments.results.run import FinishedRun
from experiments.results.series import (
    Series,
    grouped,
    headline_series,
    methods_in_any,
    without_variants,
)
from experiments.results.tidy import cell_rows

_FIRST_COLUMNS = (
    *("model", "task", "format", "attention", "shots", "seed", "variant"),
    *("items", "method", "uses", "accuracy"),
)
_MOST_DRAWN_LABELS = 30


def terminal_text(results: FinishedRun) -> str:
    """Returns the studies' tables if there are any, and otherwise the benchmarks' and tasks'."""
    if sections := _study_sections(results):
        parts = [[*(table.text() for table in s.tables), *s.text] for s in sections]
        return "\n".join(map("\n".join, parts))
    gains = [
        accuracy.accuracy_table(block)
        for blocks in _blocks_by_task(results.series).values()
        for block in (_first_format(blocks) if blocks[0][0].info["benchmark"] else blocks)
        if _needs_accuracy_table(block)
    ]
    tables = _benchmark_section(results).tables + gains + ensemble_tables(results.ensembles)
    texts = [table.text() for table in tables + benchmarks.contamination_tables(results.cells)]
    texts[:0] = filter(None, [example_text(results.series)])
    return "\n".join([*texts, accuracy.LEGEND if gains else ""]).rstrip()


def report_sections(results: FinishedRun, compare: Sequence[tuple[str, str]]) -> list[Section]:
    differences = Section("Paired differences", tables=comparison_tables(results.series, compare))
    scores = _benchmark_section(results)
    scores.tables += benchmarks.contamination_tables(results.cells)
    ensembles = Section("Ensembles", tables=ensemble_tables(results.ensembles))
    sections = _study_sections(results) + ([scores] if scores.tables else [])
    series = without_variants(results.series)
    by_task = _blocks_by_task(series)
    firsts = [block for blocks in by_task.values() for block in _first_format(blocks)]
    if shown := list(filter(_needs_accuracy_table, firsts)):
        every = [one for block in shown for one in block]
        figures = [plots.shots_plot(shown), *plots.spread_plots(every)]
        sections.append(Section("Overview", tables=pivot_tables(every), plots=figures))
    sections += [section for section in (differences, ensembles) if section.tables]
    sections += [_task_section(task, blocks, series) for task, blocks in by_task.items()]
    return [*sections, _provenance(results.cells)]


def cell_table(results: FinishedRun) -> Table:
    """Returns the rows of `Results.to_pandas`, with accuracy in % and without unused columns."""
    rows = []
    for cell in results.cells_and_ensembles:
        marks = {"partial": "partial" * cell.info["partial"], "stale": stale_mark(cell.info)}
        for row in cell_rows(cell):
            rows.append(row | marks | {"model": model_label(cell.info)})
            if "accuracy" in row:
                rows[-1]["accuracy"] = percent(row["accuracy"])
    used = {key: None for row in rows for key, value in row.items() if value not in (None, "")}
    columns = list(dict.fromkeys([*_FIRST_COLUMNS, *used]))
    return Table("cells", columns, [[_cell_value(row.get(key)) for key in columns] for row in rows])


def _cell_value(value: Value | float) -> Value:
    return Number(value, ".4f") if isinstance(value, float) else value


def _blocks_by_task(series: Sequence[Series]) -> dict[str, list[Block]]:
    return grouped(accuracy.blocks(headline_series(series)), lambda block: block[0].task)


def _first_format(blocks: Sequence[Block]) -> list[Block]:
    return [block for block in blocks if block[0].info["format"] == blocks[0][0].info["format"]]


def _needs_accuracy_table(block: Block) -> bool:
    """A benchmark has tables of its own, which are enough for one method at one seed."""
    has_more = any(len(methods_in_any([one])) > 1 or len(one.seeds()) > 1 for one in block)
    return has_more or not block[0].info["benchmark"]


def _benchmark_section(results: FinishedRun) -> Section:
    section = Section("Benchmarks")
    for main, details in map(benchmarks.tables, benchmarks.by_benchmark(results.series)):
        section.tables += main
        section.details += details
    section.tables += benchmarks.document_tables(results.cells)
    return section


def _study_sections(results: FinishedRun) -> list[Section]:
    found = [studies.find(n).section(results.series, facts) for n, facts in results.studies.items()]
    return [section for section in found if section.tables]


def _task_section(task: str, blocks: Sequence[Block], every: Sequence[Series]) -> Section:
    """Shows the task's first format, with figures at its most shots. The rest is collapsed."""
    section = Section(task)
    main = _first_format(blocks)
    for block in blocks:
        most_shots = block[-1]
        if _needs_accuracy_table(block):
            tables = section.tables if block in main else section.details
            tables.append(accuracy.accuracy_table(block))
        if block in main and most_shots.labels and not most_shots.is_group:
            section.details.append(accuracy.quality_table(block))
            if len(most_shots.labels) <= _MOST_DRAWN_LABELS:
                section.plots.append(plots.confusion_plot(most_shots))
            section.plots.append(plots.reliability_plot(most_shots))
        for series in block:
            # Members with the same description are parts of one task, so one prompt is enough.
            for same in grouped(series.split(), lambda one: one.info["description"]).values():
                info = same[0].info
                name = f"{info['task']}, format {info['format']}, {shots_text(info['shots'])}"
                parts = [
                    name,
                    f"seed {info['seed']}",
                    *qualifiers(series.info, "format", "attention"),
                ]
                section.prompts.setdefault(", ".join(parts), info["first_prompt"])
    averaged = {cell for block in blocks for s in block if s.is_group for cell in s.cells}
    members = accuracy.blocks(s for s in every if not s.is_group and averaged.issuperset(s.cells))
    if members and members[0][0].info["benchmark"]:
        members = list(filter(_needs_accuracy_table, _first_format(members)))
    section.details += map(accuracy.accuracy_table, members)
    section.text = [accuracy.LEGEND] if section.tables else []
    return section


def _provenance(cells: Sequence[CellResult]) -> Section:
    def setup(cell: CellResult) -> tuple[str, ...]:
        info = cell.info
        versions = ", ".join(f"{name} {version}" for name, version in info["versions"].items())
        facts = (info["weights_digest"][:12], info["dtype"], info["devices"], versions)
        return (model_label(info), *facts, info["commit"] or "")

    rows: list[list[Value]] = [[*key, len(same)] for key, same in grouped(cells, setup).items()]
    columns = ["model", "weights", "dtype", "devices", "versions", "commit", "cells"]
    section = Section("Provenance", tables=[Table("Provenance", columns, rows)])
    noted = [(cell.info, note) for cell in cells for note in cell.info["notes"]]
    by_note = grouped(noted, lambda pair: (pair[0]["task"], pair[1]))
    rows = [[describe(info), len(more), note] for (info, note), *more in by_note.values()]
    if rows:
        section.tables.append(Table("Warnings", ["cell", "more cells", "warning"], rows))
    return section
