"""Users' mask functions in `run`, `predict` and `--dry-run`."""

import json
import re

import numpy as np
import pytest
from masks_by_hand import Example, by_role_layer_and_head
from table_files import save
from tiny import VOCABULARY

import calib
import experiments
import gpt

DIGITS = {"instruction": "#", "after_instruction": "!", "separator": ";"}
DIGITS |= {"template": "<{input}> {answer}"}
ROWS = {"train_rows": [("12", "sad"), ("345", "glad")], "test_rows": [("67", "sad"), ("8", "glad")]}


@pytest.fixture
def digits(make_task):
    """A task whose prompts are those of `Example`."""
    return make_task(formats={"default": DIGITS}, **ROWS)


@pytest.fixture
def mask_file(tmp_path):
    def write(condition):
        path = tmp_path / "mine.py"
        path.write_text(f"def f(query, key, layer, head):\n    return {condition}\n")
        return f"{path}:f"

    return write


def test_a_run_gives_its_tokens_their_roles(run, digits, tiny):
    named = gpt.Layout("named", by_role_layer_and_head)
    cells = run(digits, attention=[by_role_layer_and_head, named, "parallel"], seeds=0).cells
    assert [c.info["attention"] for c in cells] == ["by_role_layer_and_head", "named", "parallel"]
    for cell, attention in zip(cells, [*2 * [by_role_layer_and_head], "parallel"], strict=True):
        texts, labels = zip(
            *(ROWS["train_rows"][n] for n in cell.info["demo_indices"]), strict=True
        )
        examples = [Example(texts, item, labels=[f" {w}" for w in labels]) for item in ("67", "8")]
        words = [[VOCABULARY[word]] for word in ("Ġsad", "Ġglad")]
        expected = [[e.score(tiny, attention, word) for word in words] for e in examples]
        np.testing.assert_allclose(cell.logprobs, expected, atol=1e-4)


@pytest.mark.parametrize("length", [1, 300], ids=["whole", "truncated"])
def test_only_the_text_of_fields_is_input(run, make_task, tmp_path, length):
    format = {"input": "{a}=={b}", "template": "<{input}> {answer}({b})", "separator": ";"}
    task = make_task(formats={"default": format}, replace=[["x", "yy"]])
    for split in ("train", "test"):
        row = {"a": "1" * length * (split == "test") + "x", "b": "234", "label": "sad"}
        (tmp_path / f"moods-{split}.jsonl").write_text(json.dumps(row))
    seen = []

    def record(query, key, layer, head):
        seen.append(key)
        return key.index <= query.index

    run(task, attention=record, shots=1, seeds=0, methods="none", overflow="truncate")
    marks = {"".join(np.where(k.is_input, "i", np.where(k.is_label, "L", "-")).flat) for k in seen}
    assert ("-ii--iii-L-iii---iii--iii-" if length == 1 else "i" * 122 + "--iii-") in marks


@pytest.mark.parametrize(
    "edit",
    [
        "(key.index <= query.index) & ~key.is_label",
        # No sample prompt has an input of three tokens in its shot 0 or 1, so only scores show it.
        "(key.index <= query.index) & ~((query.index == 17) & query.is_item & (query.shot == 2))",
    ],
)
def test_editing_a_function_never_serves_stale_scores(run, digits, mask_file, tmp_path, edit):
    def scores(condition, **options):
        (cell,) = run(digits, attention=mask_file(condition), seeds=0, **options).cells
        return cell.logprobs

    before, after = scores("key.index <= query.index"), scores(edit)
    assert np.abs(after - before).max() > 1e-3
    np.testing.assert_allclose(after, scores(edit, out=tmp_path / "fresh"), atol=1e-5)
    stored = sorted((tmp_path / "run/scores").rglob("*.json"))
    np.testing.assert_array_equal(scores("~(key.index > query.index)"), before)
    assert sorted((tmp_path / "run/scores").rglob("*.json")) == stored


