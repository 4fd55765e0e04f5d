"""A repeated command does only what the folder lacks, on the tiny model."""

import dataclasses
import functools
import json
import shutil

import numpy as np
import pytest

import experiments
from experiments.evaluate.evaluators import EVALUATORS
from experiments.evaluate.methods.builtin import BUILT_IN
from gpt.inference.engine import Engine

SMALL = {"seeds": 0, "limit": 4}


def files(tmp_path):
    stored = (path for part in ("cells", "journal") for path in tmp_path.glob(f"run/{part}/*"))
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in stored}


@pytest.fixture
def forbid_scoring(monkeypatch):
    return lambda: monkeypatch.setattr(Engine, "forward", lambda *_: pytest.fail("it scored"))


def test_a_rerun_writes_nothing_and_a_new_method_only_adds(run, tmp_path, forbid_scoring):
    def mine(evidence):
        return evidence.logprobs / 2

    (first,) = run(methods=mine, **SMALL).cells
    before = files(tmp_path)
    forbid_scoring()
    run(methods=mine, **SMALL)
    assert files(tmp_path) == before
    run(methods=["contextual", "batch"], **SMALL)
    assert files(tmp_path).items() > before.items()
    (entry,) = json.loads((tmp_path / "run/results.json").read_text())["cells"]
    record = json.loads((tmp_path / "run" / entry["records"]).read_text().splitlines()[0])
    methods = ["none", "mine", "contextual", "batch"]
    assert list(entry["metrics"]) == list(record["predictions"]) == methods
    assert entry["score_seconds"] == first.info["score_seconds"]


@pytest.mark.parametrize(("fixed", "redone"), [("method", 1), ("kind", 2)])
def test_raising_a_version_redoes_its_results_once(
    run, tmp_path, monkeypatch, forbid_scoring, fixed, redone
):
    calls = []

    def fixed_batch(evidence):
        calls.append("batch")
        return np.tile([0.0, 1.0], (4, 1))

    def fixed_contextual(evidence):
        calls.append("contextual")
        return evidence.logprobs

    run(methods=["contextual", "batch"], **SMALL)
    before = files(tmp_path)
    forbid_scoring()
    for name, function in [("contextual", fixed_contextual), ("batch", fixed_batch)]:
        version = 2 if (fixed, name) == ("method", "batch") else 1
        traits = dataclasses.replace(BUILT_IN[name].traits, version=version)
        method = dataclasses.replace(BUILT_IN[name], function=function, _traits=traits)
        monkeypatch.setitem(BUILT_IN, name, method)
    if fixed == "kind":
        evaluator = dataclasses.replace(EVALUATORS["classes"], version=2)
        monkeypatch.setitem(EVALUATORS, "classes", evaluator)
    for _ in range(2):
        (cell,) = run(methods="none", **SMALL).cells
    assert len(calls) == redone and files(tmp_path).items() > before.items()
    assert {record["predictions"]["batch"] for record in cell.records} == {"glad"}


def test_an_interrupted_run_resumes_to_the_same_result(run, tmp_path, monkeypatch, forbid_scoring):
    whole, usual = run(out=tmp_path / "whole", limit=4), EVALUATORS["classes"]

    def interrupted(plan, calibrated):
        if plan.job.cell.seed == 1:
            raise KeyboardInterrupt
        return usual.record(plan, calibrated)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setitem(EVALUATORS, "classes", dataclasses.replace(usual, record=interrupted))
        run(limit=4)
    assert len(json.loads((tmp_path / "run/results.json").read_text())["cells"]) == 1
    forbid_scoring()
    assert [cell.records for cell in run(limit=4).cells] == [cell.records for cell in whole.cells]


def test_earlier_settings_restore_their_methods_but_vouch_for_no_function(run):
    def mine(evidence):
        return evidence.logprobs

    run(seeds=0, limit=5, methods=["batch", mine])
    run(seeds=0, limit=6, methods="none")
    (cell,) = run(seeds=0, limit=5, methods="none").cells
    assert [list(cell.info[key]) for key in ("metrics", "stale_metrics")] == [
        ["none", "batch"],
        ["mine"],
    ]


def test_earlier_settings_restore_a_study_s_own_methods(run):
    study = functools.partial(experiments.study, "content-free")
    (first,) = run(function=study, shots=2, **SMALL).cells
    run(seeds=0, limit=5, methods="none")
    (restored,) = run(methods="none", **SMALL).cells
    assert restored.info["metrics"] == first.info["metrics"]


def test_a_function_that_only_fails_outdates_nothing(run, tmp_path):
    run(methods=experiments.Method("mine", lambda evidence: evidence.logprobs), limit=4)
    before = files(tmp_path), (tmp_path / "run/results.json").read_text()
    with pytest.raises(experiments.RunError, match="AttributeError"):
        run(methods=experiments.Method("mine", lambda evidence: evidence.logprob), limit=4)
    assert (files(tmp_path), (tmp_path / "run/results.json").read_text()) == before


def test_deleted_cells_leave_no_mark_on_those_that_replace_them(run, tmp_path):
    def run_with(sign, **options):
        run(methods=experiments.Method("mine", lambda e: sign * e.logprobs), limit=4, **options)

    run_with(1, seeds=0)
    run_with(-1, seeds=1)
    shutil.rmtree(tmp_path / "run/cells")
    run_with(1, seeds=0)
    assert "mine" in experiments.load(tmp_path / "run").cells[0].info["metrics"]


@pytest.mark.parametrize("pattern", ["cells/*.json", "cells/*.jsonl", "scores/*/*.json"])
def test_damaged_files_are_redone(run, tmp_path, pattern, caplog):
    (before,) = run(methods="contextual", **SMALL).cells
    for path in (tmp_path / "run").glob(pattern):
        path.write_text(path.read_text().replace("[-", "[-1"))
    run(methods=["contextual", "batch"], **SMALL)
    assert "damaged" in caplog.text
    (after,) = experiments.load(tmp_path / "run").cells
    np.testing.assert_array_equal(after.logprobs, before.logprobs)


def test_a_finished_cell_takes_its_task_s_new_description(run, make_task, tmp_path):
    run(make_task(description="Old"), **SMALL)
    run(make_task(description="New"), **SMALL)
    (cell,) = experiments.load(tmp_path / "run").cells
    assert cell.info["description"] == "New"
    assert len(list(tmp_path.glob("run/cells/*.jsonl"))) == 1


def test_an_edited_format_is_stale_even_if_another_one_runs(run, make_task, tmp_path, caplog):
    def task(mark):
        templates = {"default": "{input} {answer}", "other": f"{{input}}{mark} {{answer}}"}
        return make_task(formats={name: {"template": own} for name, own in templates.items()})

    run(task(":"), format="all", methods="none", **SMALL)
    run(task("?"), methods="none", **SMALL)
    cells = experiments.load(tmp_path / "run").cells
    assert [cell.info.get("stale") for cell in cells] == [None, ["prompt"]]
    assert "holds 1 cell from before" in caplog.text
