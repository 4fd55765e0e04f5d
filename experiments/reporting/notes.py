"""The notes under tables: what was evaluated, and what to keep in mind about the numbers."""

import collections
import math
from collections.abc import Iterable, Iterator, Sequence
from statistics import fmean

from data.values import counted, listing
from experiments.results.cell_result import CellResult
from experiments.results.consumes import EVALUATED_LABELS
from experiments.results.grouping import Frame, Row, grouped, rows
from experiments.results.subsets import cells_of, conditions
from experiments.results.titles import shots_text

_STOPPED_EARLY = {
    "budget": "its time was up",
    "test set": "the test set allows little more precision",
}


def method_notes(scores: Frame) -> list[str]:
    """Says which methods saw the test answers, why some have no result, and what scores lack."""
    every, cells = rows(scores), cells_of(scores)
    oracles = dict.fromkeys(row.method for row in every if row.uses == EVALUATED_LABELS)
    notes = [
        f"{m} is fitted on the evaluated labels, so it is only an upper bound." for m in oracles
    ]
    hidden = (cell.info["metrics"].get("hidden", {}) for cell in cells)
    if fitted_on := [int(each["labelled_rows"]) for each in hidden if "labelled_rows" in each]:
        notes.append(f"hidden is fitted on {span(fitted_on)} training rows.")
    if counts := chosen(cells, "recommended"):
        choices = ", ".join(f"{name} in {counted(n, 'cell')}" for name, n in counts.most_common())
        notes.append(f"recommended is the default of tare predict. It chose {choices}.")
    for reason, same in grouped((row for row in every if not row.has_result), _why_not).items():
        notes.append(f"n/a for {', '.join(dict.fromkeys(row.method for row in same))}: {reason}.")
    return notes + _harness_notes(every) + _unlisted_notes(cells)


def chosen(cells: Iterable[CellResult], method: str) -> collections.Counter[str]:
    """Counts the cells by the method that this one stood for, as `recommended` does."""
    found = (cell.info.get("chosen", {}).get(method) for cell in cells)
    return collections.Counter(filter(None, found))


def _why_not(row: Row) -> str:
    reasons = (cell.info["not_applicable"].get(row.method) for cell in row.cells)
    return str(next(filter(None, reasons), "only some of the group's tasks have a result for it"))


def _harness_notes(every: Sequence[Row]) -> list[str]:
    """Says which methods are the harness's metrics, and gives a generation task's other scores."""
    by_row = (
        (row.method, cell.info.get("harness_metrics", {})) for row in every for cell in row.cells
    )
    pairs = dict.fromkeys(f"{name} is {its[name]}" for name, its in by_row if name in its)
    if not pairs:
        return []
    notes = [f"In lm-evaluation-harness's terms, {' and '.join(pairs)}."]
    rows = (row for row in every if row.has_result and not row.is_group)
    return notes + [note for row in rows for note in _other_harness_scores(row)]


def _other_harness_scores(row: Row) -> Iterator[str]:
    info = row.cells[0].info
    if info["kind"] != "generation" or "harness_metrics" not in info:
        return
    by_seed = [cell.info["metrics"][row.method] for cell in row.cells]
    for name in by_seed[0]:
        if name not in ("accuracy", *info["harness_metrics"].values()):
            mean = fmean(metrics[name] for metrics in by_seed if name in metrics)
            shown = f"{mean:.1%}" if 0 <= mean <= 1 else f"{mean:.4g}"
            yield f"{row.task}, {shots_text(row.shots)}, {row.method}: {name} is {shown}."


def _unlisted_notes(cells: Sequence[CellResult]) -> list[str]:
    """Says what is inexact in the results of a server that lists only its likeliest tokens."""
    if any(each.get("undecided") for cell in cells for each in cell.info["metrics"].values()):
        return ["An earlier release guessed where a server listed too few labels. Repeat the run."]
    if not (lacking := sum(cell.info.get("items_with_unlisted_labels", 0) for cell in cells)):
        return []
    return [
        f"For {lacking:,} prompts the server did not list every label. That changes no prediction, "
        "but confidence, ECE and the Brier score count such a label as having probability zero."
    ]


