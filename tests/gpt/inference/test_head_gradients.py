"""`lm.head_gradients` against finite differences of the NumPy models."""

import copy
import functools

import hooks_by_hand as by_hand
import numpy as np
import pytest
from families import Llama
from masks_by_hand import Example
from tiny import Tiny

import gpt
from gpt.devices.shapes import Shapes
from gpt.inference import head_gradients

ONE, SQUARE = "data=1,model=1", "data=2,model=2"
# A model axis of 2 pads the heads of both.
MODELS = {
    "gpt2": Tiny(heads=3, width=24),
    "llama": Llama(num_attention_heads=6, num_key_value_heads=3, head_dim=8),
}
EXAMPLES = [Example(["12", "345"], "89"), Example(["12", "345"], "80"), Example(["6"], "7")]
PROMPTS, ANSWERS = [example.prompt for example in EXAMPLES], [[4, 5, 6], [4, 7], [8]]
WEIGHTS = np.array([[1, -2, 0.5], [0, 1, 1], [-1, 0, 3]])
slow = functools.partial(pytest.param, marks=pytest.mark.slow)


def scaled(model, layer, head, factor):
    """Scaling a head's output is scaling its part of the output projection."""
    model = copy.copy(model)
    model.tensors = {name: tensor.astype(float) for name, tensor in model.tensors.items()}
    is_llama = isinstance(model, Llama)
    name = f"model.layers.{layer}.self_attn.o_proj" if is_llama else f"h.{layer}.attn.c_proj"
    weight = model.tensors[f"{name}.weight"]
    (weight.T if is_llama else weight)[8 * head : 8 * head + 8] *= factor
    return model


def finite_differences(model, heads, score):
    def total(*change):
        changed = scaled(model, *change)
        return np.sum(WEIGHTS * [[score(changed, e, a) for a in ANSWERS] for e in EXAMPLES])

    found = [(total(*at, 1.0001) - total(*at, 0.9999)) / 2e-4 for at in np.ndindex(2, heads)]
    return np.reshape(found, (2, heads))


def assert_close(found, wanted):
    assert found.shape == wanted.shape
    np.testing.assert_allclose(found, wanted, atol=2e-4 * np.abs(wanted).max())


@pytest.mark.parametrize(
    ("family", "mesh", "kinds"),
    [
        ("gpt2", ONE, ()),
        *(slow(family, SQUARE, tuple(by_hand.HOOKS)) for family in MODELS),
    ],
)
def test_gradients_in_several_rows(family, mesh, kinds, tmp_path, monkeypatch):
    monkeypatch.setattr(head_gradients, "_ROW_SIZES", (1, 1))
    lm = gpt.load(MODELS[family].save(tmp_path), mesh=mesh)
    lm.engine.shapes = Shapes(reads=(2,))
    layout = by_hand.layout(*kinds) if kinds else None
    found = lm.head_gradients(PROMPTS, [ANSWERS] * 3, WEIGHTS, attention=layout)

    def score(model, example, answer):
        return by_hand.score(model, example, kinds, answer)

    assert_close(found, finite_differences(MODELS[family], lm.config.num_heads, score))


@pytest.mark.parametrize("attention", ["causal", "prefix"])
def test_gradients_in_one_row(lm, tiny, attention):
    def score(model, example, answer):
        return model.score(example.ids, answer, attention=attention)

    found = lm.head_gradients(PROMPTS, [ANSWERS] * 3, list(WEIGHTS), attention)
    assert_close(found, finite_differences(tiny, 4, score))


def test_without_any_weight_the_gradients_are_zero(lm):
    assert lm.head_gradients(["a", "b"], [["c"], []], [[0], []]).tolist() == [[0] * 4] * 2


@pytest.mark.parametrize("weights", [[1, 2], [[1, 2]], [[1], [2]], [[1, 2], [np.nan]], 1, "ab"])
def test_weights_need_the_shape_of_the_scores(lm, weights):
    with pytest.raises(gpt.ModelError, match="weights"):
        lm.head_gradients(["a", "b"], [["c", "d"], ["e"]], weights)


def test_a_knock_out_zeroes_its_heads(lm, tiny):
    found = lm.score(PROMPTS[:1], [ANSWERS], attention=gpt.without_heads([(1, 2), (0, 3)]))
    model = scaled(scaled(tiny, 1, 2, 0), 0, 3, 0)
    assert found[0] == pytest.approx([model.score(EXAMPLES[0].ids, a) for a in ANSWERS], abs=1e-4)
    with pytest.raises(gpt.ModelError, match="only 2 layers of 4 heads"):
        lm.score(PROMPTS[:1], [ANSWERS], attention=gpt.without_heads([(2, 0)]))
