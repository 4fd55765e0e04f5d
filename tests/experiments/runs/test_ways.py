"""Nearest shots, channel scoring, verbalizers and probe sets as axes, and ensembles."""

import numpy as np
import pytest
from refusals import assert_refused
from scipy.special import log_softmax, softmax
from sklearn.feature_extraction.text import TfidfVectorizer

import experiments
from data.schema.task_parts import Format
from experiments import RunError
from experiments.reporting.comparisons import comparison_tables
from gpt.inference.engine import Engine

ONE_CELL = {"seeds": 0, "methods": "none"}
TRAIN = [("aaaa bbbb", "sad"), ("aaaa", "sad"), ("xxxx yyyy", "glad"), ("xxxx", "glad")]
TRAIN += [("aaaa bbbb cccc", "sad"), ("mmmm", "glad")]
TEST = [("aaaa bbbb cccc", "sad"), ("xxxx zzzz", "glad"), ("mmmm nnnn", "sad")]


def text_logprob(tiny, lm, context, continuation):
    """By the NumPy model, on the tokens of the whole text."""
    start, tokens = len(lm.tokenizer.encode(context)), lm.tokenizer.encode(context + continuation)
    logprobs = log_softmax(tiny.logits(list(tokens)), -1)
    return sum(logprobs[n - 1, tokens[n]] for n in range(start, len(tokens)))


def shots_of(cell):
    return [record["demo_indices"] for record in cell.records]


def test_each_item_gets_its_nearest_rows_and_never_its_own_text(run, make_task, tiny, lm):
    task = make_task(train_rows=TRAIN, test_rows=TEST)
    first, second = run(task, select="nearest", methods="contextual").cells
    assert shots_of(first)[:2] == [[1, 0], [2, 3]] and shots_of(first)[2][-1] == 5
    assert first.records == second.records and second.info["score_seconds"] == 0
    for record, (text, _) in zip(first.records, TEST, strict=True):
        shots = "".join("{}\nMood: {}\n\n".format(*TRAIN[row]) for row in record["demo_indices"])

        def scores(input, shots=shots):
            prompt = f"{shots}{input}\nMood:"
            return np.array([text_logprob(tiny, lm, prompt, word) for word in (" sad", " glad")])

        np.testing.assert_allclose(record["logprobs"], scores(text), atol=1e-4)
        bias = np.mean([softmax(scores(probe)) for probe in ("N/A", "[MASK]", "")], axis=0)
        expected = softmax(scores(text) - np.log(bias)).max()
        assert record["confidence"]["contextual"] == pytest.approx(expected, abs=1e-4)


def test_nearest_rows_are_found_in_scripts_without_spaces(run, make_task):
    train = [
        "filler",
        "今天股市大跌",
        "他养了一只猫",
        "明日は雨です",
        "อาหารร้านนี้ดีมาก",
        "新款iPhone发布",
    ]
    test = ["猫很可爱", "看股市", "雨が降る", "หนังดี", "我的iphone坏了"]
    task = make_task(
        train_rows=[(text, "sad") for text in train], test_rows=[(text, "sad") for text in test]
    )
    (cell,) = run(task, select="nearest", shots=1, **ONE_CELL).cells
    assert shots_of(cell) == [[2], [1], [3], [4], [5]]


def test_text_with_spaces_gets_the_rows_that_scikit_learn_s_n_grams_give(run, make_task):
    words = ["a", "I", "to", "The", "cat", "cats,", "Straße", "İl", "7", "좋은", "영화"]
    texts = [" ".join(row) for row in np.random.RandomState(0).choice(words, (30, 4))]
    rows = [(text, "sad") for text in texts]
    task = make_task(train_rows=rows[:20], test_rows=rows[20:])
    vectoriser = TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 5), sublinear_tf=True)
    cosines = vectoriser.fit_transform(texts[:20]) @ vectoriser.transform(texts[20:]).T
    (cell,) = run(task, select="nearest", shots=1, **ONE_CELL).cells
    assert np.ravel(shots_of(cell)).tolist() == cosines.toarray().argmax(0).tolist()


def test_items_without_any_match_get_random_rows_that_a_rerun_repeats(run, make_task, tmp_path):
    task = make_task(test_rows=[(letter * 3, "sad") for letter in "abcdefgh"])
    (cell,) = run(task, select="nearest", **ONE_CELL).cells
    (fewer,) = run(task, select="nearest", limit=3, out=tmp_path / "fewer", **ONE_CELL).cells
    assert len(set(np.ravel(shots_of(cell)))) > 10
    assert shots_of(fewer) == [shots_of(cell)[row] for row in fewer.rows]


@pytest.mark.slow
def test_methods_that_learn_from_items_fit_the_whole_cell(run):
    (cell,) = run(select="nearest", seeds=0, methods="all").cells
    assert list(cell.info["not_applicable"]) == ["pride"]
    (entry,) = cell.info["calibrations"]["batch"]
    np.testing.assert_allclose(entry["log_weights"], -log_softmax(cell.logprobs, 1).mean(0))


