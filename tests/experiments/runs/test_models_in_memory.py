"""`model=` with a model that is already in memory, against the same model's folder."""

import dataclasses
import gc
import json
import logging
import os
import pickle
import socket
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import optax
import pytest
from flax import nnx
from sklearn.base import clone
from tiny import END_ID
from tiny_in_jax import masked
from ways_from_memory import from_memory

import experiments
import gpt
from experiments import RunError
from experiments.store.keys import name_of
from gpt.in_memory import as_it_is_now


def bigrams(folder, step=None, seed=0, name="mine"):
    table = np.random.default_rng(seed).normal(size=(300, 4)).astype(np.float32)
    return gpt.from_function(
        lambda w, t: w[t].cumsum(1) @ w.T / 10, table, folder, window=128, name=name, step=step
    )


def assert_same_scores(cells, expected):
    for cell, known in zip(cells, expected, strict=True):
        np.testing.assert_allclose(cell.logprobs, known.logprobs, atol=1e-4, rtol=0)


def test_a_loaded_model_has_the_cells_of_its_path(run, lm, tiny):
    stored, again = run(), run(model=lm)
    assert [cell.info for cell in again.cells] == [cell.info for cell in stored.cells]
    frame = again.to_pandas()
    assert set(frame.parameters) == {sum(map(np.size, tiny.tensors.values()))}
    assert frame.step.isna().all()


@pytest.mark.slow
@pytest.mark.parametrize("mesh", ["data=1,model=1", "data=2,model=2"])
def test_every_way_scores_as_the_path_does(run, lm, tiny_folder, tmp_path, mesh):
    expected = run(seeds=0).cells
    models = from_memory(gpt.load(tiny_folder, mesh=mesh), tiny_folder)
    cells = run(model=models, seeds=0, out=tmp_path / "memory").cells
    assert_same_scores(cells, expected * 4)
    on_one_device = gpt.from_decoder(lm.decoder, tiny_folder).weights_digest
    assert cells[1].info["weights_digest"] == on_one_device


@pytest.mark.slow
def test_every_way_scores_as_the_path_does_on_two_hosts(run, make_task, tiny_folder, tmp_path):
    task, script = make_task(), Path(__file__).parents[2] / "support/ways_from_memory.py"
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{free.getsockname()[1]}"
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "2"}
    environment["PYTHONPATH"] = os.pathsep.join(filter(None, sys.path))
    hosts = [
        subprocess.Popen(
            [sys.executable, script, address, rank, tiny_folder, task, tmp_path / f"host{rank}"],
            env=environment,
        )
        for rank in "01"
    ]
    try:
        assert [host.wait(timeout=400) for host in hosts] == [0, 0]
    finally:
        for host in hosts:
            host.kill()
    cells = experiments.load(tmp_path / "host0").cells
    assert_same_scores(cells, run(task, seeds=0).cells * 5)
    assert {cell.info["devices"] for cell in cells} == {"4 x cpu"}
    assert not (tmp_path / "host1").exists()


@pytest.mark.slow
def test_repeated_evaluations_compile_once_and_keep_no_arrays(
    run, lm, tiny_folder, tmp_path, caplog
):
    decoder = gpt.Decoder(lm.config, rngs=nnx.Rngs(0))
    optimizer = nnx.Optimizer(decoder, optax.sgd(0.01), wrt=nnx.Param)

    @nnx.jit(donate_argnums=(0, 1))
    def train(decoder, optimizer):
        gradients = nnx.grad(lambda net: -net(np.arange(8)[None])[..., 0].mean())(decoder)
        optimizer.update(decoder, gradients)

    compilations, held = [], []
    gc.collect()
    gc.disable()  # a user's loop cannot count on a collection to free the earlier parameters
    try:
        for step in range(4):
            train(decoder, optimizer)
            caplog.clear()
            with jax.log_compiles():
                models = [
                    gpt.from_decoder(decoder, tiny_folder, name="decoder", step=step),
                    gpt.from_function(
                        lambda net, *inputs: net(*inputs),
                        *(decoder, tiny_folder),
                        **{"window": 256, "step": step, "takes_mask": True},
                    ),
                ]
                assert_same_scores(*zip(run(model=models, seeds=0).cells))
            compilations.append(caplog.text.count("Finished XLA compilation"))
            held.append(sum(array.nbytes for array in jax.live_arrays()))
    finally:
        gc.enable()
    assert compilations[0] > 0 and not any(compilations[1:])
    assert len(set(held[1:])) == 1
    cells = experiments.load(tmp_path / "run").cells
    assert len({cell.logprobs.tobytes() for cell in cells[::2]}) == 4


