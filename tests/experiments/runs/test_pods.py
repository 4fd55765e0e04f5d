"""Cells that share a wide mesh, and two real hosts on loopback with no disk in common."""

import json
import os
import shutil
import socket
import subprocess
import sys
import threading

import jax
import numpy as np
import on_a_pod
import pytest

import experiments
import gpt

pytestmark = pytest.mark.slow

WIDE = "data=8,model=1"


def assert_same_cells(ours, theirs):
    for cell, expected in zip(ours, theirs, strict=True):
        assert cell.info["fingerprint"] == expected.info["fingerprint"]
        np.testing.assert_allclose(cell.logprobs, expected.logprobs, atol=1e-4)
        assert cell.correct("contextual").tolist() == expected.correct("contextual").tolist()


def test_cells_share_steps_and_keep_their_results(run, make_task, load_once, tiny_folder, tmp_path):
    def twice(evidence):
        return evidence.logprobs - evidence.score([evidence.inputs[0] + "?"])

    task, engine = make_task(test_rows=37), load_once(tiny_folder, mesh=WIDE).engine
    tokens_before, seconds_before = engine.tokens, engine.seconds  # other tests use this model too
    options = {"task": task, "seeds": range(8), "methods": ["contextual"]}
    cells = run(**options, mesh=WIDE, out=tmp_path / "wide").cells
    assert cells[0].info["devices"].startswith("8 x")
    # Alone, a cell gives each of the 8 data shards its shots to compute again.
    alone = load_once(tiny_folder).engine
    before = alone.tokens
    assert_same_cells(cells, run(**options).cells)
    assert engine.tokens - tokens_before < 1.2 * (alone.tokens - before)
    seconds = [cell.info["score_seconds"] for cell in cells]
    assert sum(seconds) == pytest.approx(engine.seconds - seconds_before, abs=0.01)
    options["methods"] = ["contextual", twice]
    wide, narrow = run(**options, mesh=WIDE, out=tmp_path / "wide").cells, run(**options).cells
    assert [c.correct("twice").tolist() for c in wide] == [
        c.correct("twice").tolist() for c in narrow
    ]


def test_a_failing_method_loses_no_scores_of_the_pool(run, load_once, tiny_folder, tmp_path):
    def fails_at_seed_2(evidence):
        return evidence.logprobs + 1 // (2 - evidence.seed)

    engine = load_once(tiny_folder, mesh=WIDE).engine
    with pytest.raises(experiments.RunError, match="ZeroDivisionError"):
        run(seeds=range(4), methods=[fails_at_seed_2], mesh=WIDE)
    assert [cell.info["seed"] for cell in experiments.load(tmp_path / "run").cells] == [0, 1]
    tokens = engine.tokens
    assert len(run(seeds=range(4), methods="contextual", mesh=WIDE).cells) == 4
    assert engine.tokens == tokens


