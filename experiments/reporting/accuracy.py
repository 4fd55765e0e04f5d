"""The main tables: each method's accuracy over seeds, and its paired gain over `none`."""

from collections.abc import Iterable, Sequence
from typing import Literal

import numpy as np

from calib.content_free import PROBES
from calib.intervals import Interval
from data.values import listing
from experiments.results.cell_result import describe, qualifiers, shots_text
from experiments.results.consumes import EVALUATED_LABELS
from experiments.results.series import Series, grouped, has_one_prompt, setting
from experiments.table import Number, Table, Value, percent, points

LEGEND = (
    "Accuracy in %: mean, population standard deviation and worst over seeds. The gain over none "
    "is paired; its 95% interval covers both the choice of shots and of items."
)
INTERVAL_COLUMNS = ("95% low", "95% high")


def blocks(series: Iterable[Series]) -> list[list[Series]]:
    """Series that differ only in their number of shots, which make one table."""
    alike = grouped(series, lambda one: setting(one, "shots")).values()
    found = [sorted(same, key=lambda one: one.info["shots"]) for same in alike]
    return sorted(found, key=lambda block: bool(block[0].info["stale"]))


def title(series: Series, *varying: str) -> str:
    """Task, model and whatever else is unusual, except the entries `varying`."""
    info = series.info
    usual = {"dtype": "float32", "overflow": "drop-shots", "probes": list(PROBES), "prior": None}
    unusual = [f"{key} {info.get(key)}" for key, value in usual.items() if info.get(key) != value]
    unusual = [text for text in unusual if text != "overflow truncate" or not info["benchmark"]]
    return ", ".join([f"{info['task']} on {info['model']}", *qualifiers(info, *varying), *unusual])


def interval_cells(interval: Interval | None) -> list[Value]:
    return [None] * 3 if interval is None else [points(value) for value in interval]


def verdict(interval: Interval | None) -> str:
    if interval is None or abs(interval.mean) < 1e-12:
        return ""
    if interval.mean < 0:
        return "HURTS" if interval.high < 0 else "may hurt"
    return "helps" if interval.low > 0 else "may help"


def spread_cells(values: np.ndarray) -> list[Value]:
    """Mean, standard deviation and worst."""
    return [percent(values.mean()), percent(values.std()), percent(values.min())]


def accuracy_table(block: Sequence[Series]) -> Table:
    rows: list[list[Value]] = []
    for series in block:
        for method, consumes in series.consumes.items():
            row: list[Value] = [series.info["shots"], method, consumes]
            if series.seeds(method):
                interval = series.gain(method)
                row += [*spread_cells(series.values(method)), *interval_cells(interval)]
                rows.append([*row, verdict(interval)])
            else:
                rows.append([*row, *[None] * 6, "n/a"])
    columns = ["shots", "method", "uses", "mean", "sd", "worst", "gain", *INTERVAL_COLUMNS, ""]
    about = [f"{text.rstrip('.')}." for text in [block[0].info["description"]] if text]
    about *= len({cell.info["description"] for cell in block[0].cells}) == 1
    about += [f"Data: {credit}." for credit in [block[0].info["credit"]] if credit]
    return Table(title(block[0]), columns, rows, [*about, *_extent(block), *method_notes(block)])


def quality_table(block: Sequence[Series]) -> Table:
    """The metrics besides accuracy, for a task with classes."""
    rows: list[list[Value]] = [
        [
            series.info["shots"],
            method,
            consumes,
            percent(series.values(method, "macro_f1").mean()),
            *(Number(series.values(method, name).mean(), ".3f") for name in ("ece", "brier")),
            Number(series.values(method, "ties").mean()),
            Number(100 * _mean_of(series, "label_mass"), ".3g"),
        ]
        for series in block
        for method, consumes in series.consumes.items()
        if series.seeds(method)
    ]
    columns = ["shots", "method", "uses", "macro-F1", "ECE", "Brier", "ties", "% on label words"]
    return Table(f"{title(block[0])}: other metrics", columns, rows, ["Means over seeds."])


