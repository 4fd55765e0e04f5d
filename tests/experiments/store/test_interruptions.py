"""Kills, Ctrl-C and a full disk lose nothing: the same command then gives the same result."""

import errno
import itertools
import json
import os
import signal
import subprocess
import sys

import numpy as np
import pytest
from table_files import save
from tiny import Tiny

import experiments
import gpt
from experiments.evaluate.scoring import scorer, store
from experiments.predicting import prediction
from experiments.store.folder import RunFolder

pytestmark = pytest.mark.slow

STOPPING = """
import os, pathlib, signal, sys
from experiments.cli.main import main
from experiments.evaluate.scoring import scorer

def before(event, arguments):
    if event == "os.rename" and unsent and any(pathlib.Path(folder).glob(pattern)):
        os.kill(os.getpid(), unsent.pop())

folder, pattern, sent, *command = sys.argv[1:]
unsent, scorer.PROMPTS_AT_ONCE = [int(sent)], 8
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts out deaf to it
sys.addaudithook(before)
main(command)
"""


def stop_after(folder, pattern, sent, command):
    """The real command gets a signal in the middle of its first write after a matching file."""
    arguments = [*map(str, [sys.executable, "-c", STOPPING, folder, pattern, int(sent), *command])]
    process = subprocess.run(arguments, capture_output=True, text=True, timeout=300)
    return process.returncode, process.stderr


def stored_prompts(folder):
    return sum(len(json.loads(p.read_text())["entries"]) for p in folder.glob("scores/*/*.json"))


def assert_same(ours, theirs):
    for cell, expected in zip(ours.cells, theirs.cells, strict=True):
        np.testing.assert_allclose(cell.logprobs, expected.logprobs, atol=1e-5)
        assert [r["predictions"] for r in cell.records] == [
            r["predictions"] for r in expected.records
        ]


@pytest.mark.usefixtures("unrendered")
def test_real_runs_are_killed_at_several_points(run, make_task, tiny_folder, tmp_path):
    task = make_task()
    whole, out = run(task, out=tmp_path / "whole"), tmp_path / "run"
    command = ["run", "--model", tiny_folder, "--task", task, "--out", out]

    status, _ = stop_after(out, "scores/*/[!.]*", signal.SIGKILL, command)
    assert status == -signal.SIGKILL and not list(out.glob("cells/*"))
    assert 0 < stored_prompts(out) < 20, "inside the first cell"

    status, errors = stop_after(out, "cells/[!.]*.json", signal.SIGINT, command)
    assert status == 130 and errors.endswith("Stopped. The same command resumes.\n")
    assert "Traceback" not in errors and len(experiments.load(out).cells) == 1

    status, _ = stop_after(out, "report/tables/[!.]*", signal.SIGKILL, command)
    assert status == -signal.SIGKILL and list(out.rglob("*.draft"))
    assert_same(run(task, report=True), whole)
    assert stored_prompts(out) == stored_prompts(tmp_path / "whole"), "none was scored twice"
    assert (out / "report/index.html").exists() and not list(out.rglob("*.draft"))


def test_a_killed_prediction_resumes(tiny_folder, tmp_path, load_once):
    train = save(tmp_path / "train.csv", "text,label\na,sad\nb,glad\n")
    test = save(tmp_path / "new.csv", [["text"], *([f"e{n}"] for n in range(40))])
    out = tmp_path / "out.csv"
    work = prediction.work_folder(out)
    command = ["predict", "--model", tiny_folder, "--train", train, "--test", test, "--out", out]
    command += ["--method", "contextual"]
    stop_after(work, "scores/*/[!.]*", signal.SIGKILL, command)
    assert 0 < stored_prompts(work) < 40 and not out.exists()
    options = {"model": tiny_folder, "train": train, "test": test, "method": "contextual"}
    with RunFolder(work), pytest.raises(experiments.RunError, match=r"writing to .*out\.csv"):
        experiments.predict(out=out, **options)
    engine = load_once(tiny_folder).engine
    before = engine.tokens
    resumed = experiments.predict(out=out, **options)
    between = engine.tokens
    whole = experiments.predict(out=tmp_path / "whole.csv", **options)
    assert between - before < engine.tokens - between and resumed.labels == whole.labels
    np.testing.assert_allclose(resumed.probabilities, whole.probabilities, atol=1e-5)


