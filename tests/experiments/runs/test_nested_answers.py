"""Answers of which one is the start of another."""

import json

import numpy as np
import pytest
from chat_models import IDS, TURNS, write_tokenizer
from families import Llama, save_glm
from tiny import edit_json

import experiments
import gpt
from experiments.backends import open_backend
from experiments.evaluate.job import Job
from experiments.evaluate.prompts.label_words import LabelWords
from experiments.spec.grid import cells_of
from experiments.spec.options import Spec

NESTED = ["good", "good enough", "bad"]
ONE_CELL = {"shots": 0, "seeds": 0, "methods": "none"}


@pytest.fixture
def task_with(make_task):
    def make(labels, template="{input}\nMood: {answer}"):
        formats = {"default": {"template": template, "labels": labels}}
        return make_task(classes=[*"abc"], test_rows=[("b", "a")], formats=formats)

    return make


@pytest.fixture
def expected(tiny, lm):
    encode = lm.tokenizer.encode
    return lambda *answers: [tiny.score(encode("b\nMood:"), encode(each)) for each in answers]


@pytest.mark.parametrize(("ending", "end"), [("", "\n"), (". Next", ".")])
def test_labels_are_scored_with_their_end(run, task_with, expected, ending, end):
    (cell,) = run(task_with(NESTED, "{input}\nMood: {answer}" + ending), **ONE_CELL).cells
    right = expected(*(f" {word}{end}" for word in NESTED))
    assert cell.logprobs[0] == pytest.approx(right, abs=1e-4)
    assert cell.info["label_mass"] == pytest.approx(np.exp(right).sum(), rel=1e-3)


def test_a_synonym_that_starts_another_needs_no_end_and_counts_once(run, task_with, expected):
    (cell,) = run(task_with([["C", "C!"], "D", "E"]), **ONE_CELL).cells
    right = expected(" C", " D", " E")
    assert cell.logprobs[0] == pytest.approx(right, abs=1e-4)
    assert cell.info["label_mass"] == pytest.approx(np.exp(right).sum(), rel=1e-3)


def test_only_the_items_whose_options_nest_get_ends(run, make_task, expected, tmp_path):
    task = make_task(classes=None, train=None, options="choices")
    rows = [{"text": "b", "choices": options, "label": "bad"} for options in (NESTED, NESTED[1:])]
    (tmp_path / "moods-test.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    nested, plain = run(task, **ONE_CELL).cells[0].records
    assert nested["logprobs"] == pytest.approx(expected(*(f" {w}\n" for w in NESTED)), abs=1e-4)
    assert plain["logprobs"] == pytest.approx(expected(" good enough", " bad"), abs=1e-4)


def last_tokens(task, model, chat=None):
    (cell,) = cells_of(Spec.of("run", task=task, shots=0, seeds=0))
    job = Job(cell, Spec().model_copy(update={"chat": chat}), open_backend(model, chat=bool(chat)))
    return {tokens[-1] for tokens in LabelWords(job).tokens}


@pytest.mark.parametrize("chat", ["chat", "chat-prefill"])
def test_a_chat_answer_ends_with_its_turn(task_with, tmp_path, chat):
    model = write_tokenizer(Llama().save(tmp_path / "model"), TURNS)
    assert last_tokens(task_with(NESTED), model, chat) == {IDS["<|close|>"]}


def test_a_blank_ends_with_the_end_of_piece_token(task_with, tmp_path):
    model = save_glm(tmp_path / "model")
    eop = gpt.loading.find_checkpoint(model).config.eop_token
    assert last_tokens(task_with(NESTED), model) == {eop}


def test_labels_with_the_same_tokens_are_refused(task_with, tiny, tmp_path):
    edit_json(tiny.save(tmp_path / "model") / "tokenizer.json", normalizer={"type": "NFKC"})
    with pytest.raises(experiments.RunError, match=r"cannot tell the label '2'.*--labels"):
        last_tokens(task_with(["2", "\N{SUPERSCRIPT TWO}", "3"]), tmp_path / "model")
