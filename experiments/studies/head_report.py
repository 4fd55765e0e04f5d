"""The tables and the figure of `tare study heads`."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from experiments.files import digest
from experiments.reporting.columns import INTERVAL_COLUMNS
from experiments.reporting.notes import method_notes
from experiments.reporting.plots import Axes, Plot
from experiments.reporting.section import Section
from experiments.reporting.table import Number, Table, Value
from experiments.results.grouping import Frame, first
from experiments.results.subsets import alike_but_for
from experiments.results.targets import Target
from experiments.results.titles import Named, option, title
from experiments.spec.roles import AXES
from experiments.studies import changes, measures, patterns
from experiments.studies.common import correlation, numbers
from experiments.studies.measures import Measures, log_odds
from experiments.studies.study import Facts, Pairs
from gpt.text.knock_outs import without_heads
from gpt.text.layouts import CAUSAL

Heads = Sequence[tuple[int, int]]

BIASES = ("majority", "recency")
_COLOURS = {"majority": "#d55e00", "recency": "#0072b2"}


class _KnockOut(NamedTuple):
    role: str
    heads: Heads
    biases: Measures
    change: Measures
    predicted: dict[str, float]


def prompt_key(entry: Named) -> str:
    """Is the same for all the cells that one ranking serves."""
    keys = (*(key for key in AXES if key not in ("attention", "seed")), "chat", "model_digest")
    return digest([option(entry, key) for key in keys])


def _knock_outs(found: Facts, by_layout: dict[str, Measures]) -> Iterator[_KnockOut]:
    for role, heads in found["knock_outs"].items():
        if biases := by_layout.get(without_heads(heads).name):
            predicted = {b: -sum(found["gradients"][b][i][j] for i, j in heads) for b in BIASES}
            yield _KnockOut(role, heads, biases, biases.minus(by_layout[CAUSAL.name]), predicted)


def _bias_table(bias: str, name: str, whole: Measures, every: Sequence[_KnockOut]) -> Table:
    def shown(biases: Measures | None, change: Measures | None) -> list[Value]:
        mass = Number(100 * biases.variants.label_mass.mean(), ".3g") if biases else None
        own, paired = (each.interval(bias) if each else None for each in (biases, change))
        return [mass, *numbers(own, "+z.2f"), *numbers(paired, "+z.2f")]

    lines: list[list[Value]] = [["nothing", "", *shown(whole, None), None]]
    for role, heads, biases, change, predicted in every:
        listed = " ".join(f"{layer}.{head}" for layer, head in heads)
        lines.append([role, listed, *shown(biases, change), log_odds(predicted[bias])])
    tops = [one.biases for one in every if one.role == f"top {bias}"]
    if tops and (draws := [one.biases for one in every if one.role.startswith("random")]):
        mean = replace(draws[0], values=[sum(draw.values[0] for draw in draws) / len(draws)])
        lines.append(["top less random", "", *shown(None, tops[0].minus(mean)), None])
    foretold, measured = _predicted_and_measured(bias, every)
    r = correlation(foretold, measured, "z.2f")
    note = (
        f"The {bias} bias in log-odds, without calibration. Heads are named layer.head, from 0. "
        "A knock-out that leaves little probability on the labels has broken the model. Change is "
        "paired with the whole model, and in the last row with the mean of the random draws. The "
        "intervals cover other shots and items, not other draws of heads. Predicted is the change "
        "that the gradient foretold from other shots"
    ) + (f", which correlates at r = {r.value:.2f} over the {len(every)} knock-outs." if r else ".")
    columns = ["without", "heads", "% on labels", bias, *INTERVAL_COLUMNS]
    columns += ["change", *INTERVAL_COLUMNS, "predicted"]
    return Table(f"Heads and {bias} bias: {name}", columns, lines, [note])


def _accuracy_table(compared: Frame, roles: dict[str, str]) -> Table:
    ordered = compared.sort_values("attention", key=lambda a: a != CAUSAL.name, kind="stable")
    lines = [[roles.get(row.attention, "nothing"), *rest] for row, rest in changes.lines(ordered)]
    notes = [changes.note("the whole model"), *method_notes(compared)]
    name = f"Accuracy without heads: {_name(compared)}"
    return Table(name, ["without", *changes.COLUMNS], lines, notes)


def _name(scores: Frame) -> str:
    return f"{title(first(scores), 'attention', 'variant')}, {first(scores).shots}-shot"


def _predicted_and_measured(bias: str, every: Sequence[_KnockOut]) -> np.ndarray:
    return np.array([(one.predicted[bias], one.change.interval(bias).mean) for one in every]).T


def _draw_map(name: str, found: Facts, axes: Axes) -> None:
    gradients = np.array(found["gradients"][name])
    reach = np.abs(gradients).max()
    image = axes.imshow(gradients, cmap="RdBu_r", vmin=-reach, vmax=reach, aspect="auto")
    axes.figure.colorbar(image, ax=axes)
    for layer, head in found["knock_outs"].get(f"top {name}", ()):
        axes.plot(head, layer, "o", markersize=3.5, color="white", markeredgecolor="black")
    axes.set(title=f"Gradient of {name}", xlabel="Head", ylabel="Layer")
    axes.locator_params(integer=True)


def _draw_predictions(every: Sequence[_KnockOut], axes: Axes) -> None:
    for bias, colour in _COLOURS.items():
        predicted, measured = _predicted_and_measured(bias, every)
        _, lows, highs = np.transpose([one.change.interval(bias) for one in every])
        axes.vlines(predicted, lows, highs, color=colour, linewidth=0.7)
        axes.plot(predicted, measured, "o", markersize=3.5, color=colour, label=bias)
    axes.axline((0, 0), slope=1, color="#cccccc", linewidth=1, zorder=0)
    axes.set(title="Knock-outs", xlabel="Predicted change", ylabel="Measured change")


def _plot(name: str, found: Facts, every: Sequence[_KnockOut]) -> Plot:
    caption = (
        "Each map has the derivative with respect to a factor on each head's output: a red head "
        "raises that bias, or the loss on the right label. Dots mark the top heads. The last panel "
        "has each knock-out's change in log-odds on other shots, with its 95% interval."
    )
    maps = [partial(_draw_map, each, found) for each in found["gradients"]]
    return Plot(f"Heads: {name}", caption, [*maps, partial(_draw_predictions, every)], (3.7, 3), 2)


def section(scores: Frame, facts: Facts, compare: Pairs) -> Section:
    result = Section("The heads behind the biases")
    keys = scores.cells.map(lambda cells: prompt_key(cells[0].info))
    for found in facts.values():
        roles = {without_heads(h).name: role for role, h in reversed(found["knock_outs"].items())}
        ours = scores[(keys == found["prompt"]) & scores.attention.isin([CAUSAL.name, *roles])]
        for same in alike_but_for(patterns.patterned(ours), "attention", "variant"):
            by_layout = {m.row.attention: m for m in _raw_biases(same)}
            if CAUSAL.name in by_layout and (every := list(_knock_outs(found, by_layout))):
                name, whole = _name(same), by_layout[CAUSAL.name]
                result.tables += [_bias_table(bias, name, whole, every) for bias in BIASES]
                result.plots.append(_plot(name, found, every))
        for same in changes.comparable(ours):
            if same.attention.nunique() > 1:
                result.tables.append(_accuracy_table(same, roles))
        result.text.append(
            f"To run without the top heads, give --attention FOLDER/{found['file']}:majority, or "
            ":recency, where FOLDER is this study's --out."
        )
    if compare:
        result.tables += measures.difference_tables("Biases", patterns.biases(scores), compare)
    return result


def targets(scores: Frame, compare: Pairs) -> list[Target]:
    found = _raw_biases(scores)
    paired = [change for _, change in measures.differences(found, ())]
    return measures.targets(found, compare) + measures.targets(paired, ()) + changes.targets(scores)


def _raw_biases(scores: Frame) -> list[Measures]:
    return patterns.biases(scores[scores.method == "none"])
