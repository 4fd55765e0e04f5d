"""Tables for benchmarks: scores beside chance, scores over prompts, and bits per byte."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from calib.intervals import ratio_interval, score_interval
from data.values import listing
from experiments.reporting.columns import INTERVAL_COLUMNS, method_label, number
from experiments.reporting.notes import are_after_crawl, method_notes
from experiments.reporting.table import Number, Table, Value, percent
from experiments.results.aggregates import over_prompts, prompt_sets
from experiments.results.cell_result import CellResult, document_logprob
from experiments.results.entry import ItemRecord, PartScores
from experiments.results.grouping import Frame, Row, first, grouped, joined, rows, split
from experiments.results.pairing import interval, paired
from experiments.results.scores import categories, score_frame
from experiments.results.subsets import (
    cells_of,
    conditions,
    headline,
    members_of,
    methods_in_all,
    scored,
)
from experiments.results.titles import Named, model_and_options, model_label, qualifiers, settings

_AVERAGE_NOTES = {
    "members": "A group's score is the mean over its tasks.",
    "items": "The score of a group or category is the mean over its items.",
    "files": "The score of a file pattern is the mean over the items of its files. The task's own "
    "row pools all its patterns, both dev and test.",
    "normalised": "A normalised score is 0 at chance and 100 at best. All tasks have equal weight, "
    "as do the subtasks within a task.",
}
# Each further metric's column, scale and format.
_EXTRA_METRICS = {"f1": ("F1", 100, ".1f"), "perplexity": ("perplexity", 1, ".5g")}


def by_benchmark(scores: Frame) -> list[Frame]:
    """Groups the scores by benchmark and model. A task with an F1 or a perplexity counts as one."""
    has_extras = (scores.method == "none") & scores[list(_EXTRA_METRICS)].notna().any(axis=1)
    chosen = scores[scores.benchmark | scores.condition.isin(scores.condition[has_extras])]
    names = [_title(row | {"stale": ()}, "") for row in rows(chosen)]
    return split(chosen.assign(heading=names), "heading", "verbalizer")


def tables(scores: Frame) -> tuple[list[Table], list[Table]]:
    """Returns one benchmark's main tables, and the detailed ones that only the report shows."""
    overview, has_categories = [], False
    for group in split(scores[scores.is_group], "condition"):
        parts = categories(first(group))
        has_categories |= not parts.empty
        overview += [group, members_of(scores, group.condition) if parts.empty else parts]
    alone = headline(scores)
    main = [_score_table(joined([*overview, alone[~alone.is_group]]), "scores")]
    details = [_score_table(scores[~scores.is_group], "members")] if has_categories else []
    if sets := prompt_sets(scores):
        if scores.format.nunique() > 2:
            main, details = [], main + details
        main.append(_prompt_table(sorted(sets, key=lambda each: -len(first(each[1]).members))))
    return main, details


def _title(named: Named, subject: str) -> str:
    """It leaves out what may differ between the rows of one table."""
    rest = model_and_options(named, "format", "overflow", "told_apart_by")
    return f"{named['group'] or named['task']} on {rest}: {subject}"


def _score_table(scores: Frame, subject: str) -> Table:
    top, has_formats = first(scores), (scores.format != "default").any()
    is_normalised = top.average == "normalised"
    extras = [metric for metric in _EXTRA_METRICS if _has_metric(scores, metric)]

    def line(row: Row) -> dict[str, Value]:
        values: dict[str, Value] = {"task": row.task}
        if has_formats:
            values["format"] = row.format
        values |= {"shots": row.shots, "method": method_label(row)}
        score, *ends = map(percent, interval(row, is_normalised))
        bounds, chance = dict(zip(INTERVAL_COLUMNS, ends, strict=True)), percent(row.chance)
        if is_normalised:
            names = {cell.info["metric"] for cell in row.cells}
            values["metric"] = names.pop() if len(names) == 1 else "each task's own"
            values |= {"raw": percent(interval(row).mean), "chance": chance}
            values |= {"normalised": score, **bounds}
        else:
            values |= {"accuracy": score, **bounds, "chance": chance}
        for metric in extras:
            column, scale, spec = _EXTRA_METRICS[metric]
            values[column] = number(scale * row[metric], spec)
        return values | {"items": row.size, "": _marks(row.cells, bool(row.partial_because))}

    notes = [
        "Scores are in %, and chance is the score of a random guess. The interval covers the "
        "choice of items and, with several seeds, of shots."
    ]
    if is_normalised or top.is_group:
        notes.append(_AVERAGE_NOTES[top.average])
    lines = list(map(line, rows(scored(scores))))
    return Table.of(_title(top, subject), lines, notes + _caveats(scores))


