"""Our adapter against lm-evaluation-harness's own PyTorch model, inside the real harness.

    pip install "lm-eval[hf]"
    python -m benchmarks.harness --data-dir DIR [--model HUB_ID]        about three minutes

One task of each of the harness's four output types is made from local files. Exits with status 1
if any answer differs.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path
from typing import Any

import lm_eval
import numpy as np

import data
import experiments.harness  # noqa: F401 - registers the model
from data.contamination.scanning import item_texts

ITEMS = 8
WINDOW = 96
"""So that contexts are cut and documents take several windows."""
TOLERANCE = 1e-3
DOCUMENT_TOLERANCE = 0.05
"""A document's score sums hundreds of float32 terms."""


def tasks(data_dir: str | None, folder: Path) -> list[dict[str, Any]]:
    lambada, questions = data.load_datasets(["lambada", "bigbench-lite/hindu_knowledge"], data_dir)
    passages = list(item_texts(lambada, range(2 * ITEMS)))
    rows = [
        {"text": cloze.fields["text"], "word": cloze.answer, "long": " ".join(passages[n::ITEMS])}
        | {"question": own.fields["text"], "options": own.options, "right": own.answer}
        for n, cloze, own in zip(range(ITEMS), lambada.test, questions.test, strict=False)
    ]
    (folder / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    files = {"data_files": {"test": str(folder / "rows.jsonl")}, "cache_dir": str(folder)}
    common = {"dataset_path": "json", "dataset_kwargs": files, "test_split": "test"}
    choice = {"doc_to_choice": "options", "doc_to_target": "right", "num_fewshot": 2}
    generation = {"until": [".", "\n"], "max_gen_toks": 8, "do_sample": False}
    kinds: dict[str, dict[str, Any]] = {
        "loglikelihood": {"doc_to_text": "text", "doc_to_target": "{{' ' + word}}"},
        "multiple_choice": {"doc_to_text": "Q: {{question}}\nA:", **choice},
        "loglikelihood_rolling": {"doc_to_text": "", "doc_to_target": "long"},
        "generate_until": {"doc_to_text": "text", "doc_to_target": "word"},
    }
    kinds["generate_until"]["generation_kwargs"] = generation
    return [{"task": kind, "output_type": kind, **common, **keys} for kind, keys in kinds.items()]


def answers(model: str, arguments: str, configs: list[dict[str, Any]]) -> dict[str, list[Any]]:
    output = lm_eval.simple_evaluate(model, arguments, configs, device="cpu", bootstrap_iters=0)
    return {
        task: [answer for sample in samples for answer in sample["filtered_resps"]]
        for task, samples in output["samples"].items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir")
    parser.add_argument("--model", default="distilbert/distilgpt2")
    given, differs = parser.parse_args(), False
    with tempfile.TemporaryDirectory() as folder:
        ours, theirs = (
            answers(model, f"pretrained={given.model},{own}", tasks(given.data_dir, Path(folder)))
            for model, own in [("tare", f"window={WINDOW}"), ("hf", f"max_length={WINDOW}")]
        )
    for task, own in ours.items():
        if task == "generate_until":
            gap = float(sum(a != b for a, b in zip(own, theirs[task], strict=True)))
        else:
            gap = np.abs(np.array(own, float) - np.array(theirs[task], float)).max()
        print(f"{task}: {len(own)} requests, largest difference {gap:.1e}")
        differs |= gap > (DOCUMENT_TOLERANCE if task.endswith("rolling") else TOLERANCE)
    sys.exit(int(differs))


if __name__ == "__main__":
    main()
