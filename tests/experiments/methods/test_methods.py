"""Which prompts each method scores, what it may see, and users' own methods."""

import json

import numpy as np
import pytest

import calib
from experiments import Method, NotApplicable, RunError
from experiments.evaluate.methods.builtin import BUILT_IN


def confidences(cell, method):
    return [record["confidence"][method] for record in cell.records]


def assert_method_is(cell, method, expected):
    assert confidences(cell, method) == pytest.approx(np.exp(expected).max(-1), abs=2e-3)


def rows_of(path):
    return [(row["text"], row["label"]) for row in map(json.loads, path.read_text().splitlines())]


@pytest.mark.slow
def test_each_method_scores_the_prompts_of_its_paper(run, make_task, tiny, lm, tmp_path):
    task = make_task(test_rows=[("w" if n % 2 else "w w", "sad") for n in range(12)])
    (cell,) = run(task, shots=3, seeds=1, methods="all").cells
    train = rows_of(tmp_path / "moods-train.jsonl")
    shots = [train[row] for row in cell.info["demo_indices"]]

    def after(prompt):
        return [tiny.score(*map(lm.tokenizer.encode, (prompt, word))) for word in (" sad", " glad")]

    def scores(text, shown=shots):
        return after("".join(f"{a}\nMood: {b}\n\n" for a, b in shown) + f"{text}\nMood:")

    def classes(rows):
        return [["sad", "glad"].index(label) for _, label in rows]

    items, domain = cell.logprobs, [scores("w w .")]
    left_out = [scores(shot[0], [s for s in shots if s != shot]) for shot in shots]
    probes = [scores(text) for text in ("N/A", "[MASK]", "")]
    order = np.random.RandomState(1).permutation(len(train))
    labelled = [train[row] for row in order if row not in cell.info["demo_indices"]][:100]
    assert_method_is(cell, "pmi", calib.normalise(items - after("Mood:")))
    assert_method_is(cell, "domain", calib.contextual(items, domain))
    assert_method_is(cell, "leave-one-out", calib.leave_one_out(items, left_out, classes(shots)))
    linear = calib.linear(items, [scores(text) for text, _ in labelled], classes(labelled))
    assert_method_is(cell, "linear", linear)
    auto = calib.auto(
        items, probes=probes, domain_probes=domain, shots=left_out, shot_answers=classes(shots)
    )
    assert_method_is(cell, "auto", auto)


@pytest.mark.slow
def test_only_the_oracles_notice_shuffled_test_labels(run, make_task, tmp_path):
    task = make_task(test_rows=30)
    (before,) = run(task, seeds=0, methods=list(BUILT_IN)).cells
    texts, labels = zip(*rows_of(tmp_path / "moods-test.jsonl"), strict=True)
    shuffled = list(zip(texts, np.random.default_rng(0).permutation(labels).tolist(), strict=True))
    (after,) = run(make_task(test_rows=shuffled), seeds=0, methods=list(BUILT_IN)).cells
    assert after.info["not_applicable"] == {"pride": "it needs lettered options"}
    for method in after.info["metrics"]:
        same = confidences(before, method) == confidences(after, method)
        assert same != method.startswith("oracle"), method
    accuracy = {name: values["accuracy"] for name, values in after.info["metrics"].items()}
    assert accuracy["oracle"] >= max(accuracy[m] for m in ("none", "contextual", "batch"))


def test_tables_say_what_was_used_and_what_does_not_apply(run, make_task):
    results = run(make_task(train_rows=9, test_rows=3), shots=0, methods="all")
    lines = [" ".join(line.split()) for line in str(results).splitlines()]
    for start in (
        "0 contextual nothing",
        "0 batch unlabelled inputs",
        "0 oracle evaluated labels",
        "0 linear labels n/a",
        "oracle is fitted on the evaluated labels",
        "n/a for leave-one-out: it needs at least one shot.",
        "n/a for prototypical: it needs at least 4 items",
        "n/a for linear: it needs 100 training rows",
    ):
        assert any(line.startswith(start) for line in lines), start