@pytest.mark.slow
def test_a_function_generates_and_reads_documents_as_the_path_does(
    run, make_task, tiny, tiny_folder, tmp_path
):
    model = gpt.from_function(masked, tiny.tensors, tiny_folder, window=256, takes_mask=True)
    answers = make_task(classes=None, generation={"max_tokens": 3}, test_rows=6)
    (tmp_path / "texts.jsonl").write_text(json.dumps({"text": "very glad, not sad. " * 70}))
    (documents := tmp_path / "texts.yaml").write_text("test: texts.jsonl\ndocuments: {}")
    cells = run([answers, documents], model=[tiny_folder, model], seeds=0).cells
    assert len(cells) == 4 and "contextual" in cells[2].info["metrics"]
    assert [r["predictions"] for r in cells[2].records] == [
        r["predictions"] for r in cells[0].records
    ]
    assert cells[3].info["metrics"]["none"] == pytest.approx(cells[1].info["metrics"]["none"], 1e-4)


@pytest.mark.slow
def test_the_worked_example_runs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    code = (Path(__file__).parents[3] / "docs/training_loop.py").read_text()
    shorter = code.replace("= 200, 50,", "= 2, 2,").replace("seeds=[0, 1]", "seeds=0, limit=12")
    exec(shorter, {"__name__": __name__})
    *logged, page = capsys.readouterr().out.splitlines()
    assert [line.split()[0] for line in logged] == ["0", "2"] and "'contextual': 0." in logged[1]
    assert "mine@step2" in Path(page).read_text()


def test_steps_stay_side_by_side_and_other_weights_are_scored_anew(
    run, tiny_folder, tmp_path, caplog
):
    def evaluate(step, seed):
        return run(model=bigrams(tiny_folder, step, seed), seeds=0, report=None).cells[0]

    first, _ = evaluate(0, seed=0), evaluate(np.int32(10), seed=1)
    assert not [record for record in caplog.records if record.levelno > logging.INFO]
    assert not (tmp_path / "run/report").exists()
    again = evaluate(0, seed=2)
    assert "mine@step0" in caplog.text and not np.allclose(again.logprobs, first.logprobs)
    stored = experiments.load(tmp_path / "run")
    frame = stored.to_pandas().drop_duplicates("step")
    assert frame[["model", "step", "parameters", "stale"]].to_numpy().tolist() == [
        ["mine", 0, 1200, False],
        ["mine", 10, 1200, False],
    ]
    assert len(json.loads((tmp_path / "run/results.json").read_text())["cells"]) == 2


def test_a_revision_has_its_step_and_keeps_its_key(run, tiny, tmp_path):
    (cell,) = run(model=tiny.save(tmp_path / "tiny@step300"), seeds=0).cells
    as_released = {key: value for key, value in cell.info.items() if key != "step"}
    assert cell.info["step"] == 300 and name_of(as_released) == name_of(cell.info)
    assert set(experiments.Results([cell.with_info(as_released)]).to_pandas().step) == {300}


@pytest.mark.slow
def test_training_in_place_changes_a_loaded_model_but_no_snapshot(run, tiny, tiny_folder, tmp_path):
    lm = gpt.load(tiny.save(tmp_path / "own"))  # other tests share the model of `tiny_folder`
    before, snapshot = run(model=lm).cells, gpt.from_decoder(lm.decoder, tiny_folder)
    nnx.jit(lambda decoder: None)(lm.decoder)
    assert run(model=lm).cells[0].info == before[0].info
    nnx.update(lm.decoder, jax.tree.map(lambda a: np.array(a) / 2, nnx.state(lm.decoder)))
    assert not np.allclose(run(model=lm).cells[0].logprobs, before[0].logprobs, atol=0.01)
    assert_same_scores(run(model=snapshot).cells, before)


