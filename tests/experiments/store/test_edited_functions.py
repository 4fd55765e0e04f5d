"""Results from before and after an edit to a user's function never share a row."""

from types import SimpleNamespace

import numpy as np
import pytest
from refusals import assert_refused

import experiments
import gpt
from gpt.inference.engine import Engine

FORMATS = {"default": {"template": "{input}\nMood: {answer}"}, "b": {"labels": ["no", "yes"]}}
KINDS = ["method", "selector", "mask"]


def flags_for(kind, read):
    """Flags with a function whose results depend on the number `read()`, from 0 to 2."""

    def mine(evidence):
        return evidence.logprobs / (1 + 9 * read())

    def similar(items, rows):
        return np.tile(np.roll(np.arange(len(rows)), 2 * read()), (len(items), 1))

    def masked(query, key, layer, head):
        """It hides a token only where there are two or three shots, as in no sample prompt."""
        is_hidden = query.is_item & np.isin(query.shot, [2, 3]) & (key.index == read() + 1)
        return (key.index <= query.index) & ~is_hidden

    by_kind = {"method": {"methods": mine}, "selector": {"select": similar}}
    return {"methods": "none"} | by_kind.get(kind, {"attention": masked})


@pytest.fixture(params=KINDS)
def kind(request):
    return request.param


@pytest.fixture
def run_version(run, make_task, kind):
    """The version is an object's attribute, which shows in what the function does and no more."""
    state, task = SimpleNamespace(), make_task(test_rows=4, formats=FORMATS)
    flags = flags_for(kind, lambda: state.version)

    def call(version, **options):
        state.version = version
        return run(**{"task": task} | flags | options)

    return call


def rows(results, kind):
    """The seeds of each row of the tables that rests on the function, the current ones first."""
    found = results.scores.seeds[results.scores.method == ("mine" if kind == "method" else "none")]
    return list(filter(None, found))


def is_current(cell, kind):
    return "mine" in cell.info["metrics"] if kind == "method" else "stale" not in cell.info


@pytest.mark.parametrize("seed", [0, 3], ids=["a seed again", "a new seed"])
def test_other_seeds_are_neither_averaged_nor_ensembled(run_version, kind, seed, tmp_path):
    run_version(0, seeds=range(3), ensemble="seeds")
    run_version(1, seeds=seed, ensemble="seeds")
    results = experiments.load(tmp_path / "run")
    earlier = [] if kind == "method" else [sorted({0, 1, 2} - {seed})]
    assert rows(results, kind) == [[seed], *earlier]
    for ensemble, members in zip(results.ensembles.cell, results.ensembles.parts, strict=True):
        assert "mine" not in ensemble.info["metrics"]
        assert kind == "method" or not any(is_current(cell, kind) for cell in members)
    run_version(1, seeds=range(4))
    results = experiments.load(tmp_path / "run")
    assert rows(results, kind) == [[0, 1, 2, 3]]
    assert not any({"stale", "stale_metrics"} & cell.info.keys() for cell in results.cells)


def test_other_formats_shots_and_tasks_go_stale_too(run_version, kind, make_task, tmp_path):
    run_version(0, seeds=0, format="all", shots=[2, 3])
    run_version(0, seeds=0, task=make_task("other", test_rows=4))
    run_version(1, seeds=0, shots=2)
    cells = experiments.load(tmp_path / "run").cells
    assert [is_current(cell, kind) for cell in cells] == [True, False, False, False, False]


@pytest.mark.parametrize("kind", ["selector", "mask"])
def test_stale_versions_stay_apart_and_one_that_returns_is_current(run_version, kind, tmp_path):
    for version, seeds in enumerate([[0, 1], 2, 3]):
        run_version(version, seeds=seeds)
    assert rows(experiments.load(tmp_path / "run"), kind) == [[3], [0, 1], [2]]
    run_version(0, seeds=0)
    assert rows(experiments.load(tmp_path / "run"), kind) == [[0, 1], [2], [3]]


@pytest.mark.parametrize("kind", ["mask"])
@pytest.mark.parametrize("version", [0, 1])
def test_earlier_settings_bring_back_their_methods_under_today_s_mask(
    run_version, version, tmp_path
):
    run_version(0, seeds=0, methods="contextual")
    run_version(0, seeds=0, limit=2)
    (restored,) = run_version(version, seeds=0).cells
    (fresh,) = run_version(version, seeds=0, methods="contextual", out=tmp_path / "fresh").cells
    assert restored.records == fresh.records and "stale_metrics" not in restored.info


def test_a_function_that_does_the_same_is_the_same(run, make_task, kind, tmp_path, monkeypatch):
    task = make_task(test_rows=4)
    run(task, seeds=[0, 1, 2], out=tmp_path / "all", **flags_for(kind, lambda: 1))
    run(task, seeds=[0, 1], **flags_for(kind, lambda: 1))
    (tmp_path / "run/scores").rename(tmp_path / "unused")
    (tmp_path / "all/scores").rename(tmp_path / "run/scores")
    monkeypatch.setattr(Engine, "forward", lambda *_: pytest.fail("it scored"))
    run(task, seeds=2, **flags_for(kind, lambda: len("a")))
    assert rows(experiments.load(tmp_path / "run"), kind) == [[0, 1, 2]]


