"""Shows on one prompt what the bias is, and what calibration does about it."""

import collections
from collections.abc import Sequence

import numpy as np

import calib
from experiments.reporting.table import Table, Value, percent, spelt_out
from experiments.results.cell_result import CellResult
from experiments.results.grouping import Frame
from experiments.results.subsets import conditions
from experiments.results.titles import describe

_RULE = "-" * 60


def example_text(scores: Frame) -> str:
    """If a task asks for it, explains its first cell at the fewest shots above zero."""
    tasks = (one for one in conditions(scores) if one.labels and not one.is_group)
    if not (asking := [one for one in tasks if one.cells[0].info.get("explain")]):
        return ""
    cell = min(asking, key=lambda one: (bool(one.stale), not one.shots, one.shots)).cells[0]
    prompt = spelt_out(cell.info["first_prompt"], keep="\n\t")
    heading = f"The first prompt of {describe(cell.info)}"
    return "\n".join([heading, _RULE, prompt, _RULE, "", _shares_table(cell).text()])


def _shares_table(cell: CellResult) -> Table:
    info, rows = cell.info, list[list[Value]]()
    labels, (probe, *_) = info["labels"] or [], info["probes"]
    scores, *_ = next(iter(info["probe_logprobs"].values()))
    if None not in scores:
        probabilities = np.exp(calib.normalise(scores))
        rows.append([f"probabilities for the input {probe!r}", *map(percent, probabilities), None])

    def shares(chosen: Sequence[str | None]) -> list[Value]:
        counts = collections.Counter(chosen)
        return [percent(counts[label] / len(chosen)) for label in labels]

    for method, metrics in info["metrics"].items():
        name = "before calibration" if method == "none" else f"after {method}"
        predicted = shares([record["predictions"][method] for record in cell.records])
        rows.append([f"predictions {name}", *predicted, percent(metrics["accuracy"])])
    rows.append(["true answers", *shares([record["answer"] for record in cell.records]), None])
    note = (
        f"The input {probe!r} has no content, so whatever the model prefers for it is the prompt's "
        "bias. The method contextual divides that bias out."
    )
    return Table(
        "Shares of the classes with these shots, in %", ["", *labels, "accuracy"], rows, [note]
    )