def _prompt_table(sets: Sequence[tuple[str, Frame]]) -> Table:
    every = joined([prompts for _, prompts in sets])
    has_f1 = _has_metric(every, "f1")
    lines: list[dict[str, Value]] = []
    for task, prompts in sets:
        top, size = first(prompts), sum(prompts.groupby("task")["size"].last())
        marks = _marks(cells_of(prompts), any(prompts.partial_because))
        for method in methods_in_all(prompts):
            each = prompts[prompts.method == method]
            line: dict[str, Value] = {"task": task, "shots": top.shots, "method": method}
            line["prompts"] = len(each)
            summary = over_prompts(each.accuracy.tolist(), each["size"].tolist())
            line |= {name: percent(value) for name, value in summary.items()}
            if has_f1:
                line["mean F1"] = number(100 * each.f1.mean())
            lines.append(line | {"chance": percent(top.chance), "items": size, "": marks})
    note = (
        "Accuracy is in %, summarised over the task's prompts. The maximum is optimistic, because "
        "it is chosen on the evaluated items. The HTML report has each prompt's score and interval."
    )
    return Table.of(_title(first(every), "over prompts"), lines, [note, *_caveats(every)])


def _has_metric(scores: Frame, metric: str) -> bool:
    return bool(scores[metric][scores.method == "none"].notna().any())


def _marks(cells: Sequence[CellResult], partial: bool) -> str:
    marks = {
        "STALE": any(cell.info.get("stale") for cell in cells),
        "partial": partial,
        "not zero-shot": any(cell.info["not_zero_shot"] for cell in cells),
        "newer than the crawl": are_after_crawl(cells),
    }
    return ", ".join(mark for mark, holds in marks.items() if holds)


def _caveats(scores: Frame) -> list[str]:
    widest = max(conditions(scores), key=lambda one: len(one.members))
    notes = _partial_notes(widest.task, widest.partial_because)
    records = [(cell, record) for cell in cells_of(scores) for record in cell.records]
    dropped = sum(record["shots_kept"] < cell.info["shots"] for cell, record in records)
    cut = sum("characters_cut" in record or "tokens_cut" in record for _, record in records)
    if dropped or cut:
        notes.append(
            f"Of {len(records):,} prompts, {dropped:,} lost shots and {cut:,} had their input cut "
            "to fit the context window."
        )
    return notes + method_notes(scores)


def _partial_notes(task: str, reasons: Sequence[str]) -> list[str]:
    note = f"Only part of {task} was evaluated, so do not compare with published scores"
    return [f"{note}: {'; '.join(reasons)}."] if reasons else []


def document_tables(cells: Iterable[CellResult]) -> list[Table]:
    current_first = sorted(cells, key=lambda cell: bool(cell.info.get("stale")))
    return [_document_table(cell) for cell in current_first if cell.info["kind"] == "documents"]