def test_balanced_nearest_shots_cover_the_classes(run, make_task):
    task = make_task(train_rows=TRAIN, test_rows=TEST)
    (cell,) = run(task, select="nearest", balanced=True, seeds=0).cells
    assert all({TRAIN[row][1] for row in rows} == {"sad", "glad"} for rows in shots_of(cell))
    assert [rows[-1] for rows in shots_of(cell)] == [0, 3, 5]


@pytest.mark.parametrize("select", ["nearest", "nearest-states"])
def test_with_one_file_an_item_is_not_its_own_shot(run, make_task, select):
    (cell,) = run(make_task(train=None), select=select, seeds=0, shots=3).cells
    assert all(r["index"] not in r["demo_indices"] for r in cell.records)
    assert all(len(set(rows)) == 3 for rows in shots_of(cell))


def test_states_find_the_rows_that_read_alike(run, make_task):
    task = make_task(train_rows=TRAIN, test_rows=[("xxxxx", "glad"), ("mmmmm", "sad")])
    (cell,) = run(task, select="nearest-states", seeds=0, shots=1).cells
    assert shots_of(cell) == [[3], [5]]


def test_a_function_can_stand_in_and_an_edit_to_it_counts(
    run, tare, make_task, tiny_folder, tmp_path
):
    task, file = make_task(train_rows=TRAIN, test_rows=TEST[1:]), tmp_path / "mine.py"
    flags = ["--model", tiny_folder, "--task", task, "--out", tmp_path / "o", "--no-report"]
    for sign, row in [("", 4), ("-", 1)]:
        file.write_text(f"def by_length(a, b): return [[{sign}len(t) for t in b] for _ in a]")
        assert tare("run", *flags, "--shots", 1, "--select", f"{file}:by_length")[0] == 0
        assert shots_of(experiments.load(tmp_path / "o").cells[0]) == [[row], [row]]
    with pytest.raises(RunError, match=r"must return finite numbers of shape \(2, 6\)"):
        run(task, select=lambda items, candidates: [1, 2])


def test_balanced_is_an_axis_and_equals_its_flag(run, tmp_path):
    both = run(select=["random", "balanced"], shots=4).cells
    assert [cell.info["select"] for cell in both] == ["random"] * 2 + ["balanced"] * 2
    assert [c.records for c in run(balanced=True, shots=4).cells] == [c.records for c in both[2:]]
    stored = experiments.load(tmp_path / "run").cells
    assert len(stored) == 4 and not any("stale" in cell.info for cell in stored)


@pytest.mark.parametrize("select", ["random", "nearest"])
def test_channel_scores_against_numpy(run, make_task, tiny, lm, select):
    formats = {"default": {"instruction": "Go.", "template": "Text: {input}\nLabel: {answer}"}}
    task = make_task(train_rows=TRAIN, test_rows=TEST, formats=formats)
    (cell,) = run(task, scoring="channel", select=select, seeds=0, methods="all").cells
    for record, (text, _) in zip(cell.records, TEST, strict=True):
        rows = record.get("demo_indices", cell.info["demo_indices"])
        shots = "".join("Label: {1}\nText: {0}\n\n".format(*TRAIN[row]) for row in rows)
        contexts = [f"Go.\n\n{shots}Label: {label}\nText:" for label in ("sad", "glad")]
        expected = [text_logprob(tiny, lm, context, f" {text}") for context in contexts]
        np.testing.assert_allclose(record["logprobs"], expected, atol=1e-3)
    assert {"contextual", "batch", "auto", "oracle"} <= cell.info["metrics"].keys()
    assert "channel" in cell.info["not_applicable"]["pmi"] + cell.info["not_applicable"]["hidden"]


@pytest.mark.parametrize(
    ("keys", "channel"),
    [
        ({"template": "R: {input}\nWhy?\nA: {answer}."}, "A: {answer}.\nR: {input}\nWhy?"),
        ({"template": '"{input}" It was {answer}'}, 'It was {answer} "{input}"'),
        ({"template": "{input} {answer}"}, "{answer} {input}"),
        ({"template": "R: {input}\nMood:\n{answer}"}, "Mood:\n{answer}\nR: {input}"),
        ({"template": "{input}\n{answer}"}, "{answer}\n{input}"),
        ({"template": "{input} {answer}", "channel": "{answer}: {input}"}, "{answer}: {input}"),
    ],
)
def test_channel_templates(keys, channel):
    assert Format(**keys).channel_template == channel


