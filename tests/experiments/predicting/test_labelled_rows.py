"""`predict` and `Classifier` with labelled rows: hidden, temperatures and accepted rows."""

import csv
import json
import pickle

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.base import clone
from sklearn.ensemble import VotingClassifier
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import cross_val_predict, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from tiny import Tiny

import experiments
from data import DataError
from experiments import Classifier, RunError

pytestmark = pytest.mark.usefixtures("load_once")


def examples(start, stop, noise=0.0):
    """The last word gives the class, except in the share `noise`, where nothing does."""
    random = np.random.default_rng(start)
    classes, is_clear = random.integers(2, size=stop - start), random.random(stop - start) >= noise
    words = np.where(is_clear, np.array(["xxx", "qqq"])[classes], "###")
    texts = [f"{n * 377 % 1000:03} {3 * word}" for n, word in enumerate(words, start)]
    return texts, np.array(["sad", "glad"])[classes].tolist()


@pytest.fixture
def predict(tiny_folder, tmp_path):
    def call(train, test, **options):
        for name, rows in [("train", zip(*train, strict=True)), ("test", zip(test))]:
            with (tmp_path / f"{name}.csv").open("w", newline="") as file:
                csv.writer(file).writerows([["text", "label"][: 1 + (name == "train")], *rows])
        files = {"train": tmp_path / "train.csv", "test": tmp_path / "test.csv"}
        return experiments.predict(model=tiny_folder, **files | options)

    return call


def test_hidden_is_the_default_with_enough_rows_and_can_be_saved(predict, tmp_path):
    texts, labels = examples(100, 130)
    result = predict(examples(0, 60), texts, save_calibration=tmp_path / "fit.json")
    assert "Calibration: hidden" in str(result) and result.labels == labels
    (tmp_path / "one.csv").write_text(f"text\n{texts[3]}\n")
    again = experiments.predict(calibration=tmp_path / "fit.json", test=tmp_path / "one.csv")
    np.testing.assert_allclose(again.probabilities[0], result.probabilities[3], atol=2e-3)


def test_a_damaged_read_out_is_refused(predict, tmp_path):
    predict(examples(0, 30), ["a"], save_calibration=(path := tmp_path / "fit.json"))
    content = json.loads(path.read_text())
    content["readout"]["bias"] = content["readout"]["scale"]
    path.write_text(json.dumps(content))
    with pytest.raises(RunError, match="damaged"):
        experiments.predict(calibration=path, test=tmp_path / "test.csv")


def test_labelled_rows_do_not_get_their_own_labels_back(predict):
    texts, labels = examples(0, 80, noise=1)
    result = predict((texts, labels), texts)
    assert np.mean(np.equal(result.labels, labels)) < 0.7


@pytest.mark.parametrize("method", ["contextual", "batch", "cluster"])
def test_a_temperature_changes_confidences_and_no_label(predict, tmp_path, method):
    train, (texts, _) = examples(0, 150, noise=1), examples(200, 300, noise=1)
    raw = predict(train, texts, method=method, labelled=0)
    tempered = predict(train, texts, method=method, save_calibration=tmp_path / "fit.json")
    assert tempered.labels == raw.labels
    temperature = json.loads((tmp_path / "fit.json").read_text())["held_out"]["temperature"]
    expected = softmax(np.log(raw.probabilities) / temperature, 1)
    np.testing.assert_allclose(tempered.probabilities, expected, atol=1e-3)
    assert tempered.probabilities.max(1).mean() < 0.6  # nothing can be known of these labels
    again = experiments.predict(calibration=tmp_path / "fit.json", test=tmp_path / "test.csv")
    np.testing.assert_allclose(again.probabilities, tempered.probabilities, atol=1e-3)


def test_max_error_accepts_the_clear_rows(predict, tare, tmp_path):
    (texts, labels), saved = examples(300, 400, noise=0.4), tmp_path / "fit.json"
    train = examples(0, 200, noise=0.4)
    result = predict(train, ["", *texts], max_error=0.1, save_calibration=saved)
    accepted, is_clear = result.accepted[1:], np.array(["#" not in text for text in texts])
    assert accepted[is_clear].all() and not accepted.all() and not result.accepted[0]
    assert np.mean(np.not_equal(result.labels[1:], labels)[accepted]) <= 0.15
    assert "With probability 90%" in str(result)
    flags = ["--calibration", saved, "--test", tmp_path / "test.csv", "--out", tmp_path / "o.csv"]
    assert tare("predict", *flags, "--max-error", "0.1")[0] == 0
    column = [
        row["accepted"] for row in csv.DictReader((tmp_path / "o.csv").read_text().splitlines())
    ]
    assert column == [str(each).lower() for each in result.accepted]


