"""The manual's table of the ways to normalise options, on samples of four of the harness's tasks.

    python -m benchmarks.normalisations ROWS --out runs/normalisations       about ten minutes

ROWS has a folder for each task, with train.jsonl and its evaluated split. A rerun resumes.
"""

import argparse
from pathlib import Path

import pandas

import experiments

MODELS = ["gpt2", "HuggingFaceTB/SmolLM2-135M"]
METHODS = ["none", "per-character", "per-token", "pmi", "contextual"]
SEEDS = range(10)
SPLITS_AND_LIMITS = {
    "arc_easy": ("test", 32),
    "hellaswag": ("validation", 16),
    "piqa": ("validation", 16),
    "winogrande": ("validation", 16),
}
"""Each task's evaluated split, and how many of its rows each seed gets."""


def table(estimates: pandas.DataFrame) -> str:
    """`none` has its accuracy, and the others their gains, bold if the interval excludes 0."""

    def entry(row: pandas.Series) -> str:
        if row.method == "none":
            return f"{100 * row.accuracy:.1f}"
        gain = f"{100 * row.gain:+.1f} ± {50 * (row.gain_high - row.gain_low):.0f}"
        return f"**{gain}**" if row.gain_low > 0 or row.gain_high < 0 else gain

    entries = estimates.assign(entry=estimates.apply(entry, axis=1))
    wide = entries.pivot(index=["task", "model", "shots"], columns="method", values="entry")
    shown = wide[METHODS].fillna("").reset_index()
    return str(shown.to_markdown(index=False, disable_numparse=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", type=Path)
    parser.add_argument("--out", required=True)
    parser.add_argument("--model", nargs="+", default=MODELS)
    given = parser.parse_args()
    for task, (split, limit) in SPLITS_AND_LIMITS.items():
        experiments.run(
            model=given.model,
            task=f"harness:{task}",
            train=given.rows / task / "train.jsonl",
            test=given.rows / task / f"{split}.jsonl",
            shots=[0, 5],
            seeds=SEEDS,
            limit=limit,
            rotate=True,
            probes="N/A",
            out=given.out,
            report=False,
        )
    print(table(experiments.load(given.out).estimates()))


if __name__ == "__main__":
    main()
