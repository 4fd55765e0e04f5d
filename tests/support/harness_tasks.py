"""Small task files for lm-evaluation-harness, and the real harness running the NumPy model."""

import json
import re

import lm_eval
import yaml
from lm_eval.api.model import TemplateLM
from lm_eval.models.utils import postprocess_generated_text
from lm_eval.tasks import TaskManager
from tiny import END_ID

WORDS = ["sad", "glad", "very good", "not bad", "ball", "good enough", "x"]
CODE = """
import json
import pathlib

import datasets


def splits(**_):
    files = pathlib.Path(__file__).parent.glob("*.jsonl")
    rows = {file.stem: [*map(json.loads, file.read_text().splitlines())] for file in files}
    return {split: datasets.Dataset.from_list(each) for split, each in rows.items()}


def shouted(rows):
    return rows.filter(lambda row: row["number"] != 1).map(lambda row: {"q": row["q"].upper()})


def contexts(row):
    return [f"{row['q']} is {text}" for text in row["choices"]["text"]]


def whole_contexts(row):
    return row["choices"]["text"]


def right(row):
    return row["label"]


def length(row, results):
    return {"length": len(results[0]) % 2}
"""
MULTIPLE_CHOICE = {
    "custom_dataset": "!function utils.splits",
    "output_type": "multiple_choice",
    "test_split": "test",
    "fewshot_split": "train",
    "fewshot_config": {"sampler": "first_n"},
    "doc_to_text": "Q: {{q}}\nMood:",
    "doc_to_choice": "{{choices.text}}",
    "doc_to_target": "label",
}


def row(number):
    texts = [WORDS[(number + 2 * step) % len(WORDS)] for step in range(2 + number % 2)]
    return {"number": number, "q": f"q{number * 37}", "choices": {"text": texts}} | {
        "label": number // 2 % 2
    }


def write_task(folder, name="quiz", **keys):
    """Keywords replace the keys of a multiple-choice task with 6 test rows and 4 for shots."""
    for split, numbers in [("test", range(6)), ("train", range(6, 10))]:
        (folder / f"{split}.jsonl").write_text("".join(json.dumps(row(n)) + "\n" for n in numbers))
    if not (folder / "utils.py").exists():
        (folder / "utils.py").write_text(CODE)
    content = {k: v for k, v in ({"task": name} | MULTIPLE_CHOICE | keys).items() if v is not None}
    path = folder / f"{name}.yaml"
    path.write_text(re.sub(r"'(!function \S+)'", r"\1", yaml.safe_dump(content)))
    return path


class NumpyModel(TemplateLM):
    """Only the arithmetic is ours: the harness divides each context from its continuation."""

    eot_token_id = END_ID

    def __init__(self, tiny, tokenizer):
        super().__init__()
        self._tiny, self._tokenizer = tiny, tokenizer

    def tok_encode(self, string, **_):
        return list(self._tokenizer.encode(string))

    def _loglikelihood_tokens(self, requests, **_):
        return [
            (self._tiny.score(context, answer), self._tiny.greedy(context, len(answer)) == answer)
            for _, context, answer in requests
        ]

    def generate_until(self, requests, **_):
        return [self._generate(*request.args) for request in requests]

    def _generate(self, context, settings):
        tokens = self._tiny.greedy(self.tok_encode(context), settings["max_gen_toks"])
        text = self._tokenizer.decode([token for token in tokens if token != END_ID])
        return postprocess_generated_text(text, settings["until"], None)

    def loglikelihood_rolling(self, requests, **_):
        raise NotImplementedError


def in_the_harness(path, shots, tiny, tokenizer):
    """Returns the harness's metrics of the task, and its samples."""
    loaded = TaskManager(include_defaults=False).load([str(path)])
    ((name, task),) = loaded["tasks"].items()
    task.set_config("num_fewshot", shots)
    results = lm_eval.evaluate(NumpyModel(tiny, tokenizer), loaded, bootstrap_iters=0)
    return results["results"][name], results["samples"][name]
