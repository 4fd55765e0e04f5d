"""`tare predict`, and saved calibrations."""

import datetime
import json
import re
import zipfile

import numpy as np
import openpyxl
import pyarrow.parquet
import pytest
from refusals import assert_refused
from scipy.special import softmax
from table_files import read_back, save
from tiny import Tiny

import experiments
from experiments.evaluate.scoring.scorer import Scorer
from experiments.predicting.prediction import work_folder

TEXTS = [f"film {n * 37 % 100}" for n in range(12)]
ADDED = ["prediction", "confidence", "p_glad", "p_sad"]


@pytest.fixture
def train(tmp_path):
    rows = [(f"t{n}", ["glad", "sad"][n % 2]) for n in range(8)]
    return save(tmp_path / "train.csv", [["text", "label"], *rows])


@pytest.fixture
def predict(train, tiny_folder, tmp_path, load_once):
    def call(rows=None, name="new.csv", **options):
        test = save(tmp_path / name, rows or [["text"], *zip(TEXTS)])
        usual = {"model": tiny_folder, "test": test, "out": tmp_path / "out.csv"}
        usual |= {} if "calibration" in options else {"train": train}
        return experiments.predict(**usual | options)

    return call


def test_probabilities_are_those_of_the_numpy_model(predict, tiny, lm, tmp_path):
    result = predict([["text"], ["<|endoftext|> {input}"]], shots=1, seed=1, probes="N/A")
    row = np.random.RandomState(1).choice(8, 1, replace=False)[0]

    def scores(text):
        prompt = f"Text: t{row}\nLabel: {['glad', 'sad'][row % 2]}\n\nText: {text}\nLabel:"
        context = lm.tokenizer.encode(prompt)
        return np.array([tiny.score(context, lm.tokenizer.encode(w)) for w in (" glad", " sad")])

    expected = softmax(scores("<|endoftext|> {input}") - scores("N/A"))
    header, (text, label, *numbers) = read_back(tmp_path / "out.csv")
    assert header == ["text", *ADDED] and text == "<|endoftext|> {input}"
    assert label == result.labels[0] == ["glad", "sad"][expected.argmax()]
    assert [*map(float, numbers)] == pytest.approx([expected.max(), *expected], abs=1e-4)


@pytest.mark.parametrize(
    ("method", "way"),
    [
        ("auto", {}),
        ("none", {"select": "balanced"}),
        ("batch", {"scoring": "channel"}),
        ("contextual", {"select": "nearest"}),
        ("none", {"select": "nearest-states"}),
    ],
)
def test_it_agrees_with_a_run(predict, train, tiny_folder, tmp_path, method, way):
    result = predict([["text", "label"], *((text, "sad") for text in TEXTS)], method=method, **way)
    options = way | {"train": train, "test": tmp_path / "new.csv", "seeds": 0, "report": False}
    (cell,) = experiments.run(
        model=tiny_folder, methods=method, out=tmp_path / "r", **options
    ).cells
    assert result.labels == [record["predictions"][method] for record in cell.records]
    confidence = [record["confidence"][method] for record in cell.records]
    assert result.probabilities.max(1) == pytest.approx(confidence, abs=1e-5)


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".json", ".jsonl", ".xlsx", ".parquet"])
def test_every_row_and_column_stays(predict, tmp_path, suffix, caplog):
    rows = [["id", " Text", "Prediction"], ["007", ' a "b",\tc\n好 ', "NA"], ["8", "", "x"]]
    rows += [["-9", "None", "1.50"]]
    result = predict(rows, out=tmp_path / f"out{suffix}")
    header, *body = read_back(tmp_path / f"out{suffix}")
    assert header == [*rows[0], "prediction_2", *ADDED[1:]]
    assert [[cell or "" for cell in row[:3]] for row in body] == rows[1:]
    assert [row[3] or None for row in body] == result.labels and result.labels[1] is None
    assert "1 row with no text, kept without a prediction (line 4)" in caplog.text


def test_types_survive(predict, tmp_path):
    day = datetime.datetime(2024, 5, 1, 12)
    rows = [["n", "day", "text"], [1.5, day, "a b"], [None, day, "c d"]]
    for suffix in (".xlsx", ".parquet"):
        predict(rows, f"new{suffix}", out=tmp_path / f"out{suffix}")
        assert [row[:3] for row in read_back(tmp_path / f"out{suffix}")] == rows
    schemas = [pyarrow.parquet.read_schema(tmp_path / f"{n}.parquet") for n in ("new", "out")]
    assert schemas[1].types[:3] == schemas[0].types
    line = '{"text": "a", "n": 12345678901234567890.10, "more": {"ok": [true, null]}'
    predict(line + "}", "new.jsonl", out=tmp_path / "out.jsonl")
    assert (tmp_path / "out.jsonl").read_text().startswith(line + ', "prediction": ')


