"""Runs that add seeds until their intervals are narrow enough."""

import gc
import re
import weakref

import pytest
from refusals import assert_refused
from tiny import Tiny

import experiments
from experiments.backends.local import FunctionBackend
from experiments.commands import runner
from experiments.evaluate.scoring.scorer import Scorer
from experiments.spec.options import Spec

pytestmark = pytest.mark.usefixtures("load_once")
SLOW = pytest.mark.slow


@pytest.fixture
def task(make_task):
    return make_task(test_rows=400)


def outcome(results):
    return [
        (
            cell.info["shots"],
            cell.info["seed"],
            [(r["index"], r["predictions"]) for r in cell.records],
        )
        for cell in results.cells
    ]


def half_widths(frame):
    return [*(frame.high - frame.low) / 2, *((frame.gain_high - frame.gain_low) / 2).dropna()]


def test_each_arm_stops_when_it_is_precise_and_equals_a_plain_rotation(run, task, tmp_path, caplog):
    caplog.set_level("INFO", "tare")
    results = run(task, precision=9, shots=[0, 2], methods="contextual")
    for frame in (results.estimates(), experiments.load(tmp_path / "run").estimates()):
        assert max(half_widths(frame)) <= 0.09 and set(frame.stopped) == {"precision"}
    assert re.search(
        r"shots, gain of contextual: ±[\d.]+ at \d+ seeds?, about 0:00:\d\d left", caplog.text
    )
    assert len(caplog.records) < len(results.cells) / 2
    seeds, (limit,) = dict(zip(frame.shots, frame.seeds, strict=True)), set(frame["limit"])
    assert seeds[0] != seeds[2] >= 12
    options = {"rotate": True, "limit": limit, "methods": "contextual", "out": tmp_path / "plain"}
    plain = run(task, shots=2, seeds=range(seeds[2]), **options)
    assert outcome(plain) == outcome(results)[seeds[0] :]
    assert plain.estimates().stopped.isna().all()


@SLOW
def test_neither_interruptions_nor_a_looser_run_change_the_result(run, task, tmp_path, monkeypatch):
    def interrupt(cell):
        if cell.info["seed"] == 13:
            raise KeyboardInterrupt

    options = {"task": task, "methods": "contextual"}
    straight = run(precision=6, out=tmp_path / "straight", **options)
    looser = run(precision=20, **options)
    assert outcome(looser) == outcome(straight)[:12] != outcome(straight)
    with pytest.raises(KeyboardInterrupt):
        run(precision=6, on_cell=interrupt, **options)
    assert experiments.load(tmp_path / "run").estimates().stopped.isna().all()
    assert outcome(run(precision=6, **options)) == outcome(straight)
    monkeypatch.setattr(Scorer, "_compute_batch", None)
    again = run(task, config=tmp_path / "run/sweep.yaml", budget="0.001s")
    assert again.estimates().equals(straight.estimates())


def test_on_many_data_shards_it_scores_ahead_and_stops_at_the_same_seed(
    run, task, tmp_path, monkeypatch
):
    options = {"precision": 6, "limit": 8, "methods": "contextual"}
    expected, sizes, score = run(task, **options), [], FunctionBackend.score

    def counting(backend, requests, *rest):
        sizes.append(len(requests))
        return score(backend, requests, *rest)

    monkeypatch.setattr(FunctionBackend, "score", counting)
    monkeypatch.setattr(FunctionBackend, "data_shards", 4)
    results = run(task, **options, out=tmp_path / "wide")
    assert outcome(results) == outcome(expected) == outcome(experiments.load(tmp_path / "wide"))
    assert len(results.cells) > 16 and min(sizes) >= 4 * 2 * 8 * 2  # shards, cells, items, labels
    assert all(cell.info["score_seconds"] for cell in results.cells)


