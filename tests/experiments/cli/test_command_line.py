import importlib
import os
import re
import subprocess
import sys
import unittest.mock
from pathlib import Path

import pytest
from huggingface_hub.errors import GatedRepoError
from refusals import assert_refused

import experiments
import gpt

ROOT = Path(__file__).parents[3]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--task sst3", "Unknown task 'sst3'. Did you mean sst2?"),
        ("--task lama/P0", "Unknown task 'lama/P0'"),
        ("--task absent.yaml", "Cannot read absent.yaml"),
        ("--task sst2 --data-dir absent", "few-shot-learning/sst2/stsa.binary.train"),
        ("--task lama --data-dir absent", "Missing data files"),
        ("--task sst2", "Could not download"),
        ("--methods contextul", "Unknown method 'contextul'. Did you mean contextual?"),
        ("--model gtp2", "Unknown model 'gtp2'"),
        ("--model ./absent/model", "no such folder"),
        ("--shots 17", "17 shots are more than the 16 training rows"),
        ("--limit 0", "--limit takes"),
        ("--format terse", "no format 'terse'"),
        ("--attention round", "Unknown attention"),
        ("--dtype int2", "Unknown dtype"),
        ("--prior 0.2,0.3,0.5", "has 2 classes"),
        ("--seeds 0-999 --shots 0-100", "over 100,000 cells"),
        ("--colour red", "No such option"),
    ],
)
def test_bad_flags_are_refused_before_anything_is_written(
    tare, tiny_folder, tmp_path, flags, message
):
    usual = {"--model": tiny_folder, "--task": "demo-reviews", "--out": tmp_path / "run"}
    others = [part for pair in usual.items() if pair[0] not in flags for part in pair]
    assert_refused(tare("run", *others, *flags.split()), message)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("command", ["run", "convert"])
def test_a_cut_off_or_missing_weights_file_is_named(tare, tiny, tmp_path, command):
    model = tiny.save(tmp_path / "model")
    weights = model / "model.safetensors"
    flags = ["--task", "demo-reviews", "--model", model] if command == "run" else [model]
    for size in (weights.stat().st_size - 100, 20, 0):
        weights.write_bytes(weights.read_bytes()[:size])
        assert_refused(tare(command, *flags, "--out", tmp_path / "out"), f"{weights} is cut off")
    weights.unlink()
    assert_refused(tare(command, *flags, "--out", tmp_path / "out"), f"{weights} is missing")


@pytest.mark.slow
def test_a_hub_id_that_does_not_exist(server, tmp_path):
    hub = {"HF_ENDPOINT": server.address, "HF_HOME": str(tmp_path), "no_proxy": "127.0.0.1"}
    code = "from experiments.cli.main import main; main()"
    command = [sys.executable, "-c", code, "convert", "nobody/nothing", "--out", tmp_path / "out"]
    done = subprocess.run(command, env=os.environ | hub, capture_output=True, text=True)
    assert_refused((done.returncode, done.stdout, done.stderr), "Unknown model 'nobody/nothing'")
    assert any("nobody/nothing" in path for path in server.asked)


def test_a_gated_model_is_not_called_unknown(monkeypatch):
    def refuse(*_, **__):
        raise GatedRepoError("401", response=unittest.mock.Mock(headers={}))

    monkeypatch.setattr("huggingface_hub.snapshot_download", refuse)
    with pytest.raises(
        gpt.ModelError, match=r"gated.*licence.*owner/gated.*hf auth login.*HF_TOKEN"
    ):
        gpt.load("owner/gated")


@pytest.mark.slow
def test_convert_then_run(tare, tiny_folder, make_task, tmp_path):
    assert tare("convert", tiny_folder, "--out", tmp_path / "model")[:2] == (
        0,
        f"{tmp_path}/model\n",
    )
    status, output, errors = tare(
        *("run", "--model", tmp_path / "model", "--task", make_task(), "--out", tmp_path / "run"),
        *("--shots", "0,2", "--seeds", "1-3", "--limit", 9, "--probe", "a,b", "--probe", ""),
    )
    cells = experiments.load(tmp_path / "run").cells
    assert status == 0 and "[6/6]" in errors and "[6/6]" not in output
    assert [(c.info["shots"], c.info["seed"]) for c in cells[2:4]] == [(0, 3), (2, 1)]
    assert cells[0].info["probes"] == ["a,b", ""]
    scores = [100 * cell.correct("contextual").mean() for cell in cells[3:]]
    shown = rf"2 contextual nothing {sum(scores) / 3:.1f} \S+ \S+ \S+ {min(scores):.1f}"
    assert re.search(shown, " ".join(output.split()))
    assert (tmp_path / "run/report/index.html").exists()


def test_tasks_lists_them_all(tare):
    status, output, _ = tare("tasks")
    listed = {line.split()[0] for line in output.splitlines()[4:-1]}
    assert status == 0 and listed == {path.stem for path in ROOT.glob("data/tasks/*.yaml")}


def test_the_command_starts_without_any_large_library():
    large = {"jax", "matplotlib", "numpy"}
    code = f"import sys, experiments.cli.main; print({large} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


@pytest.mark.parametrize("package", ["gpt", "calib", "data", "experiments"])
def test_every_public_name_is_there_and_documented(package):
    module, manual = importlib.import_module(package), (ROOT / "docs/python.md").read_text()
    for name in module.__all__:
        assert getattr(module, name) and re.search(rf"[`.]{name}\b", manual), name
