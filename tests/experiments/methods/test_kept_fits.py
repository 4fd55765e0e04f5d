"""The W and b that a cell keeps."""

import numpy as np
import pytest
from scipy.special import softmax

VARIANTS = ["contextual-softmax", "batch-probability", "oracle-bias", "oracle-full"]
HAVE_NO_W = {"prototypical", "cluster", "hidden", "oracle-heldout"}
CLASSES = ["sad", "glad", "good"]


@pytest.mark.parametrize(
    "shape", [pytest.param("plain", marks=pytest.mark.slow), "dropped shots", "spare shots"]
)
def test_kept_fits_give_the_predictions(run, make_task, shape):
    rows = [(f"{n}" + "x" * 210 * (n % 2), CLASSES[n % 3]) for n in range(24)]
    keys = {
        "plain": {"test_rows": 30},
        "dropped shots": {"test_rows": rows},
        "spare shots": {"train": None, "shots_from": "others"},
    }
    methods = ["all", *VARIANTS] if shape == "plain" else ["contextual", "batch-probability"]
    task = make_task(classes=CLASSES, **keys[shape])
    (cell,) = run(task, shots=6, seeds=0, methods=methods, labelled=10).cells
    assert cell.info["calibrations"].keys() == cell.info["metrics"].keys() - HAVE_NO_W
    assert (len(cell.info["calibrations"]["contextual"]) > 1) == (shape != "plain")
    for method, entries in cell.info["calibrations"].items():
        for record in cell.records:
            own = [e for e in entries if record["index"] in e.get("rows", ())]
            usual = [
                e for e in entries if "rows" not in e and e["shots_kept"] == record["shots_kept"]
            ]
            (entry,) = own or usual
            if "spare_shot" in record and not own:
                continue
            if "log_weights" in entry:
                scores = np.add(record["logprobs"], entry["log_weights"])
            else:
                scores = entry["matrix"] @ softmax(record["logprobs"]) + entry["bias"]
            assert CLASSES[scores.argmax()] == record["predictions"][method]
            assert softmax(scores).max() == pytest.approx(record["confidence"][method])


def test_a_task_that_asks_for_it_explains_one_prompt(run, make_task):
    results = run(make_task(explain=True), shots=[0, 1], seeds=3, methods="contextual")
    cell, lines = results.cells[1], str(results).splitlines()

    def numbers(start):
        (line,) = [line for line in lines if line.startswith(start)]
        return [float(word) for word in line.removeprefix(start).split()]

    assert cell.info["first_prompt"] in str(results)
    probe = 100 * softmax(cell.info["probe_logprobs"]["1"][0])
    np.testing.assert_allclose(numbers("probabilities for the input 'N/A'"), probe, atol=0.05)
    shares = 100 * np.bincount(cell.logprobs.argmax(1), minlength=2) / 20
    np.testing.assert_allclose(numbers("predictions before calibration")[:2], shares)
    assert "N/A" not in str(run(make_task(), shots=1, seeds=3, methods="contextual"))
