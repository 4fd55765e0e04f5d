"""`study heads` on the tiny model."""

import jax.numpy as jnp
import numpy as np
import pytest
from hand_made import lines
from matplotlib.figure import Figure

import experiments
import gpt
from experiments import RunError, studies
from experiments.backends.local import LocalBackend
from experiments.evaluate.scoring.scorer import Scorer
from experiments.evaluate.scoring.store import ScoreStore
from experiments.spec.grid import cells_of
from experiments.spec.options import Spec
from experiments.studies import head_ranking, patterns

TEMPLATE = "{input}\nMood: {answer}"


@pytest.fixture
def study(make_task, tiny_folder, tmp_path):
    usual = {"model": tiny_folder, "task": make_task(), "out": tmp_path / "run", "report": False}
    usual |= {"shots": 2, "seeds": [0, 1], "limit": 4}
    return lambda **options: experiments.study("heads", **usual | options)


@pytest.mark.slow
def test_the_ranking_differentiates_what_is_measured(make_task, lm, tmp_path, monkeypatch):
    monkeypatch.setattr(head_ranking, "_ITEMS_FOR_THE_LOSS", 2)
    task = make_task(
        formats={"default": {"template": TEMPLATE, "labels": ["sad", ["glad", "good"]]}}
    )
    options = {"task": task, "shots": 2, "rotate": True, "limit": 2}
    spec, backend = Spec.of("study", **options), LocalBackend(lm)
    scorer = Scorer(backend, ScoreStore(tmp_path, backend.model.digest))
    found = head_ranking.gradients(cells_of(spec)[0], spec, scorer)
    direction = np.random.default_rng(0).normal(size=(2, 4)).astype(np.float32)

    def nudged(step):
        factors = jnp.asarray(1 + step * direction)
        return gpt.Layout(str(step), output=lambda x, token, layer, head: x * factors[layer, head])

    options |= {"seeds": head_ranking.RANKING_SEEDS, "attention": list(map(nudged, (-0.01, 0.01)))}
    results = experiments.study("bias", model=lm, out=tmp_path / "run", report=False, **options)
    raw = results.scores[results.scores.method == "none"]
    measured = {
        bias: [each.interval(bias).mean for each in patterns.biases(raw)]
        for bias in ("majority", "recency")
    }
    items = results.items_to_pandas().query("method == 'none' and variant == ''")
    measured["loss"] = -np.log(items.right_probability).groupby(items.attention).mean()
    for name, ends in measured.items():
        value, gradient = found[name]
        assert value == pytest.approx(np.mean(ends), abs=1e-3)
        assert (gradient * direction).sum() == pytest.approx(np.diff(ends)[0] / 0.02, rel=0.02)


@pytest.mark.slow
def test_a_study_is_repeated_for_free_and_its_file_works_in_a_run(
    study, run, tmp_path, monkeypatch
):
    results = study()
    (facts,) = results.studies["heads"].values()
    section = studies.find("heads").section(results.scores, results.studies["heads"], ())
    section.plots[0].draw(Figure())
    majority, _, accuracy = map(lines, section.tables)
    assert [line["without"] for line in majority[:4]] == [
        "nothing",
        "top majority",
        "top recency",
        "random 1",
    ]
    assert float(majority[1]["change"]) == pytest.approx(
        float(majority[1]["majority"]) - float(majority[0]["majority"]), abs=0.011
    )
    assert float(majority[1]["predicted"]) != 0
    assert {line["method"] for line in accuracy} == {"none", "contextual", "batch"}
    top = facts["knock_outs"]["top majority"]
    assert not set(top) & set(facts["knock_outs"]["random 1"])

    for computing in ("head_gradients", "score"):
        monkeypatch.setattr(LocalBackend, computing, None)
    assert str(study()) == str(results) == str(experiments.load(tmp_path / "run"))
    name = gpt.without_heads(top).name
    options = {"shots": 2, "seeds": 0, "limit": 4, "rotate": True}
    (ours,) = run(attention=f"{tmp_path / 'run' / facts['file']}:majority", **options).cells
    theirs = next(cell for cell in results.cells if cell.info["attention"] == name)
    assert ours.logprobs.tolist() == theirs.logprobs.tolist()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"endpoint": "http://127.0.0.1:9/v1", "model": "served"}, "a server"),
        ({"model": ["one", "other"]}, "once for each"),
        ({"attention": "prefix"}, "its own layouts"),
        ({"shots": 1}, "2 to 6 shots"),
    ],
)
def test_what_has_no_heads_or_no_bias_is_refused(study, options, message):
    with pytest.raises(RunError, match=message):
        study(**options)
