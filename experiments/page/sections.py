"""Decides what a report, or the terminal, shows of some results."""

from collections.abc import Sequence
from typing import cast

from experiments import studies
from experiments.reporting import accuracy, benchmarks, plots
from experiments.reporting.comparisons import comparison_tables
from experiments.reporting.section import Section
from experiments.results.cell_result import IDENTITY, CellResult, describe, shots_text, stale_mark
from experiments.results.entry import CellInfo
from experiments.results.run import FinishedRun
from experiments.results.series import Series, grouped
from experiments.table import Number, Table, Value, percent

_OTHER_METRICS = ("f1", "normalised_score", "perplexity", "bits_per_byte")
_MOST_DRAWN_LABELS = 30


def terminal_text(results: FinishedRun) -> str:
    """The studies' own tables if there are any, otherwise the accuracy tables."""
    series = results.series
    if found := _study_sections(results, series):
        return "\n".join(
            part
            for section in found
            for part in (*(table.text() for table in section.tables), *section.text)
        )
    scores = [
        table for own in benchmarks.by_benchmark(series) for table in benchmarks.tables(own)[0]
    ]
    by_task = grouped(accuracy.blocks(accuracy.headline_series(series)), lambda b: b[0].task)
    gains = [
        accuracy.accuracy_table(block)
        for blocks in by_task.values()
        for block in (_first_format(blocks) if blocks[0][0].info["benchmark"] else blocks)
        if _says_more(block)
    ]
    tables = [*scores, *benchmarks.document_tables(results.cells), *gains]
    tables += benchmarks.contamination_tables(results.cells)
    return "\n".join(
        [*(table.text() for table in tables), *[accuracy.LEGEND] * bool(gains)]
    ).rstrip()


def report_sections(results: FinishedRun, compare: Sequence[tuple[str, str]]) -> list[Section]:
    series = results.series
    sections = _study_sections(results, series)
    if tables := comparison_tables(series, compare):
        sections.append(Section("Paired differences", tables=tables))
    sections += _benchmark_sections(results.cells, series)
    plain = [one for one in series if not one.info["variant"]]
    headline = accuracy.blocks(accuracy.headline_series(plain))
    by_task = grouped(headline, lambda block: block[0].task)
    firsts = [block for blocks in by_task.values() for block in _first_format(blocks)]
    if shown := list(filter(_says_more, firsts)):
        figures = [plots.shots_plot(shown), *plots.spread_plots([s for b in shown for s in b])]
        sections.append(Section("Overview", [accuracy.LEGEND, plots.METHODS_NOTE], plots=figures))
    sections += [_task_section(task, blocks, plain) for task, blocks in by_task.items()]
    return [*sections, _provenance(results.cells)]


def cell_table(cells: Sequence[CellResult]) -> Table:
    """One row for each cell and method."""
    present = {
        name for cell in cells for values in cell.info["metrics"].values() for name in values
    }
    others = [name for name in _OTHER_METRICS if name in present]
    is_partial = any(cell.info["partial"] for cell in cells)
    is_stale = any("stale" in cell.info for cell in cells)
    rows: list[list[Value]] = [
        [
            *(cast(Value, cell.info.get(key)) for key in (*IDENTITY, "size")),
            method,
            cell.info["consumes"][method],
            percent(values["accuracy"]) if "accuracy" in values else None,
            *(Number(values[name], ".4f") if name in values else None for name in others),
            *["partial" * cell.info["partial"]] * is_partial,
            *[stale_mark(cell.info)] * is_stale,
        ]
        for cell in cells
        for method, values in cell.info["metrics"].items()
    ]
    columns = [*IDENTITY, "items", "method", "uses", "accuracy", *others, *["partial"] * is_partial]
    return Table("cells", columns + ["stale"] * is_stale, rows)


def _says_more(block: Sequence[Series]) -> bool:
    """Whether the accuracy table adds to a benchmark's own: a gain, or a spread over seeds."""
    return not block[0].info["benchmark"] or any(
        len(list(filter(one.seeds, one.consumes))) > 1 or len(one.seeds()) > 1 for one in block
    )


def _benchmark_sections(cells: Sequence[CellResult], series: Sequence[Series]) -> list[Section]:
    section = Section("Benchmarks")
    for own in benchmarks.by_benchmark(series):
        main, details = benchmarks.tables(own)
        section.tables += main
        section.details += details
    section.tables += benchmarks.document_tables(cells) + benchmarks.contamination_tables(cells)
    return [section] if section.tables else []


def _study_sections(results: FinishedRun, series: Sequence[Series]) -> list[Section]:
    found = [studies.find(name).section(series, facts) for name, facts in results.studies.items()]
    return [section for section in found if section.tables]


def _first_format(blocks: Sequence[list[Series]]) -> list[list[Series]]:
    return [block for block in blocks if block[0].info["format"] == blocks[0][0].info["format"]]


def _task_section(task: str, blocks: Sequence[list[Series]], every: Sequence[Series]) -> Section:
    """Figures are for the first format at its most shots; the rest is in folded tables."""
    section = Section(task)
    main = _first_format(blocks)
    for block in blocks:
        most = block[-1]
        if _says_more(block):
            tables = section.tables if block in main else section.details
            tables.append(accuracy.accuracy_table(block))
        if block in main and most.info["labels"] and len(most.members) == 1:
            section.details.append(accuracy.quality_table(block))
            if len(most.info["labels"]) <= _MOST_DRAWN_LABELS:
                section.plots.append(plots.confusion_plot(most))
            section.plots.append(plots.reliability_plot(most))
        for series in block:
            for info in _with_own_prompt(series):
                name = f"{info['task']}, format {info['format']}, {shots_text(info['shots'])}"
                parts = filter(None, [name, f"seed {info['seed']}", stale_mark(info)])
                section.prompts.setdefault(", ".join(parts), info["first_prompt"])
    averaged = {c for block in blocks for s in block if len(s.members) > 1 for c in s.cells}
    members = [one for one in every if len(one.members) == 1 and averaged.issuperset(one.cells)]
    own = accuracy.blocks(members)
    if own and own[0][0].info["benchmark"]:
        own = list(filter(_says_more, _first_format(own)))
    section.details += [accuracy.accuracy_table(block) for block in own]
    return section


def _with_own_prompt(series: Series) -> list[CellInfo]:
    """Members with one description are one task, and the first stands for them all."""
    infos = (one.info for one in series.split())
    return [same[0] for same in grouped(infos, lambda info: info["description"]).values()]


def _provenance(cells: Sequence[CellResult]) -> Section:
    def setup(cell: CellResult) -> tuple[str, ...]:
        info = cell.info
        versions = ", ".join(f"{name} {version}" for name, version in info["versions"].items())
        facts = (info["weights_digest"][:12], info["dtype"], info["devices"], versions)
        return (info["model"], *facts, info["commit"] or "")

    rows: list[list[Value]] = [[*key, len(same)] for key, same in grouped(cells, setup).items()]
    columns = ["model", "weights", "dtype", "devices", "versions", "commit", "cells"]
    section = Section("Provenance", tables=[Table("Provenance", columns, rows)])
    noted = [(cell, note) for cell in cells for note in cell.info["notes"]]
    notes: list[list[Value]] = [
        [describe(same[0][0].info), len(same) - 1, same[0][1]]
        for same in grouped(noted, lambda pair: (pair[0].info["task"], pair[1])).values()
    ]
    if notes:
        section.tables.append(Table("Warnings", ["cell", "more cells", "warning"], notes))
    return section