def test_max_error_says_when_it_can_promise_nothing(predict, caplog):
    assert not predict(examples(0, 24), ["1 xxx"], max_error=0.05).accepted.any()
    assert "20 labelled rows besides the shots are too few" in caplog.text
    assert not predict(examples(0, 90, noise=1), ["1 xxx"], max_error=0.1).accepted.any()
    assert "no confidence above which" in caplog.text
    with pytest.raises(RunError, match="--max-error applies a fit"):
        predict(examples(0, 24), ["a"], max_error=0.1, method="prototypical")


def test_the_classifier_equals_predict(predict, tiny_folder, tmp_path):
    train, (texts, labels) = examples(0, 60, noise=0.2), examples(100, 120)
    classifier = Classifier(model=tiny_folder, max_error=0.2).fit(*train)
    expected = predict(train, texts, max_error=0.2)
    assert list(classifier.classes_) == expected.classes == ["glad", "sad"]
    np.testing.assert_allclose(classifier.predict_proba(texts), expected.probabilities, atol=5e-3)
    assert list(classifier.predict(texts)) == labels and classifier.method_ == "hidden"
    assert (classifier.accepted(texts) == expected.accepted).all()
    classifier.save(tmp_path / "fit.json")
    for copy in [Classifier.load(tmp_path / "fit.json"), pickle.loads(pickle.dumps(classifier))]:
        np.testing.assert_allclose(copy.predict_proba(texts), classifier.predict_proba(texts))
    assert classifier.predict_proba([]).shape == (0, 2) and len(classifier.predict([""])) == 1


def test_the_classifier_keeps_its_prompt_and_refuses_shots_by_item(predict, tiny_folder, tmp_path):
    train, options = examples(0, 8), {"scoring": "channel", "method": "contextual", "shots": 1}
    expected = predict(train, ["a xxx"], **options).probabilities
    classifier = Classifier(model=tiny_folder, **options).fit(*train)
    classifier.set_params(scoring="direct", attention="window:2", chat=True).save(
        tmp_path / "fit.json"
    )
    for each in (classifier, Classifier.load(tmp_path / "fit.json")):
        np.testing.assert_allclose(each.predict_proba(["a xxx"]), expected, atol=1e-4)
    with pytest.raises(RunError, match="shots of its own"):
        Classifier(model="never opened", select="nearest").fit(*train)


def test_a_pickle_from_before_an_option_existed_loads(tiny_folder):
    classifier = Classifier(model=tiny_folder, shots=0, method="none").fit(*examples(0, 4))
    expected = classifier.predict_proba(["a"])
    del classifier.scoring, classifier.no_chat, vars(classifier._saved)["options"]
    loaded = pickle.loads(pickle.dumps(classifier))
    assert loaded.get_params()["scoring"] == "direct"
    np.testing.assert_allclose(loaded.predict_proba(["a"]), expected)


def test_the_classifier_works_inside_scikit_learn(tiny_folder):
    texts, labels = examples(0, 60)
    classifier = clone(Classifier(model=tiny_folder, shots=2))
    pipeline = make_pipeline(FunctionTransformer(np.char.lower), classifier)
    assert cross_val_score(pipeline, np.char.upper(texts), labels, cv=2).min() > 0.9
    classifier.set_params(labels=["glad", "sad"])
    probabilities = cross_val_predict(classifier, texts, labels, cv=2, method="predict_proba")
    assert np.mean(np.array(["glad", "sad"])[probabilities.argmax(1)] == labels) > 0.9


@pytest.mark.parametrize("values", [(10, 2), (True, False), ("b", "a")])
def test_the_classifier_returns_labels_as_it_got_them(tiny_folder, tmp_path, values):
    texts, words = examples(0, 40)
    labels = [values[word == "glad"] for word in words]
    names = dict(zip(values, ["sad", "glad"], strict=True))
    Classifier(model=tiny_folder, labels=names).fit(texts, np.array(labels)).save(
        tmp_path / "f.json"
    )
    loaded = Classifier.load(tmp_path / "f.json")
    assert loaded.classes_.tolist() == sorted(values) and loaded.predict(texts).tolist() == labels
    assert loaded.classes_[loaded.predict_proba(texts).argmax(1)].tolist() == labels


