"""A JAX function as a model, against the NumPy statement of the same model."""

import copy
import gc
import pickle
import weakref

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType
from tiny import END_ID, Tiny
from tiny_in_jax import causal, left_to_right, masked

import gpt
from gpt.devices.digests import digest_on_devices

CONTEXT, OPTIONS = [5, 6, 7, 8], [[1], [2, 3]]


@pytest.fixture(scope="module")
def weights(tiny):
    return jax.tree.map(jnp.array, tiny.tensors)


@pytest.fixture
def model(weights, tiny_folder):
    def make(apply=masked, params=weights, **options):
        takes_mask = apply.__code__.co_argcount > 3
        usual = {"window": 64, "takes_mask": takes_mask}
        return gpt.from_function(apply, params, tiny_folder, **usual | options)

    return make


def scores_of(lm):
    return lm.score([CONTEXT], [OPTIONS])[0]


@pytest.mark.parametrize("apply, attention", [(causal, None), (masked, None), (masked, "prefix")])
def test_random_trees_score_as_in_numpy(model, tiny, apply, attention):
    random = np.random.default_rng(0)
    shots = random.integers(200, size=40).tolist()
    contexts = [
        shots[: random.choice([0, 20, 40])]
        + random.integers(3, size=random.integers(1, 20)).tolist()
        for _ in range(30)
    ]
    contexts.append(random.integers(200, size=62).tolist())  # it fills the window
    options = [[[1], [2], [1, 2, 3]]] * len(contexts)
    found = model(apply).score(contexts, options, attention=attention)
    expected = [[tiny.score(c, o, attention=attention) for o in options[0]] for c in contexts]
    np.testing.assert_allclose(found, expected, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("apply", [causal, masked])
def test_it_generates_as_numpy_does(model, tiny, apply):
    lm, contexts = model(apply), [[5, 6, 7], [5, 6, 9, 9], [5, 6, 7]]
    assert lm.config.end_tokens == (END_ID,)
    expected = [lm.decode(tiny.greedy(context, 4)) for context in contexts]
    assert lm.generate(contexts, max_tokens=4) == expected


@pytest.mark.slow
def test_mask_functions_score_as_in_the_decoder(model, lm):
    prompts = [gpt.Prompt(item, shots=["not sad. ", "very glad. "]) for item in ("foot", "ball")]
    for layout in ("parallel", "window:3+1", gpt.Layout("wide", position=lambda t: 2 * t.index)):
        found = [m.score(prompts, [[" sad"]] * 2, attention=layout) for m in (model(), lm)]
        np.testing.assert_allclose(*found, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    "apply, attention, reason",
    [
        (causal, "prefix", "takes no mask"),
        (masked, "infill", "special tokens"),
        (masked, gpt.Layout("flat", scores=lambda scores, *_: 0 * scores), "hooks need"),
        (masked, lambda q, k, layer, head: (k.index <= q.index) & (head < 9), "one mask for all"),
        (lambda w, t, p, m: masked(w, t, p, m & left_to_right(t)[1]), "prefix", "hides later"),
    ],
)
def test_a_layout_that_it_cannot_follow_is_refused(model, apply, attention, reason):
    with pytest.raises(gpt.ModelError, match=reason):
        model(apply).score([CONTEXT], [OPTIONS], attention=attention)


def sees_all(w, tokens):
    positions, mask = left_to_right(tokens)
    return masked(w, tokens, positions, mask | True)


FAULTS = {
    "not causal": sees_all,
    "ignores its mask": lambda w, t, p, m: masked(w, t, p, left_to_right(t)[1]),
    "ignores its positions": lambda w, t, p, m: masked(w, t, left_to_right(t)[0], m),
}


def freshly_initialised(weights):
    small = {name: array if "ln_" in name else 0.08 * array for name, array in weights.items()}
    return jax.tree.map(lambda array: array.astype(jnp.bfloat16), small)


@pytest.mark.parametrize("fault", FAULTS)
def test_faults_are_found_even_in_a_fresh_bfloat16_model(model, weights, fault):
    with pytest.raises(gpt.ModelError, match=fault):
        model(FAULTS[fault], freshly_initialised(weights))


def test_a_sliding_window_that_counts_indices_is_refused(model):
    lm = model(lambda w, t, p, m: masked(w, t, p, jnp.triu(m, -40)))
    with pytest.raises(gpt.ModelError, match="must count positions"):
        lm.score([[5] * 20 + [n] for n in range(40)], [OPTIONS] * 40)


def with_dropout(w, t):
    states = w["wte.weight"][t].cumsum(1)
    return states * jax.random.bernoulli(jax.random.key(0), 0.9, states.shape) @ w["wte.weight"].T


@pytest.mark.parametrize(
    "apply",
    [with_dropout, pytest.param(lambda w, t, p, m: masked(w, t, p, m[:1]), marks=pytest.mark.slow)],
)
def test_logits_that_depend_on_the_batch_are_refused(model, apply):
    with pytest.raises(gpt.ModelError, match="Switch off dropout"):
        scores_of(model(apply))


@pytest.mark.slow
def test_correct_models_pass_in_bfloat16_with_no_positions_or_with_no_weights(model, weights):
    fresh = freshly_initialised(weights)
    unordered = fresh | {"wpe.weight": jnp.zeros_like(fresh["wpe.weight"])}
    for params in (fresh, unordered, jax.tree.map(jnp.zeros_like, fresh)):
        lm = model(masked, params)
        assert lm.dtype == "bfloat16" and np.isfinite(lm.score([CONTEXT * 10], [OPTIONS])).all()


@pytest.mark.parametrize(
    "apply, message",
    [
        (lambda w, t: w["wte.weight"][t][:, -1], r"returned float32\[2, 32\]"),
        (lambda w, t: (w["wte.weight"][t], None), "must return logits"),
        (lambda w, t: w["wte.weight"][t], "returns 32 logits for each token"),
        (lambda w, t: w["head"], "raised KeyError"),
        (lambda w, t: jnp.full((*t.shape, 300), jnp.nan), "NaN"),
    ],
)
def test_a_function_that_gives_no_logits_is_refused(model, apply, message):
    with pytest.raises(gpt.ModelError, match=message):
        model(apply)


def bigrams(weights, tokens):
    return weights["wte.weight"][tokens] @ weights["wte.weight"].T


def test_a_masked_padding_of_the_vocabulary_changes_nothing(model):
    def padded(w, t):
        return jnp.pad(bigrams(w, t), [(0, 0), (0, 0), (0, 50)], constant_values=-jnp.inf)

    plain, wide = model(bigrams), model(padded)
    np.testing.assert_allclose(scores_of(wide), scores_of(plain), atol=1e-6)
    assert wide.config.vocab_size == plain.config.vocab_size


def test_the_digest_follows_the_program_and_not_the_object(model, weights):
    def scaled(factor):
        return lambda w, t: factor * bigrams(w, t)

    def reading(name):
        return lambda w, t: w[name][t]

    size = len(weights["wte.weight"])
    same = [model(scaled(2.0)), model(scaled(2.0))]
    others = [model(scaled(x)) for x in (2.000001, jnp.full(size, 2.0), jnp.full(size, 3.0))]
    tables = {"a": jnp.eye(size), "b": 2 * jnp.eye(size)}
    others += [model(reading(name), tables) for name in tables]
    others += [model(scaled(2.0), window=32)]
    assert same[0].digest == same[1].digest
    assert len({lm.weights_digest for lm in same + others}) == 1 + len(others)
    assert len({scores_of(lm)[0] for lm in others[1:5]}) == 4


def test_a_variable_that_changes_later_never_gets_the_old_digest(model):
    factor = 5.0
    lm = model(lambda w, t: factor * bigrams(w, t))
    factor = 6.0
    with pytest.raises(gpt.ModelError, match="has changed since"):
        scores_of(lm)


def test_functions_with_callbacks_are_never_confused(model):
    def calling(factor):
        def apply(w, t):
            scale = jax.pure_callback(lambda: np.float32(factor), jax.ShapeDtypeStruct((), "f4"))
            return scale * bigrams(w, t)

        return model(apply)

    first, second = calling(1), calling(2)
    assert first.digest != second.digest and scores_of(first)[0] != scores_of(second)[0]


def test_parameters_are_neither_copied_nor_kept(model, weights):
    params = jax.tree.map(jnp.copy, weights)
    lm, table = model(bigrams, params), weakref.ref(params["wte.weight"])
    assert copy.deepcopy(lm) is lm and len(pickle.dumps(lm)) < 500
    before = scores_of(lm)
    params["wte.weight"] = weights["wte.weight"] * 2
    assert scores_of(lm).tolist() == before.tolist()
    gc.disable()
    del lm
    is_freed = table() is None
    gc.enable()
    assert is_freed


def test_what_needs_the_insides_is_refused(model):
    lm = model(bigrams)
    for method in (lm.logits, lm.inspect, lm.head_gradients):
        with pytest.raises(gpt.ModelError, match="needs the insides"):
            method(CONTEXT)


def test_donated_parameters_are_explained(model, weights):
    params = jax.tree.map(jnp.copy, weights)
    lm = model(bigrams, params)
    jax.jit(lambda array: array + 1, donate_argnums=0)(params["wte.weight"])
    with pytest.raises(gpt.ModelError, match="donated"):
        scores_of(lm)


@pytest.mark.slow
@pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit])
def test_sharded_parameters_on_the_users_mesh(model, weights, tiny, kind):
    mesh = jax.make_mesh((2, 2), ("fsdp", "tensor"), (kind, kind), devices=jax.devices()[:4])
    specs = {"wte.weight": jax.P("tensor", "fsdp"), "h.0.mlp.c_fc.weight": jax.P("fsdp", "tensor")}
    params = {
        name: jax.device_put(array, jax.NamedSharding(mesh, specs.get(name, jax.P())))
        for name, array in weights.items()
    }
    out = jax.P("fsdp", None, "tensor")
    inner = jax.sharding.auto_axes(masked, out_sharding=out) if mesh.explicit_axes else masked
    lm = model(lambda w, t, p, m: inner(w, t, p, m), params)
    assert digest_on_devices(params.values()) == digest_on_devices(weights.values())
    with jax.set_mesh(jax.make_mesh((8,), ("other",))):
        found = scores_of(lm)
    np.testing.assert_allclose(found, [tiny.score(CONTEXT, o) for o in OPTIONS], atol=1e-4)


@pytest.mark.parametrize("dtype, bits", [(np.float32, np.uint32), (jnp.bfloat16, np.uint16)])
def test_the_digest_notices_every_bit_and_every_swap(dtype, bits):
    array = Tiny().tensors["wpe.weight"][:4, :4].astype(dtype)
    variants = [array, array.T, array[::-1], array[:, ::-1], array.reshape(2, 8)]
    for bit in range(8 * array.itemsize):
        variants.append(array.copy())
        variants[-1].view(bits)[bit % 4, 1] ^= 1 << bit
    for place in range(1, array.size):
        variants.append(array.copy())
        variants[-1].flat[[0, place]] = array.flat[[place, 0]]
    assert len({digest_on_devices([jnp.array(each)]) for each in variants}) == len(variants)
