"""A benchmark's own tables: scores beside chance, spreads over prompts, and bits per byte."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from calib.intervals import ratio_interval
from data.values import listing
from experiments.reporting.accuracy import INTERVAL_COLUMNS, method_notes
from experiments.results.aggregates import Prompts, prompt_sets
from experiments.results.cell_result import CellResult, document_logprob, qualifiers, stale_mark
from experiments.results.entry import CellInfo, ItemRecord, PartScores
from experiments.results.series import Series, grouped
from experiments.table import Number, Table, Value, percent

_AVERAGES = {
    "members": "A group's score is the mean over its members.",
    "items": "The score of a group or category is the mean over its items.",
    "files": "A pattern's score is the mean over its items. The task's own row pools all its "
    "patterns, dev and test alike.",
    "normalised": "A normalised score is 0 at chance and 100 at best. Subtasks weigh the same "
    "within a task, and so do tasks.",
}
_MORE = {"f1": ("F1", 100, ".1f"), "perplexity": ("perplexity", 1, ".5g")}


def is_benchmark(series: Series) -> bool:
    """Also a user's task whose metrics the accuracy table has no room for."""
    return series.info["benchmark"] or any(series.has("none", metric) for metric in _MORE)


def by_benchmark(series: Iterable[Series]) -> list[list[Series]]:
    """For each benchmark, model and layout: its groups' series and its members'."""
    keys = ("model", "attention", "dtype", "variant")
    return list(
        grouped(
            filter(is_benchmark, series),
            lambda one: (one.info["group"] or one.task, *(one.info.get(key) for key in keys)),
        ).values()
    )


def tables(series: Sequence[Series]) -> tuple[list[Table], list[Table]]:
    """One benchmark's main tables, and those that only the report shows."""
    groups = [one for one in series if len(one.members) > 1]
    members = [one for one in series if len(one.members) == 1]
    averaged = {cell for one in groups for cell in one.cells}
    overview = [part for one in groups for part in (one, *(one.categories() or one.split()))]
    overview += [one for one in members if not averaged.issuperset(one.cells)]
    main = [_scores(overview, "scores")]
    details = [_scores(members, "members")] if any(one.categories() for one in groups) else []
    if prompts := prompt_sets(series):
        spread = _spreads(sorted(prompts, key=lambda own: -len(own.series[0].members)))
        if len({one.info["format"] for one in series}) > 2:
            main, details = [], main + details
        main.append(spread)
    return main, details


def _title(info: CellInfo, what: str) -> str:
    name = f"{info['group'] or info['task']} on {info['model']}"
    unusual = [info["dtype"]] * (info["dtype"] != "float32")
    return f"{', '.join([name, *qualifiers(info, 'format'), *unusual])}: {what}"


def _scores(series: Sequence[Series], what: str) -> Table:
    info = series[0].cells[0].info
    is_normalised = info["average"] == "normalised"
    more = [metric for metric in _MORE if any(one.has("none", metric) for one in series)]
    formats = ["format"] * any(one.info["format"] != "default" for one in series)
    rows: list[list[Value]] = []
    for one in series:
        for method in filter(one.seeds, one.consumes):
            row: list[Value] = [
                one.task,
                *(one.info["format"] for _ in formats),
                one.info["shots"],
                method,
            ]
            if is_normalised:
                metrics = dict.fromkeys(cell.info["metric"] for cell in one.cells)
                row += [next(iter(metrics)) if len(metrics) == 1 else "each task's own"]
                row += [percent(one.values(method).mean()), percent(one.chance)]
            row += map(percent, one.score(method, is_normalised))
            row += [percent(one.chance)] * (not is_normalised)
            row += [_more(one, method, metric) for metric in more]
            rows.append([*row, one.size, _marks(one.cells, bool(one.partial_because))])
    scores = ["metric", "raw", "chance", "normalised"] if is_normalised else ["accuracy"]
    scores += [*INTERVAL_COLUMNS, *["chance"] * (not is_normalised), *(_MORE[m][0] for m in more)]
    notes = ["In %. The interval covers the choice of items and, with several seeds, of shots."]
    notes += [_AVERAGES[info["average"]]] * (is_normalised or len(series[0].members) > 1)
    columns = ["task", *formats, "shots", "method", *scores, "items", ""]
    return Table(_title(info, what), columns, rows, notes + _caveats(series))


def _more(series: Series, method: str, metric: str) -> Value:
    _, scale, spec = _MORE[metric]
    has = series.has(method, metric)
    return Number(scale * series.values(method, metric).mean(), spec) if has else None


def _spreads(sets: Sequence[Prompts]) -> Table:
    has_f1 = any(own.series[0].has("none", "f1") for own in sets)
    rows: list[list[Value]] = []
    for own in sets:
        first, cells = own.series[0], [cell for one in own.series for cell in one.cells]
        size = sum({one.task: one.size for one in own.series}.values())
        marks = _marks(cells, any(one.partial_because for one in own.series))
        for method in own.methods():
            f1 = [one.values(method, "f1").mean() for one in own.series if one.has(method, "f1")]
            rows.append(
                [
                    *(own.task, first.info["shots"], method, len(own.series)),
                    *map(percent, own.spread(method).values()),
                    *[percent(float(np.mean(f1))) if f1 else None] * has_f1,
                    *(percent(first.chance), size, marks),
                ]
            )
    columns = ["task", "shots", "method", "prompts", "max", "median", "mean", *["mean F1"] * has_f1]
    note = (
        "Accuracy in %. The maximum is chosen on the evaluated items, so it flatters. The report "
        "has each prompt's score and interval."
    )
    notes = [note, *_caveats([one for own in sets for one in own.series])]
    title = _title(sets[0].series[0].cells[0].info, "over prompts")
    return Table(title, [*columns, "chance", "items", ""], rows, notes)