@pytest.mark.parametrize(
    ("texts", "labels", "cause"),
    [
        (["a", "b"], ["x"], "2 texts but 1 labels"),
        (["a", None], ["x", "y"], r"texts\[1\] is None"),
        (["a", "b"], ["x", float("nan")], r"labels\[1\] is nan"),
        ("ab", ["x", "y"], "brackets"),
        (["a", "b"], ["x", "x"], "fewer than two classes"),
        (["a", "b", "c"], ["x", "X", "y"], "name the same class"),
        (np.array([["a", "b"]]), ["x"], "one column"),
    ],
)
def test_the_classifier_names_bad_input(texts, labels, cause):
    with pytest.raises(DataError, match=cause):
        Classifier(model="never opened").fit(texts, labels)
    with pytest.raises(NotFittedError):
        Classifier().predict(["a"])


def test_a_class_without_rows_a_long_text_and_a_loaded_prompt(tiny_folder, tmp_path):
    texts, words = examples(0, 30)
    texts[7], labels = "x" * 400, [int(word == "glad") for word in words]
    options = {"labels": {0: "sad", 1: "glad", 2: "bad"}, "template": "{input} is {answer}"}
    classifier = Classifier(model=tiny_folder, shots=0, **options).fit(texts, labels)
    assert classifier.classes_.tolist() == [0, 1, 2]
    classifier.save(tmp_path / "fit.json")
    refitted = clone(Classifier.load(tmp_path / "fit.json")).fit(texts, labels)
    # The refit scores fewer prompts, whose rows are rounded differently in float32.
    np.testing.assert_allclose(*(c.predict_proba(["a"]) for c in (refitted, classifier)), rtol=1e-5)


@pytest.mark.parametrize("method", ["hidden", "batch"])
def test_max_error_counts_every_repeat_of_an_ambiguous_text(predict, tmp_path, method):
    def sample(start):
        """Four rows in ten have one text, whose look says glad but whose label is a coin's toss."""
        texts, labels = examples(start, start + 200)
        for row in (row for row in range(200) if row % 5 < 2):
            texts[row], labels[row] = "777 qqqqqqqqq", ["sad", "glad"][row % 2]
        return texts, labels

    (texts, labels), saved = sample(300), tmp_path / "fit.json"
    first = predict(sample(0), texts, method=method, max_error=0.1, save_calibration=saved)
    later = experiments.predict(calibration=saved, test=tmp_path / "test.csv", max_error=0.1)
    for result in (first, later):
        assert "On 196 labelled rows" in str(result)
        assert (
            np.not_equal(result.labels, labels)[result.accepted].sum() <= result.accepted.sum() / 10
        )


def test_labels_that_scikit_learn_has_recoded_keep_their_words(tiny_folder):
    (texts, labels), options = examples(0, 8), {"model": tiny_folder, "shots": 0, "method": "none"}
    expected = Classifier(**options).fit(X=texts, y=labels).predict_proba(X=texts)
    for words in (["glad", "sad"], {"sad": "sad", "glad": "glad"}):
        voting = VotingClassifier([("a", Classifier(labels=words, **options))], voting="soft")
        np.testing.assert_allclose(voting.fit(texts, labels).predict_proba(texts), expected, 1e-4)
    for words, cause in [(None, "mean nothing to a model"), (["sad", "glad"], "in sorted order")]:
        with pytest.raises(DataError, match=cause):
            VotingClassifier([("a", Classifier(labels=words, **options))]).fit(texts, labels)


def test_numbers_that_may_or_may_not_be_recoded_are_refused():
    with pytest.raises(DataError, match="unclear what the label 0 stands for"):
        Classifier(labels={-1: "bad", 0: "okay", 1: "good"}).fit(["a", "b"], [0, 1])


def test_a_class_without_rows_is_a_number_like_the_others(tiny_folder):
    classifier = Classifier(model=tiny_folder, shots=0, method="none", labels="0=a,1=b,2=c")
    assert classifier.fit(["x", "y"], [0, 1]).classes_.tolist() == [0, 1, 2]


def test_fitting_again_reads_weights_that_were_replaced(tmp_path):
    (texts, labels), folder = examples(0, 4), Tiny().save(tmp_path / "model")
    classifier = Classifier(model=folder, shots=0, method="none").fit(texts, labels)
    Tiny(seed=1).save(folder)
    expected = clone(classifier).fit(texts, labels).predict_proba(texts)
    np.testing.assert_allclose(classifier.fit(texts, labels).predict_proba(texts), expected)
