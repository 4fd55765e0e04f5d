"""The sentences that open a report: what to use, how sure that is, and what to watch."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from calib.choice import choose
from calib.intervals import Interval
from data.values import counted, listing
from experiments.reporting.columns import interval_text
from experiments.reporting.comparisons import which_model
from experiments.reporting.notes import chosen
from experiments.results.consumes import LABELS, is_oracle
from experiments.results.grouping import Frame, Row, grouped, rows, split
from experiments.results.pairing import (
    RISK,
    balanced_accuracy,
    classes,
    credits,
    difference,
    gain,
    sign_of_gain,
)
from experiments.results.scores import FEW_ITEMS
from experiments.results.subsets import headline, scored, without_variants
from experiments.results.titles import describe, qualifiers, shots_text, title

_RECOMMENDED = "recommended"
_MOST_TASKS = 4
_HIGH_ECE = 0.15
_LOW_LABEL_MASS = 0.01


def advice(scores: Frame) -> list[str]:
    """Returns paragraphs on the models, on all the tasks, and on each task if there are few."""
    shown = scored(headline(without_variants(scores)))
    current = shown if all(shown.stale) else shown[~shown.stale.map(bool)]
    by_task = split(current, "task", "model_label")
    paragraphs = [*which_model(scores), " ".join(_overall(current)) if len(by_task) > 1 else ""]
    if len(by_task) <= _MOST_TASKS:
        paragraphs += [" ".join(_on_task(same)) for same in by_task]
    if len(_usable(current)) > current.condition.nunique():
        paragraphs.append(
            "The winner is chosen on these items, so expect it to do a little worse on new ones."
        )
    return list(filter(None, paragraphs))


def harm_warnings(scores: Frame) -> list[str]:
    return [
        f"Calibration hurts: {row.method} loses {-100 * loss.mean:.1f} points "
        f"{'of balanced accuracy ' * row.is_skewed}on {describe(row, seed=False)} "
        f"({interval_text(loss)})."
        for row, loss in _clear_harms(headline(scores))
    ]


def _is_clearly_ahead(row: Row, other: Row, comparisons: int) -> bool:
    """Whether a lead stands out from chance even among so many comparisons.

    Each of them is allowed its share of a 5% risk (Bonferroni).
    """
    lead = difference(other, row, row.is_skewed, 1 - RISK / comparisons)
    return lead is not None and lead.low > 0


def _clear_harms(scores: Frame) -> list[tuple[Row, Interval]]:
    """The methods that surely do worse than no calibration, each with its gain."""
    return [(row, found) for row, found in _gains(rows(scores)) if sign_of_gain(row) < 0]


def _gains(methods: Sequence[Row]) -> list[tuple[Row, Interval]]:
    return [(row, found) for row in methods if (found := gain(row, row.is_skewed))]


def _usable(scores: Frame) -> list[Row]:
    return [row for row in rows(scores) if not is_oracle(row.method, row.uses)]


def _overall(scores: Frame) -> Iterator[str]:
    """A method counts as having no gain where it does not apply."""
    count = scores.condition.nunique()
    gains = grouped(_gains(_usable(scores)), lambda pair: pair[0].method)
    means = {m: math.fsum(g.mean for _, g in each) / count for m, each in gains.items()}
    if not means:
        return
    best, settings = max(means, key=means.__getitem__), counted(count, "setting")
    if means[best] <= 0:
        yield f"Over the {settings} here, no method beats the uncalibrated model on average."
        return
    signs = [sign_of_gain(row) for row, _ in gains[best]]
    yield f"Over the {settings} here, {best} gains most: {100 * means[best]:.1f} points on average."
    if scores.is_skewed.any():
        yield "Where the classes are far from equally common, that is in balanced accuracy."
    yield f"It clearly helps in {signs.count(1)} of them, and clearly hurts in {signs.count(-1)}."
    worst, least = min(gains[best], key=lambda pair: pair[1].mean)
    if least.mean < 0:
        where = f"{title(worst)}, {shots_text(worst.shots)}"
        yield f"Its largest loss is {-100 * least.mean:.1f} points, for {where}."


def _on_task(scores: Frame) -> Iterator[str]:
    candidates = _usable(scores)
    top = max(candidates, key=_score).condition
    methods = [row for row in candidates if row.condition == top]
    best = _choice(methods)
    others = sorted((r for r in methods if r is not best), key=lambda r: (-_score(r), r.method))
    setting = ", ".join([shots_text(best.shots), *qualifiers(best)])
    if best.probe_set:
        setting += f", probes {best.probe_set}"
    opening, shown = f"For {best.task} on {best.model_label}", f"{_score(best):.1%}"
    if len(candidates) == 1:
        yield f"{opening}, the {_metric(best)} is {shown} ({setting}, uncalibrated)."
    else:
        gets = f"has a balanced accuracy of {shown}" if best.is_skewed else f"gets {shown} right"
        yield f"{opening}, use {_name(best)} ({setting}), which {gets}."
    if best.is_skewed:
        yield f"The classes are skewed, so its plain accuracy of {best.accuracy:.1%} says less."
    if lead := gain(best, best.is_skewed):
        yield f"It gains {100 * lead.mean:.1f} points over no calibration ({interval_text(lead)})."
        tried, is_real = best.gains_judged, sign_of_gain(best) > 0
        allowing = f"Allowing for the {tried} comparisons here, the" if tried > 1 else "The"
        yield f"{allowing} gain {'is real' if is_real else 'could be chance'}."
    rivals = [row for row in others if row.method != "none" and not _are_one_choice(row, best)]
    if rivals:  # the two were picked from all the candidates, and so was the lead
        is_clear = _is_clearly_ahead(best, rivals[0], len(candidates) - 1)
        relation = "is clearly behind" if is_clear else "may be as good"
        yield f"The next method, {rivals[0].method}, gets {_score(rivals[0]):.1%} and {relation}."
    if best.uses == LABELS and (free := [row for row in others if row.uses != LABELS]):
        yield f"Without labelled rows, the best is {free[0].method}, at {_score(free[0]):.1%}."
    if harmful := list(dict.fromkeys(row.method for row, _ in _clear_harms(scores))):
        yield f"In at least one setting, these methods clearly hurt: {listing(harmful)}."
    yield from _cautions(best)


def _choice(methods: Sequence[Row]) -> Row:
    """The rule of `tare predict`, with the test items as the held-out rows.

    What `predict` would use comes first, if it was measured, and otherwise the best method does.
    """
    order = sorted(methods, key=lambda row: (row.method != _RECOMMENDED, -_score(row)))
    if order[0].method != _RECOMMENDED or order[0].is_group:
        return order[0]
    (member,), seeds = order[0].members, order[0].seeds
    comparable = {row.method: row for row in order if row.seeds == seeds}
    correct = {method: np.nanmean(credits(member, seeds, method), 0) for method in comparable}
    return comparable[choose(correct, classes(member, seeds) if order[0].is_skewed else None)]


def _name(row: Row) -> str:
    if row.method == _RECOMMENDED:
        return f"the default of tare predict, here {' or '.join(chosen(row.cells, row.method))}"
    return "no calibration" if row.method == "none" else str(row.method)


def _are_one_choice(*methods: Row) -> bool:
    return len({name for r in methods for name in chosen(r.cells, r.method) or [r.method]}) == 1


def _cautions(best: Row) -> Iterator[str]:
    if best.labels and not best.is_group:
        constant = (
            1 / len(set(classes(best.members[0], best.seeds))) if best.is_skewed else best.majority
        )
        if _score(best) <= constant:
            yield f"Always predicting the commonest class would do as well, at {constant:.1%}."
        if best.ece > _HIGH_ECE:
            yield f"Do not trust its confidences: their ECE is {best.ece:.2f}."
        if best.label_mass < _LOW_LABEL_MASS:
            yield "The model puts under 1% of its probability on the label words, so try others."
    elif _score(best) <= best.chance:
        yield f"That is no better than chance, which is {best.chance:.1%}."
    if best.size < FEW_ITEMS:
        yield f"With only {counted(best.size, 'item')}, small differences mean little."
    if best.cells[0].info["demo_indices"] and best.has_one_prompt:
        yield "Only one set of shots was tried, and another may give a different result."


def _score(row: Row) -> float:
    return balanced_accuracy(row) if row.is_skewed else float(row.accuracy)


def _metric(row: Row) -> str:
    return "balanced accuracy" if row.is_skewed else "accuracy"
