"""What the second release stored still opens, and its results are kept unless they were wrong.

`released/v2` was written by a472864; see `released/record.py`. Never edit it. `runs/` and
`calibrations/` hold results that are right, and `wrong/` those that one of its faults touched.
"""

import json
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from released_folders import assert_only_added_to, assert_opens_whole
from table_files import read_back

import experiments
import gpt

RELEASED = Path(__file__).parent / "v2"
COMMANDS = [shlex.split(line) for line in (RELEASED / "commands.txt").read_text().splitlines()]


def folders(parent):
    return sorted(f"{parent}/{path.parent.name}" for path in RELEASED.glob(f"{parent}/*/cells"))


def commands_into(out):
    """`tasks/sweep.yaml` names its own folder."""
    if out == "runs/config":
        return [command for command in COMMANDS if "--config" in command]
    return [line for line in COMMANDS if "--out" in line and line[line.index("--out") + 1] == out]


@pytest.fixture
def released(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(RELEASED, tmp_path / "released"))


@pytest.mark.parametrize("folder", folders("runs") + folders("wrong"))
def test_a_run_folder_opens_whole(folder):
    assert_opens_whole(RELEASED / folder)


@pytest.mark.slow
@pytest.mark.parametrize(
    "folder, shown",
    [
        ("runs/axes", ["nearest-states", "same_ending", "channel", "no_labels", "gated", "no/yes"]),
        ("runs/ensembles", ["ensemble"]),
        ("runs/scanned", ["contaminated"]),
        ("runs/study", ["last token"]),
    ],
)
@pytest.mark.usefixtures("unrendered")
def test_a_report_shows_what_was_run(folder, shown, released):
    page = experiments.report(folder, figure_format="png").read_text()
    assert [words for words in shown if words not in page] == []


def assert_results_are_kept(folder):
    """Each cell has its old scores, predictions and metrics, and is neither stale nor doubled."""
    new, old = experiments.load(folder), experiments.load(RELEASED / folder)
    for ours, theirs in zip(new.cells, old.cells, strict=True):
        assert "stale" not in ours.info and ours.info["fingerprint"] == theirs.info["fingerprint"]
        for method, metrics in theirs.info["metrics"].items():
            kept = {name: ours.info["metrics"][method][name] for name in metrics}
            assert kept == pytest.approx(metrics, abs=1e-5)
        for record, stored in zip(ours.records, theirs.records, strict=True):
            for key in ("index", "answer", "logprobs", "predictions", "demo_indices"):
                assert record.get(key) == stored.get(key)
    # This table also has the ensembles.
    assert list(new.to_pandas().accuracy) == pytest.approx(list(old.to_pandas().accuracy))


@pytest.mark.parametrize("folder", folders("runs"))
@pytest.mark.parametrize(
    "is_from_scores", [False, pytest.param(True, marks=pytest.mark.slow)], ids=["cells", "scores"]
)
def test_a_rerun_scores_nothing(folder, is_from_scores, released, tare, no_scoring):
    if is_from_scores:
        shutil.rmtree(f"{folder}/cells")
    for command in commands_into(folder):
        status, _, errors = tare(*command)
        assert status == 0 and "earlier release" not in errors, errors
    assert_results_are_kept(folder)
    if not is_from_scores:
        assert_only_added_to(folder, RELEASED / folder)


@pytest.mark.slow
@pytest.mark.parametrize("folder", folders("runs"))
def test_the_stored_sweep_files_repeat_their_commands(folder, released, tare, no_scoring):
    files = sorted((RELEASED / folder).glob("sweep*.yaml"))
    for file, (name, study, *_) in zip(files, commands_into(folder), strict=True):
        status, _, errors = tare(*([name, study] if name == "study" else [name]), "--config", file)
        assert status == 0, errors
    assert_results_are_kept(folder)


@pytest.mark.parametrize(
    "name",
    ["hidden"]
    + [pytest.param(n, marks=pytest.mark.slow) for n in ("contextual", "batch", "cluster", "chat")],
)
def test_a_saved_calibration_gives_its_predictions(name, released):
    header, *rows = read_back(Path(f"calibrations/{name}.csv"))
    stored = dict(zip(header, zip(*rows, strict=True), strict=True))
    result = experiments.predict(
        calibration=f"calibrations/{name}.json",
        test="tasks/test.csv",
        max_error=0.5 if "accepted" in stored else None,
    )
    assert result.labels == list(stored["prediction"])
    probabilities = np.float64([stored[f"p_{label}"] for label in result.classes]).T
    np.testing.assert_allclose(result.probabilities, probabilities, atol=2e-3)
    if "accepted" in stored:
        assert list(result.accepted) == [each == "true" for each in stored["accepted"]]


def test_a_saved_classifier_gives_its_predictions(released):
    stored = json.loads(Path("calibrations/classifier-predictions.json").read_text())
    classifier, texts = experiments.Classifier.load("calibrations/classifier.json"), stored["texts"]
    assert classifier.predict(texts).tolist() == stored["labels"]
    np.testing.assert_allclose(classifier.predict_proba(texts), stored["probabilities"], atol=2e-3)


def test_a_gated_model_gives_its_stored_scores():
    cells = experiments.load(RELEASED / "runs/axes").cells
    (stored,) = [cell for cell in cells if cell.info["model"] == "gated"]
    (scores,) = gpt.load(RELEASED / "gated").score([stored.info["first_prompt"]], [[" glad"]])
    np.testing.assert_allclose(scores, stored.logprobs[0, 1:], atol=1e-4)


@pytest.mark.slow
def test_an_unfinished_adaptation_resumes_and_reaches_the_finished_model(released, tare):
    ((_, *command),) = commands_into("unfinished")
    status, _, errors = tare(*command)
    assert status == 0 and "Resuming after step 2" in errors
    resumed, whole, base = (
        gpt.load(model).logits([3, 1, 4], range(3), np.ones((3, 3)))
        for model in ("unfinished", "gated", "converted")
    )
    np.testing.assert_allclose(resumed, whole, atol=1e-3)
    assert np.abs(whole - base).max() > 0.05