def _marks(cells: Sequence[CellResult], partial: bool) -> str:
    marks = {
        "STALE": any("stale" in cell.info for cell in cells),
        "partial": partial,
        "not zero-shot": any(cell.info["not_zero_shot"] for cell in cells),
        "newer than the crawl": all(
            c.info.get("contamination", {}).get("after_crawl") for c in cells
        ),
    }
    return ", ".join(mark for mark, holds in marks.items() if holds)


def _caveats(series: Sequence[Series]) -> list[str]:
    widest = max(series, key=lambda one: len(one.members))
    cells = {cell for one in series for cell in one.cells}
    notes = [_partial_note(widest.task, widest.partial_because)] * bool(widest.partial_because)
    records = [(cell, record) for cell in cells for record in cell.records]
    dropped = sum(record["shots_kept"] < cell.info["shots"] for cell, record in records)
    cut = sum("characters_cut" in record or "tokens_cut" in record for _, record in records)
    if dropped or cut:
        notes.append(
            f"Of {len(records):,} prompts, {dropped:,} lost shots and {cut:,} had their input cut "
            "to fit the window."
        )
    return notes + method_notes(series)


def _partial_note(task: str, reasons: Sequence[str]) -> str:
    return f"{task} is partial, so not comparable with published scores: {'; '.join(reasons)}."


def document_tables(cells: Iterable[CellResult]) -> list[Table]:
    in_order = sorted(cells, key=lambda cell: "stale" in cell.info)
    return [_documents(cell) for cell in in_order if cell.info["kind"] == "documents"]


def _documents(cell: CellResult) -> Table:
    info, scored = cell.info, [record for record in cell.records if record["tokens"]]
    marks = _marks([cell], info["partial"])

    def row(name: str, records: Sequence[ItemRecord], totals: dict[str, float]) -> list[Value]:
        bits = [-document_logprob(record) / math.log(2) for record in records]
        sizes = [record["bytes"] for record in records]
        _, *ends = ratio_interval(bits, sizes) if len(records) > 1 else (None, None, None)
        numbers = [
            None if x is None else Number(x, ".4f") for x in (totals["bits_per_byte"], *ends)
        ]
        return [
            name,
            *numbers,
            Number(totals["perplexity"], ".5g"),
            len(records),
            sum(sizes),
            marks,
        ]

    rows = [row("all", scored, info["metrics"]["none"])]
    notes = [
        f"Total bits over total bytes; perplexity is per word. Window {info['window']}, stride "
        f"{info['stride']}. The interval covers the choice of documents."
    ]
    if "weighted_subsets" in info:
        weighted = Number(info["metrics"]["none"]["weighted_bits_per_byte"], ".4f")
        present, wanted = info["weighted_subsets"]
        own = _marks([cell], info["partial"] or present < wanted)
        rows.append(["weighted", weighted, *[None] * 5, own])
        notes.append(f"The weighted mean has {present} of its {wanted} subsets.")
    by_subset = grouped(scored, lambda record: record["subset"])
    rows += [row(name, by_subset[name], totals) for name, totals in info["subsets"].items()]
    notes += [_partial_note(info["task"], info["partial_because"])] * info["partial"]
    columns = ["subset", "bits per byte", *INTERVAL_COLUMNS, "perplexity", "documents", "bytes", ""]
    return Table(_title(info | {"group": None}, "bits per byte"), columns, rows, notes)


def contamination_tables(cells: Iterable[CellResult]) -> list[Table]:
    """Items of all members and seeds are pooled."""
    marked = [cell for cell in cells if cell.info.get("contamination", {}).get("corpus")]
    keys = ("model", "format", "attention", "shots", "variant")
    sets = grouped(
        marked,
        lambda c: (
            c.info["group"] or c.info["task"],
            *(c.info.get(k) for k in keys),
            stale_mark(c.info),
        ),
    )
    rows: list[list[Value]] = []
    for same in sets.values():
        info, seeds = same[0].info, len({cell.info["seed"] for cell in same})
        for method in (m for m in info["metrics"] if all(m in c.info["metrics"] for c in same)):
            row: list[Value] = [
                ", ".join([info["group"] or info["task"], *qualifiers(info)]),
                info["model"],
                info["shots"],
                method,
            ]
            for state in ("clean", "contaminated"):
                parts = [cell.info["contamination"][state] for cell in same]
                row += [round(sum(part["size"] for part in parts) / seeds), _pooled(parts, method)]
            short = sum(cell.info["contamination"]["too_short"]["size"] for cell in same)
            rows.append([*row, round(short / seeds)])
    columns = ["task", "model", "shots", "method", "clean", "clean score"]
    columns += ["contaminated", "contaminated score", "too short to tell"]
    corpus = list(dict.fromkeys(name for c in marked for name in c.info["contamination"]["corpus"]))
    note = f"Counts of items; accuracy in %, or bits per byte. The corpus is {listing(corpus)}."
    return [Table("Clean and contaminated items", columns, rows, [note])] if rows else []


def _pooled(parts: Sequence[PartScores], method: str) -> Value:
    filled = [part for part in parts if part["metrics"]]
    if not filled:
        return None
    name = "bits_per_byte" if "bytes" in filled[0] else "accuracy"
    values = [part["metrics"][method][name] for part in filled]
    mean = float(np.average(values, weights=[part.get("bytes", part["size"]) for part in filled]))
    return percent(mean) if name == "accuracy" else Number(mean, ".4f")
