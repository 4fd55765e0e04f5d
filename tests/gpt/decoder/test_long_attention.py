"""Attention in blocks, and the TPU kernel in its interpreter, against NumPy and the plain path."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from families import save_family
from scipy.special import softmax

import gpt
from gpt.decoder import long_attention
from gpt.devices.shapes import Shapes


def problem(mask_heads, dtype=np.float32):
    """Two cached blocks are hidden, one query sees only its own row, and the last sees nothing."""
    random = np.random.default_rng(0)
    queries = jnp.asarray(random.normal(size=(1, 2, 2, 128, 64)) / 4, dtype)
    parts = [tuple(jnp.asarray(random.normal(size=(2, 1, 2, n, 64)), dtype)) for n in (1536, 128)]
    visible = random.random((1, mask_heads, mask_heads, 128, 1664)) < 0.5
    visible[..., 512:1536] = visible[..., 0, :1536] = visible[..., -1, :] = False
    return queries, parts, jnp.asarray(visible)


def expected(queries, parts, visible, cap):
    keys, values = (np.concatenate(each, 2).astype(float) for each in zip(*parts, strict=True))
    scores = np.einsum("bngth,bnsh->bngts", np.asarray(queries, float), keys)
    scores = cap * np.tanh(scores / cap) if cap else scores
    return np.einsum("bngts,bnsh->bngth", softmax(np.where(visible, scores, -1e9), -1), values)


@pytest.mark.parametrize(("mask_heads", "cap"), [(1, None), (2, 3.0)])
@pytest.mark.parametrize(
    ("kernel", "dtype", "tolerance"),
    [
        (long_attention.online_softmax, np.float32, 1e-5),
        pytest.param(
            functools.partial(long_attention.splash, interpret=True),
            *(jnp.bfloat16, 1e-2),
            marks=pytest.mark.slow,
        ),
    ],
)
def test_against_numpy(kernel, dtype, tolerance, mask_heads, cap):
    inputs = problem(mask_heads, dtype)
    found = jax.jit(functools.partial(kernel, cap=cap))(*inputs)
    assert np.isfinite(found).all()
    wanted = expected(*inputs, cap)
    np.testing.assert_allclose(found[..., :-1, :], wanted[..., :-1, :], atol=tolerance)


def test_a_last_block_that_overlaps_counts_each_key_once(monkeypatch):
    monkeypatch.setattr(long_attention, "_BLOCK", 100)
    inputs = problem(1)
    found = long_attention.online_softmax(*inputs, cap=None)
    np.testing.assert_allclose(found[..., :-1, :], expected(*inputs, None)[..., :-1, :], atol=1e-5)


def test_hidden_blocks_are_never_read():
    queries, ((keys, values), new), visible = problem(1)
    poisoned = keys, values.at[:, :, 512:].set(np.nan)
    found = long_attention.online_softmax(queries, [poisoned, new], visible, cap=None)
    assert np.isfinite(found).all()


def by_head(query, key, layer, head):
    return (key.index <= query.index) & ((key.index + head) % 3 > 0)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("attention", "dtype", "tolerance"),
    [
        ("causal", "float32", 1e-4),
        (by_head, "float32", 1e-4),
        ("causal", "bfloat16", 0.2),
    ],
)
def test_a_model_on_a_mesh_scores_the_same(tmp_path, monkeypatch, attention, dtype, tolerance):
    folder, texts = save_family(tmp_path, "gemma2"), [[9, 8] * 9 + [n] * n for n in range(3, 8)]
    plain = gpt.load(folder).score(texts, [[[4, 5]]] * 5, attention=attention)
    monkeypatch.setattr(long_attention, "MOST_PLAIN_KEYS", 0)
    monkeypatch.setattr(long_attention, "_BLOCK", 8)
    lm = gpt.load(folder, mesh="data=2,model=2", dtype=dtype)
    lm.engine.shapes = Shapes((16,), (64,), reads=(4,))
    found = lm.score(texts, [[[4, 5]]] * 5, attention=attention)
    np.testing.assert_allclose(found, plain, atol=tolerance)
