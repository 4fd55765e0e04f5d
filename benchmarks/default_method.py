"""How the default method of `tare predict` compares with always using one method.

    python -m benchmarks.default_method SETS --out DIR [--model M] [--seeds N] [--data-dir DIR]

SETS is a folder with one subfolder for each data set, holding `train.jsonl` and `test.jsonl`. Four
tasks of Zhao et al. are added. DIR gets the tables that `predict` reads, and
`results.csv`, which has every figure.
"""

import argparse
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas

import calib
import data
import experiments
from data.prompting.prompts import Prompter
from data.schema.dataset import Dataset, Example

TASKS = ("sst2", "agnews", "trec", "dbpedia")
LABELLED_ROWS, ITEMS = (0, 8, 16, 200), 300
METHODS = ("none", "contextual", "auto", "batch", "cluster", "hidden")
Rows = list[tuple[str, str]]


def built_in_rows(dataset: Dataset, examples: list[Example]) -> Rows:
    """The task's texts and label words. As a user's table, they get the default template."""
    prompter = Prompter(
        dataset, "whole-words" if "whole-words" in dataset.task.formats else "default"
    )
    return [(shot.input, shot.answer) for shot in map(prompter.shot, examples)]


def data_sets(folder: Path, data_dir: str | None) -> Iterator[tuple[str, Rows, Rows]]:
    for path in sorted(filter(Path.is_dir, folder.iterdir())):
        tables = (
            pandas.read_json(path / f"{name}.jsonl", lines=True) for name in ("train", "test")
        )
        train, test = (list(zip(each.text, each.label, strict=True)) for each in tables)
        yield path.name, train, test
    for each in data.load_datasets(TASKS, data_dir):
        yield each.task.name, built_in_rows(each, each.train), built_in_rows(each, each.test)


def sample(rows: Rows, count: int, seed: int) -> Rows:
    """A random sample, in an order that gives every count the same shots and so the same scores."""
    drawn = np.random.RandomState(seed).permutation(len(rows))[:count]
    places = np.random.RandomState(0).permutation(len(drawn))  # `predict` shows the first of these
    return [rows[row] for row in drawn[np.argsort(places)]]


def write(rows: Rows, path: Path) -> Path:
    pandas.DataFrame(rows, columns=["text", "label"]).to_json(path, orient="records", lines=True)
    return path


def measure(train: Rows, test: Rows, folder: Path, **options: Any) -> Iterator[dict[str, Any]]:
    """Yields the figures of the default and of each method that applies."""
    options["test"] = write(test, folder / "test.jsonl")
    options |= {"train": write(train, folder / "train.jsonl")} if train else {}
    for method in (None, *(name for name in METHODS if train or name != "hidden")):
        result = experiments.predict(**options, method=method)
        answers = [result.classes.index(label) for _, label in test]
        metrics = calib.evaluate(result.probabilities, answers)
        yield {
            "method": method or "default",
            "accuracy": 100 * metrics["accuracy"],
            "balanced": 100 * metrics["balanced_accuracy"],
            "chance": 100 / len(set(answers)),
            "used": str(result).partition("Calibration: ")[2].partition(".")[0],
        }


def summary(results: pandas.DataFrame) -> Iterator[str]:
    by_set = results.groupby(["rows", "method", "set"])[["accuracy", "balanced", "chance"]].mean()
    means = by_set.accuracy.groupby(["rows", "method"]).mean().unstack()
    yield means[[*METHODS, "default"]].to_markdown(floatfmt=".1f")
    for count, best in means[list(METHODS)].idxmax(axis=1).items():
        ours, theirs = by_set.loc[count, "default"], by_set.loc[count, best]
        table = ours.join(theirs.drop(columns="chance").add_suffix(f", {best}"))
        yield f"\nWith {count} labelled rows:\n\n{table.to_markdown(floatfmt='.1f')}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--model", default="gpt2")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--data-dir")
    given = parser.parse_args()
    logging.getLogger("tare").setLevel(logging.ERROR)
    rows, sets = [], list(data_sets(given.sets, given.data_dir))
    for seed in range(given.seeds):
        for name, train, test in sets:
            (given.out / name).mkdir(parents=True, exist_ok=True)
            options = {"model": given.model, "labels": sorted({label for _, label in train + test})}
            for count in LABELLED_ROWS[seed > 0 :]:  # without labelled rows, seeds do not differ
                labelled, items = sample(train, count, seed), sample(test, ITEMS, 0)
                found = measure(labelled, items, given.out / name, **options)
                rows += [{"set": name, "rows": count, "seed": seed} | each for each in found]
            pandas.DataFrame(rows).to_csv(given.out / "results.csv", index=False)
    print("\n".join(summary(pandas.DataFrame(rows))))


if __name__ == "__main__":
    main()
