"""Speed and memory of the contamination scan, on real English and Chinese text.

    python -m benchmarks.contamination [--data-dir DIR]        under a minute

Each corpus is a sample repeated to 10 and to 100 MB. The speed is the difference in size over the
difference in processor time, so reading and decoding count and building the index does not. The
last case, in which every word is a match, shows the worst that can happen.
"""

import argparse
import json
import resource
import tempfile
import time
from pathlib import Path

import data
from data.contamination.scanning import item_texts, scan
from data.schema.dataset import Dataset

CASES = [
    ("English text", ["mmlu", "lambada"], "wikitext2", ".txt"),
    ("English JSON lines", ["mmlu", "lambada"], "pile", ".jsonl"),
    ("Chinese JSON lines", ["clue"], "fewclue", ".jsonl"),
    ("the items themselves", ["lambada"], "lambada", ".jsonl"),
]


def measure(datasets: list[Dataset], sample: bytes, path: Path, megabytes: int) -> list[float]:
    """Returns the megabytes read, processor seconds, and the process's peak memory."""
    with path.open("wb") as file:
        for _ in range(megabytes * 10**6 // len(sample)):
            file.write(sample)
    started = time.process_time()
    scan(datasets, [path])
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return [path.stat().st_size / 1e6, time.process_time() - started, peak]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir")
    data_dir = parser.parse_args().data_dir
    for name, tasks, source, suffix in CASES:
        datasets = data.load_datasets(tasks, data_dir)
        sources = data.load_datasets([source], data_dir)
        texts = [text for each in sources for text in item_texts(each, range(len(each.test)))]
        if suffix == ".jsonl":
            texts = [json.dumps({"text": text}, ensure_ascii=False) + "\n" for text in texts]
        with tempfile.TemporaryDirectory() as folder:
            path, sample = Path(folder, f"corpus{suffix}"), "".join(texts).encode()
            measure(datasets, sample, path, 2)  # builds the table of letters
            small, large = (measure(datasets, sample, path, size) for size in (10, 100))
        speed, growth = (large[0] - small[0]) / (large[1] - small[1]), large[2] / small[2]
        print(
            f"{name}, for {', '.join(tasks)}: {speed:.0f} MB/s ({large[0] / large[1]:.0f} with the "
            f"index); peak memory x{growth:.2f} for ten times the corpus"
        )


if __name__ == "__main__":
    main()
