"""Whole runs, the score store and the window, on the tiny model."""

import json

import numpy as np
import pytest
from tiny import VOCABULARY, Tiny, tokenizer_json

import calib
import data
import experiments
import gpt
from data.prompting.answers import extract
from data.schema.task_parts import Generation
from experiments.spec.grid import cells_of
from experiments.spec.options import Spec

GENERATIVE = {"classes": None, "generation": {"max_tokens": 3, "released_top_tokens": 5}}


def stored(tmp_path):
    return json.loads((tmp_path / "run/results.json").read_text())


def reference(tiny, lm, prompt, words=(" sad", " glad")):
    return [tiny.score(lm.tokenizer.encode(prompt), lm.tokenizer.encode(word)) for word in words]


@pytest.fixture
def tokens_fed(load_once, tiny_folder):
    """Counts the tokens that the tiny model was fed since the last call."""
    engine = load_once(tiny_folder).engine
    last = engine.tokens

    def count():
        nonlocal last
        fed, last = engine.tokens - last, engine.tokens
        return fed

    return count


def test_the_folder_has_the_documented_shape(run, make_task, tiny, lm, tiny_folder, tmp_path):
    task = make_task(train_rows=[("a", "glad")], test_rows=[("b", "sad"), ("c", "glad")])
    run(task, shots=1, seeds=3)
    content = stored(tmp_path)
    (cell,) = content["cells"]
    assert (content["format_version"], content["aggregates"]) == (2, [])
    named = {"model": str(tiny_folder), "task": "moods", "format": "default", "attention": "causal"}
    counted = {"shots": 1, "seed": 3, "size": 2, "demo_indices": [0], "labels": ["sad", "glad"]}
    assert cell.items() >= (named | counted).items()
    assert list(cell["metrics"]) == ["none", "contextual", "batch"] and cell["score_seconds"] > 0
    lines = (tmp_path / "run" / cell["records"]).read_text().splitlines()
    record = json.loads(lines[1])
    expected = reference(tiny, lm, "a\nMood: glad\n\nc\nMood:")
    assert record["logprobs"] == pytest.approx(expected, abs=1e-4)
    assert (record["index"], record["answer"], record["shots_kept"]) == (1, "glad", 1)
    assert record["predictions"]["none"] == ["sad", "glad"][np.argmax(expected)]
    (loaded,) = experiments.load(tmp_path / "run").cells
    assert loaded.logprobs.shape == (2, 2) and list(loaded.answers) == [0, 1]


def test_synonyms_are_summed_and_probes_can_be_changed(run, make_task, tiny, lm):
    format = {"template": "{input}\nMood: {answer}", "labels": [["sad", "very bad"], "glad"]}
    (cell,) = run(make_task(formats={"default": format}), shots=0, seeds=0, probes=["zz"]).cells
    sad, bad, glad = reference(tiny, lm, "zz\nMood:", [" sad", " very bad", " glad"])
    assert cell.info["probe_logprobs"]["0"][0] == pytest.approx(
        [np.logaddexp(sad, bad), glad], abs=1e-4
    )


def test_a_seed_gives_the_same_cell_alone_and_after_another(run, tmp_path):
    first, second = run(seeds=[1, 2]).cells
    (alone,) = run(seeds=2, out=tmp_path / "alone").cells
    assert alone.info["demo_indices"] == second.info["demo_indices"] != first.info["demo_indices"]
    assert [r["predictions"] for r in alone.records] == [r["predictions"] for r in second.records]
    assert alone.logprobs == pytest.approx(second.logprobs, abs=1e-5)  # they shared rows


@pytest.mark.parametrize("change", ["weights", "config", "data"])
@pytest.mark.slow
def test_stored_scores_never_serve_another_model_or_text(
    run, make_task, lm, tmp_path, change, caplog
):
    options = {"model": Tiny().save(tmp_path / "model"), "shots": 0, "seeds": 0}
    (old,) = run(make_task(test_rows=[("b", "sad")]), **options).cells
    model = Tiny(seed=int(change == "weights"), heads=2 if change == "config" else 4)
    model.save(tmp_path / "model")
    text = "c" if change == "data" else "b"
    (new,) = run(make_task(test_rows=[(text, "sad")]), **options).cells
    assert new.logprobs[0] == pytest.approx(reference(model, lm, f"{text}\nMood:"), abs=1e-4)
    assert "had other settings" in caplog.text and len(stored(tmp_path)["cells"]) == 1
    (kept,) = (json.loads(path.read_text()) for path in tmp_path.glob("run/cells/*.1-*.json"))
    assert json.loads((tmp_path / "run" / kept["records"]).read_text()) == old.records[0]


