"""Our own parsers on damaged input: a result or our own error, never another exception."""

import contextlib
import json
import random
from pathlib import Path

import numpy as np
import pytest
import torch_files
from sample_table import ROWS
from table_files import delimited, encoded, save

import data
import gpt
from data.loaders.loading import load_for_prediction, load_with_flags
from data.loaders.user_data import user_data_from_flags
from data.prompting.prompts import Prompter
from data.schema import templates
from gpt.checkpoints.converters.torch_file import read_tensors

MARKS = [*(bytes([byte]) for byte in b"\"',;\t\n{}[]:#-&*\\ 0"), b"\xff", b"\0", b"null", b"{{"]


def mutations(content, count):
    """Copies of `content`, each with a few bytes changed, added, dropped or repeated."""
    chance = random.Random(0)
    for _ in range(count):
        changed = bytearray(content)
        for _ in range(chance.randint(1, 3)):
            start = chance.randrange(len(changed) + 1)
            piece = changed[chance.randrange(len(changed) + 1) :][: chance.randint(1, 12)]
            new = chance.choice([b"", chance.randbytes(1), chance.choice(MARKS), piece])
            changed[start : start + chance.choice([0, len(new), len(new), 9])] = new
        yield bytes(changed)


def outcomes(attempt, contents, error):
    """Asserts that the mutations reach both a result and a refusal."""
    results = 0
    for content in (contents := list(contents)):
        with contextlib.suppress(error):
            attempt(content)
            results += 1
    assert 0 < results < len(contents)


def write_a_prompt(dataset):
    prompter = Prompter(dataset)
    item = prompter.shot(dataset.test[0])
    return (
        prompter.shots_text([item]) + prompter.query(prompter.probe("N/A").input) + prompter.ending
    )


@pytest.mark.parametrize("legacy", [False, True])
def test_pytorch_files(tmp_path, legacy):
    state = {"module": {"a": np.ones((2, 3), np.float16), "b": np.arange(4, dtype=np.float32)}}
    path = torch_files.save(state, tmp_path / "model.pt", legacy)

    def read(content):
        for stored in read_tensors(save(path, content)).values():
            assert stored.read().shape == stored.shape

    outcomes(read, mutations(path.read_bytes(), 750), gpt.ModelError)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        *((f"a{suffix}", encoded(ROWS, suffix)) for suffix in (".csv", ".tsv", ".json", ".jsonl")),
        ("a.txt", delimited(ROWS[1:], "\t").encode()),
        ("a.json", json.dumps({"train": ROWS[1:]}).encode()),
    ],
    ids=["csv", "tsv", "json", "jsonl", "headerless", "lists"],
)
def test_tables(tmp_path, name, content):
    path = tmp_path / name

    def run(content):
        write_a_prompt(
            *load_with_flags([], None, user_data_from_flags({"train": save(path, content)}))
        )

    def predict(content):
        flags = {"test": save(path, content), "labels": "a,b"}
        write_a_prompt(load_for_prediction(None, None, None, user_data_from_flags(flags)).dataset)

    for attempt in (run, predict):
        outcomes(attempt, mutations(content, 100), data.DataError)


def test_templates(tmp_path):
    path = save(tmp_path / "a.csv", ROWS)

    def use(content):
        flags = {"train": path, "template": content.decode(errors="surrogateescape")}
        write_a_prompt(*load_with_flags([], None, user_data_from_flags(flags)))

    for template in (b"{{{id}}} so {text}? {label}!", b"Text: {input}\n{answer} {id}"):
        outcomes(use, mutations(template, 300), data.DataError)


def test_any_text_can_be_made_a_template_of_itself():
    for content in mutations(b"{{a}} {b} }{", 300):
        text = content.decode("latin-1")
        assert templates.fill(templates.literal(text), {}) == text


def test_task_files(tmp_path):
    tasks = Path(__file__).parents[1] / "released/v1/tasks"
    for table in (*tasks.glob("*.csv"), *tasks.glob("*.jsonl")):
        (tmp_path / table.name).symlink_to(table)

    def use(content):
        for dataset in data.load_datasets([save(tmp_path / "task.yaml", content)], tmp_path):
            write_a_prompt(dataset)

    for name in ("classes", "group", "options", "generation"):
        outcomes(use, mutations((tasks / f"{name}.yaml").read_bytes(), 200), data.DataError)