def test_the_disk_fills_at_each_write(tare, run, make_task, tiny_folder, tmp_path, monkeypatch):
    """The interrupted run replaces one cell, adds a method to another, and makes a third."""
    task, sync = make_task(test_rows=12), os.fsync
    whole = run(task, seeds=range(3), methods=["contextual", "batch"], out=tmp_path / "whole")
    for allowed in itertools.count():
        out, writes = tmp_path / f"run{allowed}", itertools.count()
        run(task, seeds=0, methods="none", limit=5, out=out)
        run(task, seeds=1, methods="contextual", out=out)

        def filling(descriptor, writes=writes, allowed=allowed):
            if next(writes) >= allowed:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            sync(descriptor)

        command = ["run", "--model", tiny_folder, "--task", task, "--seeds", "0-2", "--out", out]
        command += ["--methods", "contextual,batch", "--no-report"]
        with monkeypatch.context() as patch:
            patch.setattr(os, "fsync", filling)
            status, _, errors = tare(*command)
        if status == 0:
            break
        assert status == 1 and f"cannot write {out}" in errors and "command resumes" in errors
        assert len(experiments.load(out).cells) >= 2
        assert tare(*command)[0] == 0
        assert_same(experiments.load(out), whole)
        assert len(list(out.glob("cells/*.json"))) == 5 and not list(out.rglob("*.draft"))
    assert allowed >= 10


@pytest.mark.parametrize("keys", [{}, {"classes": None, "generation": {"max_tokens": 2}}])
def test_a_slow_model_s_results_are_written_as_they_come(
    run, make_task, tmp_path, monkeypatch, keys
):
    monkeypatch.setattr(store, "SECONDS_PER_WRITE", 0)
    run(make_task(test_rows=6, **keys), seeds=0, methods="none")
    assert len(list(tmp_path.glob("run/scores/*/*"))) == stored_prompts(tmp_path / "run") >= 6


def test_a_long_cell_shows_its_progress(run, monkeypatch, caplog):
    monkeypatch.setattr(scorer, "PROMPTS_AT_ONCE", 10)
    monkeypatch.setattr(scorer, "SECONDS_PER_LINE", 0)
    with caplog.at_level("INFO", "tare"):
        run(seeds=0, methods="none")
    assert "Scored 20 of 23 prompts" in caplog.text


def test_scores_that_are_not_numbers_are_an_error(run, tmp_path):
    broken = Tiny()
    broken.tensors["ln_f.bias"][0] = np.nan
    with pytest.raises(gpt.ModelError, match="NaN"):
        run(model=broken.save(tmp_path / "broken"))
    assert not stored_prompts(tmp_path / "run") and not (tmp_path / "run/results.json").exists()


@pytest.mark.usefixtures("unrendered")
def test_a_finished_run_is_repeated_without_jax_or_drawing(run, make_task, tiny_folder, tmp_path):
    task, page = make_task(), tmp_path / "run/report/index.html"
    table = str(run(task, report=True))
    written = page.stat().st_mtime_ns
    code = "import sys, experiments as e; print(e.run(model=sys.argv[1], task=sys.argv[2], "
    code += "out=sys.argv[3]), {'jax', 'matplotlib', 'ml_dtypes'} & set(sys.modules))"
    command = [sys.executable, "-c", code, tiny_folder, task, tmp_path / "run"]
    usual = {name: value for name, value in os.environ.items() if name != "TARE_MESH"}
    assert subprocess.check_output(command, text=True, env=usual) == f"{table} set()\n"
    assert page.stat().st_mtime_ns == written
    run(task, methods="batch", report=True)
    assert "<td>batch</td>" in page.read_text()
