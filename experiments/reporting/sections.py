"""Decides what a report, or the terminal, shows of some results."""

from collections.abc import Sequence

from experiments import studies
from experiments.reporting import accuracy, plots
from experiments.reporting.comparisons import comparison_tables
from experiments.reporting.section import Section
from experiments.reporting.table import Table, Value, percent
from experiments.results import IDENTITY, CellResult, Results, describe, shots_text
from experiments.series import Series, grouped, series_of


def terminal_text(results: Results) -> str:
    """The studies' own tables if there are any, otherwise the accuracy tables."""
    series = series_of(results.cells)
    if found := _study_sections(results, series):
        return "\n".join(
            part
            for section in found
            for part in (*(table.text() for table in section.tables), *section.text)
        )
    blocks = accuracy.blocks(accuracy.headline_series(series))
    return "\n".join([*(accuracy.accuracy_table(b).text() for b in blocks), accuracy.LEGEND])


def report_sections(results: Results, compare: Sequence[tuple[str, str]]) -> list[Section]:
    series = series_of(results.cells)
    sections = _study_sections(results, series)
    if tables := comparison_tables(series, compare):
        sections.append(Section("Paired differences", tables=tables))
    plain = [one for one in series if not one.info["variant"]]
    headline = accuracy.blocks(accuracy.headline_series(plain))
    by_task = grouped(headline, lambda block: block[0].task)
    if shown := [block for blocks in by_task.values() for block in _first_format(blocks)]:
        figures = [plots.shots_plot(shown), *plots.spread_plots([s for b in shown for s in b])]
        sections.append(Section("Overview", [accuracy.LEGEND, plots.METHODS_NOTE], plots=figures))
    sections += [_task_section(task, blocks, plain) for task, blocks in by_task.items()]
    return [*sections, _provenance(results.cells)]


def cell_table(cells: Sequence[CellResult]) -> Table:
    """One row for each cell and method."""
    rows: list[list[Value]] = [
        [
            *(cell.info[key] for key in (*IDENTITY, "size")),
            method,
            cell.info["consumes"][method],
            percent(values["accuracy"]),
        ]
        for cell in cells
        for method, values in cell.info["metrics"].items()
    ]
    return Table("cells", [*IDENTITY, "items", "method", "uses", "accuracy"], rows)


def _study_sections(results: Results, series: Sequence[Series]) -> list[Section]:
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
        (section.tables if block in main else section.details).append(
            accuracy.accuracy_table(block)
        )
        if block in main and most.info["labels"] and len(most.members) == 1:
            section.details.append(accuracy.quality_table(block))
            section.plots += [plots.confusion_plot(most), plots.reliability_plot(most)]
        for series in block:
            info = series.cells[0].info
            name = f"{info['task']}, format {info['format']}, {shots_text(info['shots'])}"
            section.prompts.setdefault(f"{name}, seed {info['seed']}", info["first_prompt"])
    averaged = {c for block in blocks for s in block if len(s.members) > 1 for c in s.cells}
    members = [one for one in every if len(one.members) == 1 and averaged.issuperset(one.cells)]
    section.details += [accuracy.accuracy_table(block) for block in accuracy.blocks(members)]
    return section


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
