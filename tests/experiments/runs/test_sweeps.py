"""Sweep files, tables for pandas, and the callback for finished cells."""

import numpy as np
import pandas
import pytest

import experiments


def results_of(folder):
    return [(cell.info["fingerprint"], cell.records) for cell in experiments.load(folder).cells]


def test_a_run_repeats_from_its_file_and_a_new_value_scores_only_its_cells(run, tare, tmp_path):
    run(shots=[0, 2], seeds=0, limit=3, probes="", template="{input}\nSo: {answer}")
    file = tmp_path / "run/sweep.yaml"
    assert tare("run", "--config", file, "--out", tmp_path / "again")[0] == 0
    assert results_of(tmp_path / "again") == results_of(tmp_path / "run")
    assert not (tmp_path / "again/report").exists()

    _, _, progress = tare("run", "--config", file, "--shots", "0-2")
    scored = [line for line in progress.splitlines() if line.endswith(" s)")]
    assert scored and all("1 shot," in line for line in scored)
    assert "shots: [0, 2]" in (tmp_path / "run/sweep.1.yaml").read_text()


def test_a_study_repeats_from_its_file(run, tmp_path):
    run(function=lambda **flags: experiments.study("order", **flags), seeds=0, limit=2, orders=2)
    experiments.study("order", config=tmp_path / "run/sweep.yaml", out=tmp_path / "again")
    assert results_of(tmp_path / "again") == results_of(tmp_path / "run")


def test_a_study_takes_the_ways_of_prompting_that_it_can_use(run):
    def study(name, **options):
        return run(function=lambda **flags: experiments.study(name, **flags), **options)

    cells = study("order", seeds=0, limit=2, orders=2, scoring=["direct", "channel"]).cells
    assert [cell.info["scoring"] for cell in cells] == ["direct"] * 2 + ["channel"] * 2
    with pytest.raises(experiments.RunError, match="the same shots for every item"):
        study("order", select="nearest")
    with pytest.raises(experiments.RunError, match="--scoring channel"):
        study("attention", scoring="channel")


@pytest.mark.usefixtures("unrendered")
def test_the_tables_are_tidy_and_hold_every_metric(run, make_task, tmp_path):
    tasks = [make_task(), make_task("free", classes=None, generation={"max_tokens": 2})]
    seen = []
    results = run(tasks, methods="contextual", on_cell=seen.append, report=True)
    assert seen == results.cells
    cells, items = results.to_pandas(), results.items_to_pandas()
    keys = ["task", "seed", "method"]
    assert len(cells) == len(cells.groupby(keys)) == 8 and len(items) == 8 * 20
    by_key, saved = cells.set_index(keys), pandas.read_csv(tmp_path / "run/report/tables/cells.csv")
    for cell in results.cells:
        for method, metrics in cell.info["metrics"].items():
            key = cell.info["task"], cell.info["seed"], method
            assert by_key.loc[key][list(metrics)].to_dict() == metrics
            in_file = saved.set_index(keys).loc[key][list(metrics)].to_dict()
            expected = metrics | {"accuracy": 100 * metrics["accuracy"]}
            assert in_file == pytest.approx(expected, abs=1e-6)
    np.testing.assert_allclose(items.groupby(keys).correct.mean(), by_key.sort_index().accuracy)
