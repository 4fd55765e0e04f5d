"""Attention in tiles against NumPy, and models that use it against those that do not."""

import dataclasses
import functools
from unittest import mock

import jax
import numpy as np
import pytest
from families import save_family
from scipy.special import softmax

import gpt
from gpt.decoder import attention
from gpt.decoder.tiles import attend_in_tiles
from gpt.devices.shapes import Shapes

pytestmark = pytest.mark.real_models

TILED = Shapes((16,), (8, 16, 32, 64), reads=(2,), targets=16, tile=4)


@pytest.mark.parametrize(
    ("heads", "kv_heads", "mask_heads", "cap"), [(4, 1, 1, None), (6, 2, 6, 3.0), (1, 1, 1, None)]
)
def test_tiles_of_full_size_agree_with_numpy(heads, kv_heads, mask_heads, cap):
    """XLA fuses the steps only at such sizes, and a single key/value head once broke that."""
    random = np.random.default_rng(0)
    queries = random.standard_normal((1, heads, 256, 64), np.float32) / 4
    pair = tuple(random.standard_normal((2, 1, kv_heads, 576, 64), np.float32))
    order = random.permuted(np.tile(np.arange(576), (4, 1)), axis=1)
    in_tile = (order.argsort() < 384).repeat(64, axis=0)
    visible = in_tile & (random.random((1, mask_heads, 256, 576)) < 0.5)

    attend = jax.jit(functools.partial(attend_in_tiles, cap=cap))
    found = attend(queries, pair, visible, order[None, :, :384])

    keys, values = (each.repeat(heads // kv_heads, axis=1) for each in pair)
    scores = queries @ keys.swapaxes(2, 3)
    scores = cap * np.tanh(scores / cap) if cap else scores
    np.testing.assert_allclose(
        found, softmax(np.where(visible, scores, -1e9), -1) @ values, atol=1e-5
    )


def by_head(query, key, layer, head):
    return (key.index <= query.index) & ((key.index + head) % 3 > 0)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "layout", "mesh"),
    [
        ("mistral", "causal", None),
        ("gemma2", by_head, "data=2,model=2"),
        ("qwen3", "prefix", "data=1,model=4"),
    ],
)
def test_a_model_scores_the_same_in_tiles(tmp_path, monkeypatch, family, layout, mesh):
    lm = gpt.load(save_family(tmp_path, family), mesh=mesh)
    options = [[[n, n + 1, n + 2] for n in range(3, 27)]]
    monkeypatch.setattr(attention, "attend_in_tiles", used := mock.Mock(wraps=attend_in_tiles))
    lm.engine.shapes = dataclasses.replace(TILED, tile=0)
    plain = lm.score([[9, 8] * 5], options, attention=layout)
    assert not used.called
    lm.engine.shapes = TILED
    np.testing.assert_allclose(lm.score([[9, 8] * 5], options, attention=layout), plain, atol=1e-4)
    assert used.called
