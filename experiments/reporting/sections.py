"""Decides which tables and figures the report and the terminal show."""

from collections.abc import Iterator, Sequence

from experiments.reporting import benchmarks, curves, figures
from experiments.reporting.comparisons import comparison_tables, model_tables, which_model
from experiments.reporting.ensembles import ensemble_tables
from experiments.reporting.example import example_text
from experiments.reporting.precision_advice import precision_advice
from experiments.reporting.section import Section
from experiments.reporting.table import Number, Table, Value, percent
from experiments.reporting.task_tables import LEGEND, accuracy_tables, paper_tables, quality_table
from experiments.results.cell_result import CellResult
from experiments.results.frames import cell_rows
from experiments.results.grouping import Frame, first, grouped, joined
from experiments.results.run import FinishedRun
from experiments.results.subsets import by_shots, conditions, headline, members_of, without_variants
from experiments.results.titles import (
    describe,
    is_unusual,
    model_label,
    qualifiers,
    shots_text,
    stale_mark,
    value_name,
)
from experiments.spec.roles import SETTINGS

_FIRST_COLUMNS = (
    *("model", "task", "format", "attention", "shots", "seed", "variant"),
    *("items", "method", "uses", "accuracy"),
)


def terminal_text(results: FinishedRun, studies: Sequence[Section]) -> str:
    """Returns the studies' tables if there are any, and otherwise the benchmarks' and tasks'."""
    whole, results = results, curves.at_last_checkpoints(results)
    opening = [f"{paragraph}\n" for paragraph in which_model(results.scores)]
    opening += [table.text() for table in model_tables(results.scores)]
    advice = ["", *precision_advice(results.scores)]
    if studies:
        parts = [[*(table.text() for table in study.tables), *study.text] for study in studies]
        return "\n".join([*opening, *map("\n".join, parts), *advice])
    gains = [
        table
        for blocks in _blocks_by_task(results.scores).values()
        for block in (_first_format(blocks) if first(blocks[0]).benchmark else blocks)
        if _needs_accuracy_table(block)
        for table in accuracy_tables(block)
    ]
    tables = curves.step_tables(whole.scores) + _benchmark_section(results).tables + gains
    tables += ensemble_tables(results.ensembles)
    texts = [table.text() for table in tables + benchmarks.contamination_tables(results.cells)]
    texts[:0] = filter(None, [example_text(results.scores)])
    return "\n".join([*opening, *texts, LEGEND if gains else "", *advice]).rstrip()


def report_sections(whole: FinishedRun, compare: Sequence[tuple[str, str]]) -> list[Section]:
    """Returns the sections that follow those of the studies."""
    results = curves.at_last_checkpoints(whole)
    compared = comparison_tables((whole if compare else results).scores, compare)
    differences = Section("Paired differences", tables=compared)
    scores = without_variants(results.scores)
    by_task = _blocks_by_task(scores)
    published = _benchmark_section(results)
    published.tables += benchmarks.contamination_tables(results.cells)
    overview = _overview([block for blocks in by_task.values() for block in _first_format(blocks)])
    ensembles = Section("Ensembles", tables=ensemble_tables(results.ensembles))
    if models := model_tables(results.scores):
        overview.tables, overview.details = models, overview.tables
    return [
        *[overview] * bool(overview.tables),
        *curves.curve_sections(whole.scores, results.scores),
        *(section for section in (published, differences, ensembles) if section.tables),
        *(_task_section(task, blocks, scores) for task, blocks in by_task.items()),
        _provenance(whole.cells),
    ]


def cell_table(cells: Sequence[CellResult]) -> Table:
    """Returns the rows of `Results.to_pandas`, with accuracy in % and without unused columns."""
    rows = []
    for cell in cells:
        marks = {"partial": "partial" * cell.info["partial"], "stale": stale_mark(cell.info)}
        rows += [row | marks | {"model": model_label(cell.info)} for row in cell_rows(cell)]
    usual = {key for key in SETTINGS if not any(is_unusual(cell.info, key) for cell in cells)}
    usual -= {"limit", "dtype"}
    used = {key: None for row in rows for key, value in row.items() if value not in (None, "")}
    columns = list(dict.fromkeys([*_FIRST_COLUMNS, *(key for key in used if key not in usual)]))
    lines = [[_cell_value(key, row.get(key)) for key in columns] for row in rows]
    return Table("cells", columns, lines)


def _cell_value(column: str, value: str | float | tuple[object, ...] | None) -> Value:
    if isinstance(value, float):
        return percent(value) if column == "accuracy" else Number(value, ".4f")
    return value_name(value) if isinstance(value, tuple) else value


def _blocks_by_task(scores: Frame) -> dict[str, list[Frame]]:
    """A block is a group of `by_shots`."""
    return grouped(by_shots(headline(scores)), lambda block: first(block).task)


def _first_format(blocks: Sequence[Frame]) -> list[Frame]:
    return [block for block in blocks if _is_same_format(block, blocks[0])]


def _is_same_format(block: Frame, other: Frame) -> bool:
    return bool(first(block).format == first(other).format)


def _needs_accuracy_table(block: Frame) -> bool:
    """A benchmark has tables of its own, which are enough for one method at one seed."""
    if not first(block).benchmark:
        return True
    has_methods = block.condition[block.has_result].duplicated().any()
    return has_methods or any(len(seeds) > 1 for seeds in block.baseline_seeds)


def _overview(blocks: Sequence[Frame]) -> Section:
    section = Section("Overview")
    if shown := list(filter(_needs_accuracy_table, blocks)):
        scores = joined(shown)
        section.tables = paper_tables(scores)
        section.plots = [figures.shots_plot(scores), *figures.spread_plots(scores)]
    return section


def _benchmark_section(results: FinishedRun) -> Section:
    section = Section("Benchmarks")
    for main, details in map(benchmarks.tables, benchmarks.by_benchmark(results.scores)):
        section.tables += main
        section.details += details
    section.tables += benchmarks.document_tables(results.cells)
    return section


def _task_section(task: str, blocks: Sequence[Frame], scores: Frame) -> Section:
    """Shows the task's first format, with figures at its most shots. The rest is collapsed."""
    section = Section(task)
    for block in blocks:
        row, is_main = first(block), _is_same_format(block, blocks[0])
        if _needs_accuracy_table(block):
            (section.tables if is_main else section.details).extend(accuracy_tables(block))
        if is_main and (block.right_probability.notna().any() or row.labels):
            section.details.append(quality_table(block))
        if is_main and row.labels and not row.is_group:
            section.plots += figures.class_plots(block[block.shots == block.shots.max()])
        for name, prompt in _first_prompts(block):
            section.prompts.setdefault(name, prompt)
    members = by_shots(members_of(scores, (each for block in blocks for each in block.condition)))
    if members and first(members[0]).benchmark:
        members = list(filter(_needs_accuracy_table, _first_format(members)))
    section.details += [table for member in members for table in accuracy_tables(member)]
    section.text = [LEGEND] if section.tables else []
    return section


def _first_prompts(block: Frame) -> Iterator[tuple[str, str]]:
    """Members with the same description are parts of one task, so one prompt is enough."""
    for one in conditions(block):
        for cell, *_ in grouped(one.cells, lambda cell: cell.info["description"]).values():
            parts = [cell.info["task"], f"format {one.format}", shots_text(cell.info["shots"])]
            parts += [f"seed {cell.info['seed']}", *qualifiers(one, "format", "attention")]
            yield ", ".join(parts), cell.info["first_prompt"]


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
