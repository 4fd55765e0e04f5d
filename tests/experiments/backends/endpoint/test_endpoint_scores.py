"""Scores through each kind of server equal the NumPy model's, or are marked as missing."""

import json
import re
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from refusals import assert_refused
from served_cells import (
    LONG_LABELS,
    ROWS,
    SHORT_LABELS,
    greedy_answers,
    label_scores,
    predictions,
    prompts,
)
from stand_ins import VLLM, LlamaCpp, OpenAI, SGLang, StandIn, TopFive, decode, encode, prompts_of
from tiny import END_ID, VOCABULARY, Tiny

import calib
import experiments
from experiments.errors import RunError

EXACT = [VLLM, SGLang, LlamaCpp]


@pytest.mark.parametrize(
    "labels", [pytest.param(SHORT_LABELS, marks=pytest.mark.slow), LONG_LABELS], ids=["one", "many"]
)
@pytest.mark.parametrize("kind", [*EXACT, OpenAI])
def test_scores_are_exact_and_the_dry_run_bounds_their_cost(
    kind, labels, start, through, make_task, tiny
):
    labels = labels[:3] if kind is OpenAI else labels
    server, task = start(kind), make_task(classes=labels, test_rows=ROWS)
    options = {"seeds": [0, 1], "methods": "leave-one-out"}
    preview = repr(through(server, task, dry_run=True, **options))
    assert server.completions == []
    for cell in through(server, task, **options).cells:
        np.testing.assert_allclose(cell.logprobs, label_scores(tiny, cell), atol=1e-6)
        assert cell.info["endpoint"] == server.url and "top_tokens" not in cell.info
    assert_bounded(server, preview)


def assert_bounded(server, preview):
    """The short requests that find out what a server can do are not in the table."""
    counts = re.search(r"most tokens sent\n.*\n.* (\d+) +(\d+) +(\d+)\n", preview).groups()
    count, most_requests, most_tokens = map(int, counts)
    opening = encode("One, two, three")
    sent = [prompt for prompt in server.prompts() if prompt[: len(opening)] != opening]
    trials = sum(prompts_of(body)[0] not in sent for body in server.completions)
    assert trials <= 12
    assert count <= len(server.completions) - trials <= most_requests
    assert sum(map(len, sent)) <= most_tokens


@pytest.mark.parametrize("kind", [*EXACT, TopFive])
def test_generation(kind, start, through, make_task, tiny):
    server = start(kind)
    task = make_task(classes=None, generation={"max_tokens": 3}, test_rows=ROWS)
    preview = repr(through(server, task, dry_run=True))
    (cell,) = through(server, task, methods="contextual").cells
    assert predictions(cell) == greedy_answers(tiny, cell, 3)
    assert "whole vocabulary" in cell.info["not_applicable"]["contextual"]
    assert_bounded(server, preview)


@pytest.mark.parametrize("kind", EXACT)
def test_greedy_match(kind, start, through, make_task, tiny):
    task = make_task(classes=None, greedy_match=True, test_rows=ROWS)
    (cell,) = through(start(kind), task).cells
    for record, prompt in zip(cell.records, prompts(cell), strict=True):
        assert record["logprobs"] == pytest.approx([tiny.score(prompt, encode(" sad"))])
        assert record["greedy"] == (tiny.greedy(prompt, 1) == encode(" sad"))


@pytest.fixture
def documents(tmp_path):
    (tmp_path / "text.txt").write_text("not very good, né")
    (tmp_path / "text.yaml").write_text("test: text.txt\ndocuments: {}\n")
    return tmp_path / "text.yaml"


@pytest.mark.parametrize("kind", EXACT)
def test_documents(kind, start, through, documents, tiny):
    (cell,) = through(start(kind), documents, seeds=None).cells
    expected = tiny.score([END_ID], encode("not very good, né"))
    assert cell.records[0]["logprobs"] == pytest.approx([expected])


def test_special_tokens_in_a_text_stay_text(start, through, make_task):
    server = start(VLLM)
    through(server, make_task(test_rows=[("a <|endoftext|> b", "sad")]))
    assert any("a <|endoftext|> b" in decode(prompt) for prompt in server.prompts())
    assert not any(END_ID in prompt for prompt in server.prompts())


class Favouring(Tiny):
    """` sad` is always among its five likeliest tokens, and ` glad` only for some prompts."""

    def logits(self, tokens, **options):
        logits = super().logits(tokens, **options)
        best = logits.max(-1)
        logits[:, VOCABULARY["Ġsad"]] = best + 0.1
        logits[:, VOCABULARY["Ġglad"]] = best + (0.5 if sum(tokens) % 2 else -9)
        return logits


@pytest.mark.slow
def test_a_label_outside_the_top_five_has_no_score(start, through, make_task, tmp_path):
    server, tiny = start(TopFive), Favouring()
    server.next_logprobs = lambda tokens: tiny.logprobs(tokens)[0]
    results = through(server, make_task(test_rows=ROWS), methods="batch", report=True)
    (cell,) = results.cells
    expected = label_scores(tiny, cell)
    unlisted = expected[:, 1] < expected[:, 0]
    assert 0 < unlisted.sum() == cell.info["items_with_unlisted_labels"] < len(ROWS)
    for record, (sad, glad), is_unlisted in zip(cell.records, expected, unlisted, strict=True):
        assert record["logprobs"] == pytest.approx([sad, None if is_unlisted else glad])
    assert predictions(cell) == ["sad" if each else "glad" for each in unlisted]
    assert cell.info["top_tokens"] == 5 and "top 5" in cell.info["not_applicable"]["batch"]
    for text in (repr(results), (tmp_path / "run/report/index.html").read_text()):
        assert "did not list every label. That changes no prediction" in text


