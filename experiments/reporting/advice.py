"""The sentences that open a report: which method to use, how sure that is, and what to watch."""

from collections.abc import Iterator, Sequence
from statistics import fmean

from calib.intervals import Interval
from data.values import counted, listing
from experiments.reporting.accuracy import HURTS, title, verdict
from experiments.results.cell_result import qualifiers, shots_text
from experiments.results.consumes import LABELS, is_oracle
from experiments.results.series import (
    Series,
    difference,
    grouped,
    has_one_prompt,
    methods_in_any,
)

_MOST_TASKS = 4
_FEW_ITEMS = 100
_HIGH_ECE = 0.15
_LOW_LABEL_MASS = 0.01


def advice(series: Sequence[Series]) -> list[str]:
    """Returns a paragraph on all the tasks, and one on each task if there are only a few."""
    current = [one for one in series if not one.info["stale"]] or series
    by_task = list(grouped(current, lambda one: (one.task, one.info["model"])).values())
    paragraphs = [" ".join(_overall(current))] if len(by_task) > 1 else []
    if len(by_task) <= _MOST_TASKS:
        paragraphs += [" ".join(_on_task(same)) for same in by_task]
    if any(len(_usable(one)) > 1 for one in current):
        paragraphs.append(
            "The winner is chosen on these items, so expect it to do a little worse on new ones."
        )
    return list(filter(None, paragraphs))


def _usable(series: Series) -> dict[str, str]:
    return {m: uses for m, uses in methods_in_any([series]).items() if not is_oracle(m, uses)}


def _overall(series: Sequence[Series]) -> Iterator[str]:
    """A method counts as having no gain where it does not apply."""
    methods = {method: None for one in series for method in _usable(one) if method != "none"}
    gains = {method: [one.gain(method) for one in series] for method in methods}
    means = {m: fmean(gain.mean if gain else 0 for gain in found) for m, found in gains.items()}
    if not means:
        return
    best, settings = max(means, key=means.__getitem__), counted(len(series), "setting")
    if means[best] <= 0:
        yield f"Over the {settings} here, no method beats the uncalibrated model on average."
        return
    verdicts = [verdict(gain) for gain in gains[best]]
    yield f"Over the {settings} here, {best} gains most: {100 * means[best]:.1f} points on average."
    yield (
        f"Its 95% interval lies above zero in {verdicts.count('helps')} of them, and below zero in "
        f"{verdicts.count(HURTS)}."
    )
    worst, gain = min(zip(series, gains[best], strict=True), key=lambda p: p[1].mean if p[1] else 0)
    if gain and gain.mean < 0:
        where = f"{title(worst)}, {shots_text(worst.info['shots'])}"
        yield f"Its largest loss is {-100 * gain.mean:.1f} points, for {where}."


def _on_task(series: Sequence[Series]) -> Iterator[str]:
    candidates = [(one, method) for one in series for method in _usable(one)]
    best, method = max(candidates, key=lambda pair: _accuracy(*pair))
    others = sorted(_usable(best).keys() - {method}, key=lambda m: (-_accuracy(best, m), m))
    setting = ", ".join([shots_text(best.info["shots"]), *qualifiers(best.info)])
    if "probe_set" in best.info:
        setting += f", probes {best.info['probe_set']}"
    choice = "no calibration" if method == "none" else method
    opening = f"For {best.task} on {best.info['model']}"
    if len(candidates) == 1:
        yield f"{opening}, the accuracy is {_shown(best, method)} ({setting}, uncalibrated)."
    else:
        yield f"{opening}, use {choice} ({setting}), which gets {_shown(best, method)} right."
    if gain := best.gain(method):
        yield (
            f"It gains {100 * gain.mean:.1f} points over no calibration ({_interval(gain)}), "
            + ("so the gain is real." if gain.low > 0 else "so the gain could be chance.")
        )
    rivals = [other for other in others if other != "none"]
    if rivals and (lead := difference(best, rivals[0], best, method)):
        relation = "is clearly behind" if lead.low > 0 else "may be as good"
        yield f"The next method, {rivals[0]}, gets {_shown(best, rivals[0])} and {relation}."
    free = [other for other in others if _usable(best)[other] != LABELS]
    if _usable(best)[method] == LABELS and free:
        yield f"Without labelled rows, the best is {free[0]}, at {_shown(best, free[0])}."
    yield from _cautions(series, best, method)


def _cautions(series: Sequence[Series], best: Series, method: str) -> Iterator[str]:
    harmful = {m: None for one in series for m in one.consumes if verdict(one.gain(m)) == HURTS}
    if harmful:
        yield f"In at least one setting, these methods clearly hurt: {listing(list(harmful))}."
    if best.labels and not best.is_group:
        if _accuracy(best, method) <= (majority := best.mean("majority")):
            yield f"Always predicting the commonest class would do as well, at {majority:.1%}."
        if (error := best.values(method, "ece").mean()) > _HIGH_ECE:
            yield f"Do not trust its confidences: their ECE is {error:.2f}."
        if "label_mass" in best.info and best.mean("label_mass") < _LOW_LABEL_MASS:
            yield "The model puts under 1% of its probability on the label words, so try others."
    elif _accuracy(best, method) <= best.chance:
        yield f"That is no better than chance, which is {best.chance:.1%}."
    if best.size < _FEW_ITEMS:
        yield f"With only {counted(best.size, 'item')}, small differences mean little."
    if best.info["demo_indices"] and has_one_prompt(best):
        yield "Only one set of shots was tried, and another may give a different result."


def _accuracy(series: Series, method: str) -> float:
    return float(series.values(method).mean())


def _shown(series: Series, method: str) -> str:
    return f"{_accuracy(series, method):.1%}"


def _interval(gain: Interval) -> str:
    return f"95% interval {100 * gain.low:+z.1f} to {100 * gain.high:+z.1f}"
