"""A task's tables: each method's accuracy and gain, its other metrics, and one for a paper."""

import numpy as np

from experiments.reporting.columns import (
    INTERVAL_COLUMNS,
    SPREAD_COLUMNS,
    interval_values,
    number,
    spread_values,
    verdict,
)
from experiments.reporting.notes import method_notes, prompt_notes, span, task_notes
from experiments.reporting.table import Spread, Table, Value, percent
from experiments.results.consumes import is_oracle
from experiments.results.grouping import Frame, Row, distinct, first, rows
from experiments.results.pairing import gain, interval
from experiments.results.right_probability import RIGHT_PROBABILITY
from experiments.results.scores import WAYS
from experiments.results.subsets import alike_but_for, by_shots, methods_in_any, scored
from experiments.results.titles import shortened, title, value_name

LEGEND = (
    "Accuracy is in %. Mean, sd (population) and worst are over seeds, which draw the shots. "
    "Balanced is the mean accuracy of the classes, which guessing the commonest one cannot raise. "
    "ECE is the mean gap between confidence and accuracy, from 0 to 1. Gain "
    "is a method's accuracy minus that of none, the uncalibrated model, on the same shots and "
    "items; its 95% interval covers the random choice of both. Uses is the data that a method "
    "needs besides the prompt."
)
_SKEWED = "The classes are far from equally common, so gains are in balanced accuracy."
_SHOWN_IN_TITLES_AS = {"probe_set": "probes", "verbalizer": "told_apart_by"}


def accuracy_table(scores: Frame) -> Table:
    """Tabulates one group of `by_shots`."""
    task, is_skewed = first(scores), bool(scores.is_skewed.any())
    beside = ["balanced", "ECE"] if task.labels and not task.benchmark else []

    def values(row: Row) -> list[Value]:
        if not row.has_result:
            return [*[None] * (6 + len(beside)), "n/a"]
        found = gain(row, is_skewed)
        others = [number(100 * row.balanced_accuracy), number(row.ece, ".2f")] if beside else []
        return [*spread_values(row.accuracies), *others, *interval_values(found), verdict(found)]

    columns = ["shots", "method", "uses", *SPREAD_COLUMNS, *beside]
    columns += ["balanced gain" if is_skewed else "gain", *INTERVAL_COLUMNS, ""]
    lines = [[row.shots, row.method, row.uses, *values(row)] for row in rows(scores)]
    notes = [*task_notes(scores), *[_SKEWED] * is_skewed, *prompt_notes(scores)]
    return Table(title(task), columns, lines, notes + method_notes(scores))


def quality_table(scores: Frame) -> Table:
    """Tabulates the metrics other than accuracy."""
    lines: list[list[Value]] = [
        [
            *(row.shots, row.method, row.uses, number(100 * row.macro_f1)),
            *_right_probability(row),
            *(number(row.ece, ".3f"), number(row.brier, ".3f"), number(row.ties)),
            number(100 * row.label_mass, ".3g"),
        ]
        for row in rows(scored(scores))
    ]
    columns = ["shots", "method", "uses", "macro-F1", "right probability", *INTERVAL_COLUMNS]
    columns += ["ECE", "Brier", "ties", "% on label words"]
    note = (
        "All values are means over seeds. Right probability is the calibrated probability of the "
        "right answer, in %. ECE is the expected calibration error. Ties counts the items with "
        "several best classes. The last column is the probability that the model's answer starts "
        "with a label word."
    )
    return Table(f"{title(first(scores))}: other metrics", columns, lines, [note])


def _right_probability(row: Row) -> list[Value]:
    if np.isnan(row.right_probability):
        return [None] * 3
    return list(map(percent, interval(Row(row, metric=RIGHT_PROBABILITY))))


def paper_tables(scores: Frame) -> list[Table]:
    """For each task, model and format: methods by shots, with the best of each column in bold."""
    return [_paper_table(same) for same in alike_but_for(scores, "shots", "attention", *WAYS)]


def _paper_table(scores: Frame) -> Table:
    axes = [key for key in ("attention", *WAYS) if len(distinct(scores, key)) > 1]
    counts, blocks = sorted(distinct(scores, "shots")), by_shots(scores)
    oracles = [method for method, uses in methods_in_any(scores).items() if is_oracle(method, uses)]
    usable = scores[~scores.method.isin(oracles)]
    best = usable.accuracy.groupby(usable.shots).max()

    def spread(row: Row) -> Spread:
        values = 100 * row.accuracies
        sd = None if row.has_one_prompt and not np.ptp(values) else float(values.std())
        # Rounded as they are shown, so that values which look the same are all bold.
        is_best = round(100 * row.accuracy, 1) == round(100 * float(best[row.shots]), 1)
        return Spread(float(values.mean()), sd, is_best and row.method not in oracles)

    lines: list[list[Value]] = []
    for block in blocks:
        names = [shortened(value_name(first(block)[key])) for key in axes]
        spreads = {(row.method, row.shots): spread(row) for row in rows(scored(block))}
        for method in methods_in_any(block):
            lines.append([*names, method, *(spreads.get((method, count)) for count in counts)])
    seeds = scores.baseline_seeds.map(len)
    caption = "Accuracy in %"
    caption += f", as mean ± sd over {span(seeds)} seeds." if seeds.max() > 1 else "."
    caption += " The best of each column is bold"
    caption += f", leaving out {', '.join(oracles)}, which saw the test labels." if oracles else "."
    name = title(first(blocks[0]), *(_SHOWN_IN_TITLES_AS.get(key, key) for key in axes))
    columns = [*(key.replace("_", " ") for key in axes), "method", *(f"{n}-shot" for n in counts)]
    return Table(f"Results for {name}", columns, lines, [caption])
