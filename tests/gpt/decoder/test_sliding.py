"""A model's own sliding window under every layout, against NumPy with masks made by loops."""

import itertools
from functools import cache

import numpy as np
import pytest
from families import Llama
from masks_by_hand import BUILT_IN, LABELS, Example, by_role_layer_and_head, shots_see_the_item
from scipy.special import log_softmax

import gpt
from gpt.devices.shapes import Shapes
from gpt.inference import generation

ONE, SQUARE = "data=1,model=1", "data=2,model=2"
INPUTS, ANSWERS = ["12", "3456", "7"], [[4, 5, 6], [4, 7], [8]]
MASK, GMASK, SOP = 380, 381, 382
WINDOW = 7


class Mistral(Llama):
    """A Llama in which only the layer `sliding` has a window."""

    def __init__(self, sliding):
        types = ["sliding_attention" if n == sliding else "full_attention" for n in range(2)]
        super().__init__(model_type="mistral", sliding_window=WINDOW, layer_types=types)
        self.sliding = sliding

    def logits(self, tokens, positions, attend, **options):
        size = len(tokens)
        attend = np.broadcast_to(attend, (2, self.heads, size, size)).astype(bool)
        for query, key in itertools.product(range(size), repeat=2):
            if abs(positions[query] - positions[key]) >= WINDOW:
                attend[self.sliding, :, query, key] = False
        return super().logits(tokens, positions, attend, **options)


MODELS = {ONE: Mistral(sliding=1), SQUARE: Mistral(sliding=0)}
both_meshes = pytest.mark.parametrize("mesh", [ONE, pytest.param(SQUARE, marks=pytest.mark.slow)])


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    @cache
    def loaded(mesh):
        tokens = {"start_token": None, "mask_token": MASK, "gmask_token": GMASK, "sop_token": SOP}
        lm = gpt.load(MODELS[mesh].save(tmp_path_factory.mktemp("mistral")), mesh=mesh, **tokens)
        # Short rows, so that a window reaches into the cache.
        lm.engine.shapes = Shapes((16,), (64,), reads=(4,), targets=8, generation_slots=64)
        return lm

    return loaded


def block(query, key, layer, head):
    return query.is_item or not key.is_item


@both_meshes
def test_scores_with_shared_shots(load, mesh):
    examples = [Example(INPUTS, item) for item in ("89", "880")] + [Example([], "5")]
    prompts = [example.prompt for example in examples]
    for attention in [*BUILT_IN, "block", by_role_layer_and_head, shots_see_the_item]:
        scores = load(mesh).score(prompts, [ANSWERS] * len(prompts), attention=attention)
        rule = block if attention == "block" else attention
        expected = [[e.score(MODELS[mesh], rule, answer) for answer in ANSWERS] for e in examples]
        np.testing.assert_allclose(scores, expected, atol=1e-4, rtol=0, err_msg=str(attention))


@both_meshes
@pytest.mark.parametrize("attention", ["infill", "gmask"])
def test_answers_in_a_blank(load, mesh, attention):
    """An answer stays at its blank's position under `infill`, and so does its window."""
    before, after, answer = [*range(10, 22)], [*range(30, 40)], [*range(50, 59)]
    if attention == "infill":
        text = [*before, MASK, *after]
        positions = [*range(len(text)), *[len(before)] * len(answer)]
    else:
        text = [*before, GMASK]
        positions = range(len(text) + len(answer))
    attend = np.tri(len(positions), dtype=bool)
    attend[:, : len(text)] = True
    logits = MODELS[mesh].logits([*text, SOP, *answer[:-1]], positions, attend)[len(text) :]
    expected = log_softmax(logits, -1)[range(len(answer)), answer].sum()
    ((found,),) = load(mesh).score([text], [[answer]], attention=attention)
    assert found == pytest.approx(expected, abs=1e-4)


@both_meshes
def test_generation(load, mesh):
    lm, examples = load(mesh), [Example(INPUTS, item) for item in ("89", "880")]
    for attention in ("prefix", "window:5+2", "parallel"):
        contexts = [lm.context(example.prompt, lm.choose_layout(attention)) for example in examples]
        found = generation.generate(lm.engine, contexts, generation.Decoding(4, lambda _: False))
        assert found == [[example.greedy(MODELS[mesh], attention, 4)] for example in examples]


def test_parallel_shots_stay_interchangeable(load):
    orders = itertools.permutations(zip(INPUTS, LABELS, strict=False))
    prompts = [Example([t for t, _ in o], "8", labels=[w for _, w in o]).prompt for o in orders]
    scores = load(ONE).score(prompts, [ANSWERS] * len(prompts), attention="parallel")
    assert np.ptp(scores, axis=0).max() < 1e-4


def test_a_token_whose_keys_are_all_too_far_sees_itself(load):
    tokens, positions = [5, 6], [0, WINDOW]
    only_the_first = np.array([[True, False], [True, False]])
    by_layer = np.array([only_the_first, np.eye(2, dtype=bool)])[:, None]
    expected = Llama.logits(MODELS[ONE], tokens, positions, by_layer)
    found = load(ONE).logits(tokens, positions, only_the_first)
    np.testing.assert_allclose(found, expected, atol=1e-4)
