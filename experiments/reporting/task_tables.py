"""A task's tables: each method's accuracy and gain, its other metrics, and one for a paper."""

import numpy as np

from experiments.reporting.columns import (
    ACCURACY_COLUMNS,
    INTERVAL_COLUMNS,
    VERDICTS,
    accuracy_values,
    interval_values,
    method_label,
    number,
)
from experiments.reporting.notes import method_notes, prompt_notes, span, task_notes
from experiments.reporting.table import Estimate, Table, Value, percent
from experiments.results.consumes import is_oracle
from experiments.results.grouping import Frame, Row, distinct, first, rows
from experiments.results.pairing import balanced_accuracy, gain, interval, sign_of_gain
from experiments.results.right_probability import RIGHT_PROBABILITY
from experiments.results.scores import WAYS
from experiments.results.subsets import alike_but_for, by_shots, methods_in_any, scored
from experiments.results.titles import shortened, title, value_name

LEGEND = (
    "Accuracy is in %. Low and high bound the 95% interval of its mean, which covers the random "
    "choice of shots and items. Shots sd is how much it varies with the shots, apart from the "
    "items' noise. Balanced is the mean accuracy of the classes. Seeds with enough items also "
    "show the worst seed, and ECE, the mean gap between confidence and accuracy. Gain is a "
    "method's accuracy minus that of none, the uncalibrated model, on the same shots and items. "
    "Its verdict allows for the number of gains in the run. Uses is the data that a method needs "
    "besides the prompt."
)
_SKEWED = (
    "The classes are far from equally common, so methods are judged by balanced accuracy. "
    "Its interval depends on the rarest class, and --precision does not wait for it."
)
_GAIN_COLUMNS = ("gain", "gain low", "gain high", "")
_SHOWN_IN_TITLES_AS = {"probe_set": "probes", "verbalizer": "told_apart_by"}


def accuracy_tables(scores: Frame) -> list[Table]:
    """Tabulates one group of `by_shots`. Skewed classes add a table of balanced accuracy."""
    task = first(scores)

    def values(row: Row) -> dict[str, Value]:
        found = dict(zip(ACCURACY_COLUMNS, accuracy_values(row), strict=True))
        if not (row.has_small_cells or row.has_one_prompt):
            found["worst"] = percent(row.accuracies.min())
        if task.labels and not task.benchmark:
            found |= {
                "balanced": number(100 * balanced_accuracy(row)),
                "ECE": number(row.ece, ".2f"),
            }
        verdict = "" if row.is_skewed else VERDICTS[sign_of_gain(row)]
        return found | dict(zip(_GAIN_COLUMNS, [*interval_values(gain(row)), verdict], strict=True))

    table = [(row, values(row) if row.has_result else {"": "n/a"}) for row in rows(scores)]
    optional = (*ACCURACY_COLUMNS, "worst", "balanced", "ECE")
    shown = [
        *(key for key in optional if any(found.get(key) for _, found in table)),
        *_GAIN_COLUMNS,
    ]
    lines = [[r.shots, method_label(r), r.uses, *map(found.get, shown)] for r, found in table]
    notes = [*task_notes(scores), *prompt_notes(scores), *method_notes(scores)]
    main = Table(title(task), ["shots", "method", "uses", *shown], lines, notes)
    return [main, _balanced_table(scores[scores.is_skewed])] if scores.is_skewed.any() else [main]


def _balanced_table(scores: Frame) -> Table:
    lines: list[list[Value]] = [
        [
            *(row.shots, row.method, *map(percent, interval(row, balanced=True))),
            *(*interval_values(gain(row, balanced=True)), VERDICTS[sign_of_gain(row)]),
        ]
        for row in rows(scored(scores))
    ]
    columns = ["shots", "method", "balanced", "low", "high", *_GAIN_COLUMNS]
    return Table(f"{title(first(scores))}: balanced accuracy", columns, lines, [_SKEWED])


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
    found = {(row.condition, row.method): interval(row) for row in rows(scored(scores))}
    usable = rows(scored(scores[~scores.method.isin(oracles)]))

    def estimate(row: Row) -> Value:
        rivals = (found[r.condition, r.method] for r in usable if r.shots == row.shots)
        return Estimate.of(
            found[row.condition, row.method], () if row.method in oracles else rivals
        )

    lines: list[list[Value]] = []
    for block in blocks:
        names = [shortened(value_name(first(block)[key])) for key in axes]
        estimates = {(row.method, row.shots): estimate(row) for row in rows(scored(block))}
        for method in methods_in_any(block):
            lines.append([*names, method, *(estimates.get((method, count)) for count in counts)])
    seeds = scores.baseline_seeds.map(len)
    caption = "Accuracy in %, ± half of its 95% interval"
    caption += f" over {span(seeds)} seeds and their items." if seeds.max() > 1 else " over items."
    caption += " The best of each column is bold"
    caption += f", leaving out {', '.join(oracles)}, which saw the test labels." if oracles else "."
    name = title(first(blocks[0]), *(_SHOWN_IN_TITLES_AS.get(key, key) for key in axes))
    columns = [*(key.replace("_", " ") for key in axes), "method", *(f"{n}-shot" for n in counts)]
    return Table(f"Results for {name}", columns, lines, [caption])