def test_a_known_prior_reaches_auto(run):
    results = run(seeds=0, prior=[0.95, 0.05], methods="auto")
    (cell,) = results.cells
    assert "prior [0.95, 0.05]" in str(results)
    assert sum(record["predictions"]["auto"] == "sad" for record in cell.records) >= 18


def test_auto_predicts_a_long_label_that_the_model_all_but_rules_out(run, make_task):
    task = make_task(classes=["sad", "glad", "very bad"], test_rows=30)
    cells = run(task, seeds=range(4), methods="auto").cells
    predictions = [record["predictions"] for cell in cells for record in cell.records]
    assert not any(own["none"] == "very bad" for own in predictions)
    assert sum(own["auto"] == "very bad" for own in predictions) >= 12


def test_a_users_function_is_a_method(run):
    def mine(evidence):
        evidence.inputs.clear()
        return calib.contextual(evidence.logprobs, evidence.score(["N/A", "[MASK]", ""]))

    def fussy(evidence):
        raise NotApplicable("it is Tuesday")

    results = run(methods=[mine, fussy, "contextual"])
    for cell in results.cells:
        assert confidences(cell, "mine") == pytest.approx(confidences(cell, "contextual"))
    assert "n/a for fussy: it is Tuesday." in str(results)


def test_a_user_can_write_the_built_in_methods(run):
    def my_auto(evidence):
        assert evidence.answers is None
        return calib.auto(
            evidence.logprobs,
            probes=evidence.probe_logprobs,
            domain_probes=evidence.domain_logprobs,
            shots=evidence.left_out_logprobs,
            shot_answers=evidence.shot_classes,
            label_lengths=evidence.label_lengths,
        )

    def my_pmi(evidence):
        return evidence.logprobs - evidence.cue_logprobs

    def my_contextual(evidence):
        return calib.contextual(evidence.logprobs, evidence.score_probes(["N/A", "[MASK]", ""]))

    names = ["auto", "pmi", "contextual"]
    (cell,) = run(shots=3, seeds=0, methods=[my_auto, my_pmi, my_contextual, *names]).cells
    for name in names:
        assert confidences(cell, f"my_{name}") == pytest.approx(confidences(cell, name))


def test_a_changed_function_replaces_its_old_result(run):
    for sign, label in [(1, "glad"), (-1, "sad")]:
        constant = Method("mine", lambda e, sign=sign: np.tile([0, sign], (len(e.inputs), 1)))
        (cell,) = run(seeds=0, methods=constant).cells
        assert {record["predictions"]["mine"] for record in cell.records} == {label}


def test_training_rows_are_neither_shots_nor_items(run, make_task):
    seen = []

    def look(evidence):
        seen.extend([evidence.training_rows(99), evidence.shots, evidence.inputs])
        return evidence.logprobs

    run(make_task(train=None), seeds=0, limit=8, methods=Method("look", look, consumes="labels"))
    spare, shots, inputs = seen
    texts = [*(row.input for row in [*spare, *shots]), *inputs]
    assert len(texts) == len(set(texts)) == 20


@pytest.mark.parametrize(
    ("method", "message"),
    [
        (Method("m", lambda e: e.logprobs[0]), r"of shape \(20, 2\)"),
        (Method("m", lambda e: e.logprobs * np.nan), "NaN or infinity"),
        (Method("m", lambda e: e.training_rows(1)), "consumes='labels'"),
        (Method("m", lambda e: e.score_prompts(["x" * 999])), "longer than the window"),
        (Method("batch", len), "built-in method is called"),
        ([Method("m", len), Method("m", id)], "Two methods"),
    ],
)
def test_a_broken_method_is_named(run, method, message):
    with pytest.raises(RunError, match=message):
        run(methods=method)
