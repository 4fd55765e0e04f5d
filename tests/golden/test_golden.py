"""Real GPT-2 and real data against values computed in PyTorch with the paper's own code.

A cell's first items are the cell at a lower limit, so a few stand for it. Set TARE_GOLDEN_ALL=1
to compare every item, which takes about two minutes more.
"""

import json
import os
from pathlib import Path

import numpy as np
import pytest
from flax import nnx

import calib
import data
import experiments
import gpt
from data.prompting.sampling import draw_items

pytestmark = [pytest.mark.slow, pytest.mark.real_models]

CLASSIFICATION = [
    *(f"{task}_4shot_seed0" for task in ("agnews", "cb", "dbpedia", "rte", "trec")),
    *(f"sst2_{shots}shot_seed0" for shots in (0, 1, 8)),
    *(f"sst2_4shot_seed{seed}" for seed in range(5)),
    "trec_0shot_seed0",
    "sst2_4shot_seed0_prefix",
]
GENERATION = [
    *(f"{task}_4shot_seed0" for task in ("atis-airline", "lama-P108", "mit-genre")),
    *(f"{task}_1shot_seed0" for task in ("atis-date", "mit-director")),
    "lama-P19_0shot_seed0",
]
EVERY_ITEM = os.environ.get("TARE_GOLDEN_ALL")
MESHES = ["data=2,model=4", "data=8,model=1", "data=1,model=8"]
METHODS = ["none", "contextual", "contextual-released"]


def read(shared, name):
    return json.loads((shared / f"golden/zhao/gpt2_{name}.json").read_text())


def run_cell(shared, golden, run, items, model="gpt2"):
    (cell,) = run(
        golden["task"],
        model=model,
        shots=golden["shots"],
        seeds=golden["seed"],
        limit=golden["limit"] if EVERY_ITEM else items,
        attention=golden.get("attention"),
        methods=METHODS,
        data_dir=shared / "data",
    ).cells
    assert cell.info["demo_indices"] == golden["demo_indices"]
    assert cell.info["first_prompt"] == golden["first_prompt"]
    assert [r["index"] for r in cell.records] == golden["test_indices"][: cell.info["size"]]
    return cell


@pytest.mark.parametrize("name", CLASSIFICATION + GENERATION)
def test_rows_and_answers(shared, name):
    golden = read(shared, name)
    dataset = data.load_datasets([golden["task"]], shared / "data")[0]
    rows = draw_items(dataset, golden["limit"])
    assert (len(dataset.train), len(dataset.test)) == (golden["train_size"], golden["test_size"])
    assert list(rows) == golden["test_indices"]
    assert [dataset.test[row].answer for row in rows] == golden["answers"]


@pytest.mark.parametrize("name", CLASSIFICATION)
def test_classification(shared, run, name):
    golden = read(shared, name)
    cell = run_cell(shared, golden, run, items=4)
    expected = np.array(golden["logprobs"][: cell.info["size"]])
    assert cell.info["labels"] == [words[0] for words in golden["label_words"]]
    np.testing.assert_allclose(cell.logprobs, expected, atol=1e-3)
    probes = cell.info["probe_logprobs"][str(golden["shots"])]
    np.testing.assert_allclose(probes, golden["probe_logprobs"], atol=1e-3)
    for method in METHODS:
        scores = expected - np.log(golden["p_cf"].get(method, 1))
        for record, row in zip(cell.records, scores, strict=True):
            assert row[cell.info["labels"].index(record["predictions"][method])] > row.max() - 1e-3


@pytest.mark.parametrize("mesh", MESHES if EVERY_ITEM else MESHES[:1])
def test_gpt2_on_a_mesh(shared, run, tmp_path, mesh):
    """13 items, which no lane count divides."""
    cell = {"task": "sst2", "model": "gpt2", "shots": 1, "seeds": 0, "limit": 13, "methods": "none"}
    (alone,) = run(**cell, data_dir=shared / "data", out=tmp_path / "alone").cells
    (split,) = run(**cell, data_dir=shared / "data", mesh=mesh).cells
    np.testing.assert_allclose(split.logprobs, alone.logprobs, atol=1e-4, rtol=0)


def test_pythia(shared, run):
    golden = json.loads(Path(__file__).with_name("pythia.json").read_text())
    model = "EleutherAI/pythia-160m"
    cell = run_cell(shared, read(shared, "sst2_4shot_seed0"), run, items=8, model=model)
    expected = np.array(golden["logprobs"][: cell.info["size"]])
    for method, scores in [
        ("none", expected),
        ("contextual", calib.contextual(expected, golden["probe_logprobs"])),
    ]:
        predicted = [record["predictions"][method] for record in cell.records]
        assert predicted == [cell.info["labels"][chosen] for chosen in scores.argmax(1)]
    # Its logits are near 800, where float32 rounding moves PyTorch's scores by as much.
    np.testing.assert_allclose(cell.logprobs, expected, atol=5e-3)


