"""Tables for benchmarks: scores beside chance, scores over prompts, and bits per byte."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from calib.intervals import ratio_interval
from data.values import listing
from experiments.reporting.accuracy import INTERVAL_COLUMNS, are_after_crawl, method_notes
from experiments.reporting.table import Number, Table, Value, percent
from experiments.results.aggregates import PromptSet, prompt_sets
from experiments.results.cell_result import (
    WAYS,
    CellResult,
    document_logprob,
    qualifiers,
    shortened,
    way_name,
)
from experiments.results.entry import CellInfo, ItemRecord, PartScores
from experiments.results.series import Series, grouped, headline_series, methods_in_all, stale_last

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


def by_benchmark(series: Iterable[Series]) -> list[list[Series]]:
    """Groups series by benchmark and model. A task with an F1 or a perplexity counts as one."""

    def key(one: Series) -> tuple[str, ...]:
        info = one.info
        task = info["group"] or one.task
        ways = (way_name(info, way) for way in WAYS)
        return task, info["model"], info["attention"], info["dtype"], info["variant"], *ways

    chosen = (one for one in series if one.info["benchmark"] or _extra_metrics([one]))
    return list(grouped(chosen, key).values())


def tables(series: Sequence[Series]) -> tuple[list[Table], list[Table]]:
    """Returns one benchmark's main tables, and the detailed ones that only the report shows."""
    groups = [one for one in series if one.is_group]
    overview = [part for one in groups for part in (one, *(one.categories() or one.split()))]
    overview += [one for one in headline_series(series) if not one.is_group]
    main, details = [_score_table(overview, "scores")], []
    if any(one.categories() for one in groups):
        details.append(_score_table([one for one in series if not one.is_group], "members"))
    if sets := prompt_sets(series):
        if len({one.info["format"] for one in series}) > 2:
            main, details = [], main + details
        main.append(_prompt_table(sorted(sets, key=lambda s: -len(s.series[0].members))))
    return main, details


def _title(info: CellInfo, subject: str) -> str:
    parts = [f"{info['group'] or info['task']} on {info['model']}", *qualifiers(info, "format")]
    if "probe_set" in info:
        parts.append(f"probes {shortened(info['probe_set'])}")
    if info["dtype"] != "float32" and "endpoint" not in info:
        parts.append(info["dtype"])
    return f"{', '.join(parts)}: {subject}"


def _extra_metrics(series: Sequence[Series]) -> list[str]:
    return [metric for metric in _EXTRA_METRICS if any(one.has("none", metric) for one in series)]


def _score_table(series: Sequence[Series], subject: str) -> Table:
    info, extras = series[0].cells[0].info, _extra_metrics(series)
    is_normalised = info["average"] == "normalised"
    has_formats = any(one.info["format"] != "default" for one in series)

    def row(one: Series, method: str) -> dict[str, Value]:
        values: dict[str, Value] = {"task": one.task}
        if has_formats:
            values["format"] = one.info["format"]
        values |= {"shots": one.info["shots"], "method": method}
        score, *ends = map(percent, one.score(method, is_normalised))
        interval, chance = dict(zip(INTERVAL_COLUMNS, ends, strict=True)), percent(one.chance)
        if is_normalised:
            names = {cell.info["metric"] for cell in one.cells}
            values["metric"] = names.pop() if len(names) == 1 else "each task's own"
            values["raw"] = percent(one.values(method).mean())
            values |= {"chance": chance, "normalised": score, **interval}
        else:
            values |= {"accuracy": score, **interval, "chance": chance}
        for metric in extras:
            column, scale, spec = _EXTRA_METRICS[metric]
            has = one.has(method, metric)
            values[column] = (
                Number(scale * one.values(method, metric).mean(), spec) if has else None
            )
        return values | {"items": one.size, "": _marks(one.cells, bool(one.partial_because))}

    rows = [row(one, method) for one in series for method in methods_in_all([one])]
    notes = [
        "Scores are in %, and chance is the score of a random guess. The interval covers the "
        "choice of items and, with several seeds, of shots."
    ]
    if is_normalised or series[0].is_group:
        notes.append(_AVERAGE_NOTES[info["average"]])
    return Table.of(_title(info, subject), rows, notes + _caveats(series))


def _prompt_table(sets: Sequence[PromptSet]) -> Table:
    has_f1 = any(prompts.series[0].has("none", "f1") for prompts in sets)
    rows: list[dict[str, Value]] = []
    for prompts in sets:
        series, first = prompts.series, prompts.series[0]
        size = sum({one.task: one.size for one in series}.values())
        cells = [cell for one in series for cell in one.cells]
        marks = _marks(cells, any(one.partial_because for one in series))
        for method in methods_in_all(series):
            row: dict[str, Value] = {"task": prompts.task, "shots": first.info["shots"]}
            row |= {"method": method, "prompts": len(series)}
            row |= {name: percent(value) for name, value in prompts.summary(method).items()}
            if has_f1:
                f1 = [one.values(method, "f1").mean() for one in series if one.has(method, "f1")]
                row["mean F1"] = percent(float(np.mean(f1))) if f1 else None
            rows.append(row | {"chance": percent(first.chance), "items": size, "": marks})
    note = (
        "Accuracy is in %, summarised over the task's prompts. The maximum is optimistic, because "
        "it is chosen on the evaluated items. The HTML report has each prompt's score and interval."
    )
    notes = [note, *_caveats([one for prompts in sets for one in prompts.series])]
    return Table.of(_title(sets[0].series[0].cells[0].info, "over prompts"), rows, notes)


