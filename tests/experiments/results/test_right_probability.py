"""The calibrated probability of the right answer, as recorded and as derived from older records."""

import json

import numpy as np
import pytest
from hand_made import cell, results
from scipy.special import softmax

from experiments import CellResult

NAME = "right_probability"


def as_released(found):
    """The cell as a release before this metric stored it."""

    def without(entry):
        return {key: value for key, value in entry.items() if key != NAME}

    metrics = {method: without(values) for method, values in found.info["metrics"].items()}
    return CellResult.of(found.info | {"metrics": metrics}, map(without, found.records))


def test_classes_have_it_for_every_method_and_old_records_for_those_with_weights(run, make_task):
    task, methods = make_task(classes=["sad", "glad", "bad"]), ["batch", "linear", "prototypical"]
    (new,) = run(task, seeds=0, methods=methods).cells
    raw, of_answers = softmax(new.logprobs, -1), (range(20), new.answers)
    np.testing.assert_allclose(new.per_item("none", NAME), raw[of_answers])
    (fit,) = new.info["calibrations"]["batch"]
    batch = softmax(new.logprobs + fit["log_weights"], -1)[of_answers]
    np.testing.assert_allclose(new.per_item("batch", NAME), batch)
    old = as_released(new)
    assert old.metrics["batch"][NAME] == pytest.approx(batch.mean())
    np.testing.assert_allclose(old.per_item("linear", NAME), new.per_item("linear", NAME))
    assert NAME in new.metrics["prototypical"] and NAME not in old.metrics["prototypical"]


def test_options_add_up_every_right_one(run, tmp_path):
    rows = [{"text": f"n{n}", "all": [" sad", " good", " sad"], "label": 0} for n in range(3)]
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    (tmp_path / "own.yaml").write_text("test: rows.jsonl\noptions: all\nnumbered_from: 0")
    (new,) = run(tmp_path / "own.yaml", shots=0, seeds=0, methods="none").cells
    expected = 1 - softmax([record["logprobs"] for record in new.records], -1)[:, 1]
    for found in (new, as_released(new)):
        assert found.metrics["none"][NAME] == pytest.approx(expected.mean())


def test_with_two_classes_the_frames_take_it_from_the_confidence():
    old = results(as_released(cell({"none": "1110", "mine": "1000"})))
    assert old.to_pandas()[NAME].tolist() == pytest.approx([0.625, 0.375])
    items = old.items_to_pandas()
    assert items[NAME][items.method == "mine"].tolist() == [0.75, 0.25, 0.25, 0.25]