def test_another_tokenizer_is_scored_anew(run, make_task, tiny, tmp_path):
    task, model = make_task(test_rows=[("b", "sad")]), tiny.save(tmp_path / "model")
    run(task, model=model, shots=0, seeds=0)
    bytes_only = {"type": "BPE", "vocab": VOCABULARY, "merges": []}
    (model / "tokenizer.json").write_text(tokenizer_json(model=bytes_only))
    (cell,) = run(task, model=model, shots=0, seeds=0).cells
    context, answer = ([VOCABULARY[piece] for piece in text] for text in ("bĊMood:", "Ġsad"))
    assert cell.logprobs[0, 0] == pytest.approx(tiny.score(context, answer), abs=1e-4)


def test_a_bad_second_model_or_report_folder_stops_the_run_at_once(run, tiny_folder, tmp_path):
    with pytest.raises(gpt.ModelError, match=r"config\.json is missing"):
        run(model=[tiny_folder, tmp_path])
    (tmp_path / "run").mkdir()
    (tmp_path / "run/report").write_text("mine")
    with pytest.raises(experiments.RunError, match="not a report"):
        run(report=True)
    assert not (tmp_path / "run/scores").exists()


@pytest.mark.slow
def test_home_folders_and_numpy_numbers_are_understood(run, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    run(out="~/there", limit=np.int64(6), seeds=np.arange(1))
    assert experiments.load("~/there").cells[0].info["size"] == 6
    assert experiments.report("~/there", out="~/page") == tmp_path / "page/index.html"


@pytest.fixture
def narrow(run, make_task, tmp_path):
    """A 64-token window; the instruction takes 4 tokens, a shot 9, and a query its input + 3."""
    model = Tiny(window=64)
    format = {"instruction": "Do", "template": "{input}\nMood: {answer}"}
    train = [(f"{n}{n}{n}", "sad") for n in range(8)]

    def call(*lengths, **options):
        rows = [("x" * (length - 1) + "y", "sad") for length in lengths]
        task = make_task(train_rows=train, test_rows=rows, formats={"default": format})
        return run(task, model=model.save(tmp_path / "narrow"), shots=8, seeds=0, **options).cells[
            0
        ]

    return model, call


def test_whole_shots_are_dropped_and_probes_see_the_same_ones(narrow, lm):
    model, call = narrow
    cell = call(12, 13, 13, methods=["contextual", "batch"], probes=["?"])
    assert [record["shots_kept"] for record in cell.records] == [5, 4, 4]
    for record, length in zip(cell.records, [12, 13, 13], strict=True):
        kept = cell.info["demo_indices"][-record["shots_kept"] :]
        opening = "Do\n\n" + "".join(f"{n}{n}{n}\nMood: sad\n\n" for n in kept)
        item = reference(model, lm, opening + "x" * (length - 1) + "y\nMood:")
        probe = reference(model, lm, opening + "?\nMood:")
        assert record["logprobs"] == pytest.approx(item, abs=1e-4)
        assert cell.info["probe_logprobs"][str(len(kept))][0] == pytest.approx(probe, abs=1e-4)
        confidence = np.exp(calib.contextual([item], [probe])).max()
        assert record["confidence"]["contextual"] == pytest.approx(confidence, abs=1e-4)
    assert "2 different items" in cell.info["not_applicable"]["batch"]


def test_an_input_is_cut_only_on_request(narrow):
    _, call = narrow
    with pytest.raises(experiments.RunError, match=r"row 0 .* 80 tokens with 8 shots"):
        call(1, overflow="error")
    with pytest.raises(experiments.RunError, match=r"row 1 .* 67 tokens .* --overflow truncate"):
        call(5, 60)
    cell = call(60, overflow="truncate")
    assert (cell.records[0]["shots_kept"], cell.records[0]["characters_cut"]) == (0, 3)
    assert cell.info["first_prompt"] == "Do\n\n" + "x" * 56 + "y\nMood:"
    assert "cut from the left" in call(3, probes=["long " * 9]).info["notes"][-1]


def test_an_item_is_never_its_own_shot(run, make_task):
    results = run(make_task(train=None, test_rows=3), shots=2, seeds=range(6))
    for cell in results.cells:
        assert sorted([*cell.info["demo_indices"], cell.records[0]["index"]]) == [0, 1, 2]
        assert cell.info["size"] == 1
    assert "contextual" in str(results)
    with pytest.raises(data.DataError, match="more than the 2 training rows"):
        run(make_task(train=None, test_rows=3), shots=3)


@pytest.mark.parametrize("shots_from", ["random", "balanced", "first"])
def test_with_one_file_every_seed_has_the_same_items(make_task, shots_from, caplog):
    task = make_task(train=None, test_rows=60, shots_from=shots_from)
    cells = cells_of(Spec.of("run", task=task, shots=16, seeds=range(6), limit=20))
    assert {cell.test_indices for cell in cells} == {cells[0].test_indices}
    for cell in cells:
        assert len({*cell.test_indices, *cell.demo_indices}) == 36
    assert ("leaves only 40 rows for the shots" in caplog.text) == (shots_from != "first")
    (short,) = cells_of(Spec.of("run", task=task, shots=16, seeds=0, limit=50))
    assert sorted([*short.test_indices, *short.demo_indices]) == list(range(60))


def test_a_constant_model_predicts_the_first_label_and_shows_its_ties(run, tmp_path):
    results = run(model=Tiny(scale=0).save(tmp_path / "constant"), seeds=0)
    assert {p for r in results.cells[0].records for p in r["predictions"].values()} == {"sad"}
    assert "ties, which go to the first label: none 20, contextual 20, batch 20" in str(results)


def test_identical_prompts_count_once(run, tmp_path):
    def table(seeds):
        return str(run(shots=0, seeds=seeds, methods="batch")).splitlines()[2:6]

    assert table(0) == table(range(5))


def test_generated_answers_follow_the_calibrated_first_token(run, make_task, tiny, lm, tokens_fed):
    task = make_task(test_rows=6, **GENERATIVE)
    (cell,) = run(task, shots=0, seeds=0, methods=["contextual", "batch"]).cells
    assert cell.info["labels"] is None and "free text" in cell.info["not_applicable"]["batch"]
    contexts = [lm.tokenizer.encode(f"{text}\nMood:") for text in ("N/A", "[MASK]", "")]
    content_free = np.mean([np.exp(tiny.logprobs(context)[0]) for context in contexts], axis=0)
    for number, record in enumerate(cell.records):
        context = lm.tokenizer.encode(f"e{number * 37}\nMood:")
        p = np.exp(tiny.logprobs(context)[0])
        for method, first in {
            "none": p.argmax(),
            "contextual": (p - content_free).argmax(),
        }.items():
            text = lm.decode(tiny.greedy(context, 3, start=[first]))
            assert record["first_token"][method] == first
            assert record["predictions"][method] == text.strip().split("\n")[0].strip()
    tokens_fed()
    run(task, shots=0, seeds=1, methods="contextual")
    assert tokens_fed() == 0


@pytest.mark.parametrize("output", ["Oslo ", " Oslo\nBergen", "\n\nOslo \n", "Oslo\r\n"])
def test_white_space_does_not_break_an_exact_match(output):
    assert extract([output], Generation()) == "Oslo"


def test_members_of_a_group_weigh_the_same(run, make_task, tmp_path):
    make_task("short", test_rows=3)
    make_task("long", test_rows=30)
    members = {"short": {}, "long": {}}
    task = make_task(train="{member}-train.jsonl", test="{member}-test.jsonl", members=members)
    short, long = run(task, seeds=0).cells
    (group,) = stored(tmp_path)["aggregates"]
    assert (group["members"], group["partial"]) == (["moods/short", "moods/long"], False)
    mean = (short.correct("none").mean() + long.correct("none").mean()) / 2
    assert group["metrics"]["none"]["accuracy"] == pytest.approx(mean)
