"""The gate on later tokens, with which a causal model starts to become bidirectional."""

import json
import shutil

import numpy as np
import pytest
from families import Llama
from hypothesis import given
from hypothesis import strategies as st
from masks_by_hand import Example, by_role_layer_and_head
from tiny import Tiny

import experiments
import gpt
from gpt.checkpoints import checkpoint
from gpt.config import ModelConfig
from gpt.text.layouts import LAYOUTS, as_layout
from gpt.training import objectives
from gpt.training.extension import extended_config

CONFIG = ModelConfig(
    vocab_size=1000, hidden_size=8, num_layers=1, num_heads=1, mlp_size=8, window=999, end_token=0
)
TEXT = "\n".join(f"Mood {n * 7 % 10}: very good, not bad, sad enough {n % 3}." for n in range(60))


@pytest.fixture
def adapt(tmp_path):
    (tmp_path / "text.txt").write_text(TEXT)

    def call(model, attention, name="out", **options):
        usual = {"steps": 4, "batch": 4, "length": 32, "held_out": 4, "text": tmp_path / "text.txt"}
        out = experiments.adapt(
            model=model, attention=attention, out=tmp_path / name, **usual | options
        )
        return out, json.loads((out / "tare.json").read_text())["adaptations"][-1]

    return call


def test_only_a_causal_model_that_learns_to_look_ahead_gets_gates():
    def is_gated(config, name, gate=True):
        return extended_config(config, [as_layout(name)], gate).gated_lookahead

    gated = [name for name in [*LAYOUTS, "window:4"] if is_gated(CONFIG, name)]
    assert gated == ["prefix", "block", "infill", "gmask", "prefix-sink"]
    without = extended_config(CONFIG, [LAYOUTS["prefix"]], gate=False)
    assert not without.gated_lookahead and not is_gated(without, "block")


def nearby(query, key, layer, head):
    return abs(query.index - key.index) < 4


@pytest.mark.parametrize(
    "attention", ["prefix", "prefix-sink", "block", "gmask", "parallel", "window:4", nearby]
)
@given(length=st.integers(16, 99), seed=st.integers(0, 10**6), start=st.sampled_from([(), (0,)]))
def test_a_model_has_exactly_the_targets_of_its_causal_control(attention, length, seed, start):
    layout, row = as_layout(attention), tuple(range(1, length))
    config = extended_config(CONFIG, [layout], True)
    samples = objectives.draw_samples(config, layout, row, np.random.default_rng(seed), start)
    assert sorted(target for sample in samples for target in sample.targets) == list(row[1:])
    for sequence, targets in samples:
        reads = sequence.masks()[0, 0, -len(targets) :]
        assert not (reads & (sequence.tokens == np.array(targets)[:, None])).any()
        assert attention not in ("window:4", nearby) or reads.sum(1).max() <= 4


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "mesh"),
    [
        (Tiny(), "data=1,model=1"),
        (Llama(num_attention_heads=6, num_key_value_heads=3, head_dim=8), "data=2,model=2"),
    ],
)
def test_training_starts_causal_and_the_gates_then_act_as_in_numpy(adapt, tmp_path, model, mesh):
    base, still = model.save(tmp_path / "base"), {"learning_rate": 1e-12, "mesh": mesh}
    out, record = adapt(base, "prefix", steps=12, **still)  # so that only the gates move
    _, control = adapt(base, "causal", "control", **still)
    assert record["loss"][0] == pytest.approx(control["loss"][0], abs=1e-4)
    assert record["held_out"][0]["loss"] == pytest.approx(control["held_out"][0]["loss"], abs=1e-4)
    gates = np.array(record["gates"])
    assert gates.min() >= 0 and 0.02 < gates.max() <= 1
    lm, example, answer = gpt.load(out, mesh=mesh), Example(["12", "345"], "67"), [4, 5, 6]
    for attention in ("prefix", "causal", by_role_layer_and_head):
        ((score,),) = lm.score([example.prompt], [[answer]], attention=attention)
        assert score == pytest.approx(
            example.score(model, attention, answer, gates=gates), abs=1e-3
        )


@pytest.mark.slow
def test_a_model_trained_with_a_function_never_runs_its_file(adapt, run, tiny_folder, tmp_path):
    path = tmp_path / "mine.py"
    path.write_text("f = lambda q, k, layer, head: (k.index <= q.index) & (head + k.shot != 1)")
    out, record = adapt(tiny_folder, f"{path}:f", steps=8, learning_rate=0.02)
    assert record["held_out"][-1]["loss"] < record["held_out"][0]["loss"] - 0.5
    assert not checkpoint.inspect(out).config.gated_lookahead
    with pytest.raises(gpt.ModelError, match="Give the function as --attention"):
        gpt.load(out).score(["a"], [["b"]])
    with pytest.raises(gpt.ModelError, match="Give the function as --attention"):
        run(model=[tiny_folder, out])
    assert not list(tmp_path.glob("run/cells/*"))

    def is_trained_for(file):
        (cell,) = run(model=out, attention=f"{file}:f", seeds=0, methods="none").cells
        return cell.info["trained_for_attention"]

    assert is_trained_for(shutil.copy(path, tmp_path / "copy.py"))
    path.write_text("f = lambda q, k, layer, head: k.index <= q.index")
    assert not is_trained_for(path)
    with pytest.raises(gpt.ModelError, match="attention function"):
        adapt(tiny_folder, f"{path}:f", steps=8, learning_rate=0.02)
