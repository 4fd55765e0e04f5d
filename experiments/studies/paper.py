"""`tare study paper`: the main table of Zhao et al. 2021, beside their results for GPT-2 XL."""

import csv
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import fmean

from experiments.reporting.columns import number
from experiments.reporting.notes import method_notes
from experiments.reporting.section import Section
from experiments.reporting.table import Number, Table, Value, percent, points
from experiments.results.consumes import NOTHING
from experiments.results.grouping import Frame, Row, first, rows, split
from experiments.results.pairing import gain, interval, shots_sd, sign_of_gain
from experiments.results.subsets import by_shots, headline, methods_in_any, scored, without_variants
from experiments.results.titles import model_and_options
from experiments.studies.study import Facts, Pairs, Study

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


def _published_lines(task: Row, shot_counts: Sequence[int]) -> Iterator[list[Value]]:
    with (Path(__file__).parent / "gpt2_xl_published.csv").open(encoding="utf-8") as file:
        entries = {int(e["shots"]): e for e in csv.DictReader(file) if e["task"] == task.name}
    for method in ("none", "contextual") if entries else ():
        found = [entries.get(n, {}) for n in shot_counts]
        texts = [text for at in found for text in (at.get(method), None, at.get(f"{method}_sd"))]
        numbers = [Number(float(text)) if text else None for text in texts]
        yield [task.task, f"GPT-2 XL, published: {method}", NOTHING, *numbers]


def _values(row: Row | None) -> list[Value]:
    if row is None:
        return [None] * 3
    return [percent(row.accuracy), percent(interval(row).half_width), number(100 * shots_sd(row))]


def _main_table(name: str, scores: Frame) -> Table:
    shot_counts = sorted(set(scores.shots))
    lines: list[list[Value]] = []
    for block in by_shots(scores):
        task, found = first(block), {(row.method, row.shots): row for row in rows(scored(block))}
        for method, uses in methods_in_any(block).items():
            values = [v for n in shot_counts for v in _values(found.get((method, n)))]
            lines.append([task.task, method, uses, *values])
        lines += _published_lines(task, shot_counts)
    columns = [
        "task",
        "method",
        "uses",
        *(c for n in shot_counts for c in (f"{n}-shot", "±", "sd")),
    ]
    note = "Accuracy is in %, with half of its 95% interval, and its sd over the sets of shots."
    return Table(f"The paper's table: {name}", columns, lines, [note, *method_notes(scores)])


def _wins_table(name: str, scores: Frame) -> Table:
    paired = scores.assign(
        answers=["classes" if labels else "generated" for labels in scores.labels],
        gain=[gain(row) for row in rows(scores)],
    )
    lines: list[list[Value]] = []
    for same_kind in split(paired, "answers"):
        for method in [m for m in methods_in_any(same_kind) if m != "none"]:
            same = scored(same_kind[same_kind.method == method])
            worst = min(rows(same), key=lambda row: row.gain.mean)
            signs = list(map(sign_of_gain, rows(same)))
            lines.append(
                [
                    *(worst.answers, method, worst.uses, len(same)),
                    *(
                        percent(fmean(same.accuracy)),
                        points(fmean(each.mean for each in same.gain)),
                    ),
                    *(signs.count(1), signs.count(-1)),
                    *(points(worst.gain.mean), f"{worst.task}, {worst.shots}-shot"),
                ]
            )
    columns = ["answers", "method", "uses", "settings", "mean", "gain", "helps", "hurts", "worst"]
    note = (
        "A setting is a task at one number of shots, and free answers are those without classes. "
        "Helps and hurts count the settings where the gain over no calibration is beyond "
        "chance, allowing for their number. Worst is the lowest gain."
    )
    return Table(f"Wins and losses: {name}", [*columns, "where"], lines, [note])


def section(scores: Frame, facts: Facts, compare: Pairs) -> Section:
    result = Section("The paper's main table", CAVEATS)
    usual = headline(without_variants(scores))
    for same in split(usual.assign(setup=list(map(model_and_options, rows(usual)))), "setup"):
        name = first(same).setup
        tables = _main_table(name, same), _wins_table(name, same)
        result.tables += [table for table in tables if table.rows]
    return result


STUDY = Study(
    defaults={"task": TASKS, "shots": (0, 1, 4, 8)},
    methods=("contextual", "contextual-released"),
    section=section,
)