def _document_table(cell: CellResult) -> Table:
    info, nonempty = cell.info, [record for record in cell.records if record["tokens"]]
    marks = _marks([cell], info["partial"])

    def line(name: str, records: Sequence[ItemRecord], totals: dict[str, float]) -> list[Value]:
        bits = [-document_logprob(record) / math.log(2) for record in records]
        sizes = [record["bytes"] for record in records]
        ends: list[Value] = [None, None]
        if len(records) > 1:
            ends = [Number(end, ".4f") for end in ratio_interval(bits, sizes)[1:]]
        score, perplexity = (
            Number(totals["bits_per_byte"], ".4f"),
            Number(totals["perplexity"], ".5g"),
        )
        return [name, score, *ends, perplexity, len(records), sum(sizes), marks]

    lines = [line("all", nonempty, info["metrics"]["none"])]
    notes = [
        "Bits per byte is total bits over total bytes, and perplexity is per word. Documents were "
        f"read in windows of {info['window']} tokens with a stride of {info['stride']}. The "
        "interval covers the choice of documents."
    ]
    if "weighted_subsets" in info:
        weighted = Number(info["metrics"]["none"]["weighted_bits_per_byte"], ".4f")
        present, wanted = info["weighted_subsets"]
        is_partial = info["partial"] or present < wanted
        lines.append(["weighted", weighted, *[None] * 5, _marks([cell], is_partial)])
        notes.append(f"The weighted mean includes {present} of the task's {wanted} subsets.")
    by_subset = grouped(nonempty, lambda record: record["subset"])
    lines += [line(name, by_subset[name], totals) for name, totals in info["subsets"].items()]
    notes += _partial_notes(info["task"], info["partial_because"])
    columns = ["subset", "bits per byte", *INTERVAL_COLUMNS, "perplexity", "documents", "bytes", ""]
    return Table(_title(info | {"group": None}, "bits per byte"), columns, lines, notes)


def contamination_tables(cells: Iterable[CellResult]) -> list[Table]:
    """Scores clean and contaminated items separately, pooled over a group's tasks and seeds."""

    def key(cell: CellResult) -> tuple[str, str, int]:
        info, others = cell.info, settings(cell.info, "overflow", "prior")
        task = ", ".join([info["group"] or info["task"], *qualifiers(info), *others])
        return task, model_label(info), info["shots"]

    scanned = [c for c in cells if "contamination" in c.info and c.info["contamination"]["corpus"]]
    lines: list[list[Value]] = []
    for name, same in grouped(scanned, key).items():
        infos = [cell.info for cell in same]
        seeds, scans = len({info["seed"] for info in infos}), [i["contamination"] for i in infos]
        tasks = [row for row in rows(score_frame(same)) if not row.is_group]
        for method in (m for m in infos[0]["metrics"] if all(m in i["metrics"] for i in infos)):
            line: list[Value] = [*name, method]
            for state in ("clean", "contaminated"):
                parts = [scan[state] for scan in scans]
                line += [round(sum(part["size"] for part in parts) / seeds), _pooled(parts, method)]
                line += _ends([row for row in tasks if row.method == method], state != "clean")
            lines.append([*line, round(sum(scan["too_short"]["size"] for scan in scans) / seeds)])
    columns = ["task", "model", "shots", "method", "clean", "clean score", *INTERVAL_COLUMNS]
    columns += ["contaminated", "contaminated score", *INTERVAL_COLUMNS, "too short to tell"]
    corpus = dict.fromkeys(name for c in scanned for name in c.info["contamination"]["corpus"])
    note = (
        f"Contaminated items were found in {listing(list(corpus))}, and clean ones were not. A "
        "score is the accuracy in %, or bits per byte for documents. Whole numbers count items."
    )
    return [Table("Clean and contaminated items", columns, lines, [note])] if lines else []


def _ends(tasks: Sequence[Row], contaminated: bool) -> list[Value]:
    """The interval of the accuracy over these tasks' clean or contaminated items."""
    parts = []
    for row in tasks:
        states = {r["index"]: r["contaminated"] for cell in row.cells for r in cell.stream()}
        is_kept = [states[index] is contaminated for index in sorted(states)]
        parts += [part.values[:, is_kept] for (part,) in paired(row) or () if any(is_kept)]
    if not parts:
        return [None, None]
    return list(map(percent, score_interval(*parts, weights=[p.shape[1] for p in parts])[1:]))


def _pooled(parts: Sequence[PartScores], method: str) -> Value:
    nonempty = [part for part in parts if part["metrics"]]
    if not nonempty:
        return None
    if "bytes" in nonempty[0]:
        bits = [part["metrics"][method]["bits_per_byte"] for part in nonempty]
        return Number(float(np.average(bits, weights=[part["bytes"] for part in nonempty])), ".4f")
    accuracies = [part["metrics"][method]["accuracy"] for part in nonempty]
    return percent(float(np.average(accuracies, weights=[part["size"] for part in nonempty])))
