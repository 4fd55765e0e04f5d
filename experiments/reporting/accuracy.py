"""The main tables: each method's accuracy over seeds, and its gain over no calibration."""

import collections
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from calib.content_free import PROBES
from calib.intervals import Interval
from data.values import counted, listing
from experiments.reporting.table import Number, Table, Value, percent, points
from experiments.results.cell_result import CellResult, describe, qualifiers, shots_text
from experiments.results.consumes import EVALUATED_LABELS
from experiments.results.series import (
    Series,
    alike_but_for,
    difference,
    grouped,
    has_one_prompt,
    headline_series,
    methods_in_any,
    stale_last,
)

LEGEND = (
    "Accuracy is in %. Mean, sd (population) and worst are over seeds, which draw the shots. "
    "Balanced is the mean accuracy of the classes, which guessing the commonest one cannot raise. "
    "ECE is the mean gap between confidence and accuracy, from 0 to 1. Gain "
    "is a method's accuracy minus that of none, the uncalibrated model, on the same shots and "
    "items; its 95% interval covers the random choice of both. Uses is the data that a method "
    "needs besides the prompt."
)
_SKEWED = "The classes are far from equally common, so gains are in balanced accuracy."
SPREAD_COLUMNS = ("mean", "sd", "worst")
INTERVAL_COLUMNS = ("95% low", "95% high")
_BESIDE_ACCURACY = {"balanced": "balanced_accuracy", "ECE": "ece"}
HURTS, MAY_HURT = HARMS = ("HURTS", "may hurt")

Block = Sequence[Series]
"""Series that differ only in their number of shots, from fewest to most. They share a table."""


def blocks(series: Iterable[Series]) -> list[Block]:
    alike = alike_but_for(stale_last(series), "shots")
    return [sorted(same, key=lambda one: one.info["shots"]) for same in alike]


def title(series: Series, *varying: str) -> str:
    """Names the task, the model and any unusual setting, except for the keys `varying`."""
    info = series.info
    usual = {"dtype": "float32", "overflow": "drop-shots", "probes": list(PROBES), "prior": None}
    usual["labelled"] = None
    if info["benchmark"] and info["overflow"] == "truncate":
        del usual["overflow"]
    if "endpoint" in series.cells[0].info:
        del usual["dtype"]
    keys = [key for key, value in usual.items() if info.get(key) != value and key not in varying]
    unusual = [f"{key} {info.get(key)}" for key in keys]
    return ", ".join([f"{info['task']} on {info['model']}", *qualifiers(info, *varying), *unusual])


def interval_values(interval: Interval | None) -> list[Value]:
    return [None] * 3 if interval is None else [points(value) for value in interval]


def spread_values(accuracies: np.ndarray) -> list[Value]:
    return [percent(accuracies.mean()), percent(accuracies.std()), percent(accuracies.min())]


def verdict(gain: Interval | None) -> str:
    if gain is None or abs(gain.mean) < 1e-12:
        return ""
    if gain.mean < 0:
        return HURTS if gain.high < 0 else MAY_HURT
    return "helps" if gain.low > 0 else "may help"


def accuracy_table(block: Block) -> Table:
    rows: list[list[Value]] = []
    is_skewed = any(series.is_skewed for series in block)
    beside = _BESIDE_ACCURACY if block[0].labels and not block[0].info["benchmark"] else {}
    for series in block:
        for method, uses in series.consumes.items():
            row: list[Value] = [series.info["shots"], method, uses]
            if series.seeds(method):
                gain = series.gain(method, is_skewed)
                row += spread_values(series.values(method))
                row += [_mean_value(series, method, metric) for metric in beside.values()]
                rows.append([*row, *interval_values(gain), verdict(gain)])
            else:
                rows.append([*row, *[None] * (6 + len(beside)), "n/a"])
    columns = ["shots", "method", "uses", *SPREAD_COLUMNS, *beside]
    columns += ["balanced gain" if is_skewed else "gain", *INTERVAL_COLUMNS, ""]
    notes = [*_task_notes(block), *[_SKEWED] * is_skewed, *_prompt_notes(block)]
    return Table(title(block[0]), columns, rows, notes + method_notes(block))


