"""A file of hooks in `run`, `study`, `predict` and `adapt`."""

import csv

import hooks_by_hand as by_hand
import numpy as np
import pytest
from masks_by_hand import Example
from table_files import save
from tiny import VOCABULARY

import experiments
import gpt

ROWS = [("12", "sad"), ("345", "glad")]
FORMAT = {"instruction": "#", "after_instruction": "!", "separator": ";"}
FORMAT |= {"template": "<{input}> {answer}"}


@pytest.fixture
def task(make_task):
    return make_task(formats={"default": FORMAT}, train_rows=ROWS, test_rows=[("67", "sad")])


@pytest.fixture
def scaling(tmp_path):
    """Writes hooks whose source never changes, and the array that they read."""
    (path := tmp_path / "mine.py").write_text(
        "import gpt, jax.numpy as jnp\n"
        "KEPT = jnp.load(__file__ + '.npy')\n"
        "layout = gpt.Layout('mine', output=lambda values, token, layer, head: values * KEPT[head])"
    )

    def write(*factors):
        np.save(f"{path}.npy", np.float32(factors))
        return f"{path}:layout"

    return write


@pytest.mark.slow
def test_a_run_scores_as_numpy_does(run, task, tiny, monkeypatch):
    monkeypatch.setattr(by_hand, "SHIFTS", by_hand.SHIFTS[:, :4])
    (cell,) = run(task, attention=by_hand.layout(*by_hand.HOOKS), seeds=0).cells
    texts, labels = zip(*(ROWS[n] for n in cell.info["demo_indices"]), strict=True)
    example = Example(texts, "67", labels=[f" {word}" for word in labels])
    expected = [
        by_hand.score(tiny, example, by_hand.HOOKS, [VOCABULARY[w]]) for w in ("Ġsad", "Ġglad")
    ]
    np.testing.assert_allclose(cell.logprobs, [expected], atol=1e-4)


def test_an_edited_array_never_gets_or_joins_old_results(run, task, scaling, tmp_path):
    def scores(*factors, seeds=0):
        return run(task, attention=scaling(*factors), seeds=seeds, methods="none").cells[0].logprobs

    before, after = scores(1, 1, 1, 1), scores(1, 0, 1, 1)
    assert np.abs(after - before).max() > 1e-3
    stored = sorted((tmp_path / "run/scores").rglob("*.json"))
    np.testing.assert_array_equal(scores(1, 1, 1, 1), before)
    assert sorted((tmp_path / "run/scores").rglob("*.json")) == stored
    scores(1, 1, 0, 1, seeds=1)
    cells = experiments.load(tmp_path / "run").cells
    assert [cell.info.get("stale") for cell in cells] == [["mask"], None]


@pytest.mark.slow
def test_a_study_from_the_command_line(tare, make_task, tiny_folder, scaling, tmp_path):
    flags = ["--model", tiny_folder, "--task", make_task(), "--seeds", 0, "--out", tmp_path / "run"]
    flags += ["--attention", f"causal,{scaling(1, 1, 1, 1)}", "--no-report"]
    assert tare("study", "attention", *flags)[0] == 0
    cells = experiments.load(tmp_path / "run").cells
    plain, hooked = (cell.logprobs for cell in cells if not cell.info.get("variant"))
    np.testing.assert_allclose(hooked, plain, atol=1e-4)


@pytest.mark.slow
def test_a_saved_calibration_needs_the_same_hooks(tiny_folder, tmp_path, scaling):
    train = save(tmp_path / "train.csv", [["text", "label"], *ROWS])
    test, saved = save(tmp_path / "new.csv", [["text"], ["9"]]), tmp_path / "fit.json"
    options = {"test": test, "attention": scaling(1, 0, 1, 1)}
    first = experiments.predict(model=tiny_folder, train=train, save_calibration=saved, **options)
    again = experiments.predict(calibration=saved, **options)
    np.testing.assert_allclose(again.probabilities, first.probabilities, atol=1e-5)
    with pytest.raises(experiments.RunError, match="fitted with other masks"):
        experiments.predict(test=test, calibration=saved, attention=scaling(0, 1, 1, 1))


@pytest.mark.slow
def test_adapting_leaves_a_silenced_head_alone(tiny_folder, lm, tmp_path, scaling, caplog):
    (corpus := tmp_path / "text.txt").write_text("very good, not bad. " * 200)
    sizes = {"steps": 2, "batch": 2, "length": 16, "held_out": 1, "weight_decay": 0}
    out, attention = tmp_path / "adapted", scaling(1, 0, 1, 1)
    experiments.adapt(model=tiny_folder, text=corpus, out=out, attention=attention, **sizes)
    first, *_, last = csv.DictReader((out / "loss.csv").open())
    assert float(last[f"held-out {attention}"]) < float(first[f"held-out {attention}"])
    adapted = gpt.load(out)
    new, old = (model.decoder.layers[0].attention.value.weight[...] for model in (adapted, lm))
    assert (new != old).reshape(4, -1).any(1).tolist() == [True, False, True, True]

    adapted.score(["a"], [["b"]], attention=attention)
    assert "trained for" not in caplog.text
    adapted.score(["a"], [["b"]], attention=scaling(1, 1, 1, 1))
    assert "trained for" in caplog.text
    with pytest.raises(gpt.ModelError, match="Give the function as --attention"):
        adapted.score(["a"], [["b"]])