def test_smollm2(shared, run):
    golden = json.loads((shared / "golden/zhao/smollm2_sst2_4shot_seed0.json").read_text())
    cell = run_cell(shared, golden, run, items=8, model="HuggingFaceTB/SmolLM2-135M")
    np.testing.assert_allclose(cell.logprobs, golden["logprobs"][: cell.info["size"]], atol=1e-3)
    probes = cell.info["probe_logprobs"]["4"]
    np.testing.assert_allclose(probes, golden["probe_logprobs"], atol=1e-3)


@pytest.mark.parametrize("name", CLASSIFICATION)
def test_accuracy_from_the_golden_scores(shared, name):
    golden = read(shared, name)
    both = golden["logprobs"], golden["probe_logprobs"]
    results = [both[0], calib.contextual(*both), calib.contextual_released(*both)]
    for method, scores in zip(METHODS, results, strict=True):
        accuracy = calib.evaluate(scores, golden["answers"])["accuracy"]
        assert accuracy == pytest.approx(golden["accuracy"][method])


@pytest.mark.parametrize("name", GENERATION)
def test_generation(shared, run, name):
    golden = read(shared, name)
    cell = run_cell(shared, golden, run, items=8)
    for method in METHODS:
        for place, record in enumerate(cell.records):
            if golden["first_token_margin"][method][place] >= 1e-4:
                assert record["first_token"][method] == golden["first_token"][method][place]
                assert record["predictions"][method] == golden["predictions"][method][place]


@pytest.mark.parametrize(("seed", "overflowing"), [(1, 3), (2, 2)][: 2 if EVERY_ITEM else 1])
def test_cb_overflows_at_eight_shots(shared, run, seed, overflowing, caplog):
    options = {"shots": 8, "seeds": seed, "methods": "contextual", "data_dir": shared / "data"}
    sizes = {"hidden_size": 8, "num_layers": 1, "num_heads": 1, "mlp_size": 8}
    config = gpt.ModelConfig(vocab_size=50257, window=1024, **sizes)  # only the tokens count here
    model = gpt.from_decoder(gpt.Decoder(config, rngs=nnx.Rngs(0)), "gpt2")
    results = run("cb", model=model, **options)
    (cell,) = results.cells
    kept = [record["shots_kept"] for record in cell.records]
    assert sum(count < 8 for count in kept) == overflowing
    assert set(cell.info["probe_logprobs"]) == set(map(str, kept))
    assert f"{overflowing} of 56 items overflow" in caplog.text
    assert f"{overflowing} of 56 prompts overflowed" in str(results)


def test_the_interval_counts_the_choice_of_shots(shared):
    """The gain of 1.7 points is certain by items alone (±1.2), but not by seeds (±2.9)."""
    gains = []
    for seed in range(5):
        golden = read(shared, f"sst2_4shot_seed{seed}")
        calibrated = calib.contextual(golden["logprobs"], golden["probe_logprobs"])
        after, before = (
            calib.predict(s) == golden["answers"] for s in (calibrated, golden["logprobs"])
        )
        gains.append(after.astype(float) - before)
    mean, low, high = 100 * np.array(calib.paired_interval(gains))
    assert mean == pytest.approx(1.7, abs=0.05)
    assert low < 0 and 2.8 < (high - low) / 2 < 3.6


def test_harm_is_said_plainly(shared, tare, tmp_path):
    status, output, errors = tare(
        *("run", "--model", "gpt2", "--task", "sst2", "--shots", 0, "--methods", "contextual"),
        *("--data-dir", shared / "data", "--out", tmp_path, "--no-report"),
    )
    assert status == 0
    assert " 72.7 " in output and " 66.7 " in output and " -6.0 " in output
    assert "contextual loses 6.0 points on gpt2, sst2, 0 shots (95% interval -1" in errors
    cells = experiments.load(tmp_path).cells
    assert [cell.info["score_seconds"] > 0 for cell in cells] == [True] + [False] * 4


def test_lama_runs_the_relations_that_are_present(shared, run, tmp_path, caplog):
    results = run("lama", shots=0, seeds=0, limit=2, methods="none", data_dir=shared / "data")
    assert "running the 28 of 41 members" in caplog.text and "/P17/test.jsonl" in caplog.text
    assert "lama (28 of 41)" in str(results)
    (group,) = json.loads((tmp_path / "run/results.json").read_text())["aggregates"]
    assert (group["task"], group["partial"], len(group["members"])) == ("lama", True, 28)