def _mean_value(series: Series, method: str, metric: str) -> Value:
    """Blank if a cell lacks the metric, as those from before it was added do."""
    found = [cell.info["metrics"].get(method) for cell in series.cells]
    if not all(metric in metrics for metrics in found if metrics):
        return None
    mean = series.values(method, metric).mean()
    return Number(mean, ".2f") if metric == "ece" else percent(mean)


def quality_table(block: Block) -> Table:
    """Tabulates the metrics other than accuracy, for a task with classes."""
    rows: list[list[Value]] = [
        [
            *(series.info["shots"], method, uses),
            percent(series.values(method, "macro_f1").mean()),
            *(Number(series.values(method, name).mean(), ".3f") for name in ("ece", "brier")),
            Number(series.values(method, "ties").mean()),
            Number(100 * series.mean("label_mass"), ".3g") if "label_mass" in series.info else None,
        ]
        for series in block
        for method, uses in methods_in_any([series]).items()
    ]
    columns = ["shots", "method", "uses", "macro-F1", "ECE", "Brier", "ties", "% on label words"]
    note = (
        "All values are means over seeds. ECE is the expected calibration error. Ties counts the "
        "items with several best classes. The last column is the probability that the model's "
        "answer starts with a label word."
    )
    return Table(f"{title(block[0])}: other metrics", columns, rows, [note])


def method_notes(series: Sequence[Series]) -> list[str]:
    """Says which methods saw the test answers, why some have no result, and what scores lack."""
    oracles = {
        m: None for s in series for m, uses in s.consumes.items() if uses == EVALUATED_LABELS
    }
    notes = [
        f"{m} is fitted on the evaluated labels, so it is only an upper bound." for m in oracles
    ]
    fitted_on = [m["labelled_rows"] for m in _metrics_of(series, "hidden")]
    if fitted_on:
        notes.append(f"hidden is fitted on {_span(map(int, fitted_on))} training rows.")
    if chosen := sum((one.chosen("recommended") for one in series), collections.Counter[str]()):
        choices = ", ".join(f"{name} in {counted(n, 'cell')}" for name, n in chosen.most_common())
        notes.append(f"recommended is the default of tare predict. It chose {choices}.")
    refused = [(s.why_not(m), m) for s in series for m in s.consumes if not s.seeds(m)]
    for reason, pairs in grouped(refused, lambda pair: pair[0]).items():
        notes.append(f"n/a for {', '.join(dict.fromkeys(m for _, m in pairs))}: {reason}.")
    return notes + unlisted_notes(cell for one in series for cell in one.cells)


def _metrics_of(series: Sequence[Series], method: str) -> list[dict[str, float]]:
    found = (cell.info["metrics"].get(method, {}) for one in series for cell in one.cells)
    return [metrics for metrics in found if "labelled_rows" in metrics]


def unlisted_notes(cells: Iterable[CellResult]) -> list[str]:
    """Says what is inexact in the results of a server that lists only its likeliest tokens."""
    infos = [cell.info for cell in dict.fromkeys(cells)]
    if any(found.get("undecided") for info in infos for found in info["metrics"].values()):
        return ["An earlier release guessed where a server listed too few labels. Repeat the run."]
    if not (lacking := sum(info.get("items_with_unlisted_labels", 0) for info in infos)):
        return []
    return [
        f"For {lacking:,} prompts the server did not list every label. That changes no prediction, "
        "but confidence, ECE and the Brier score count such a label as having probability zero."
    ]


def clear_lead(
    series: Series, method: str, over: str, comparisons: int, balanced: bool
) -> Interval | None:
    """The lead of `method`, if it stands out from chance even among so many comparisons.

    Each of them is allowed its share of a 5% risk (Bonferroni).
    """
    lead = difference(series, over, series, method, balanced, 1 - 0.05 / comparisons)
    return lead if lead and lead.low > 0 else None