def test_settings_and_the_users_own_modules_are_part_of_the_identity(tiny_folder):
    class Scaled(nnx.Module):
        def __init__(self, inner, factor):
            self.inner, self.factor = inner, factor

        def __call__(self, x):
            return self.factor * self.inner(x)

    lm = gpt.load(tiny_folder)
    norm, digests = lm.decoder.final_norm, {as_it_is_now(lm).digest}
    for factor in (2, 3):
        lm.decoder.final_norm = Scaled(norm, factor)
        digests.add(as_it_is_now(lm).digest)
    lm.decoder.final_norm = norm
    assert as_it_is_now(lm) is lm
    lm.decoder.set_attributes(config=dataclasses.replace(lm.config, activation="relu"))
    assert len(digests | {as_it_is_now(lm).digest}) == 4


def test_a_subclass_with_its_own_call_is_refused(lm, tiny_folder):
    class Cooled(gpt.Decoder):
        def __call__(self, tokens):
            return 2 * super().__call__(tokens)

    with pytest.raises(gpt.ModelError, match="Cooled has its own __call__"):
        gpt.from_decoder(nnx.eval_shape(lambda: Cooled(lm.config, rngs=nnx.Rngs(0))), tiny_folder)


def test_a_config_without_an_end_token_gets_the_tokenizers(lm, tiny_folder):
    decoder = nnx.clone(lm.decoder)
    decoder.config = dataclasses.replace(lm.config, end_token=None)
    assert gpt.from_decoder(decoder, tiny_folder).config.end_tokens == (END_ID,)


def test_each_model_of_a_run_gets_the_default_methods_that_suit_it(lm, tiny_folder, make_task):
    folder, models = make_task().parent, [lm, bigrams(tiny_folder)]
    tables = {split: folder / f"moods-{split}.jsonl" for split in ("train", "test")}
    options = {"shots": 0, "labelled": 8, "limit": 4, "out": folder / "run", "report": False}
    decoder, function = experiments.run(model=models, seeds=0, **tables, **options).cells
    assert "hidden" in decoder.info["metrics"]
    assert "hidden" not in function.info["consumes"] and not function.info["not_applicable"]


def test_what_needs_the_insides_is_not_applicable_to_a_function(run, tiny_folder):
    model = bigrams(tiny_folder)
    (cell,) = run(model=model, seeds=0, methods=["hidden", "recommended"]).cells
    assert "a function does not show" in cell.info["not_applicable"]["hidden"]
    assert "recommended" in cell.info["metrics"]
    with pytest.raises(RunError, match="function"):
        run(model=model, function=lambda **options: experiments.study("attention", **options))


def test_mistakes_are_explained(run, lm, tiny_folder):
    for message, options in {
        r"gpt.from_decoder\(decoder, ": {"model": lm.decoder},
        "Two models are called mine": {"model": [bigrams(tiny_folder, seed=n) for n in (0, 1)]},
        "keeps its dtype": {"model": lm, "dtype": "bfloat16"},
        "server knows": {"model": lm, "endpoint": "http://127.0.0.1:1/v1"},
    }.items():
        with pytest.raises(RunError, match=message):
            run(**options)


@pytest.mark.slow
def test_a_classifier_can_be_cloned_and_pickled(lm, tiny_folder):
    texts, labels = [f"item {n}" for n in range(12)], ["sad", "glad"] * 6
    for model in (lm, bigrams(tiny_folder)):
        classifier = clone(experiments.Classifier(model=model, shots=2, method="contextual"))
        assert classifier.model is model
        expected = classifier.fit(texts, labels).predict_proba(texts)
        unpickled = pickle.loads(pickle.dumps(classifier))
        if model is not lm:
            with pytest.raises(RunError, match="set_params"):
                unpickled.predict(texts)
            unpickled.set_params(model=model)
        np.testing.assert_allclose(unpickled.predict_proba(texts), expected, atol=1e-5)
