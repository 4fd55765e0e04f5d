"""What the first release stored still opens.

`released/v1` was written by 566551d; see `released/record.py`. Never edit it.
"""

import shlex
import shutil
from pathlib import Path

import numpy as np
import pydantic
import pytest
from families import Llama
from released_folders import assert_only_added_to, assert_opens_whole
from table_files import read_back
from tiny import Tiny

import experiments
import gpt
from data.schema.task_parts import Beams, Format, Generation
from experiments.evaluate.job import Job
from experiments.evaluate.task_digests import keyed_fields
from experiments.store import keys

RELEASED = Path(__file__).parent / "v1"
COMMANDS = [shlex.split(line) for line in (RELEASED / "commands.txt").read_text().splitlines()]


@pytest.fixture
def released(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(RELEASED, tmp_path / "released"))


def commands_into(folder):
    return [command for command in COMMANDS if command[command.index("--out") + 1] == folder]


def contents(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file() and path.name != ".lock")
    return {path.relative_to(folder): path.read_bytes() for path in files}


def test_a_run_folder_opens_whole():
    cells = assert_opens_whole(RELEASED / "run")
    kinds = {cell.info["kind"] for cell in cells}
    assert kinds == {"classes", "options", "generation", "greedy_match", "documents"}


@pytest.mark.slow
def test_a_report_shows_every_task(released):
    cells, page = experiments.load("run").cells, experiments.report("run").read_text()
    assert all((cell.info["group"] or cell.info["task"]) in page for cell in cells)


def assert_results_are_kept():
    """A rerun may add fitted weights, metrics and default methods, and may change nothing else."""
    assert contents("run/scores") == contents(RELEASED / "run/scores")
    assert_only_added_to("run", RELEASED / "run")
    cells = (experiments.load(folder).cells for folder in ("run", RELEASED / "run"))
    for new, old in zip(*cells, strict=True):
        assert new.info["fingerprint"] == old.info["fingerprint"]
        assert new.info["consumes"].items() >= old.info["consumes"].items()
        for ours, theirs in zip(new.records, old.records, strict=True):
            for key in ours.keys() & {"predictions", "confidence", "credit", "f1", "first_token"}:
                kept = {name: ours[key][name] for name in theirs[key]}
                assert kept == pytest.approx(theirs[key])
                ours[key] = theirs[key]
            ours.pop("right_probability", None)
            assert ours == theirs
        for method, derived in old.metrics.items():
            assert derived == pytest.approx({key: new.metrics[method][key] for key in derived})


@pytest.mark.slow
def test_a_rerun_scores_nothing_and_only_adds_the_fits(released, tare, no_scoring):
    def rerun():
        for command in commands_into("run")[1:]:  # the second command superseded the first
            status, _, errors = tare(*command)
            assert status == 0 and "earlier release" not in errors
        return {path: data for path, data in contents("run").items() if "sweep" not in path.name}

    assert rerun() == rerun()
    assert_results_are_kept()
    assert "log_weights" in experiments.load("run").cells[0].info["calibrations"]["contextual"][0]


def test_a_superseded_cell_comes_back(released, tare, no_scoring):
    assert tare(*commands_into("run")[0])[0] == 0
    assert experiments.load("run").cells[0].info["size"] == 5


def test_the_score_store_gives_every_cell_again(released, tare, no_scoring):
    shutil.rmtree("run/cells")
    for command in commands_into("run")[1:]:
        assert tare(*command)[0] == 0
    pairs = zip(
        experiments.load("run").cells, experiments.load(RELEASED / "run").cells, strict=True
    )
    for new, old in pairs:
        assert new.info["fingerprint"] == old.info["fingerprint"]
        for ours, theirs in zip(new.records, old.records, strict=True):
            assert ours["logprobs"] == theirs["logprobs"]
            for method in ours["predictions"].keys() & theirs["predictions"].keys():
                assert ours["predictions"][method] == theirs["predictions"][method]


@pytest.mark.slow
def test_wrong_results_are_redone_once(released, tare, tmp_path):
    old = experiments.load("wrong").cells
    for command in commands_into("wrong"):
        assert "in an earlier release" in tare(*command)[2]
        assert "in an earlier release" not in tare(*command)[2]
        methods = [] if "--methods" in command else ["--methods", "contextual,auto,batch"]
        tare(*("fresh" if word == "wrong" else word for word in command), *methods)
    assert_only_added_to("wrong", RELEASED / "wrong")
    for before, after, fresh in zip(
        old, *(experiments.load(name).cells for name in ("wrong", "fresh")), strict=True
    ):
        assert after.records != before.records
        assert after.info.get("label_mass", 0) == pytest.approx(
            fresh.info.get("label_mass", 0), rel=1e-4
        )
        assert after.info["notes"] == fresh.info["notes"]
        for ours, theirs in zip(after.records, fresh.records, strict=True):
            assert ours["predictions"].items() >= theirs["predictions"].items()


