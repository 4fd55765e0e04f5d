"""Repeating a command redoes what a fault of the second release touched."""

import pytest
from refusals import assert_refused
from released_folders import assert_only_added_to
from test_released_v2 import RELEASED, commands_into, folders, released  # noqa: F401

import experiments

pytestmark = pytest.mark.usefixtures("released")


def outcomes(folder):
    (cell,) = experiments.load(folder).cells
    return [
        (record["predictions"], pytest.approx(record.get("confidence", {}), abs=2e-3))
        for record in cell.records
    ]


@pytest.mark.slow
@pytest.mark.parametrize("folder", folders("wrong"))
def test_a_rerun_gives_what_a_fresh_run_does(folder, tare):
    (command,) = commands_into(folder)
    assert tare(*command)[0] == 0
    assert "earlier release" not in tare(*command)[2]
    assert_only_added_to(folder, RELEASED / folder)
    tare(*command[:-1], "fresh")
    (fresh,) = experiments.load("fresh").cells
    found = [(record["predictions"], record.get("confidence", {})) for record in fresh.records]
    assert found == outcomes(folder) and found != outcomes(RELEASED / folder)
    assert experiments.load(folder).cells[0].info["notes"] == fresh.info["notes"]


@pytest.mark.parametrize("name", ["chat-space", "nested-labels"])
def test_a_wrong_calibration_labels_nothing(name, tare):
    flags = ["--calibration", f"wrong/{name}.json", "--test", "tasks/test.csv", "--out", "new.csv"]
    assert_refused(tare("predict", *flags), "again with --train")


def test_an_old_threshold_is_not_trusted_on_repeated_rows(tmp_path):
    (tmp_path / "same.csv").write_text("text\n" + "the same\n" * 5)
    options = {"calibration": "calibrations/hidden.json", "test": tmp_path / "same.csv"}
    assert len(experiments.predict(**options).labels) == 5
    with pytest.raises(experiments.RunError, match="counted a repeated text only once"):
        experiments.predict(**options, max_error=0.5)


@pytest.mark.slow
@pytest.mark.usefixtures("unrendered")
def test_a_new_seed_is_not_averaged_with_wrong_results(tare):
    folder = "wrong/nested-labels"
    (command,) = commands_into(folder)
    seed = command.index("--seeds") + 1
    assert tare(*command[:seed], 1, *command[seed + 1 :])[0] == 0
    assert set(experiments.load(folder).to_pandas().seed) == {1}
    assert tare("report", folder, "--figure-format", "svg")[0] == 0
    assert tare(*command)[0] == 0
    assert list(experiments.load(folder).to_pandas().seed) == [0, 0, 0, 1, 1, 1]