def test_no_cell_becomes_a_formula(predict, tmp_path, caplog):
    texts = ["=1+1", " @SUM(A1)", "-a", "+b", "-3.5", "#N/A"]
    rows = [["text", "=x"], *((text, "") for text in texts)]
    predict(rows)
    header, *body = read_back(tmp_path / "out.csv")
    assert [row[0] for row in body] == ["'" + text for text in texts[:4]] + texts[4:]
    assert header[1] == "'=x" and "before 5 cell(s)" in caplog.text
    predict(rows, out=tmp_path / "out.xlsx")
    cells = openpyxl.load_workbook(tmp_path / "out.xlsx").active["A"][1:]
    assert [(cell.value, cell.data_type) for cell in cells] == [(text, "s") for text in texts]


def test_amounts_and_labels_keep_their_signs_and_semicolons_stay(predict, tmp_path):
    signed = save(tmp_path / "signed.csv", "text,label\na,-ve\nb,+ve\n")
    predict("text;price\na, b;-$5.00\nc;+5 €\n", train=signed)
    lines = (tmp_path / "out.csv").read_text().splitlines()
    assert lines[0] == "text;price;prediction;confidence;p_+ve;p_-ve"
    assert re.match(r"a, b;-\$5.00;[-+]ve;", lines[1]) and lines[2].startswith("c;+5 €;")


@pytest.mark.parametrize(("rows", "method"), [(12, "batch"), (5, None)])
def test_a_prior_moves_the_predictions(predict, rows, method):
    for prior, label in [([999, 1], "glad"), ([1, 999], "sad")]:
        result = predict([["text"], *zip(TEXTS[:rows])], method=method, prior=prior)
        assert result.labels.count(label) >= rows - 1


def test_the_advice_on_shots_is_never_a_flag_already_given(predict):
    assert "for more, give --shots 2 --balanced." in str(predict(shots=1))
    assert "for more, give --shots 2." in str(predict(shots=1, balanced=True))


def test_the_same_workbook_written_later_is_no_other_result(predict, tmp_path):
    predict(out=tmp_path / "out.xlsx")
    with zipfile.ZipFile(tmp_path / "out.xlsx") as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    parts["docProps/core.xml"] = re.sub(rb">\d{4}-", b">1999-", parts["docProps/core.xml"])
    with zipfile.ZipFile(tmp_path / "out.xlsx", "w") as archive:
        for name, content in parts.items():
            archive.writestr(zipfile.ZipInfo(name), content)
    killed = save(tmp_path / ".out.xlsx.77.draft", "x")
    predict(out=tmp_path / "out.xlsx")
    assert not (tmp_path / "out.1.xlsx").exists() and not killed.exists()
    predict(out=tmp_path / "out.xlsx", seed=1)
    assert (tmp_path / "out.1.xlsx").exists()


def test_predictions_are_spelt_as_the_training_file_s_labels(predict, tmp_path):
    numbered = save(tmp_path / "numbers.csv", "text,label\na,0\nb,1\n")
    assert predict(train=numbered, labels=["sad", "glad"]).classes == ["0", "1"]
    assert predict(train=None, labels=["sad", "glad"]).classes == ["sad", "glad"]
    worded = save(tmp_path / "worded.csv", "text,label\na,negative\nb,positive\n")
    options = {"task": "sst2", "format": "verb", "shots": 0}
    assert predict(train=worded, **options).classes == ["negative", "positive"]
    assert predict(train=None, task="demo-reviews", shots=0).classes == ["Negative", "Positive"]


@pytest.mark.parametrize("scoring", ["direct", "channel"])
def test_a_saved_calibration_gives_each_row_its_result_again(predict, train, tmp_path, scoring):
    saved = tmp_path / "fit.json"
    whole = predict(save_calibration=saved, scoring=scoring)
    assert not np.allclose(whole.probabilities, predict(method="none").probabilities, atol=0.01)
    train.unlink()
    for row in (0, 7):
        one = predict([["body"], [TEXTS[row]]], calibration=saved, model=None)
        assert one.labels == [whole.labels[row]]
        assert one.probabilities[0] == pytest.approx(whole.probabilities[row], abs=1e-5)


def test_a_row_too_long_for_the_saved_shots_gets_probes_of_its_own(predict, tmp_path, caplog):
    predict(save_calibration=tmp_path / "fit.json")
    rows = [["text"], ["x" * 200]]
    later = predict(rows, calibration=tmp_path / "fit.json")
    assert later.probabilities == pytest.approx(predict(rows, method="contextual").probabilities)
    assert "calibrated by contextual" in caplog.text


