"""How `hidden` and `cluster` compare with the other methods, and whether --max-error holds.

    python -m benchmarks.states SETS --out DIR [--model M] [--seeds N] [--data-dir DIR]

SETS is a folder with one subfolder for each data set, holding `train.jsonl` and `test.jsonl`. Four
tasks of Zhao et al. are added. Each seed takes about 6 minutes on 2 cores; DIR keeps the scores.
"""

import argparse
import logging
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import calib
import experiments
from experiments.reporting.table import Number, Table, Value, percent

TASKS = ("sst2", "agnews", "trec", "dbpedia")
SHOTS, ITEMS, MANY_ROWS, FEW_ROWS, MAX_ERROR = 4, 300, 200, 32, 0.1
COLUMNS = (
    *("none", "batch", "cluster", "batch, prior", "cluster, prior", "oracle-heldout"),
    *("TF-IDF", f"hidden, {FEW_ROWS}", "hidden"),
)


def tf_idf(evidence: experiments.Evidence) -> np.ndarray:
    """What someone with labelled rows would get with no language model."""
    texts, answers = zip(*evidence.training_rows(MANY_ROWS), strict=True)
    characters = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True)
    model = make_pipeline(characters, LogisticRegression(C=10, max_iter=1000)).fit(texts, answers)
    return np.equal.outer(model.predict(evidence.inputs), evidence.labels).astype(float)


def measure(options: dict[str, Any]) -> dict[str, list[float]]:
    """Returns each figure of one data set, with a value for each seed."""
    thresholds: dict[int, float] = {}

    def threshold(evidence: experiments.Evidence) -> np.ndarray:
        """Notes the least confidence that `tare predict --max-error` would accept."""
        rows = evidence.labelled
        scores = calib.fit_hidden(*rows).out_of_fold
        is_right = calib.predict(scores) == rows.classes
        least = calib.acceptance_threshold(np.exp(scores.max(1)), is_right, MAX_ERROR)
        thresholds[evidence.seed] = least or np.inf
        return evidence.logprobs

    methods: list[str | experiments.Method] = [
        *("batch", "cluster", "oracle-heldout", "hidden"),
        experiments.Method("TF-IDF", tf_idf, consumes="labels"),
        experiments.Method("threshold", threshold, consumes="labels"),
    ]
    runs = {
        "": experiments.run(**options, methods=methods, labelled=MANY_ROWS),
        ", prior": experiments.run(**options, methods=["batch", "cluster"], prior="train"),
        f", {FEW_ROWS}": experiments.run(**options, methods="hidden", labelled=FEW_ROWS),
    }
    figures = defaultdict(list)
    for suffix, results in runs.items():
        for cell in results.cells:
            for method, metrics in cell.info["metrics"].items():
                figures[method + suffix].append(metrics["accuracy"])
    for cell in runs[""].cells:
        confidence = np.array([record["confidence"]["hidden"] for record in cell.records])
        is_accepted = confidence >= thresholds[cell.info["seed"]]
        figures["ECE"].append(cell.info["metrics"]["hidden"]["ece"])
        figures["trust"].append(cell.info["metrics"]["cluster"]["trust"])
        figures["accepted"].append(is_accepted.mean())
        if is_accepted.any():
            figures["error"].append(1 - cell.correct("hidden")[is_accepted].mean())
    return figures


def summary(model: str, by_set: dict[str, dict[str, list[float]]]) -> str:
    pooled = {
        key: [value for figures in by_set.values() for value in figures[key]]
        for key in (*COLUMNS, "trust", "ECE", "accepted", "error")
    }
    rows: list[list[Value]] = [
        [
            name,
            *(percent(float(np.mean(figures[column]))) for column in COLUMNS),
            *(Number(float(np.mean(figures[key])), ".2f") for key in ("trust", "ECE")),
            percent(float(np.mean(figures["accepted"]))),
        ]
        for name, figures in (by_set | {"mean": pooled}).items()
    ]
    errors = np.array(pooled["error"])
    return (
        Table(model, ["set", *COLUMNS, "trust", "ECE", "accepted"], rows).markdown()
        + f"\n{len(errors)} of {len(pooled['accepted'])} cells accepted items. Their error was "
        f"{errors.mean():.1%} on average and {errors.max():.1%} at most, and it exceeded "
        f"{MAX_ERROR:.0%} in {(errors > MAX_ERROR).sum()}."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--model", default="gpt2")
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--data-dir")
    given = parser.parse_args()
    logging.getLogger("tare").setLevel(logging.ERROR)  # each set's runs supersede one another
    sets: dict[str, dict[str, Any]] = {
        folder.name: {"train": folder / "train.jsonl", "test": folder / "test.jsonl"}
        for folder in sorted(given.sets.iterdir())
    }
    sets |= {task: {"task": task, "data_dir": given.data_dir} for task in TASKS}
    shared = {"model": given.model, "shots": SHOTS, "seeds": range(given.seeds), "limit": ITEMS}
    by_set = {
        name: measure(shared | files | {"out": given.out / name, "report": False})
        for name, files in sets.items()
    }
    print(summary(given.model, by_set))


if __name__ == "__main__":
    main()
