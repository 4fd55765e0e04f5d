"""Records what lm-evaluation-harness computes with PyTorch, on the first rows of ten data sets.

Run it in an environment with `lm-eval[hf]`: python tests/golden/record_harness.py ../shared/data
"""

import hashlib
import json
import sys
from pathlib import Path

import datasets
import lm_eval
from lm_eval.api.task import ConfigurableTask
from lm_eval.models.huggingface import HFLM
from lm_eval.tasks import TaskManager
from lm_eval.tasks._yaml_loader import load_yaml

MODEL, ROWS = "distilgpt2", 50


def first_rows(folder):
    (file,) = (path for path in folder.glob("*.jsonl") if path.stem != "train")
    rows = [json.loads(line) for line in file.read_text().split("\n")[:ROWS]]
    return datasets.Dataset.from_list(rows)


def record(model, manager, folder):
    config = load_yaml(manager.task_index[folder.name].yaml_path)
    splits = dict.fromkeys(["train", "validation", "test"], first_rows(folder))
    task = ConfigurableTask(config=config | {"custom_dataset": lambda **_: splits})
    results = lm_eval.simple_evaluate(
        model, tasks=[task], num_fewshot=0, task_manager=manager, bootstrap_iters=0
    )
    samples = sorted(results["samples"][folder.name], key=lambda sample: sample["doc_id"])
    if config["output_type"] == "multiple_choice":
        logprobs = [[round(value, 5) for value, _ in s["filtered_resps"]] for s in samples]
        credits = {metric: [int(s[metric]) for s in samples] for metric in samples[0]["metrics"]}
        return {"logprobs": logprobs, **credits}
    found = {}
    for sample in samples:
        text = hashlib.sha256(sample["resps"][0][0].encode()).hexdigest()[:8]
        graded = [text, sample["filtered_resps"][0], int(sample["exact_match"])]
        found.setdefault(sample["filter"], []).append(graded)
    return found


if __name__ == "__main__":
    model, manager = HFLM(MODEL, dtype="float32", device="cpu", batch_size=25), TaskManager()
    folders = sorted(Path(sys.argv[1], "suite").iterdir())
    sets = {folder.name: record(model, manager, folder) for folder in folders}
    recorded = {"lm_eval": lm_eval.__version__, "model": MODEL, "sets": sets}
    Path(__file__).with_name("harness.json").write_text(json.dumps(recorded) + "\n")
