"""Attention in blocks against NumPy. An interpreter stands in for a TPU, and XLA for cuDNN."""

import functools
from unittest import mock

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


def use_xla_for_cudnn(monkeypatch, **changes):
    attend, changes = jax.nn.dot_product_attention, changes | {"implementation": "xla"}
    monkeypatch.setattr(jax.nn, "dot_product_attention", lambda *a, **k: attend(*a, **k | changes))


@pytest.mark.parametrize(("mask_heads", "cap"), [(1, None), (2, 3.0)])
@pytest.mark.parametrize(
    ("kernel", "dtype", "tolerance"),
    [
        (functools.partial(long_attention.online_softmax, skips=True), np.float32, 1e-5),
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


@pytest.mark.parametrize("skips", [True, False])
def test_a_last_block_that_overlaps_counts_each_key_once(monkeypatch, skips):
    monkeypatch.setattr(long_attention, "_BLOCK", 100)
    monkeypatch.setattr(long_attention, "_UNSKIPPED_SCORES", 0)
    inputs = problem(1)
    found = long_attention.online_softmax(*inputs, cap=None, skips=skips)
    np.testing.assert_allclose(found[..., :-1, :], expected(*inputs, None)[..., :-1, :], atol=1e-5)


@pytest.mark.parametrize("mask_heads", [1, 2])
def test_cudnn_gets_the_right_arguments(monkeypatch, mask_heads):
    use_xla_for_cudnn(monkeypatch)
    inputs = problem(mask_heads, jnp.bfloat16)
    found, wanted = jax.jit(lambda *a: long_attention.cudnn(*a))(*inputs), expected(*inputs, None)
    np.testing.assert_allclose(found[..., :-1, :], wanted[..., :-1, :], atol=2e-2)
    np.testing.assert_array_equal(found[:, :, 0, -1], inputs[1][0][1][:, :, 0])  # not NaN


@pytest.mark.parametrize(
    ("changes", "is_used"),
    [({}, True), ({"scale": 0.9}, False), ({"mask": None}, False), (None, False)],
)
def test_cudnn_is_used_only_if_it_passes_a_trial(monkeypatch, caplog, changes, is_used):
    if changes is not None:  # or else it is missing, as on any machine that runs these tests
        use_xla_for_cudnn(monkeypatch, **changes)
    monkeypatch.setattr(long_attention, "cudnn", functools.partial(long_attention.cudnn))
    monkeypatch.setattr(long_attention, "_cudnn_agrees", long_attention._cudnn_agrees.__wrapped__)
    queries, (_, new), visible = problem(1, jnp.bfloat16)
    choose = functools.partial(long_attention._cudnn_if_right, otherwise=lambda *_: None)
    assert (jax.eval_shape(choose, queries, [new, new], visible[..., :256]) is not None) == is_used
    assert ("failed a trial" in caplog.text) != is_used


def test_hidden_blocks_are_never_read():
    queries, ((keys, values), new), visible = problem(1)
    poisoned = keys, values.at[:, :, 512:].set(np.nan)
    found = long_attention.online_softmax(queries, [poisoned, new], visible, cap=None, skips=True)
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


@pytest.mark.slow
@pytest.mark.parametrize("attention", ["causal", by_head])
def test_a_model_on_a_mesh_scores_the_same_through_cudnns_interface(
    tmp_path, monkeypatch, caplog, attention
):
    folder, texts = save_family(tmp_path, "qwen3"), [[9, 8] * 9 + [n] * n for n in range(3, 8)]
    plain = gpt.load(folder).score(texts, [[[4, 5]]] * 5, attention=attention)
    use_xla_for_cudnn(monkeypatch)
    monkeypatch.setattr(long_attention, "_suits_cudnn", lambda *_: True)
    monkeypatch.setattr(long_attention, "cudnn", cudnn := mock.Mock(wraps=long_attention.cudnn))
    lm = gpt.load(folder, mesh="data=2,model=4", dtype="bfloat16")
    lm.engine.shapes = Shapes((24,), (40,), reads=(4,))
    found = lm.score(texts, [[[4, 5]]] * 5, attention=attention)
    np.testing.assert_allclose(found, plain, atol=0.2)
    assert cudnn.called and "failed a trial" not in caplog.text