def clear_harms(every: Sequence[Series]) -> list[tuple[Series, str, Interval]]:
    """The methods that surely do worse than no calibration, each with its gain."""
    tried = [(one, m, one.gain(m, one.is_skewed)) for one in every for m in one.consumes]
    gains = [(one, method, gain) for one, method, gain in tried if gain]
    return [
        (one, method, gain)
        for one, method, gain in gains
        if gain.high < 0 and clear_lead(one, "none", method, len(gains), one.is_skewed)
    ]


def harm_warnings(every: Sequence[Series]) -> list[str]:
    return [
        f"Calibration hurts: {method} loses {-100 * gain.mean:.1f} points of {metric_name(series)} "
        f"on {describe(series.info, seed=False)} ({interval_text(gain)})."
        for series, method, gain in clear_harms(headline_series(every))
    ]


def metric_name(series: Series) -> str:
    return "balanced accuracy" if series.is_skewed else "accuracy"


def interval_text(gain: Interval) -> str:
    return f"95% interval {100 * gain.low:+z.1f} to {100 * gain.high:+z.1f}"


def are_after_crawl(cells: Iterable[CellResult]) -> bool:
    return all("contamination" in c.info and c.info["contamination"]["after_crawl"] for c in cells)


def _task_notes(block: Block) -> Iterator[str]:
    """Says what the task is and how much of it was evaluated."""
    first, info = block[0], block[0].info
    if info["description"] and len({cell.info["description"] for cell in first.cells}) == 1:
        yield f"{info['description'].rstrip('.')}."
    if info["credit"]:
        yield f"Data: {info['credit']}."
    sizes = (sum(m[seed].info["size"] for m in s.members) for s in block for seed in s.seeds())
    seeds = _span(len(s.seeds(m)) for s in block for m in methods_in_any([s]))
    extent = f"{_span(sizes)} items, {seeds} {'seed' if seeds == '1' else 'seeds'}."
    if first.is_group:
        names = listing([one.task for one in first.split()], 4 if info["benchmark"] else 50)
        over = "all items of" if info["average"] in ("items", "files") else "the tasks"
        extent += f" Scores are means over {over} {names}."
    elif first.labels:
        if "label_mass" in info:
            masses = ", ".join(f"{100 * series.mean('label_mass'):.3g}%" for series in block)
            extent += f" The model puts {masses} of its probability on the label words."
        majority = 100 * first.mean("majority")
        extent += f" Always predicting the most common label would score {majority:.1f}."
    yield extent
    if first.partial_because:
        yield f"Only part of the task was evaluated: {'; '.join(first.partial_because)}."
    if any(cell.info["not_zero_shot"] for cell in first.cells):
        yield "Not zero-shot: this data set is part of the model's multi-task training."
    if are_after_crawl(first.cells):
        yield "This data set is newer than the crawl of the model's training data."


def _prompt_notes(block: Block) -> Iterator[str]:
    for series in block:
        at, infos = f"At {shots_text(series.info['shots'])}", [cell.info for cell in series.cells]
        if series.info["shots"] and has_one_prompt(series):
            cause = "there is one set of shots"
            if "shots_digest" in series.info:
                cause = "each item has the same shots at every seed"
            yield f"{at} {cause}, so the interval covers item sampling only."
        if dropped := sum(info["items_with_dropped_shots"] for info in infos):
            yield (
                f"{at}, {dropped} of {sum(info['size'] for info in infos)} prompts overflowed the "
                f"context window and lost shots; {series.mean('mean_shots_kept'):.2f} shots were "
                "kept on average."
            )
        ties = {
            method: sum(info["metrics"].get(method, {}).get("ties", 0) for info in infos)
            for method in series.consumes
        }
        if tied := ", ".join(f"{method} {count}" for method, count in ties.items() if count):
            yield f"{at} there are ties, which go to the first label: {tied}."


def _span(counts: Iterable[int]) -> str:
    distinct = set(counts)
    return f"{min(distinct)} to {max(distinct)}" if len(distinct) > 1 else str(min(distinct))