def test_a_saved_calibration_is_checked(predict, tmp_path):
    saved = tmp_path / "fit.json"
    predict(save_calibration=saved)
    with pytest.raises(experiments.RunError, match="fitted on other weights"):
        predict(calibration=saved, model=Tiny(seed=1).save(tmp_path / "other"))
    content = json.loads(saved.read_text())
    for change, message in [
        ({"format_version": 2}, "format version 2"),
        ({"log_weights": {"4": [0.0]}}, "one weight"),
        ({"task": {}}, "is damaged"),
        ({"options": {"endpoint": "http://127.0.0.1/v1"}}, "unknown option endpoint"),
    ]:
        saved.write_text(json.dumps(content | change))
        with pytest.raises(experiments.RunError, match=message):
            predict(calibration=saved)


@pytest.mark.parametrize("method", ["hidden", "cluster"])
def test_a_method_without_its_states_is_refused_before_scoring(predict, monkeypatch, method):
    monkeypatch.delattr(Scorer, "compute")
    with pytest.raises(experiments.RunError, match="channel scoring puts the label first"):
        predict(method=method, scoring="channel")


def test_a_task_s_own_training_file_is_not_overwritten(predict, train, tmp_path):
    task = save(tmp_path / "task.yaml", "train: train.csv\nclasses: [glad, sad]\n")
    with pytest.raises(experiments.RunError, match="would overwrite"):
        predict(train=None, task=task, out=train)


def test_an_earlier_result_is_never_lost(predict, tmp_path, caplog):
    predict()
    first = (tmp_path / "out.csv").read_bytes()
    predict()
    assert not (tmp_path / "out.1.csv").exists()
    predict(seed=1)
    assert (tmp_path / "out.1.csv").read_bytes() == first != (tmp_path / "out.csv").read_bytes()
    assert "is kept as" in caplog.text


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--out new.csv", "would overwrite"),
        ("--out link.csv", "would overwrite"),
        ("--out sub/../train.csv", "would overwrite"),
        ("--out out.csv --save-calibration out.csv", "would overwrite"),
        ("", "--out is missing"),
        ("--out out.pdf", "End its name in .csv"),
        ("--out new.csv/out.csv", "not a folder that you may write to"),
        ("--out out.xlsx", "line 2 does not fit a workbook"),
        ("--out out.csv --method oracle", "needs no labels"),
        ("--out out.csv --method pride", "does not apply: it needs lettered options"),
        ("--out out.csv --method linear --save-calibration a.json", "linear does not give one"),
        ("--out out.csv --select nearest --save-calibration a.json", "shots of its own"),
        ("--out out.csv --select nearest --max-error 0.1", "shots of its own"),
        ("--out out.csv --calibration a.json", "Leave out --train"),
        ("--out out.csv --task lambada", "not one task with classes"),
        ("--out out.csv --test bare.csv", "0 columns called 'text'"),
        ("--out out.csv --mesh data=3", "devices"),
    ],
)
def test_bad_flags(tare, train, tiny_folder, tmp_path, monkeypatch, flags, message):
    monkeypatch.chdir(tmp_path)
    before = save(tmp_path / "new.csv", f"text,more\na,{'x' * 40_000}\n").read_bytes()
    save(tmp_path / "bare.csv", "a fine film\na dull film\n")
    (tmp_path / "link.csv").symlink_to("new.csv")
    usual = ["predict", "--model", tiny_folder, "--train", train]
    usual += [] if "--test" in flags else ["--test", "new.csv"]
    assert_refused(tare(*usual, *flags.split()), message)
    assert (tmp_path / "new.csv").read_bytes() == before and not list(tmp_path.glob("out.*"))


def test_a_mesh_gives_one_device_s_result(tare, predict, train, tiny_folder, tmp_path):
    expected = predict().probabilities
    flags = ["--train", train, "--test", tmp_path / "new.csv", "--out", tmp_path / "wide.csv"]
    status, output, _ = tare("predict", "--model", tiny_folder, *flags, "--mesh", "data=8,model=1")
    assert status == 0 and "Wrote 12 rows" in output
    found = [row[-2:] for row in read_back(tmp_path / "wide.csv")[1:]]
    assert np.array(found, float) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("endings", ["a", "ab"])
def test_a_few_long_rows_get_contextual_in_place_of_batch(predict, endings):
    rows = [["text"], *zip(TEXTS), *(["x" * 200 + ending] for ending in endings)]
    batch, contextual = (predict(rows, method=name) for name in ("batch", "contextual"))
    assert batch.probabilities[12:] == pytest.approx(contextual.probabilities[12:])


def test_the_cache_of_users_rows_is_private(predict, tmp_path):
    predict()
    assert work_folder(tmp_path / "out.csv").parent.stat().st_mode & 0o077 == 0
