"""`tare study paper`: the main table of Zhao et al. 2021, beside their results for GPT-2 XL."""

import csv
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

from experiments.reporting import accuracy
from experiments.reporting.accuracy import Block
from experiments.reporting.section import Section
from experiments.reporting.table import Number, Table, Value, percent, points
from experiments.results.consumes import NOTHING
from experiments.results.series import (
    Series,
    grouped,
    has_one_prompt,
    headline_series,
    methods_in_any,
    without_variants,
)
from experiments.studies.study import Facts, Study

TASKS = (
    *("agnews", "trec", "cb", "rte", "sst2", "dbpedia", "lama"),
    *("mit-genre", "mit-director", "atis-airline", "atis-date"),
)
CAVEATS = [
    "The published rows are GPT-2 XL (1.5B parameters) in Table 4 of Zhao et al. 2021. Do not "
    "expect to match them, for these reasons:",
    "The authors' released code, whose sampling tare follows, draws other shots than the paper.",
    "The published LAMA row equals the paper's GPT-3 2.7B row digit for digit, so one of them is "
    "probably misplaced. It covers all 41 relations.",
    "Calibration lowers accuracy in 5 of the 24 published classification results.",
    "Later reruns of GPT-2 XL differ: calibrated 0-shot SST-2 scores 82.0 in the paper, 69.3 in "
    "Han et al. 2023 and 70.9 in Abbas et al. 2024.",
]


def _published_rows(series: Series, shot_counts: Sequence[int]) -> list[list[Value]]:
    with (Path(__file__).parent / "gpt2_xl_published.csv").open(encoding="utf-8") as file:
        entries = list(csv.DictReader(file))
    task = series.info["group"] if series.is_group else series.task
    by_shots = {int(entry["shots"]): entry for entry in entries if entry["task"] == task}
    rows: list[list[Value]] = []
    for method in ("none", "contextual") if by_shots else ():
        texts = [by_shots.get(n, {}).get(k) for n in shot_counts for k in (method, f"{method}_sd")]
        numbers = [Number(float(text)) if text else None for text in texts]
        rows.append([series.task, f"GPT-2 XL, published: {method}", NOTHING, *numbers])
    return rows


def _main_table(name: str, blocks: Sequence[Block]) -> Table:
    shot_counts = sorted({series.info["shots"] for block in blocks for series in block})
    rows: list[list[Value]] = []
    for block in blocks:
        by_shots = {series.info["shots"]: series for series in block}
        for method, uses in methods_in_any(block).items():
            row: list[Value] = [block[0].task, method, uses]
            for series in map(by_shots.get, shot_counts):
                if series is None or not series.seeds(method):
                    row += [None, None]
                else:
                    mean, spread, _ = accuracy.spread_values(series.values(method))
                    row += [mean, None if has_one_prompt(series) else spread]
            rows.append(row)
        rows += _published_rows(block[0], shot_counts)
    columns = ["task", "method", "uses", *(c for n in shot_counts for c in (f"{n}-shot", "sd"))]
    note = "Accuracy is in %: the mean over seeds, and its standard deviation (sd)."
    notes = accuracy.method_notes([series for block in blocks for series in block])
    return Table(f"The paper's table: {name}", columns, rows, [note, *notes])


def _wins_table(name: str, series: Sequence[Series]) -> Table:
    rows: list[list[Value]] = []
    by_kind = grouped(series, lambda one: "classes" if one.labels else "generated")
    for kind, alike in by_kind.items():
        for method, uses in methods_in_any(alike).items():
            if gains := {one: gain for one in alike if (gain := one.gain(method))}:
                worst = min(gains, key=lambda one: gains[one].mean)
                rows.append(
                    [
                        *(kind, method, uses, len(gains)),
                        percent(fmean(one.values(method).mean() for one in gains)),
                        points(fmean(gain.mean for gain in gains.values())),
                        sum(gain.low > 0 for gain in gains.values()),
                        sum(gain.high < 0 for gain in gains.values()),
                        points(gains[worst].mean),
                        f"{worst.task}, {worst.info['shots']}-shot",
                    ]
                )
    columns = ["answers", "method", "uses", "settings", "mean", "gain", "helps", "hurts", "worst"]
    note = (
        "A setting is a task at one number of shots, and free answers are those without classes. "
        "Helps and hurts count the settings where the 95% interval of the gain over no "
        "calibration excludes 0. Worst is the lowest gain."
    )
    return Table(f"Wins and losses: {name}", [*columns, "where"], rows, [note])


def section(series: Sequence[Series], facts: Facts) -> Section:
    def model_and_settings(block: Block) -> str:
        return accuracy.title(block[0]).removeprefix(f"{block[0].task} on ")

    result = Section("The paper's main table", CAVEATS)
    blocks = accuracy.blocks(headline_series(without_variants(series)))
    for name, same in grouped(blocks, model_and_settings).items():
        wins = _wins_table(name, [one for block in same for one in block])
        result.tables += [table for table in (_main_table(name, same), wins) if table.rows]
    return result


STUDY = Study(
    defaults={"task": TASKS, "shots": (0, 1, 4, 8)},
    methods=("contextual", "contextual-released"),
    section=section,
)