def same_weights_notes(scores: Frame) -> list[str]:
    """Says which models with different names are one, as two revisions of a repository can be."""
    local = scores[scores.endpoint.isna()]
    names = local.groupby("weights_digest", sort=False).model.unique()
    return [
        f"{' and '.join(same)} have identical weights, so they are one model."
        for same in names
        if len(same) > 1
    ]


def task_notes(scores: Frame) -> Iterator[str]:
    """Says what a task is and how much of it was evaluated, given its rows at all shots."""
    each = conditions(scores)
    task = each[0]
    if task.description and len({cell.info["description"] for cell in task.cells}) == 1:
        yield f"{task.description.rstrip('.')}."
    if task.credit:
        yield f"Data: {task.credit}."
    sizes = (
        sum(member[seed].info["size"] for member in one.members)
        for one in each
        for seed in one.baseline_seeds
    )
    seeds = span(len(seeds) for seeds in scores.seeds if seeds)
    items = "rotating items a seed" if task.rotate else "items"
    extent = f"{span(sizes)} {items}, {seeds} {'seed' if seeds == '1' else 'seeds'}."
    if task.is_group:
        members = list(dict.fromkeys(cell.info["task"] for cell in task.cells))
        over = "all items of" if task.average in ("items", "files") else "the tasks"
        extent += f" Scores are means over {over} {listing(members, 4 if task.benchmark else 50)}."
    elif task.labels:
        if not math.isnan(task.label_mass):
            masses = ", ".join(f"{100 * one.label_mass:.3g}%" for one in each)
            extent += f" The model puts {masses} of its probability on the label words."
        extent += f" Always predicting the most common label would score {100 * task.majority:.1f}."
    yield extent
    reasons = {one.shots: "; ".join(one.partial_because) for one in each}
    if len(set(reasons.values())) > 1:  # as when --precision gives each its own number of seeds
        reasons = {n: f"{text} at {shots_text(n)}" for n, text in reasons.items() if text}
    if partial := "; ".join(dict.fromkeys(reasons.values())):
        yield f"Only part of the task was evaluated: {partial}."
    if any(cell.info["not_zero_shot"] for cell in task.cells):
        yield "Not zero-shot: this data set is part of the model's multi-task training."
    if are_after_crawl(task.cells):
        yield "This data set is newer than the crawl of the model's training data."


def prompt_notes(scores: Frame) -> Iterator[str]:
    """Says, for each number of shots, what the interval lacks, what overflowed and what tied."""
    for one in conditions(scores):
        at, infos = f"At {shots_text(one.shots)}", [cell.info for cell in one.cells]
        if one.shots and one.has_one_prompt:
            cause = "there is one set of shots"
            if "shots_digest" in infos[0]:
                cause = "each item has the same shots at every seed"
            yield f"{at} {cause}, so the interval covers item sampling only."
        if one.stopped in _STOPPED_EARLY:
            yield f"{at} the run stopped, because {_STOPPED_EARLY[one.stopped]}."
        if dropped := sum(info["items_with_dropped_shots"] for info in infos):
            yield (
                f"{at}, {dropped} of {sum(info['size'] for info in infos)} prompts overflowed the "
                f"context window and lost shots; {one.mean_shots_kept:.2f} shots were kept on "
                "average."
            )
        ties = collections.Counter[str]()
        for info in infos:
            ties.update({m: info["metrics"].get(m, {}).get("ties", 0) for m in info["consumes"]})
        if tied := ", ".join(f"{method} {count}" for method, count in ties.items() if count):
            yield f"{at} there are ties, which go to the first label: {tied}."


def are_after_crawl(cells: Iterable[CellResult]) -> bool:
    return all("contamination" in c.info and c.info["contamination"]["after_crawl"] for c in cells)


def span(counts: Iterable[int]) -> str:
    found = set(counts)
    return f"{min(found)} to {max(found)}" if len(found) > 1 else str(min(found))