def method_notes(block: Sequence[Series]) -> list[str]:
    """Which methods saw the answers, and which did not apply and why."""
    peeking = {m: None for s in block for m, use in s.consumes.items() if use == EVALUATED_LABELS}
    notes = [f"{m} is fitted on the evaluated labels: a ceiling, not a result." for m in peeking]
    refused = [(s.why_not(m), m) for s in block for m in s.consumes if not s.seeds(m)]
    for reason, pairs in grouped(refused, lambda pair: pair[0]).items():
        notes.append(f"n/a for {', '.join(dict.fromkeys(m for _, m in pairs))}: {reason}.")
    return notes


def harm_warnings(every: Sequence[Series]) -> list[str]:
    warnings = []
    for series in headline_series(every):
        for method in series.consumes:
            interval = series.gain(method)
            if interval is not None and "hurt" in verdict(interval).lower():
                mean, low, high = (100 * value for value in interval)
                warnings.append(
                    f"Calibration {verdict(interval).lower()}: {method} loses {-mean:.1f} points "
                    f"on {describe(series.info, seed=False)} "
                    f"(95% interval {low:+z.1f} to {high:+z.1f})."
                )
    return warnings


def headline_series(series: Sequence[Series]) -> list[Series]:
    """Without the members of a group whose mean is there."""
    averaged = {cell for one in series if len(one.members) > 1 for cell in one.cells}
    return [one for one in series if len(one.members) > 1 or not averaged.issuperset(one.cells)]


def _mean_of(series: Series, key: Literal["label_mass", "majority", "mean_shots_kept"]) -> float:
    return float(np.mean([cell.info[key] for cell in series.cells]))


def _extent(block: Sequence[Series]) -> list[str]:
    """How much was evaluated, and what happened to it."""

    def span(values: Iterable[int]) -> str:
        low, *_, high = sorted([*values] * 2)
        return f"{low}" if low == high else f"{low} to {high}"

    sizes = (sum(m[seed].info["size"] for m in s.members) for s in block for seed in s.seeds())
    seeds = span(len(s.seeds(m)) for s in block for m in s.consumes if s.seeds(m))
    notes = [f"{span(sizes)} items, {seeds} seed{'s' * (seeds != '1')}."]
    if len(block[0].members) > 1:
        names = [one.task for one in block[0].split()]
        by_items = " over the items" * (block[0].info["average"] in ("items", "files"))
        notes[0] += (
            f" The mean{by_items} of {listing(names, 4 if block[0].info['benchmark'] else 50)}."
        )
    elif block[0].info["labels"]:
        masses = (f"{100 * _mean_of(series, 'label_mass'):.3g}%" for series in block)
        notes[0] += f" Probability on the label words: {', '.join(masses)}."
        majority = 100 * _mean_of(block[0], "majority")
        notes[0] += f" Always giving the commonest label would score {majority:.1f}."
    if reasons := block[0].partial_because:
        notes.append(f"Partial: {'; '.join(reasons)}.")
    if any(cell.info["not_zero_shot"] for cell in block[0].cells):
        notes.append("Not zero-shot: this set is part of the model's multi-task training.")
    if all(cell.info.get("contamination", {}).get("after_crawl") for cell in block[0].cells):
        notes.append("This set is newer than the crawl.")
    for series in block:
        at = f"At {shots_text(series.info['shots'])}"
        if series.info["shots"] and has_one_prompt(series):
            notes.append(f"{at} there is one set of shots, so the interval covers the items only.")
        if dropped := sum(cell.info["items_with_dropped_shots"] for cell in series.cells):
            notes.append(
                f"{at}, {dropped} of {sum(cell.info['size'] for cell in series.cells)} prompts "
                f"overflowed and lost shots; {_mean_of(series, 'mean_shots_kept'):.2f} were kept "
                "on average."
            )
        ties = {
            method: sum(
                cell.info["metrics"].get(method, {}).get("ties", 0) for cell in series.cells
            )
            for method in series.consumes
        }
        if tied := ", ".join(f"{method} {count}" for method, count in ties.items() if count):
            notes.append(f"{at} there are ties, which go to the first label: {tied}.")
    return notes