def test_a_rerun_keeps_nothing_from_before_an_edit(run, digits, mask_file, caplog):
    def mine(evidence):
        return evidence.logprobs

    def methods(condition, methods):
        (cell,) = run(digits, attention=mask_file(condition), seeds=0, methods=methods).cells
        return list(cell.info["metrics"])

    causal = "(key.index <= query.index)"
    assert methods(causal, ["batch", mine]) == methods(causal, "none") == ["none", "batch", "mine"]
    subtle = f"{causal} & ~(key.is_label & query.is_item & (query.shot == 2))"
    (cell,) = run(digits, attention=mask_file(subtle), seeds=0, methods="none").cells
    assert list(cell.info["metrics"]) == ["none", "batch"]
    confidence = [record["confidence"]["batch"] for record in cell.records]
    np.testing.assert_allclose(confidence, np.exp(calib.batch(cell.logprobs).max(1)), atol=1e-6)
    assert "had other settings (attention)" in caplog.text


def test_cells_of_an_earlier_version_are_marked(run, digits, mask_file, tmp_path):
    run(digits, attention=mask_file("key.index <= query.index"), seeds=0)
    run(digits, attention=mask_file("key.index == query.index"), seeds=1)
    cells = experiments.load(tmp_path / "run").cells
    assert [cell.info.get("stale") for cell in cells] == [["mask"], None]


def test_generated_answers_follow_an_edit_that_only_the_answer_feels(run, make_task, mask_file):
    task = make_task(classes=None, generation={"max_tokens": 6}, test_rows=4)

    def answers(condition):
        (cell,) = run(task, attention=mask_file(condition), seeds=0, methods="none").cells
        return [(r["first_token"]["none"], r["predictions"]["none"]) for r in cell.records]

    causal = "(key.index <= query.index)"
    before, after = answers(causal), answers(f"{causal} & (key.is_answer | ~query.is_answer)")
    assert before != after and [first for first, _ in before] == [first for first, _ in after]


def test_two_functions_with_one_name_are_refused(run):
    with pytest.raises(gpt.ModelError, match="Two masks are called <lambda>"):
        run(attention=[lambda q, k, *_: k.index <= q.index, lambda q, k, *_: k.index < 9])


def test_a_faulty_function_ends_the_command_without_a_traceback(
    tare, digits, tiny_folder, mask_file
):
    flags = ["--task", digits, "--model", tiny_folder, "--dry-run"]
    status, _, errors = tare("run", *flags, "--attention", mask_file("key.is_lable"))
    assert status == 2 and "mine.py, line 2" in errors and "Traceback" not in errors


def test_a_saved_calibration_needs_the_same_function_again(tiny_folder, tmp_path, mask_file):
    train = save(tmp_path / "train.csv", [["text", "label"], *ROWS["train_rows"]])
    test, saved = save(tmp_path / "new.csv", [["text"], ["9"]]), tmp_path / "fit.json"
    attention = mask_file("(key.index <= query.index) & ~key.is_label")
    first = experiments.predict(
        model=tiny_folder,
        train=train,
        test=test,
        shots=2,
        attention=attention,
        save_calibration=saved,
    )
    again = experiments.predict(test=test, calibration=saved, attention=attention)
    np.testing.assert_allclose(again.probabilities, first.probabilities, atol=1e-5)
    with pytest.raises(experiments.RunError, match="Give that function as --attention"):
        experiments.predict(test=test, calibration=saved)
    # No sample prompt has two shots, so only the saved prompt shows the second edit.
    subtle = "(key.index <= query.index) & (~key.is_label | query.is_item & (query.shot == 2))"
    for edit in ("key.index < 3", subtle):
        with pytest.raises(experiments.RunError, match="fitted with other masks"):
            experiments.predict(test=test, calibration=saved, attention=mask_file(edit))


def test_a_dry_run_draws_each_different_mask(run, digits):
    def hides_labels(query, key, layer, head):
        return (key.index <= query.index) & ~(key.is_label & (layer == 1) & (head > 1))

    text = str(run(digits, attention=hides_labels, seeds=0, dry_run=True))
    headings = re.findall(r"^In .*", text, re.MULTILINE)
    assert headings == ["In layer 0, all heads; layer 1, heads 0-1:", "In layer 1, heads 2-3:"]
    (letters, _), answer_rows = (
        re.findall(r"^ +(-.*A)$", text, re.M),
        re.findall(r"answer +([#.]+)$", text, re.M),
    )
    assert len(letters) == len(Example(["12", "345"], "67").ids) + 1
    assert answer_rows == ["#" * len(letters), "".join(".#"[c != "L"] for c in letters)]
