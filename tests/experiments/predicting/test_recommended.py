"""The default method of `predict`, which `run` measures and the report advises."""

import re

import numpy as np
import pytest
from table_files import save

import experiments
from experiments.reporting.advice import advice

pytestmark = pytest.mark.usefixtures("load_once")


def rows(count, start=0, glad_every=2):
    """The last word gives the class."""
    words = [["xxx", "sad"], ["qqq", "glad"]]
    picked = (words[number % glad_every == 0] for number in range(count))
    return [(f"{n:03} {2 * word}", label) for n, (word, label) in enumerate(picked, start)]


@pytest.fixture
def files(tiny_folder, tmp_path):
    def call(train, test):
        options = {"model": tiny_folder, "labels": ["sad", "glad"], "shots": 2 * bool(train)}
        for name, table in [("train", train), ("test", test)]:
            if table:
                options[name] = save(tmp_path / f"{name}.csv", [["text", "label"], *table])
        return options

    return call


@pytest.mark.parametrize(
    ("labelled", "items", "expected"),
    [
        ([], 3, "contextual"),
        ([], 12, "batch"),
        ([], 32, "cluster"),
        (rows(4), 32, "cluster"),
        (rows(12), 3, "hidden"),
    ],
)
def test_the_choice_follows_the_numbers_of_rows(files, labelled, items, expected):
    options = files(labelled, rows(items, 100))
    result = experiments.predict(**options)
    assert f"Calibration: {expected}." in str(result)
    named = experiments.predict(**options, method=expected)
    np.testing.assert_allclose(result.probabilities, named.probabilities)


def test_a_skewed_training_file_gives_its_prior(files, caplog):
    options = files(rows(40, glad_every=8), rows(16, 100, glad_every=8)) | {"labelled": 0}
    result = experiments.predict(**options)
    assert "auto with --prior train" in str(result) and "skewed" not in caplog.text
    named = experiments.predict(**options, method="auto", prior="train")
    np.testing.assert_allclose(result.probabilities, named.probabilities)


def test_held_out_rows_overrule_the_order_of_preference(files):
    """With more classes than rows `hidden` comes last, but only it can learn these labels."""
    options = files(rows(14), rows(32, 100)) | {"labels": ["sad", "glad", *"abcdefhijklmn"]}
    result = experiments.predict(**options)
    assert "Calibration: hidden" in str(result)
    assert result.labels == [label for _, label in rows(32, 100)]


def test_a_run_measures_and_advises_what_predict_does(files, tmp_path):
    options = files(rows(20), rows(12, 100))
    results = experiments.run(**options, seeds=0, out=tmp_path / "run", report=False)
    (cell,) = results.cells
    assert list(cell.info["metrics"]) == ["none", "contextual", "batch", "hidden", "recommended"]
    confidence = [record["confidence"]["recommended"] for record in cell.records]
    expected = experiments.predict(**options).probabilities.max(1)
    assert confidence == pytest.approx(expected, abs=1e-3)
    assert "use the default of tare predict, here hidden" in advice(results.scores)[0]
    more = experiments.run(**options, seeds=0, out=tmp_path / "run", report=False, methods="pmi")
    assert "It chose hidden in 1 cell" in str(more)


def test_skewed_classes_are_judged_by_balanced_accuracy(files, tmp_path, caplog):
    def constant(evidence):
        return np.tile([1.0, 0.0], (len(evidence.inputs), 1))

    def eager(evidence):
        return np.eye(2)[[int("q" in text or text[2] in "1234") for text in evidence.inputs]]

    options = files(rows(4), rows(200, 100, glad_every=10)) | {"methods": [constant, eager]}
    results = experiments.run(**options, seeds=0, out=tmp_path / "run", report=False)
    metrics = results.cells[0].info["metrics"]
    assert (metrics["constant"]["accuracy"], metrics["eager"]["accuracy"]) == (0.9, 0.6)
    assert "use eager" in advice(results.scores)[0] and "eager loses" not in caplog.text
    gain = 100 * ((1 + 5 / 9) / 2 - metrics["none"]["balanced_accuracy"])
    assert re.search(rf"eager .* \+{gain:.1f} .* helps", str(results))


def test_shots_that_do_not_all_fit_are_dropped(files):
    result = experiments.predict(**files(rows(30), rows(3, 100)) | {"shots": 16})
    assert result.labels == [label for _, label in rows(3, 100)]
