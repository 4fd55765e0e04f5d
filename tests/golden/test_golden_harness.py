"""The harness's tasks on real rows, against its own PyTorch run (`record_harness.py`).

A few rows stand for each set. Set TARE_GOLDEN_ALL=1 to compare all 50, in about five minutes.
"""

import hashlib
import json
import os
from pathlib import Path

import datasets
import numpy as np
import pytest
from lm_eval.api.task import ConfigurableTask
from lm_eval.tasks._yaml_loader import load_yaml

from data.loaders.loading import load_with_flags
from data.loaders.user_data import UserData
from data.prompting.prompts import Prompter

pytestmark = [pytest.mark.slow, pytest.mark.real_models]

GOLDEN = json.loads(Path(__file__).with_name("harness.json").read_text())
ALL = bool(os.environ.get("TARE_GOLDEN_ALL"))


def first_rows(shared, name, count, folder):
    (file,) = (path for path in (shared / "data/suite" / name).glob("[tv][ea]*.jsonl"))
    (folder / "rows.jsonl").write_text("\n".join(file.read_text().split("\n")[:count]))
    return folder / "rows.jsonl"


@pytest.mark.parametrize("name", sorted(GOLDEN["sets"].keys() - {"gsm8k"}))
def test_log_probabilities(name, run, shared, tmp_path):
    golden, count = GOLDEN["sets"][name], 50 if ALL else 2
    options = {"test": first_rows(shared, name, count, tmp_path), "methods": "per-character"}
    (cell,) = run(f"harness:{name}", model=GOLDEN["model"], **options).cells
    ours = np.concatenate([record["logprobs"] for record in cell.records])
    theirs = np.concatenate(golden["logprobs"][:count])
    # PyTorch's float32 log-softmax is high by 2e-5 a token, which adds up in PIQA's long options.
    assert ours == pytest.approx(theirs, abs=1e-3, rel=1e-5 if name == "piqa" else 0)
    assert {*cell.info["harness_metrics"].values(), "logprobs"} == golden.keys()
    for method, metric in cell.info["harness_metrics"].items():
        assert cell.correct(method).tolist() == golden[metric][:count]


@pytest.mark.skipif(not ALL, reason="each answer takes 256 steps")
def test_gsm8k_is_answered_and_graded_alike(run, shared, tmp_path):
    options = {"test": first_rows(shared, "gsm8k", 50, tmp_path), "shots": 0, "methods": "none"}
    (cell,) = run("harness:gsm8k", model=GOLDEN["model"], **options).cells
    for filter, rows in GOLDEN["sets"]["gsm8k"].items():
        for record, (text, _, credit) in zip(cell.records, rows, strict=True):
            assert hashlib.sha256(record["generated"]["none"].encode()).hexdigest()[:8] == text
            assert record["harness_scores"]["none"][f"exact_match,{filter}"] == credit


def test_gsm8k_grades_strictly_and_flexibly(shared, tmp_path):
    flags = UserData(test=str(first_rows(shared, "gsm8k", 1, tmp_path)), shots=(0,))
    (dataset,) = load_with_flags(["harness:gsm8k"], None, flags)
    gold = dataset.test[0].answer.rpartition("#### ")[2]
    texts = [f" 7 less.\n#### {gold}", f" She has ${gold}.", f" #### {gold}, or 1234", " None."]
    scores = [list(dataset.grader(0, text).scores.values()) for text in texts]
    assert scores == [[1, 1], [0, 1], [1, 0], [0, 0]]


@pytest.mark.parametrize("name", sorted(GOLDEN["sets"]))
def test_the_same_shots_give_the_same_prompts(name, shared, tmp_path):
    file = first_rows(shared, name, 55, tmp_path)
    (dataset,) = load_with_flags([f"harness:{name}"], None, UserData(test=str(file), shots=(0,)))
    rows = datasets.Dataset.from_list([*map(json.loads, file.read_text().split("\n"))])
    splits = {"train": rows.select(range(50, 55)), "validation": rows, "test": rows}
    replaced = {"custom_dataset": lambda **_: splits, "fewshot_config": {"sampler": "first_n"}}
    theirs = ConfigurableTask(config=load_yaml(dataset.task.path) | replaced)
    prompter = Prompter(dataset)
    shots = prompter.shots_text([prompter.shot(example) for example in dataset.test[50:]])
    for example, doc in zip(dataset.test[:50], theirs.eval_docs, strict=False):
        item = prompter.shot(example)
        prompt = shots + prompter.query(item.input)
        if dataset.task.shared_continuation:
            prompt = [prompt + prompter.gap + option for option in item.options]
        assert prompt == theirs.fewshot_context(doc, 5)
