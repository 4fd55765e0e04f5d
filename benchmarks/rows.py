"""Time and peak memory of `tare run` and `tare predict` on 10,000 and 100,000 rows.

    python -m benchmarks.rows               about five minutes
    python -m benchmarks.rows --seeds 0-4   `run` with its default seeds: three times as long

The model is tiny and random, and the rows are a CSV file of made-up sentences.
"""

import argparse
import csv
import os
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.speed.processes import cost_of

sys.path.insert(0, str(Path(__file__).parents[1] / "tests/support"))
from tiny import WORDS, Tiny  # type: ignore[import-not-found]


def write_rows(path: Path, count: int) -> None:
    random = np.random.default_rng(count)
    words = [word.replace("Ġ", " ") for word in WORDS]
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["id", "text", "label"])
        for number in range(count):
            text = "".join(random.choice(words, 14)).strip()
            writer.writerow([number, text, ["sad", "glad"][number % 2]])


def measure(folder: Path, command: list[str], count: int) -> tuple[float, float]:
    """Returns the seconds taken and the peak memory in megabytes."""
    write_rows(folder / f"{count}.csv", count)
    out = f"predicted-{count}.csv" if command[0] == "predict" else f"run-{count}"
    files = {"--model": "model", "--train": "train.csv", "--test": f"{count}.csv", "--out": out}
    cost = cost_of(*command, *(f"{flag}={folder / name}" for flag, name in files.items()))
    return cost.seconds, 1000 * cost.gigabytes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", default="0")
    seeds = parser.parse_args().seeds
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        os.environ["TARE_CACHE_DIR"] = str(folder / "cache")
        Tiny(layers=1).save(folder / "model")
        write_rows(folder / "train.csv", 20)
        for command in (["run", "--seeds", seeds], ["predict"]):
            measure(folder, command, 1000)  # converts and compiles, which would flatter the ratios
            small, large = (measure(folder, command, count) for count in (10_000, 100_000))
            times, memory = np.divide(large, small)
            print(
                f"{' '.join(command)}: {small[0]:.1f} s and {large[0]:.1f} s, ratio {times:.1f}; "
                f"{small[1]:.0f} MB and {large[1]:.0f} MB, ratio {memory:.2f}"
            )


if __name__ == "__main__":
    main()
