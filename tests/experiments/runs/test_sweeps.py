"""Sweep files, tables for pandas, and the callback for finished cells."""

import numpy as np
import pandas
import pytest
from refusals import assert_refused

import experiments


def results_of(folder):
    return [(cell.info["fingerprint"], cell.records) for cell in experiments.load(folder).cells]


def test_a_file_equals_its_flags_and_a_new_value_scores_only_its_cells(
    tare, make_task, tiny_folder, tmp_path
):
    task, file = make_task(), tmp_path / "sweep.yaml"
    file.write_text(
        f"model: {tiny_folder}\ntask: {task}\nshots: [0, 2]\nseeds: 0-1\nreport: no\nlimit: 5\n"
        f"select: random,nearest\nprobe: ['no', '']\ntemplate: '{{input}}\\nSo: {{answer}}'\n"
        f"labels: {{sad: 007, glad: [yes, ok]}}\nout: {tmp_path / 'file'}\n"
    )
    flags = ["--model", tiny_folder, "--task", task, "--shots", "0,2", "--seeds", "0-1"]
    flags += ["--limit", 5, "--select", "random,nearest", "--probe", "no", "--probe", ""]
    flags += ["--template", r"{input}\nSo: {answer}", "--labels", "sad=007,glad=yes|ok"]
    assert tare("run", "--config", file)[0] == 0
    assert tare("run", *flags, "--no-report", "--out", tmp_path / "flags")[0] == 0
    again = ["--config", tmp_path / "flags/sweep.yaml", "--out", tmp_path / "again"]
    assert tare("run", *again)[0] == 0 and not (tmp_path / "again/report").exists()
    first, *others = (results_of(tmp_path / name) for name in ("file", "flags", "again"))
    assert len(first) == 8 and others == [first, first]

    _, _, progress = tare("run", "--config", file, "--shots", "0-2")
    scored = [line for line in progress.splitlines() if line.endswith(" s)")]
    assert scored and all("1 shot," in line for line in scored)
    assert "shots: [0, 2]" in (tmp_path / "file/sweep.1.yaml").read_text()


def test_python_arguments_survive_the_file(run, tmp_path):
    def halved(evidence):
        return evidence.logprobs / 2

    options = {"instruction": "A\\n, b:\n'c'", "seeds": iter([1]), "shots": np.array([1])}
    options |= {"prior": (0.25, 0.75), "verbalizer": {"sad": "a,b", "glad": "c"}, "probes": ""}
    (cell,) = run(**options, methods=["batch", halved]).cells
    file = tmp_path / "run/sweep.yaml"
    (again,) = experiments.run(config=file, out=tmp_path / "again", shots=None).cells
    assert again.info["fingerprint"] == cell.info["fingerprint"]
    assert "It also had 'halved'" in file.read_text()


@pytest.mark.parametrize("text", ["a\x85b", "a\u2028 b\r\n", "\ufeff\xa0\\n", " a\t\x1b "])
def test_characters_that_cannot_be_seen_survive_the_file(run, tmp_path, text, caplog):
    options = {"instruction": text, "probes": text, "labels": {"sad": f"x{text}y", "glad": "z"}}
    (cell,) = run(**options, seeds=0, limit=2, methods="none").cells
    (again,) = experiments.run(config=tmp_path / "run/sweep.yaml", out=tmp_path / "again").cells
    assert again.info["first_prompt"].startswith(text) and again.info["probes"] == [text]
    assert again.info["fingerprint"] == cell.info["fingerprint"] and "sweep" not in caplog.text


def test_a_study_repeats_from_its_file(run, tmp_path):
    run(function=lambda **flags: experiments.study("order", **flags), seeds=0, limit=4)
    experiments.study("order", config=tmp_path / "run/sweep.yaml", out=tmp_path / "again")
    assert results_of(tmp_path / "again") == results_of(tmp_path / "run")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("shot: 4", "'shot' is not a key of a sweep file. Did you mean shots?"),
        ("shots: many", "shots takes numbers"),
        ("shots:", "shots has no value"),
        ("seed: 1\nseeds: 2", "gives seeds twice"),
        ("chat: perhaps", "chat takes true or false"),
        ("template: {input}", "in quotes"),
        ("- shots", "must hold flags as keys"),
        ("format_version: 2", "Upgrade tare"),
        ("shots: [1", "line 1"),
    ],
)
def test_a_bad_file_is_named(tare, tmp_path, content, message):
    (tmp_path / "bad.yaml").write_text(content)
    outcome = tare("run", "--config", tmp_path / "bad.yaml")
    assert_refused(outcome, message)
    assert "bad.yaml" in outcome[2]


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
