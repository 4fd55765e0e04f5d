"""Real GPT-2 and real data against lm-evaluation-harness.

A few items stand for each file. Set TARE_GOLDEN_ALL=1 to compare them all, in about three minutes.
"""

import json
import os

import numpy as np
import pytest
from benchmark_tools import write_lines

pytestmark = [pytest.mark.slow, pytest.mark.real_models]

ALL = bool(os.environ.get("TARE_GOLDEN_ALL"))


def read(shared, name):
    return json.loads((shared / f"golden/benchmarks/gpt2_{name}.json").read_text())


def run_cell(run, shared, golden, items, **options):
    limit = golden["limit"] if ALL else items
    options |= {"limit": limit, "methods": "none", "data_dir": shared / "data"}
    (cell,) = run(golden["task"], model="gpt2", **options).cells
    assert [record["index"] for record in cell.records] == golden["test_indices"][:limit]
    expected = np.reshape(golden["logprobs"][:limit], (limit, -1))
    np.testing.assert_allclose([r["logprobs"] for r in cell.records], expected, atol=1e-3, rtol=0)
    assert cell.info["partial"]
    return cell


def test_lambada(run, shared):
    golden = read(shared, "lambada")
    cell = run_cell(run, shared, golden, 3)
    size = cell.info["size"]
    assert cell.correct("none").tolist() == golden["greedy"][:size]
    assert cell.info["metrics"]["none"] == pytest.approx(
        {
            "accuracy": np.mean(golden["greedy"][:size]),
            "perplexity": np.exp(-np.mean(golden["logprobs"][:size])),
        },
        rel=1e-3,
    )


@pytest.mark.parametrize("name", ["global_facts_5shot", "high_school_macroeconomics_0shot"])
def test_mmlu(run, shared, name):
    golden = read(shared, f"mmlu-{name}")
    cell = run_cell(run, shared, golden, 1, shots=golden["shots"])
    assert cell.info["first_prompt"] == golden["first_prompt"]
    assert cell.answers.tolist() == golden["answers"][: cell.info["size"]]
    right = np.argmax(golden["logprobs"], axis=1) == golden["answers"]
    expected = golden["accuracy"] if ALL else right[: cell.info["size"]].mean()
    assert cell.info["metrics"]["none"]["accuracy"] == expected


def test_pile(run, shared, tmp_path):
    golden = read(shared, "pile")
    rows = range(10) if ALL else [int(np.argmin(golden["tokens"]))]
    lines = (shared / "data" / golden["file"]).read_text().splitlines()
    write_lines(tmp_path / golden["file"], [json.loads(lines[row]) for row in rows])
    (cell,) = run("pile", model="gpt2", data_dir=tmp_path).cells
    for row, record in zip(rows, cell.records, strict=True):
        assert record["logprobs"] == pytest.approx([golden["logprobs"][row]], abs=0.05)
        for ours, theirs in [("subset", "subsets"), ("tokens", "tokens"), ("bytes", "bytes")]:
            assert record[ours] == golden[theirs][row]
    assert cell.info["window"] == cell.info["stride"] == golden["window"]
    bits = cell.info["metrics"]["none"]["bits_per_byte"]
    own = -golden["logprobs"][rows[0]] / np.log(2) / golden["bytes"][rows[0]]
    assert bits == pytest.approx(golden["bits_per_byte"] if ALL else own, abs=1e-4)