def _marks(cells: Sequence[CellResult], partial: bool) -> str:
    marks = {
        "STALE": any("stale" in cell.info for cell in cells),
        "partial": partial,
        "not zero-shot": any(cell.info["not_zero_shot"] for cell in cells),
        "newer than the crawl": are_after_crawl(cells),
    }
    return ", ".join(mark for mark, holds in marks.items() if holds)


def _caveats(series: Sequence[Series]) -> list[str]:
    widest = max(series, key=lambda one: len(one.members))
    notes = _partial_notes(widest.task, widest.partial_because)
    cells = {cell for one in series for cell in one.cells}
    records = [(cell, record) for cell in cells for record in cell.records]
    dropped = sum(record["shots_kept"] < cell.info["shots"] for cell, record in records)
    cut = sum("characters_cut" in record or "tokens_cut" in record for _, record in records)
    if dropped or cut:
        notes.append(
            f"Of {len(records):,} prompts, {dropped:,} lost shots and {cut:,} had their input cut "
            "to fit the context window."
        )
    return notes + method_notes(series)


def _partial_notes(task: str, reasons: Sequence[str]) -> list[str]:
    note = f"Only part of {task} was evaluated, so do not compare with published scores"
    return [f"{note}: {'; '.join(reasons)}."] if reasons else []


def document_tables(cells: Iterable[CellResult]) -> list[Table]:
    return [_document_table(cell) for cell in stale_last(cells) if cell.info["kind"] == "documents"]


def _document_table(cell: CellResult) -> Table:
    info, scored = cell.info, [record for record in cell.records if record["tokens"]]
    marks = _marks([cell], info["partial"])

    def row(name: str, records: Sequence[ItemRecord], totals: dict[str, float]) -> list[Value]:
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

    rows = [row("all", scored, info["metrics"]["none"])]
    notes = [
        "Bits per byte is total bits over total bytes, and perplexity is per word. Documents were "
        f"read in windows of {info['window']} tokens with a stride of {info['stride']}. The "
        "interval covers the choice of documents."
    ]
    if "weighted_subsets" in info:
        weighted = Number(info["metrics"]["none"]["weighted_bits_per_byte"], ".4f")
        present, wanted = info["weighted_subsets"]
        is_partial = info["partial"] or present < wanted
        rows.append(["weighted", weighted, *[None] * 5, _marks([cell], is_partial)])
        notes.append(f"The weighted mean includes {present} of the task's {wanted} subsets.")
    by_subset = grouped(scored, lambda record: record["subset"])
    rows += [row(name, by_subset[name], totals) for name, totals in info["subsets"].items()]
    notes += _partial_notes(info["task"], info["partial_because"])
    columns = ["subset", "bits per byte", *INTERVAL_COLUMNS, "perplexity", "documents", "bytes", ""]
    return Table(_title(info | {"group": None}, "bits per byte"), columns, rows, notes)


def contamination_tables(cells: Iterable[CellResult]) -> list[Table]:
    """Scores clean and contaminated items separately, pooled over a group's tasks and seeds."""

    def key(cell: CellResult) -> tuple[str, str, int]:
        info = cell.info
        task = ", ".join([info["group"] or info["task"], *qualifiers(info)])
        return task, info["model"], info["shots"]

    scanned = [c for c in cells if "contamination" in c.info and c.info["contamination"]["corpus"]]
    rows: list[list[Value]] = []
    for name, same in grouped(scanned, key).items():
        infos = [cell.info for cell in same]
        seeds, scans = len({info["seed"] for info in infos}), [i["contamination"] for i in infos]
        for method in (m for m in infos[0]["metrics"] if all(m in i["metrics"] for i in infos)):
            row: list[Value] = [*name, method]
            for state in ("clean", "contaminated"):
                parts = [scan[state] for scan in scans]
                row += [round(sum(part["size"] for part in parts) / seeds), _pooled(parts, method)]
            rows.append([*row, round(sum(scan["too_short"]["size"] for scan in scans) / seeds)])
    columns = ["task", "model", "shots", "method", "clean", "clean score"]
    columns += ["contaminated", "contaminated score", "too short to tell"]
    corpus = dict.fromkeys(name for c in scanned for name in c.info["contamination"]["corpus"])
    note = (
        f"Contaminated items were found in {listing(list(corpus))}, and clean ones were not. A "
        "score is the accuracy in %, or bits per byte for documents; the other columns count items."
    )
    return [Table("Clean and contaminated items", columns, rows, [note])] if rows else []


def _pooled(parts: Sequence[PartScores], method: str) -> Value:
    scored = [part for part in parts if part["metrics"]]
    if not scored:
        return None
    if "bytes" in scored[0]:
        bits = [part["metrics"][method]["bits_per_byte"] for part in scored]
        return Number(float(np.average(bits, weights=[part["bytes"] for part in scored])), ".4f")
    accuracies = [part["metrics"][method]["accuracy"] for part in scored]
    return percent(float(np.average(accuracies, weights=[part["size"] for part in scored])))