@pytest.fixture
def launch(tmp_path):
    """Starts a command on two hosts of two devices, each with its own folder and cache."""
    started = []

    def start(*arguments, program=("-c", "from experiments.cli.main import main; main()")):
        with socket.socket() as free:
            free.bind(("127.0.0.1", 0))
            cluster = ["--coordinator", f"127.0.0.1:{free.getsockname()[1]}", "--hosts", "2"]
        for rank in range(2):
            (home := tmp_path / f"host{rank}").mkdir(exist_ok=True)
            settings = {"TARE_CACHE_DIR": str(home / "cache"), "JAX_NUM_CPU_DEVICES": "2"}
            settings |= {"TARE_MESH": "data=2,model=2"}
            settings |= {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
            command = [sys.executable, *program, *map(str, arguments), *cluster, f"--rank={rank}"]
            streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
            started.append(
                subprocess.Popen(command, cwd=home, env=os.environ | settings, **streams)
            )
        return started[-2:]

    def kill():
        for process in started:
            process.kill()

    deadline = threading.Timer(400, kill)  # so that a deadlock fails the test
    deadline.start()
    yield start
    deadline.cancel()
    kill()


def test_two_hosts_survive_a_kill_and_give_one_host_s_result(
    launch, run, make_task, tiny_folder, tmp_path
):
    task = make_task(test_rows=257)
    for rank in range(2):
        shutil.copytree(tiny_folder, tmp_path / f"host{rank}/model")
        (tmp_path / f"host{rank}/data").mkdir()
        for rows in tmp_path.glob("*.jsonl"):
            shutil.copy(rows, tmp_path / f"host{rank}/data")
        shutil.copy(task, tmp_path / f"host{rank}")
    command = ["run", "--model", "model", "--task", task.name, "--data-dir", "data", "--out", "run"]
    command += ["--seeds", "0-9", "--methods", "contextual", "--no-report"]

    first, second = launch(*command)
    assert any(line.startswith("[2/10]") for line in second.stderr)
    second.terminate()
    errors = first.communicate(timeout=120)[1]
    assert (first.returncode, "another host or a device has stopped" in errors) == (1, True)
    assert "Traceback" not in errors
    finished = len(experiments.load(tmp_path / "host0/run").cells)
    assert 2 <= finished < 10

    outputs = [process.communicate(timeout=240) for process in launch(*command)]
    assert all(errors.count("(stored scores)") >= finished for _, errors in outputs)
    tables = [output[output.index("moods on model") :] for output, _ in outputs]
    assert tables[0] == tables[1]
    assert not (tmp_path / "host1/run").exists()
    assert all(any(tmp_path.glob(f"host{rank}/cache/models/*/tare.json")) for rank in range(2))
    expected = run(task, seeds=range(10), methods="contextual", out=tmp_path / "alone").cells
    assert_same_cells(experiments.load(tmp_path / "host0/run").cells, expected)


def leaves(tree):
    return jax.tree.leaves(json.loads(json.dumps(tree)))


def test_two_hosts_halve_every_kind_of_work_and_agree_with_one_device(
    launch, make_task, tiny_folder, tmp_path
):
    make_task(test_rows=400)
    make_task("answers", classes=None, generation={"max_tokens": 3})
    make_task("long", test_rows=[("a", "sad"), ("b" * 300, "glad")])
    texts = [f"{n} is not bad enough. " * (10 + n) for n in range(8)]
    (tmp_path / "texts.jsonl").write_text("".join(json.dumps({"text": t}) + "\n" for t in texts))
    (tmp_path / "text.txt").write_text("".join(texts).upper())
    for name in ("texts.jsonl", "text.txt"):
        (tmp_path / name).with_suffix(".yaml").write_text(f"test: {name}\ndocuments: {{}}\n")
    processes = launch(tiny_folder, tmp_path, program=[on_a_pod.__file__])
    alone = on_a_pod.outcomes(tiny_folder, "data=1,model=1", tmp_path, tmp_path / "alone")
    for process in processes:
        errors = process.communicate(timeout=300)[1]
        assert process.returncode == 0, errors
    first, second = (json.loads(p.read_text()) for p in sorted(tmp_path.glob("*/outcomes.json")))
    for name, (expected, tokens, _) in alone.items():
        assert first[name][0] == second[name][0], name
        assert leaves(first[name][0]) == pytest.approx(leaves(expected), abs=2e-3), name
        if name != "spread weights":  # those need all hosts for each step
            assert max(first[name][1], second[name][1]) <= 0.75 * tokens, name
    for name in ("cells", "one cell", "documents"):
        assert max(first[name][2], second[name][2]) < 0.65 * alone[name][2], name
    assert "ZeroDivisionError" in first["failing method"][0]
    assert "Test row 1 " in first["failing item"][0]
    assert alone["after the failure"][1] == 0
    stored = (experiments.load(tmp_path / out).cells for out in ("host0/run", "alone"))
    ours, theirs = ({cell.info["fingerprint"] for cell in cells} for cells in stored)
    assert ours <= theirs and len(theirs - ours) == 1  # the cell beside the one that failed
    for rank in range(2):
        found = json.loads((tmp_path / f"host{rank}/differences.json").read_text())
        assert found["name"] == [f"model{rank}"] * 2
        assert "differ in their prompts" in found["order"]
        assert "differ in their data." in found["data"]


def test_two_hosts_run_out_of_budget_at_the_same_seed(launch, make_task, tiny_folder):
    flags = "--precision", "0.1", "--budget", "3s", "--methods", "none", "--no-report"
    hosts = launch("run", "--model", tiny_folder, "--task", make_task(test_rows=2000), *flags)
    outputs, errors = zip(*(host.communicate(timeout=240) for host in hosts), strict=True)
    first, second = (output[output.index("moods on ") :] for output in outputs)
    assert first == second and all("when the budget ran out" in text for text in errors)


def test_two_hosts_train_as_one_does(launch, tiny_folder, tmp_path):
    (tmp_path / "text.txt").write_text("Mood: very good, not bad, sad enough. " * 40)
    flags = {"model": tiny_folder, "attention": "infill", "text": tmp_path / "text.txt"}
    flags |= {"steps": 3, "batch": 3, "length": 16, "held_out": 3, "save_every": 2}
    spelt = [f"--{name.replace('_', '-')}={value}" for name, value in flags.items()]
    for process in launch("adapt", *spelt, "--mesh=data=2,model=2,fsdp", "--out", tmp_path / "two"):
        errors = process.communicate(timeout=400)[1]
        assert process.returncode == 0, errors
    experiments.adapt(**flags, out=tmp_path / "one")
    one, two = (gpt.load(tmp_path / name) for name in ("one", "two"))
    np.testing.assert_allclose(*(lm.source.adaptations[0]["loss"] for lm in (one, two)), atol=1e-4)
    np.testing.assert_allclose(*(lm.score(["Mood:"], [[" sad"]]) for lm in (one, two)), atol=1e-3)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--hosts 2", "Give all of --coordinator, --hosts and --rank"),
        ("--coordinator 127.0.0.1 --hosts 2 --rank 0", "HOST:PORT"),
        ("--coordinator 127.0.0.1:1 --hosts 2 --rank 2", "less than --hosts"),
        ("--mesh data=3", "These do"),
    ],
)
def test_bad_flags(tare, tiny_folder, tmp_path, flags, message):
    usual = ["run", "--model", tiny_folder, "--task", "demo-reviews", "--out", tmp_path / "run"]
    status, _, errors = tare(*usual, *flags.split())
    assert (status, message in errors) == (2, True)
    assert not (tmp_path / "run").exists()
