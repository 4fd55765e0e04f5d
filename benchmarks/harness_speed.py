"""ARC-Easy in tare and in lm-evaluation-harness's own PyTorch model, at 0 and 5 shots.

    python -m benchmarks.harness_speed --train FILE --test FILE --peers PYTHON       100 seconds

PYTHON has `lm-eval[hf]`, and runs this file's `in_the_harness`. A time covers writing the prompts,
tokenising, scoring and grading, but not imports, loading the model or compilation. The harness gets
the batch size at which it is fastest on a few items.
"""

import argparse
import json
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

ITEMS = {0: 80, 5: 24}
"""For each number of shots, how many items both programs get, times --scale."""
BATCH_SIZES = (2, 8, 32)
TRIAL_ITEMS = {0: 8, 5: 2}


def lines_of(file: str) -> list[str]:
    return Path(file).read_text().strip().split("\n")


def in_the_harness(given: argparse.Namespace) -> dict[int, dict[str, float]]:
    import datasets
    import lm_eval
    from lm_eval.api.task import ConfigurableTask
    from lm_eval.models.huggingface import HFLM
    from lm_eval.tasks._yaml_loader import load_yaml

    files = {"train": given.train, "test": given.test}
    rows = {split: [*map(json.loads, lines_of(file))] for split, file in files.items()}
    splits = {split: datasets.Dataset.from_list(each) for split, each in rows.items()}
    config = load_yaml(Path(lm_eval.__file__).parent / "tasks/arc/arc_easy.yaml")
    model = HFLM(given.model, dtype="float32", device="cpu")

    def timed(shots: int, items: int, batch_size: int) -> dict[str, float]:
        model.batch_size_per_gpu, start = batch_size, time.perf_counter()
        changes = {"custom_dataset": lambda **_: splits, "num_fewshot": shots}
        tasks = {"tasks": {"arc_easy": ConfigurableTask(config=config | changes)}, "groups": {}}
        found = lm_eval.evaluate(model, tasks, limit=items, bootstrap_iters=0)
        seconds, acc = time.perf_counter() - start, found["results"]["arc_easy"]["acc,none"]
        return {"seconds": seconds, "batch_size": batch_size, "acc": acc}

    def fastest_size(shots: int) -> int:
        return min(BATCH_SIZES, key=lambda size: timed(shots, TRIAL_ITEMS[shots], size)["seconds"])

    timed(0, 2, 8)
    return {shots: timed(shots, given.scale * ITEMS[shots], fastest_size(shots)) for shots in ITEMS}


def in_tare(given: argparse.Namespace, folder: Path) -> dict[tuple[int, Any], tuple[float, float]]:
    """Returns the seconds and the accuracy, by the shots and the methods."""
    import experiments
    import gpt

    model, test = gpt.load(given.model), folder / "test.jsonl"
    options: dict[str, Any] = {"task": "harness:arc_easy", "train": given.train, "test": test}

    def timed(shots: int, methods: str | None, **more: Any) -> tuple[float, float]:
        test.write_text("\n".join(lines_of(given.test)[: given.scale * ITEMS[shots]]))
        start, out = time.perf_counter(), tempfile.mkdtemp(dir=folder)
        more |= {"shots": shots, "methods": methods, "out": out, "report": False}
        (cell,) = experiments.run(model=model, **options | more).cells
        return time.perf_counter() - start, cell.info["metrics"]["none"]["accuracy"]

    for shots in ITEMS:  # this compiles the programs
        timed(shots, None, limit=8)
    return {(n, methods): timed(n, methods) for n in ITEMS for methods in ("per-character", None)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--train", required=True)
    parser.add_argument("--test", required=True)
    parser.add_argument("--peers", help="Without it, only the harness runs, in this Python.")
    parser.add_argument("--model", default="distilgpt2")
    parser.add_argument("--scale", type=int, default=1)
    given = parser.parse_args()
    if not given.peers:
        print(json.dumps(in_the_harness(given)))
        return
    with tempfile.TemporaryDirectory() as folder:
        ours = in_tare(given, Path(folder))
    flags = [f"--{name}={value}" for name, value in vars(given).items() if name != "peers"]
    # With -P, this folder's own harness.py and the like hide none of the peer's modules.
    theirs = json.loads(subprocess.check_output([given.peers, "-P", __file__, *flags]))
    for (shots, methods), (seconds, accuracy) in ours.items():
        peer = theirs[str(shots)]
        print(
            f"{given.scale * ITEMS[shots]} items, {shots} shots, "
            f"{'acc and acc_norm' if methods else 'all five default methods'}: "
            f"tare {seconds:.1f} s (acc {accuracy:.1%}), the harness {peer['seconds']:.1f} s in "
            f"batches of {peer['batch_size']} (acc {peer['acc']:.1%}), "
            f"{peer['seconds'] / seconds:.1f} times as fast"
        )


if __name__ == "__main__":
    main()