def test_a_saved_calibration_gives_its_predictions(released):
    result = experiments.predict(calibration="calibration.json", test="tasks/test.csv")
    _, *rows = read_back(Path("predicted.csv"))
    assert result.labels == [row[2] for row in rows]
    np.testing.assert_allclose(result.probabilities, np.float64([r[-2:] for r in rows]), atol=1e-4)
    with pytest.raises(experiments.RunError, match=r"truncated or padded prompts\. Fit it again"):
        experiments.predict(calibration="calibration-wrong.json", test="tasks/test.csv")


@pytest.mark.parametrize(
    ("folder", "model"),
    [
        ("converted", Tiny(window=128, width=16, heads=2, layers=1)),
        ("converted-llama", Llama(tie_word_embeddings=True, intermediate_size=8)),
    ],
)
def test_a_converted_model_computes_what_its_source_does(folder, model):
    logits = gpt.load(RELEASED / folder).logits([3, 1, 4], range(3), np.tri(3))
    np.testing.assert_allclose(logits, model.logits([3, 1, 4]), atol=1e-4)


def test_an_adapted_model_gives_its_stored_scores(released, tare):
    (stored,) = [c for c in experiments.load("run").cells if c.info["model"] == "adapted"]
    (scores,) = gpt.load("adapted").score([stored.info["first_prompt"]], [[" glad", " sad"]])
    np.testing.assert_allclose(scores, stored.logprobs[0], atol=1e-4)
    assert "is finished already" in tare(*commands_into("adapted")[0])[2]


def with_a_new_field(kind):
    return pydantic.create_model("Later", __base__=kind, chat=(bool, False))


@pytest.mark.parametrize(
    ("kind", "fields"), [(Format, {"template": "{input} {answer}"}), (Generation, {}), (Beams, {})]
)
def test_a_new_field_counts_only_when_it_is_set(kind, fields):
    later = with_a_new_field(kind)
    assert keyed_fields(later(**fields)) == keyed_fields(kind(**fields))
    assert keyed_fields(later(**fields, chat=True)) == keyed_fields(kind(**fields)) | {"chat": True}


def test_a_new_field_and_setting_supersede_nothing(released, tare, no_scoring, monkeypatch):
    later = with_a_new_field(Format)
    monkeypatch.setattr(
        "data.schema.task.Task.format", lambda task, name: later(**task.formats[name].model_dump())
    )
    monkeypatch.setattr(keys, "DECIDING", (*keys.DECIDING, "later"))
    monkeypatch.setattr(keys, "IDENTITY", (*keys.IDENTITY, "axis"))
    monkeypatch.setattr(keys, "DEFAULTS", keys.DEFAULTS | {"later": 1, "axis": "usual"})
    options = Job.options
    monkeypatch.setattr(Job, "options", lambda job: options(job) | {"later": 1, "axis": "usual"})
    assert tare(*commands_into("run")[1])[0] == 0
    assert_results_are_kept()


def test_cells_get_the_names_of_their_ways_and_are_not_repeated(released, tare, no_scoring):
    """`v1-ways` was written by its command with --seeds 0-1."""
    ways = RELEASED.with_name("v1-ways")
    shutil.copytree(ways / "run", "ways")
    assert tare(*(ways / "command.txt").read_text().split(), "--seeds", 0)[0] == 0
    cells = experiments.load("ways").cells
    named = [[cell.info[key] for key in ("select", "verbalizer", "probe_set")] for cell in cells]
    assert named == [["balanced", "yes/no", "none"]] * 2
    assert not any("stale" in cell.info for cell in cells)
    assert_only_added_to("ways", ways / "run")


def test_a_damaged_entry_stops_reports_until_its_cell_has_run_again(released, tare, no_scoring):
    (entry,) = Path("run/cells").glob("options-*seed0-*.json")
    entry.write_text("{")
    with pytest.raises(experiments.RunError, match="damaged"):
        experiments.load("run")
    assert tare(*commands_into("run")[3])[0] == 0
    assert len(experiments.load("run").cells) == len(experiments.load(RELEASED / "run").cells)