@pytest.mark.slow
@pytest.mark.usefixtures("unrendered")
def test_verbalizers_and_probe_sets_stand_side_by_side(run, tmp_path):
    axes = {"verbalizer": ["default", "sad=no,glad=yes"], "probe_set": ["N/A", ["", "a,b"]]}
    cells = run(**axes, seeds=0, methods="contextual").cells
    assert [(c.info["labels"], c.info["probes"]) for c in cells] == [
        (labels, probes)
        for labels in (["sad", "glad"], ["no", "yes"])
        for probes in (["N/A"], ["", "a,b"])
    ]
    alone = {"labels": "sad=no,glad=yes", "probes": ["", "a,b"], "methods": "contextual"}
    (expected,) = run(**alone, seeds=0, out=tmp_path / "alone").cells
    assert expected.info["fingerprint"] == cells[3].info["fingerprint"]
    np.testing.assert_allclose(expected.logprobs, cells[3].logprobs, atol=1e-4)
    run(labels="sad=bad,glad=good", seeds=0)
    stored = experiments.load(tmp_path / "run").cells
    assert len(stored) == 5 and not any("stale" in cell.info for cell in stored)
    assert "no/yes minus default" in experiments.report(tmp_path / "run").read_text()


@pytest.mark.parametrize("over", ["seeds", "formats"])
def test_an_ensemble_averages_calibrated_probabilities(run, make_task, monkeypatch, over):
    formats = {"default": {"template": "{input}\nMood: {answer}"}, "b": {"labels": ["no", "yes"]}}
    options = {"task": make_task(formats=formats), "format": "all", "methods": "batch"}
    cells = run(**options).cells
    monkeypatch.setattr(Engine, "forward", lambda *_: pytest.fail("it scored"))
    results = run(**options, ensemble=over)
    members = cells[:2] if over == "seeds" else cells[::2]
    items = results.items_to_pandas().query("variant != '' and seed == 0 and format == 'default'")
    for method in ("none", "batch"):
        scores = [log_softmax(cell.logprobs, 1) for cell in members]
        mean = np.mean([softmax(s - (method == "batch") * s.mean(0), 1) for s in scores], axis=0)
        found = items[items.method == method]
        np.testing.assert_allclose(found.confidence, mean.max(1))
        np.testing.assert_array_equal(found.correct, mean.argmax(1) == members[0].answers)
    assert f"Ensemble over {over}" in str(results) and set(items.variant) == {
        f"ensemble of 2 {over}"
    }


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--select closest", "Unknown --select 'closest'"),
        ("--select none.py:f", "--select: there is no file"),
        ("--scoring channel --chat", "writes plain prompts"),
        ("--verbalizer default --verbalizer glad=a,sad=b", "in one order"),
        ("--select nearest-states --labelled 1", "has 1 rows to choose from"),
    ],
)
def test_bad_flags(tare, make_task, tiny_folder, tmp_path, flags, message):
    usual = ["--model", tiny_folder, "--task", make_task(), "--out", tmp_path / "run"]
    assert_refused(tare("run", *usual, *flags.split()), message)


def test_a_dry_run_shows_each_way(run):
    text = str(run(select=["random", "nearest"], scoring=["direct", "channel"], dry_run=True))
    assert text.count("The first prompt") == 4 and "moods, nearest, channel" in text


@pytest.mark.parametrize("axis", [{"select": "balanced"}, {"verbalizer": "sad=no,glad=yes"}])
def test_a_new_template_is_not_taken_for_the_effect_of_a_way(run, tmp_path, axis):
    run(**axis, **ONE_CELL)
    run(template="Q: {input}\nA: {answer}", **ONE_CELL)
    stored = experiments.load(tmp_path / "run")
    assert [cell.info.get("stale") for cell in stored.cells] == [["prompt"], None]
    (table,) = comparison_tables(stored.scores, [])
    assert not table.rows and "their prompt" in table.notes[0]


def test_two_functions_of_one_name_are_not_averaged_as_seeds(run, tmp_path):
    run(select=lambda items, rows: np.zeros((len(items), len(rows))), methods="none")
    run(select=lambda items, rows: -np.tri(len(items), len(rows)), **ONE_CELL)
    assert list(experiments.load(tmp_path / "run").scores.stale) == [(), ("selector",)]


def test_with_a_limit_one_file_s_items_are_no_shots(run, make_task):
    (cell,) = run(make_task(train=None), select="nearest", limit=8, **ONE_CELL).cells
    assert set(np.ravel(shots_of(cell))).isdisjoint(cell.rows)


def test_an_ensemble_outlasts_later_commands(run, tmp_path):
    run(ensemble="seeds", methods="none")
    run(methods="batch")
    run(methods="none", out=tmp_path / "other")
    for folders in [("run",), ("run", "other"), ("other", "run")]:
        frame = experiments.load(*(tmp_path / name for name in folders)).to_pandas()
        assert list(frame.method[frame.variant == "ensemble of 2 seeds"]) == ["none", "batch"]


def test_a_benchmark_has_a_table_for_each_way(run, make_task):
    text = str(run(make_task(benchmark=True), scoring=["direct", "channel"], **ONE_CELL))
    assert text.count(": scores") == 2 and "channel scoring: scores" in text
