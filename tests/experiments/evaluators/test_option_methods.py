"""Options that differ by item: their methods, the text after a blank, and letters."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from scipy.special import softmax

import data
from data.prompting.prompts import Prompter

ROWS = [
    {"q": "a _ day.", "choices": {"text": ["very good", "sad"], "label": ["1", "2"]}, "key": "2"},
    {"q": "so _, no?", "choices": {"text": ["bad", "xyz"], "label": ["A", "B"]}, "key": "A"},
]
OWN = {"options": "choices.text", "option_names": "choices.label", "answer": "key"}
BLANK = {
    "blank": "_",
    "formats": {"default": {"input": "{q.before}", "template": "{input} {answer}{q.after}"}},
}
ASKED = {"formats": {"default": {"input": "{q}", "template": "Q: {input}\nMood: {answer}"}}}
LETTERED = {
    "formats": {"default": {"input": "{q}\n{lettered_options}", "template": "{input}\n{answer}"}}
}


@pytest.fixture
def write(tmp_path):
    def call(rows=ROWS, **keys):
        (tmp_path / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        content = {"test": "rows.jsonl", "defaults": {"shots": 0, "seeds": 0}, **OWN, **keys}
        (tmp_path / "own.yaml").write_text(json.dumps({k: v for k, v in content.items() if v}))
        return tmp_path / "own.yaml"

    return call


@pytest.fixture
def score(tiny, lm):
    encode = lm.tokenizer.encode
    return lambda context, answer: tiny.score(encode(context), encode(answer))


def test_the_default_methods_follow_their_formulas(write, run, score, lm):
    (cell,) = run(write(**ASKED)).cells
    for record, row in zip(cell.records, ROWS, strict=True):
        options = row["choices"]["text"]

        def after(context, options=options):
            return np.array([score(context, f" {option}") for option in options])

        raw = after(f"Q: {row['q']}\nMood:")
        probes = [softmax(after(f"Q: {probe}\nMood:")) for probe in ("N/A", "[MASK]", "")]
        expected = {
            "none": raw,
            "per-character": raw / [len(option) for option in options],
            "per-token": raw / [len(lm.tokenizer.encode(f" {option}")) for option in options],
            "pmi": raw - after("Mood:"),
            "contextual": raw - np.log(np.mean(probes, 0)),
        }
        right = row["choices"]["label"].index(row["key"])
        found = {name: softmax(scores)[right] for name, scores in expected.items()}
        assert record["right_probability"] == pytest.approx(found, rel=1e-3)


@pytest.mark.parametrize("kind", ["options", "shared continuation", "classes"])
def test_a_causal_model_scores_the_text_after_a_blank(kind, write, run, score):
    classes = {"classes": ["2", "A"], "options": None, "option_names": None}
    keys = {"shared continuation": {"shared_continuation": True}, "classes": classes}.get(kind, {})
    (cell,) = run(write(**BLANK | keys), methods="contextual").cells
    for record, row in zip(cell.records, ROWS, strict=True):
        before, after = row["q"].split(" _")
        expected = [
            score(f"{before} {word}", after)
            if kind == "shared continuation"
            else score(before, f" {word}{after}")
            for word in keys.get("classes", row["choices"]["text"])
        ]
        np.testing.assert_allclose(record["logprobs"], expected, atol=1e-3)
    assert not cell.info["notes"]


def test_classes_before_further_text_are_not_divided_by_their_own_length(write, run):
    task = write(**BLANK, classes=["2", "A"], options=None, option_names=None)
    (cell,) = run(task, methods=["per-character", "per-token"]).cells
    assert cell.info["not_applicable"].keys() == {"per-character", "per-token"}


def test_a_rerun_redoes_results_that_lost_the_text_after_a_blank(write, run, monkeypatch):
    from experiments.store import migration

    task = write(**BLANK)
    with monkeypatch.context() as earlier:
        faults = [correction.fault for correction in migration.CORRECTIONS]
        made = migration.CORRECTIONS[: faults.index("the text after a blank was left out")]
        earlier.setattr(migration, "CORRECTIONS", made)
        earlier.setattr("experiments.evaluate.job.Job.scores_text_after_blank", False)
        (wrong,) = run(task, methods="none").cells
        lost = wrong.records[0]["logprobs"]
    (redone,) = run(task, methods="none").cells
    assert np.all(np.less(redone.records[0]["logprobs"], lost))


def test_letters_are_classes_if_every_row_has_as_many_options(write):
    (dataset,) = data.load_datasets([write(**LETTERED)])
    shot = Prompter(dataset).shot(dataset.test[0])
    assert (shot.input, shot.answer) == ("a _ day.\nA. very good\nB. sad", "B")
    assert [dataset.test[1].fields[column] for column in dataset.task.lettered] == ["bad", "xyz"]


def test_letters_are_options_if_their_number_differs(write):
    rows = [{"q": "x", "of": [{"t": t} for t in "cde"[:n]], "key": "BC"[n - 2]} for n in (2, 3)]
    (dataset,) = data.load_datasets([write(rows, **LETTERED, options="of.t", option_names=None)])
    shot = Prompter(dataset).shot(dataset.test[1])
    assert (shot.input, shot.answer, shot.options) == ("x\nA. c\nB. d\nC. e", "C", ("A", "B", "C"))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (ASKED | {"options": "choices.txt"}, "0 columns called 'choices.txt'"),
        (ASKED | {"option_names": None}, "option_names: COLUMN"),
        (ASKED | {"shared_continuation": True}, "shared_continuation needs"),
        ({"formats": {"default": {"template": "{input}{lettered_options}{answer}"}}}, "each input"),
        (BLANK | {"blank": "day"}, "line 2: the text must hold the blank 'day' exactly once"),
    ],
)
def test_mistakes_are_named(keys, message, write):
    with pytest.raises(data.DataError, match=message):
        data.load_datasets([write(**keys)])


def test_the_manual_s_examples_read_their_rows(tmp_path):
    page = (Path(__file__).parents[3] / "docs/tasks.md").read_text()
    _, arc, winogrande = re.findall(r"```yaml\n(.*?)```", page, re.DOTALL)
    rows = {
        "arc": {"question": "Why?", "choices": ROWS[0]["choices"], "answerKey": "2"},
        "winogrande": {"sentence": "So _ won.", "option1": "Al", "option2": "Bo", "answer": "2"},
    }
    shots = []
    for (name, row), text in zip(rows.items(), (arc, winogrande), strict=True):
        (tmp_path / f"{name}.jsonl").write_text(json.dumps(row))
        (tmp_path / f"{name}.yaml").write_text(text)
        (dataset,) = data.load_datasets([tmp_path / f"{name}.yaml"])
        prompter = Prompter(dataset)
        shots.append(prompter.shots_text([prompter.shot(dataset.test[0])]))
    assert shots == ["Question: Why?\nA. very good\nB. sad\nAnswer: B\n\n", "So Bo won.\n\n"]
