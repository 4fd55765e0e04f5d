"""The sentences that open a report: which method to use, how sure that is, and what to watch."""

from collections.abc import Iterator, Sequence
from statistics import fmean

from calib.choice import choose
from data.values import counted, listing
from experiments.reporting.accuracy import (
    HURTS,
    clear_harms,
    clear_lead,
    interval_text,
    metric_name,
    title,
    verdict,
)
from experiments.results.cell_result import qualifiers, shots_text
from experiments.results.consumes import LABELS, is_oracle
from experiments.results.series import Series, grouped, has_one_prompt, methods_in_any

_RECOMMENDED = "recommended"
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
    gains = {method: [one.gain(method, one.is_skewed) for one in series] for method in methods}
    means = {m: fmean(gain.mean if gain else 0 for gain in found) for m, found in gains.items()}
    if not means:
        return
    best, settings = max(means, key=means.__getitem__), counted(len(series), "setting")
    if means[best] <= 0:
        yield f"Over the {settings} here, no method beats the uncalibrated model on average."
        return
    verdicts = [verdict(gain) for gain in gains[best]]
    yield f"Over the {settings} here, {best} gains most: {100 * means[best]:.1f} points on average."
    if any(one.is_skewed for one in series):
        yield "Where the classes are far from equally common, that is in balanced accuracy."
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
    best, _ = max(candidates, key=lambda pair: _score(*pair))
    method = _choice(best)
    others = sorted(_usable(best).keys() - {method}, key=lambda m: (-_score(best, m), m))
    setting = ", ".join([shots_text(best.info["shots"]), *qualifiers(best.info)])
    if "probe_set" in best.info:
        setting += f", probes {best.info['probe_set']}"
    opening, metric = f"For {best.task} on {best.info['model']}", metric_name(best)
    if len(candidates) == 1:
        yield f"{opening}, the {metric} is {_shown(best, method)} ({setting}, uncalibrated)."
    else:
        shown = _shown(best, method)
        gets = f"has a balanced accuracy of {shown}" if best.is_skewed else f"gets {shown} right"
        yield f"{opening}, use {_name(best, method)} ({setting}), which {gets}."
    if best.is_skewed:
        plain = best.values(method).mean()
        yield f"The classes are skewed, so its plain accuracy of {plain:.1%} says less."
    # The winner and the runner-up were picked from all the candidates, and so were their leads.
    if gain := best.gain(method, best.is_skewed):
        tried = sum(name != "none" for _, name in candidates)
        yield f"It gains {100 * gain.mean:.1f} points over no calibration ({interval_text(gain)})."
        is_real = gain.low > 0 and clear_lead(best, method, "none", tried, best.is_skewed)
        allowing = f"Allowing for the {tried} comparisons here, the" if tried > 1 else "The"
        yield f"{allowing} gain {'is real' if is_real else 'could be chance'}."
    rivals = [m for m in others if m != "none" and not _is_same_choice(best, m, method)]
    if rivals:
        is_clear = clear_lead(best, method, rivals[0], len(candidates) - 1, best.is_skewed)
        relation = "is clearly behind" if is_clear else "may be as good"
        yield f"The next method, {rivals[0]}, gets {_shown(best, rivals[0])} and {relation}."
    free = [other for other in others if _usable(best)[other] != LABELS]
    if _usable(best)[method] == LABELS and free:
        yield f"Without labelled rows, the best is {free[0]}, at {_shown(best, free[0])}."
    yield from _cautions(series, best, method)


def _choice(series: Series) -> str:
    """The rule of `tare predict`, with the test items as the held-out rows.

    What `predict` would use comes first, if it was measured, and otherwise the best method does.
    """
    order = sorted(_usable(series), key=lambda m: (m != _RECOMMENDED, -_score(series, m)))
    if order[0] != _RECOMMENDED or series.is_group:
        return order[0]
    correct, classes = series.by_item(
        [m for m in order if series.seeds(m) == series.seeds(order[0])]
    )
    return choose(correct, classes if series.is_skewed else None)


def _name(series: Series, method: str) -> str:
    if method == _RECOMMENDED:
        return f"the default of tare predict, here {' or '.join(series.chosen(method))}"
    return "no calibration" if method == "none" else method


def _is_same_choice(series: Series, *methods: str) -> bool:
    return len({name for m in methods for name in series.chosen(m) or [m]}) == 1


def _cautions(series: Sequence[Series], best: Series, method: str) -> Iterator[str]:
    if harmful := list(dict.fromkeys(name for _, name, _ in clear_harms(series))):
        yield f"In at least one setting, these methods clearly hurt: {listing(harmful)}."
    if best.labels and not best.is_group:
        constant = 1 / len(set(best.cells[0].answers)) if best.is_skewed else best.mean("majority")
        if _score(best, method) <= constant:
            yield f"Always predicting the commonest class would do as well, at {constant:.1%}."
        if (error := best.values(method, "ece").mean()) > _HIGH_ECE:
            yield f"Do not trust its confidences: their ECE is {error:.2f}."
        if "label_mass" in best.info and best.mean("label_mass") < _LOW_LABEL_MASS:
            yield "The model puts under 1% of its probability on the label words, so try others."
    elif _score(best, method) <= best.chance:
        yield f"That is no better than chance, which is {best.chance:.1%}."
    if best.size < _FEW_ITEMS:
        yield f"With only {counted(best.size, 'item')}, small differences mean little."
    if best.info["demo_indices"] and has_one_prompt(best):
        yield "Only one set of shots was tried, and another may give a different result."


def _score(series: Series, method: str) -> float:
    metric = "balanced_accuracy" if series.is_skewed else "accuracy"
    return float(series.values(method, metric).mean())


def _shown(series: Series, method: str) -> str:
    return f"{_score(series, method):.1%}"