@pytest.mark.parametrize("classes", [["sad", "glad"], ["glad", "sad"]])
def test_no_class_is_guessed_where_no_label_is_listed(classes, start, through, make_task, tmp_path):
    with pytest.raises(RunError, match=r"top 5 tokens.*which label is likeliest for \d of 6 items"):
        through(start(TopFive), make_task(classes=classes, test_rows=ROWS))
    assert not list(tmp_path.glob("run/cells/*"))


def test_a_method_that_could_prefer_an_unlisted_label_does_not_apply(start, through, make_task):
    server, tiny = start(TopFive), Favouring()
    server.next_logprobs = lambda tokens: tiny.logprobs(tokens)[0]

    def favour_glad(evidence):
        return calib.ClassWeights(np.array([0.0, 20.0]))

    (cell,) = through(server, make_task(test_rows=ROWS), methods=[favour_glad]).cells
    assert list(cell.info["metrics"]) == ["none"]
    assert "which label is likeliest" in cell.info["not_applicable"]["favour_glad"]


def test_scores_that_come_after_the_bias_are_not_taken(start, through, make_task):
    server = start(OpenAI)
    server.scores_after_bias = True
    with pytest.raises(RunError, match="top 5 tokens"):
        through(server, make_task(test_rows=ROWS))


def test_a_short_list_is_refused_where_every_score_counts(start, through, documents, make_task):
    for task in (documents, make_task(classes=None, greedy_match=True)):
        server = start(TopFive)
        with pytest.raises(RunError, match="only those of its top 5"):
            through(server, task, seeds=None)
        assert len(server.completions) <= 3


def test_predict(start, tiny, tmp_path):
    server = start(VLLM)
    (tmp_path / "train.csv").write_text("text,label\na,sad\nb,glad\n")
    (tmp_path / "new.csv").write_text("text\nc\nd\n")
    flags = {"train": tmp_path / "train.csv", "template": "{input}\nMood: {answer}", "shots": 0}
    flags |= {"test": tmp_path / "new.csv", "model": "tiny", "endpoint": server.url}
    result = experiments.predict(**flags, method="none")
    labels = [encode(f" {label}") for label in result.classes]
    odds = np.exp([[tiny.score(encode(f"{x}\nMood:"), label) for label in labels] for x in "cd"])
    np.testing.assert_allclose(result.probabilities, odds / odds.sum(1, keepdims=True), atol=1e-6)


def test_threads_that_share_a_classifier_get_the_results_of_serial_calls(start):
    """One call ends while the other is between two requests."""
    server, arrived, is_over = start(LlamaCpp), threading.Event(), threading.Event()
    options = {"model": "tiny", "endpoint": server.url, "shots": 0, "method": "none", "labelled": 0}
    classifier = experiments.Classifier(**options).fit(["a", "b"], ["not good", "not very bad"])
    serial = classifier.predict_proba(["quick", "slow"])

    def hold(handler, body):
        text = decode(prompts_of(body)[0])
        if "quick" in text and not slow:
            slow.append(pool.submit(classifier.predict_proba, ["slow"]))
            arrived.wait(60)
        elif "slow" in text:
            arrived.set()
            is_over.wait(60)

    server.fault, slow = hold, []
    with ThreadPoolExecutor(1) as pool:
        try:
            quick = classifier.predict_proba(["quick"])
        finally:
            is_over.set()
    np.testing.assert_allclose([*quick, *slow[0].result()], serial)


def test_another_model_at_the_same_address_is_scored_again(start, through):
    server = start(LlamaCpp)
    through(server)
    paid = len(server.completions)
    through(server, methods=["contextual", "batch"])
    assert len(server.completions) == paid
    server.file = "other.gguf"
    through(server)
    assert len(server.completions) == 2 * paid


@pytest.mark.parametrize(
    "flags, message",
    [
        (["--attention", "prefix"], "a server takes no attention mask"),
        (["--dtype", "bfloat16"], "Leave out --dtype"),
        (["--concurrency", 0], "from 1 to 256"),
        (["--chat"], "--chat needs the files of the model's tokenizer"),
    ],
)
def test_what_a_server_cannot_do_is_refused_unpaid(flags, message, start, tare, command):
    server = start(VLLM)
    assert_refused(tare(*command(server.url, *flags)), message)
    assert server.completions == []


def test_another_model_s_tokenizer_is_refused(start, tare, command, tiny_folder, tmp_path):
    content = json.loads((tiny_folder / "tokenizer.json").read_text())
    ids = content["model"]["vocab"]
    ids["e"], ids["o"] = ids["o"], ids["e"]
    (tmp_path / "tokenizer.json").write_text(json.dumps(content))
    arguments = command(start(StandIn).url, "--tokenizer", tmp_path / "tokenizer.json")
    assert_refused(tare(*arguments), "as other text")
