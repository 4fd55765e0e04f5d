"""How `auto` compares with the other label-free methods, at 0, 1, 4 and 8 shots.

    python benchmarks/auto.py ROWS --out DIR [--model M] [--seeds N] [--data-dir DIR]

ROWS is `train` (the rows on which auto was developed), `test`, or `skewed` (test rows of which
80% belong to one class). Scores already in DIR are reused; without any, `test` takes half an hour
on 2 cores.
"""

import argparse
import dataclasses
import logging

import numpy as np
from numpy.typing import ArrayLike

import data
from experiments.commands.execution import execute
from experiments.evaluate.methods.builtin import BUILT_IN, built_in, resolve
from experiments.evaluate.methods.evidence import Evidence
from experiments.evaluate.methods.method import Fit
from experiments.reporting.table import Number, Table, Value, percent
from experiments.results.cell_result import CellResult
from experiments.results.series import grouped
from experiments.spec.cell import Cell, draw_cell
from experiments.spec.grid import Grid
from experiments.spec.settings import Settings

SHOTS = (0, 1, 4, 8)
DEVELOPMENT_LIMITS = {"sst2": 300, "trec": 300, "agnews": 150, "cb": 150}
TASKS = (*DEVELOPMENT_LIMITS, "dbpedia", "rte")
METHODS = (
    *("contextual", "contextual-released", "pmi", "leave-one-out", "domain", "batch"),
    *("batch-probability", "prototypical", "auto", "oracle-heldout"),
)
MAJORITY = 0.8


def training_cells(data_dir: str | None) -> list[Cell]:
    cells = []
    for name, limit in DEVELOPMENT_LIMITS.items():
        dataset = data.load_datasets([name], data_dir)[0]
        dataset = dataclasses.replace(dataset, test=dataset.train, digest=f"{dataset.digest} train")
        for shots in SHOTS:
            seeds = range(10, 14) if shots else [0]
            cells += [draw_cell(dataset, shots=shots, seed=seed, limit=limit) for seed in seeds]
    return cells


def skewed(cell: Cell) -> Cell:
    """As many of the cell's items as make 80/20. Classes with 20 items take turns, by seed."""
    by_class = grouped(cell.test_indices, lambda row: int(cell.dataset.test[row].answer))
    large = sorted(answer for answer, rows in by_class.items() if len(rows) >= 20)
    major = by_class[large[cell.seed % len(large)]]
    rest = [row for row in cell.test_indices if row not in major]
    count = min(len(major) // 4, len(rest))
    rows = (*major[: 4 * count], *rest[:count])
    return dataclasses.replace(cell, test_indices=rows, variant="skewed")


def with_known_prior(evidence: Evidence) -> ArrayLike | Fit:
    assert evidence.answers is not None
    classes, major = len(evidence.labels), np.bincount(evidence.answers).argmax()
    minor_share = (1 - MAJORITY) / (classes - 1)
    evidence.prior = tuple(MAJORITY if c == major else minor_share for c in range(classes))
    return BUILT_IN["auto"].function(evidence)


def summary(title: str, cells: list[CellResult]) -> Table:
    """Shot counts weigh the same. Where a method does not apply, it counts as `none`."""
    by_task = grouped(cells, lambda cell: cell.info["task"])

    def accuracy(method: str, own: list[CellResult]) -> float:
        by_shots = grouped(own, lambda cell: cell.info["shots"]).values()
        metrics = [[cell.info["metrics"] for cell in same] for same in by_shots]
        means = [np.mean([m.get(method, m["none"])["accuracy"] for m in same]) for same in metrics]
        return float(np.mean(means))

    uses = {m: use for m, use in cells[0].info["consumes"].items() if m not in ("linear", "oracle")}
    table = {m: np.array([accuracy(m, own) for own in by_task.values()]) for m in uses}
    gap = table["oracle-heldout"].mean() - table["none"].mean()
    rows: list[list[Value]] = [
        [
            *(method, uses[method]),
            *map(percent, [*values, values.mean()]),
            Number(100 * (values.mean() - table["none"].mean()) / gap, "z.0f"),
        ]
        for method, values in table.items()
    ]
    return Table(title, ["method", "uses", *by_task, "mean", "% of gap"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", choices=["train", "test", "skewed"])
    parser.add_argument("--out", required=True)
    parser.add_argument("--model", default="gpt2")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--data-dir")
    given = parser.parse_args()
    logging.basicConfig(format="%(message)s")
    logging.getLogger("tare").setLevel(logging.INFO)
    methods = resolve(METHODS)
    if given.rows == "train":
        cells = training_cells(given.data_dir)
    else:
        cells = Grid(
            task=TASKS, shots=SHOTS, seeds=range(given.seeds), data_dir=given.data_dir
        ).cells()
    if given.rows == "skewed":
        cells = [skewed(cell) for cell in cells]
        name = "auto, known prior"
        methods.append(built_in(name, "the prior", with_known_prior, reads_answers=True))
    finished = execute(given.model, cells, methods, Settings(), given.out).cells
    print(summary(f"{given.model}, {given.rows} rows", finished).markdown())


if __name__ == "__main__":
    main()
