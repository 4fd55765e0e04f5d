"""Which model is better, a table of models by tasks, and tables of paired differences."""

import functools
import math
from collections.abc import Iterator, Sequence

from calib.intervals import Interval
from data.values import counted
from experiments.errors import RunError
from experiments.reporting.columns import INTERVAL_COLUMNS, interval_text, interval_values
from experiments.reporting.notes import same_weights_notes
from experiments.reporting.table import Estimate, Table, Value
from experiments.results import comparing
from experiments.results.comparing import BETTER, NAMES, WORSE, comparisons, names_on
from experiments.results.grouping import Frame, Row, distinct, grouped, rows
from experiments.results.pooling import MEAN, Pool, pools
from experiments.results.scores import WAYS
from experiments.results.subsets import headline, scored, without_variants
from experiments.results.titles import qualifiers, shortened, shots_text, stale_mark, value_name

_FORMATS_NOTE = (
    "A task's formats are averaged, and the interval covers their choice too. More seeds do "
    "little for that part, and more formats do."
)


def which_model(scores: Frame) -> list[str]:
    """Returns a paragraph on the leading model against each of the others."""
    pairs, questions = _usual_pairs(scores, "model")
    return [" ".join(_on_two_models(scores, *pair, questions)) for pair in pairs]


def _on_two_models(scores: Frame, other: str, best: str, questions: int) -> Iterator[str]:
    found = comparisons(scores, "model", other, best)
    lines = sorted(rows(comparing.differences(found, questions)), key=lambda row: row.is_main)
    if not lines:
        notes = comparing.unpaired_notes(scores, "model", other, best)
        yield f"{best} cannot be compared with {other}."
        yield from notes or ["They have no task, shots and seeds in common."]
        return
    main, pool = lines.pop(), comparing.main_comparison(found)
    if main.verdict:
        yield f"{best} is {main.verdict.lower()} than {other}."
    else:
        yield f"These results cannot tell whether {best} is better than {other}."
    where = f"on average over {len(pool.tasks)} tasks" if pool.tasks[1:] else f"on {main.task}"
    method = "no calibration" if main.method == "none" else main.method
    if any(line.method != main.method for line in lines):
        method += ", the best method here"
    setting = ", ".join([shots_text(main.shots), *qualifiers(pool.rows[1], "format")])
    yield (
        f"The difference is {100 * main.difference:+z.1f} points {where} "
        f"({interval_text(_interval(main))}), with {setting} and {method}."
    )
    total = questions * (1 + len(lines))
    allowing = f"Allowing for the {total} comparisons here, that" if total > 1 else "That"
    yield f"{allowing} {'is beyond' if main.verdict else 'could be'} chance."
    if any(verdicts := [line.verdict for line in lines]):
        yield (
            f"Of {counted(len(lines), 'further comparison')}, {best} is clearly ahead in "
            f"{verdicts.count(BETTER)} and clearly behind in {verdicts.count(WORSE)}."
        )
    elif lines:
        yield "No other comparison of the two shows a clear difference."
    if not main.verdict and all(row.stopped != "test set" for row in pool.rows):
        yield "To narrow the interval, run with a small --precision and --compare."


def model_tables(scores: Frame) -> list[Table]:
    """Returns the table of models by tasks, if there are several models."""
    shown = scored(headline(without_variants(scores))).sort_values("shots", kind="stable")
    if len(distinct(shown, "model_label")) < 2:
        return []
    tasks = distinct(shown, "task")
    found = [p for p in pools((row,) for row in rows(shown)) if len(p.tasks) in (1, len(tasks))]
    columns = [*tasks, *[MEAN] * (len(tasks) > 1)]
    by_method = grouped(found, lambda pool: (pool.rows[0].shots, pool.rows[0].method))
    lines = [line for same in by_method.values() for line in _model_lines(same, columns)]
    notes = ["Accuracy in %, ± half of its 95% interval. Under each method, the best is bold."]
    notes += [_FORMATS_NOTE] * _has_formats(found)
    return [Table("Models by tasks", ["shots", "method", "model", *columns], lines, notes)]