@pytest.mark.parametrize("kind", ["mask"])
def test_a_mask_is_tried_on_generated_answers_too(run_version, kind, make_task, tmp_path):
    task = make_task("free", classes=None, generation={"max_tokens": 2}, test_rows=2)
    for version, seed in [(0, 0), (0, 1), (1, 2)]:
        run_version(version, task=task, seeds=seed)
    assert rows(experiments.load(tmp_path / "run"), kind) == [[2], [0, 1]]


def test_a_comment_in_a_selector_changes_nothing(run, tmp_path):
    for seeds, comment in [([0, 1], ""), (0, "# the longest")]:
        (tmp_path / "mine.py").write_text(
            f"def f(a, b):\n    return [[len(row) for row in b]] * len(a) {comment}\n"
        )
        run(select=f"{tmp_path}/mine.py:f", seeds=seeds, limit=3, methods="none")
    assert rows(experiments.load(tmp_path / "run"), "selector") == [[0, 1]]


def test_an_edited_method_s_results_are_kept_and_the_others_hold(run, tmp_path, caplog):
    first = run(**flags_for("method", lambda: 0), limit=4).cells
    run(**flags_for("method", lambda: 1), limit=4, seeds=0)
    results = experiments.load(tmp_path / "run")
    assert results.cells[1].info["stale_metrics"] == {"mine": first[1].info["metrics"]["mine"]}
    assert rows(results, "none") == [[0, 1]] and "mine has changed since" in caplog.text
    assert "1 to 2 seeds" in str(results)


def test_a_group_does_not_average_two_versions(run, make_task, kind, tmp_path):
    for version, name in enumerate(["first", "second"]):
        make_task(name, test_rows=4)
        files = {"train": "{member}-train.jsonl", "test": "{member}-test.jsonl"}
        group = make_task(**files, members={name: {}})
        run(group, seeds=0, **flags_for(kind, lambda version=version: version))
    cells = experiments.load(tmp_path / "run").cells
    assert [is_current(cell, kind) for cell in cells] == [False, True]


def test_folders_of_two_versions_are_not_merged(run, make_task, kind, tmp_path):
    task = make_task(test_rows=4)
    for seed, version in enumerate([0, 0, 1]):
        flags = flags_for(kind, lambda version=version: version)
        run(task, seeds=seed, out=tmp_path / str(seed), **flags)
    assert rows(experiments.load(tmp_path / "0", tmp_path / "1"), kind) == [[0, 1]]
    with pytest.raises(experiments.RunError, match=f"different versions of the {kind}"):
        experiments.load(tmp_path / "0", tmp_path / "2")


def test_only_the_globals_that_a_method_reads_keep_folders_apart(run, tmp_path):
    script = {}
    exec("def mine(e): return [[SCALE * x + e.seed for x in row] for row in e.logprobs]", script)
    for seed, scale in enumerate([1, 1, 2]):
        script.update(seed=seed, SCALE=scale)
        run(seeds=seed, methods=script["mine"], limit=2, out=tmp_path / str(seed))
    assert rows(experiments.load(tmp_path / "0", tmp_path / "1"), "method") == [[0, 1]]
    with pytest.raises(experiments.RunError, match="different versions of the method mine"):
        experiments.load(tmp_path / "0", tmp_path / "2")


@pytest.mark.parametrize("kind", ["selector"])
def test_a_selector_is_asked_again_in_every_run(run_version, tmp_path):
    cells = [run_version(n, seeds=0, out=tmp_path / str(n)).cells[0] for n in (0, 1)]
    assert [cell.records[0]["demo_indices"] for cell in cells] == [[118, 119], [0, 1]]


@pytest.mark.parametrize("named", [False, True])
def test_a_classifier_notices_that_its_mask_has_changed(tiny_folder, load_once, named):
    state = SimpleNamespace(version=0)
    mask = flags_for("mask", lambda: state.version)["attention"]
    attention = gpt.Layout("named", mask) if named else mask
    options = {"model": tiny_folder, "shots": 2, "method": "contextual", "attention": attention}
    examples = ["12", "345", "6", "78"], ["sad", "glad"] * 2
    classifier = experiments.Classifier(**options).fit(*examples)
    state.version = 1
    with pytest.raises(experiments.RunError, match="other masks"):
        classifier.predict(["9"])
    fresh = experiments.Classifier(**options).fit(*examples).predict_proba(["9"])
    np.testing.assert_allclose(classifier.fit(*examples).predict_proba(["9"]), fresh)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("return 1 / 0", "line 3: the selector f raised ZeroDivisionError"),
        ("return [[1], [1, 2]]", "line 1: the selector f raised ValueError"),
        ("pass\nraise SystemExit", "line 4: SystemExit"),
    ],
)
def test_a_faulty_selector_is_named(tare, make_task, tiny_folder, tmp_path, body, message):
    (tmp_path / "mine.py").write_text(f"def f(items, rows):\n\n    {body}\n")
    flags = ["--model", tiny_folder, "--task", make_task(), "--out", tmp_path / "run"]
    assert_refused(tare("run", *flags, "--select", f"{tmp_path}/mine.py:f"), f"mine.py, {message}")


def test_a_faulty_method_is_named(run):
    def mine(evidence):
        return evidence.logprob

    where = f"test_edited_functions.py, line {mine.__code__.co_firstlineno + 1}"
    with pytest.raises(experiments.RunError, match=f"{where}: the method mine raised Attribute"):
        run(methods=mine, limit=2)
