"""`tare study paper`: the main table (11 tasks x 0, 1, 4, 8 shots), beside GPT-2 XL's."""

import csv
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

from experiments.cells.grid import Grid
from experiments.reporting import accuracy
from experiments.reporting.section import Section
from experiments.results.consumes import NOTHING
from experiments.results.series import Series, grouped, has_one_prompt, methods_of
from experiments.studies.study import Facts, Study, plain
from experiments.table import Number, Table, Value, percent, points

TASKS = (
    *("agnews", "trec", "cb", "rte", "sst2", "dbpedia", "lama"),
    *("mit-genre", "mit-director", "atis-airline", "atis-date"),
)
CAVEATS = [
    "Published rows are GPT-2 XL (1.5B parameters) in Table 4 of Zhao et al. 2021. They are a "
    "point of reference, not a target:",
    "The authors' released code, whose sampling tare follows, draws other shots than the paper.",
    "The published LAMA row equals the paper's GPT-3 2.7B row digit for digit, so one of them is "
    "probably misplaced; it covers all 41 relations.",
    "Calibration lowers accuracy in 5 of the 24 published classification cells.",
    "Later reruns of GPT-2 XL differ: 0-shot SST-2, calibrated, is 82.0 in the paper, 69.3 in Han "
    "et al. 2023 and 70.9 in Abbas et al. 2024.",
]


def _published(series: Series, shots: Sequence[int]) -> list[list[Value]]:
    with (Path(__file__).parent / "gpt2_xl_published.csv").open(encoding="utf-8") as file:
        entries = list(csv.DictReader(file))
    task = series.info["group"] if len(series.members) > 1 else series.task
    rows: list[list[Value]] = []
    for method in ("none", "contextual"):
        if own := {int(e["shots"]): e for e in entries if e["task"] == task}:
            texts = [own.get(n, {}).get(key) for n in shots for key in (method, f"{method}_sd")]
            numbers = [Number(float(text)) if text else None for text in texts]
            rows.append([series.task, f"GPT-2 XL, published: {method}", NOTHING, *numbers])
    return rows


def _main_table(name: str, blocks: Sequence[list[Series]]) -> Table:
    shots = sorted({series.info["shots"] for block in blocks for series in block})
    rows: list[list[Value]] = []
    for block in blocks:
        by_shots = {series.info["shots"]: series for series in block}
        for method, consumes in methods_of(block).items():
            row: list[Value] = [block[0].task, method, consumes]
            for series in map(by_shots.get, shots):
                if series is None or not series.seeds(method):
                    row += [None, None]
                else:
                    mean, spread, _ = accuracy.spread_cells(series.values(method))
                    row += [mean, None if has_one_prompt(series) else spread]
            rows.append(row)
        rows += _published(block[0], shots)
    columns = ["task", "method", "uses", *(c for n in shots for c in (f"{n}-shot", "sd"))]
    notes = accuracy.method_notes([series for block in blocks for series in block])
    return Table(f"The paper's table: {name}", columns, rows, notes)


def _balance_table(name: str, series: Sequence[Series]) -> Table:
    """Wins and losses of each method over all settings, classes and free answers apart."""
    rows: list[list[Value]] = []
    for classes, alike in grouped(series, lambda one: bool(one.labels)).items():
        for method, consumes in methods_of(alike).items():
            found = [(one, one.gain(method)) for one in alike]
            gains = [(one, interval) for one, interval in found if interval is not None]
            if gains:
                worst, lowest = min(gains, key=lambda pair: pair[1].mean)
                rows.append(
                    [
                        *("classes" if classes else "free", method, consumes, len(gains)),
                        percent(fmean(one.values(method).mean() for one, _ in gains)),
                        points(fmean(interval.mean for _, interval in gains)),
                        sum(interval.low > 0 for _, interval in gains),
                        sum(interval.high < 0 for _, interval in gains),
                        points(lowest.mean),
                        f"{worst.task}, {worst.info['shots']}-shot",
                    ]
                )
    columns = ["answers", "method", "uses", "settings", "mean", "gain", "helps", "hurts", "worst"]
    note = (
        "A setting is a task at one number of shots. It counts where its 95% interval excludes 0."
    )
    return Table(f"Wins and losses: {name}", [*columns, "where"], rows, [note])


def section(series: Sequence[Series], facts: Facts) -> Section:
    result = Section("The paper's main table", CAVEATS)
    blocks = accuracy.blocks(accuracy.headline_series(plain(series)))
    by_setup = grouped(blocks, lambda block: accuracy.title(block[0]).removeprefix(block[0].task))
    for suffix, same in by_setup.items():
        name = suffix.removeprefix(" on ")
        balance = _balance_table(name, [one for block in same for one in block])
        result.tables += [_main_table(name, same), *[balance] * bool(balance.rows)]
    return result


STUDY = Study(
    grid=Grid(task=TASKS, shots=(0, 1, 4, 8)),
    methods=("contextual", "contextual-released", "auto"),
    section=section,
)
