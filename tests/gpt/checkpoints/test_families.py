"""Tiny random Qwen, Mistral, Gemma and GPT-NeoX models against values from transformers."""

import csv
import json
import os
from functools import cache
from pathlib import Path

import jax
import numpy as np
import pytest
from families import CONFIGS, WINDOW, save_family
from scipy.special import log_softmax

import experiments
import gpt
from gpt.devices.shapes import Shapes
from gpt.inference import beams, generation
from gpt.text.layouts import CAUSAL, PREFIX
from gpt.training import objectives, steps, text
from gpt.training.recipe import Pacing, Recipe

GOLDEN = json.loads((Path(__file__).parents[2] / "golden/families.json").read_text())
TOKENS = GOLDEN["tokens"]
PROMPTS = [TOKENS[:length] for length in GOLDEN["prompt_lengths"]]
ONE, SQUARE = "data=1,model=1", "data=2,model=2"
QUICK = ("gemma3-multimodal", "gpt-neox")
RECIPE = Recipe(
    **{"attention": (CAUSAL,), "steps": 4, "batch": 2, "length": len(TOKENS), "held_out": 1},
    **{"learning_rate": 0.01, "warmup": 1, "weight_decay": 0.0, "clip": 1.0, "seed": 0},
    dtype="float32",
)
every_family = pytest.mark.parametrize("name", CONFIGS)
# Between them, these have each part that the others have. The rest differ in how they convert.
COVERING = ("qwen2", "gemma2", "gemma3-multimodal", "gpt-neox")
covering_families = pytest.mark.parametrize(
    "name", CONFIGS if os.environ.get("TARE_GOLDEN_ALL") else COVERING
)


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    @cache
    def converted(name):
        folder = tmp_path_factory.mktemp(name)
        return gpt.convert(save_family(folder / "source", name), folder / "converted")

    @cache
    def loaded(name, mesh=ONE, dtype="float32"):
        lm = gpt.load(converted(name), mesh=mesh, dtype=dtype)
        # Short rows, so that a window reaches into the cache.
        lm.engine.shapes = Shapes((16,), (64,), reads=(4,), targets=64, generation_slots=64)
        return lm

    return loaded


def token_scores(lm):
    contexts = [TOKENS[:end] for end in range(1, len(TOKENS))]
    return np.concatenate(lm.score(contexts, [[[token]] for token in TOKENS[1:]]))


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=() if n in QUICK else pytest.mark.slow) for n in CONFIGS]
)
def test_logits_on_a_mesh(load, name):
    size = len(TOKENS)
    logprobs = log_softmax(load(name, SQUARE).logits(TOKENS, range(size), np.tri(size)), -1)
    found = logprobs[range(size - 1), TOKENS[1:]]
    np.testing.assert_allclose(found, GOLDEN[name]["logprobs"], atol=1e-4, rtol=0)


@pytest.mark.slow
@every_family
@pytest.mark.parametrize("mesh", [ONE, SQUARE])
def test_scores_with_shared_prefixes(load, name, mesh):
    found = token_scores(load(name, mesh))
    np.testing.assert_allclose(found, GOLDEN[name]["logprobs"], atol=1e-4, rtol=0)


@pytest.mark.slow
@every_family
def test_greedy_decoding_on_a_mesh(load, name):
    lm = load(name, SQUARE)
    contexts = [lm.context(prompt, CAUSAL) for prompt in PROMPTS]
    found = generation.generate(lm.engine, contexts, generation.Decoding(10, lambda _: False))
    assert [tokens for (tokens,) in found] == GOLDEN[name]["greedy"]


@pytest.mark.slow
@covering_families
def test_beam_search(load, name):
    lm = load(name)
    rules = beams.Search(beams=3, max_tokens=8, min_tokens=8, length_penalty=0, no_repeat_ngram=0)
    found = beams.search(lm.engine, [lm.context(prompt, CAUSAL) for prompt in PROMPTS], rules)
    assert [[beam.tokens for beam in each] for each in found] == GOLDEN[name]["beams"]


@pytest.mark.slow
@covering_families
def test_bfloat16(load, name):
    errors = np.abs(token_scores(load(name, SQUARE, "bfloat16")) - GOLDEN[name]["logprobs"])
    assert 1e-4 < errors.mean() < 0.05


@pytest.mark.slow
@covering_families
def test_inspect(load, name):
    _, weights, states = load(name, SQUARE).inspect(TOKENS)
    expected = GOLDEN[name]
    np.testing.assert_allclose(weights[:, -1, -1, -WINDOW - 2 :], expected["weights"], atol=1e-4)
    np.testing.assert_allclose(states[:-1, -1, :4], expected["states"], atol=1e-3)


@pytest.mark.slow
@covering_families
def test_the_first_training_loss(load, name):
    lm = load(name, SQUARE)
    sample = objectives.draw_sample(lm.config, CAUSAL, tuple(TOKENS), None, start=())
    pacing = Pacing(accumulate=1, rematerialise=True, save_every=1)
    stepper = steps.Stepper(RECIPE, pacing, lm.engine.mesh)
    with jax.set_mesh(lm.engine.mesh):
        decoder = jax.tree.map(lambda array: array.copy(), lm.engine.decoder)
        _, loss = stepper.step(stepper.start(decoder), [sample])
    assert loss == pytest.approx(-np.mean(GOLDEN[name]["logprobs"]), abs=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["gemma3-multimodal", "gpt-neox"])
def test_an_adapted_model_reloads_with_the_loss_that_training_ended_on(tmp_path, name):
    source, out = save_family(tmp_path / "source", name), tmp_path / "adapted"
    (corpus := tmp_path / "text.txt").write_text("very good, not bad. " * 200)
    flags = {key: getattr(RECIPE, key) for key in ("steps", "batch", "length", "held_out")}
    flags |= {"attention": ["prefix", "infill"], "learning_rate": 0.01}
    experiments.adapt(model=source, text=corpus, out=out, **flags)
    first, *_, last = csv.DictReader((out / "loss.csv").open())
    assert float(last["held-out prefix"]) < float(first["held-out prefix"])
    lm = gpt.load(out)
    rows = text.cut_rows({"": [corpus.read_text()]}, lm.tokenizer, lm.config.end_token, RECIPE)
    (row,) = rows.held_out.tolist()
    sequence, targets = objectives.held_out_sample(lm.config, PREFIX, tuple(row), ())
    attend = np.arange(len(sequence)) <= sequence.reach[:, None]
    logits = lm.logits(sequence.tokens, sequence.positions[:, 0], attend)[-len(targets) :]
    logprobs = log_softmax(np.delete(logits, lm.config.eop_token, axis=1), -1)
    loss = -logprobs[range(len(targets)), targets].mean()
    assert float(last["held-out prefix"]) == pytest.approx(loss, abs=1e-4)