def _model_lines(found: Sequence[Pool], columns: Sequence[str]) -> Iterator[list[Value]]:
    """A line for each model, given the pools of one method at one number of shots."""
    models = grouped(found, lambda pool: pool.setting).values()
    # Where a task ran in several ways, the one with the most prompts comes last, and stays.
    by_size = (sorted(model, key=lambda pool: pool.prompts) for model in models)
    accuracies = [{pool.task: pool.interval() for pool in model} for model in by_size]
    for (pool, *_), own in zip(models, accuracies, strict=True):
        row = pool.rows[0]
        name = ", ".join([row.model_label, *qualifiers(row, "format", "told_apart_by")])
        values = (Estimate.of(own.get(c), [each.get(c) for each in accuracies]) for c in columns)
        yield [row.shots, row.method, name, *values]


def comparison_tables(scores: Frame, pairs: Sequence[tuple[str, str]]) -> list[Table]:
    """Compares each of `pairs`, or else the `_usual_pairs` of models, layouts and ways to prompt.

    Runs that cannot be paired get no rows, but a note that says why.
    """
    tables = []
    for first, second in pairs:
        axis = comparing.axis_of(scores, first, second)
        tables.append(_table(scores, axis, first, second, len(pairs)))
        if not tables[-1].notes:
            raise RunError(comparing.never_paired(first, second))
    for axis in () if pairs else ("model", "attention", *WAYS):
        usual, questions = _usual_pairs(scores, axis)
        tables += [_table(scores, axis, *pair, questions) for pair in usual]
    return [table for table in tables if table.notes]


def _usual_pairs(scores: Frame, axis: str) -> tuple[list[tuple[str, str]], int]:
    """Pairs the leading model with each other one, or the axis's first value with each other one.

    Also returns how many questions that asks. Any model could have led, so all their pairs count.
    """
    names = list(names_on(scores, axis).unique())
    if axis != "model" or not names:
        return [(names[0], name) for name in names[1:]], len(names) - 1

    def leader(first: str, second: str) -> str:
        found = comparisons(scores, axis, first, second)
        lead = comparing.main_comparison(found).interval() if found else None
        return second if lead and lead.mean > 0 else first

    best = functools.reduce(leader, names)
    return [(name, best) for name in names if name != best], math.comb(len(names), 2)


def _table(scores: Frame, axis: str, first: str, second: str, questions: int) -> Table:
    found = comparisons(scores, axis, first, second)
    differences = comparing.differences(found, questions)
    varying = [k for k in NAMES if k in ("task", "shots") or names_on(scores, k).nunique() > 1]
    shown, has_stale = [key for key in (*varying, "method") if key != axis], any(scores.stale)

    def line(row: Row) -> list[Value]:
        names = (row.shots if key == "shots" else value_name(row[key]) for key in shown)
        interval = interval_values(_interval(row))
        return [*names, row.uses, *interval, row.verdict, *[stale_mark(row)] * has_stale]

    notes = []
    if lines := list(map(line, rows(differences))):
        same = "shots and items" if comparing.keeps_shots(axis) else "items"
        if any(one.seeds != other.seeds for pool in found for one, other in pool.pairs):
            same += ", at the seeds that both sides have"
        notes.append(
            f"Differences are in points of accuracy, on the same {same}. Each interval stands "
            "alone, but the verdicts allow for their number."
        )
        notes += [_FORMATS_NOTE] * _has_formats(found)
        if axis == "model":
            notes += same_weights_notes(scores[scores.model_label.isin([first, second])])
    notes += comparing.unpaired_notes(scores, axis, first, second)
    columns = [*shown, "uses", "difference", *INTERVAL_COLUMNS, "verdict", *[""] * has_stale]
    return Table(f"{shortened(second)} minus {shortened(first)}", columns, lines, notes)


def _interval(row: Row) -> Interval:
    return Interval(row.difference, row.low, row.high)


def _has_formats(found: Sequence[Pool]) -> bool:
    return any(len({sides[0].format for sides in t}) > 1 for pool in found for t in pool.tasks)