def test_a_small_test_set_says_what_it_allows(run, caplog):
    frame = run(precision=1, shots=0, methods="none", limit=8).estimates()
    assert (frame.stopped.item(), frame.seeds.item()) == ("test set", 3)
    assert "Its 20 test rows allow about ±" in caplog.text


def test_a_budget_leaves_every_arm_an_interval_and_the_next_run_goes_on(run, task, caplog):
    options = {"precision": 1, "budget": "0.001s", "shots": [1, 2], "methods": "none", "limit": 8}
    first, second = (run(task, **options).estimates() for _ in range(2))
    assert set(first.stopped) == set(second.stopped) == {"budget"}
    assert first.seeds.min() >= 2 and second.seeds.min() > first.seeds.max()
    assert "when the budget ran out" in caplog.text


@SLOW
def test_methods_get_enough_items_and_a_folder_keeps_its_choices(run, task, tmp_path):
    def limit(**options):
        return run(task, precision=50, **options).cells[0].info["limit"]

    few = limit(methods="none")
    assert few < limit(methods="batch") == 32
    assert limit(methods="none", shots=0) == few
    assert limit(methods="oracle", shots=0) == 256
    assert len(experiments.load(tmp_path / "run").cells) == 12 + 12 + 1 + 1


@SLOW
def test_a_comparison_keeps_two_models_going_one_at_a_time(run, task, tmp_path, monkeypatch):
    models = [str(Tiny(seed=seed).save(tmp_path / f"model{seed}")) for seed in (1, 2)]
    opened, open_model = [], runner.open_model

    def open_alone(*arguments):
        assert not any(backend() for backend in opened)
        opened.append(weakref.ref(backend := open_model(*arguments)))
        return backend

    monkeypatch.setattr(runner, "open_model", open_alone)
    options = {"model": models, "precision": 9, "methods": "none", "limit": 8}
    gc.disable()
    try:
        alone = run(task, **options)
        compared = run(task, compare=",".join(models), **options)
    finally:
        gc.enable()
    before, after = (each.compare(*models) for each in (alone, compared))
    assert (after.high - after.low).item() <= 0.18 < (before.high - before.low).item()
    assert len(opened) <= 2 + 5 and " minus " in str(compared)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--precision 5 --seeds 0-4", "--precision contradicts --seeds"),
        ("--precision 0", "--precision takes points"),
        ("--budget soon", "--budget takes a time such as"),
        ("--budget 1m --ensemble seeds", "and --budget gives each seed its own"),
        ("--compare batch,oracle", "This run has method: none, contextual, batch"),
    ],
)
def test_flags_that_cannot_work_are_refused_at_once(
    tare, tiny_folder, make_task, tmp_path, flags, message
):
    usual = "--model", tiny_folder, "--task", make_task(), "--out", tmp_path / "run"
    assert_refused(tare("run", *usual, *flags.split()), message)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("given", ["0,2", (0, 2), ["0", "2"], [("0", "2")], ["0,2"]])
def test_a_comparison_is_a_text_or_a_pair(given):
    assert Spec.declared()["compare"].parse(given) == (("0", "2"),)


def test_a_dry_run_counts_the_first_seeds(run, task, tmp_path):
    text = str(run(task, precision=5, dry_run=True))
    assert " 12      384 " in text and "These are the first seeds" in text
    assert not (tmp_path / "run").exists()


@SLOW
@pytest.mark.parametrize("name", ["order", "bias"])
def test_a_study_stops_with_all_variants_of_its_last_seed(run, task, name):
    options = {"name": name, "shots": 2, "methods": "none", "precision": 40, "limit": 4}
    frame = (results := run(task, experiments.study, **options)).estimates()
    assert frame.variant.nunique() > 1 and frame.seeds.nunique() == 1
    assert frame.seeds[0] >= 12 and frame.stopped[frame.variant != ""].isna().all()
    assert sum(cell.info.get("stopped") == "precision" for cell in results.cells) == len(frame)
