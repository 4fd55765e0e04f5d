"""The tables of `tare study attention`. Each has rows for every model and layout."""

from collections.abc import Sequence

import numpy as np

from experiments.reporting import accuracy
from experiments.reporting.comparisons import same_weights_notes
from experiments.reporting.table import Number, Table, Value, percent, points
from experiments.results.cell_result import stale_mark
from experiments.results.series import Series, difference, methods_in_all
from experiments.studies import order
from experiments.studies.bias import patterns

_UNTRAINED = "never trained for"
_UNTRAINED_NOTE = (
    f"In a row marked '{_UNTRAINED}', the model runs with an attention mask that it was not "
    "trained with, so a low score does not mean that the mask is bad. Fine-tune the model for it "
    "with tare adapt."
)


def _name_values(series: Series) -> list[Value]:
    info = series.info
    return [info["model"], info["attention"], "" if info["trained_for_attention"] else _UNTRAINED]


def short_name(series: Series, among: Sequence[Series]) -> str:
    """Names the model and layout, without the model's parent folders unless two need them."""
    info, models = series.info, {one.info["model"] for one in among}
    short = {model: model.rstrip("/").rpartition("/")[2] for model in models}
    model = short[info["model"]] if len(set(short.values())) == len(models) else info["model"]
    name = f"{model}, {info['attention']}"
    return name if info["trained_for_attention"] else f"{name} ({_UNTRAINED})"


def subject(series: Series) -> str:
    info = series.info
    format = "" if info["format"] == "default" else f", format {info['format']}"
    return f"{info['task']}{format}, {info['shots']}-shot {stale_mark(info)}".rstrip()


def accuracy_table(compared: Sequence[Series]) -> Table:
    first = compared[0]
    rows: list[list[Value]] = []
    for one in compared:
        mass = Number(100 * one.mean("label_mass"), ".3g") if "label_mass" in one.info else None
        for method in methods_in_all([one]):
            change = None if one is first else difference(first, method, one, method)
            values = accuracy.spread_values(one.values(method)) + accuracy.interval_values(change)
            rows.append([*_name_values(one), mass, method, *values])
    columns = ["model", "attention", "", "% on labels", "method", *accuracy.SPREAD_COLUMNS]
    columns += ["change", *accuracy.INTERVAL_COLUMNS]
    notes = [
        f"Accuracy is in %, over seeds. Change is the difference from "
        f"{short_name(first, compared)} with the same method, shots and items. '% on labels' is "
        "the probability of the label words.",
        *same_weights_notes(compared),
    ]
    if not all(one.info["trained_for_attention"] for one in compared):
        notes.append(_UNTRAINED_NOTE)
    notes += accuracy.method_notes(compared)
    return Table(f"Attention: {subject(first)}", columns, rows, notes)


def bias_table(pattern_sets: Sequence[Sequence[Series]]) -> Table:
    rows: list[list[Value]] = []
    for series in pattern_sets:
        for method in methods_in_all(series):
            biases = [points(end) for bias in patterns.intervals(series, method) for end in bias]
            measures = [percent(patterns.effects(series, method).share), *biases]
            rows.append([*_name_values(series[0]), method, *measures])
    first = pattern_sets[0][0]
    label = first.labels[1]
    note = (
        f"Every pattern of the shots' labels was run on {first.info['size']} items, half of each "
        f"class. Majority is how many points more often {label} is predicted when one more shot "
        f"is labelled {label}. Recency is that effect for the last shot minus that for the first. "
        "A model that nearly always gives the same answer shows neither bias."
    )
    columns = ["model", "attention", "", "method", f"% {label}"]
    columns += ["majority", *accuracy.INTERVAL_COLUMNS, "recency", *accuracy.INTERVAL_COLUMNS]
    return Table(f"Attention and bias: {subject(first)}", columns, rows, [note])


def order_table(order_sets: Sequence[Sequence[Series]]) -> Table:
    rows: list[list[Value]] = []
    for orders in order_sets:
        for method in methods_in_all(orders):
            by_seed = order.accuracies_by_seed(orders, method).values()
            spread = percent(float(np.mean([accuracies.std() for accuracies in by_seed])))
            changed = map(percent, order.disagreement(orders, method))
            rows.append([*_name_values(orders[0]), method, spread, *changed])
    note = (
        f"Each set of shots was run in {len(order_sets[0])} orders. Sd is the standard deviation "
        "of accuracy over the orders, in points, averaged over the sets. '% changed' is how often "
        "two orders of the same shots give an item different predictions."
    )
    columns = ["model", "attention", "", "method", "sd", "% changed", *accuracy.INTERVAL_COLUMNS]
    return Table(f"Attention and order: {subject(order_sets[0][0])}", columns, rows, [note])
