"""`gpt.Decoder` as a user of Flax meets it."""

import dataclasses

import jax
import numpy as np
import optax
import pytest
from flax import nnx
from jax.sharding import AxisType
from scipy.special import log_softmax

import gpt
from gpt.checkpoints import weights
from gpt.devices import memory
from gpt.devices.shapes import Shapes
from gpt.devices.sharding import make_mesh
from gpt.inference import scoring
from gpt.inference.engine import Engine
from gpt.text.contexts import Context

# A mesh of 2 x 2 divides neither the heads, the MLP, the vocabulary nor the batch.
ODD = gpt.ModelConfig(
    vocab_size=51, hidden_size=24, num_layers=2, num_heads=3, mlp_size=45, window=32
)
TOKENS = np.random.default_rng(0).integers(51, size=(3, 9))
LLAMA = {"positions": "rotary", "norm": "rms", "gated_mlp": True, "tied_head": False}
GEMMA = LLAMA | {"output_norms": True, "query_key_norms": True, "score_cap": 5, "logit_cap": 9}
VARIANTS = {
    "glm": {"positions": "learned-2d", "gated_lookahead": True},
    "glm-130b": {"positions": "rotary-fp16", "deep_norm": True},
    "neox": {"positions": "rotary", "rotary_width": 4, "parallel_residual": True},
    "gemma": GEMMA | {"num_kv_heads": 1, "sliding_layers": (0,), "sliding_window": 3},
}
call = nnx.jit(gpt.Decoder.__call__)


@pytest.fixture(scope="module")
def lm(tiny_folder):
    """`nnx.jit` replaces a module's arrays, so these tests leave the shared model alone."""
    return gpt.load(tiny_folder)


def square(kind, names=("data", "model")):
    return jax.make_mesh((2, 2), names, (kind, kind), devices=jax.devices()[:4])


def build(config=ODD, seed=0):
    return nnx.jit(lambda key: gpt.Decoder(config, rngs=nnx.Rngs(key)))(jax.random.key(seed))


@pytest.fixture(scope="module")
def plain():
    return build()


def loss(decoder):
    logits = decoder(TOKENS[:, :-1])
    return optax.softmax_cross_entropy_with_integer_labels(logits, TOKENS[:, 1:]).mean()


def train(decoder, steps=3):
    optimiser = nnx.Optimizer(decoder, optax.adam(0.02), wrt=nnx.Param)

    @nnx.jit
    def step(decoder, optimiser):
        value, gradients = nnx.value_and_grad(loss)(decoder)
        optimiser.update(decoder, gradients)
        return value

    return [float(step(decoder, optimiser)) for _ in range(steps)]


def score(engine):
    requests = [scoring.Request(Context(tuple(row[:-1])), (row[-1],)) for row in TOKENS.tolist()]
    return scoring.score(engine, requests).logprobs


def test_a_call_is_causal_unless_given_positions_and_a_mask(lm, tiny):
    random = np.random.default_rng(0)
    np.testing.assert_allclose(call(lm.decoder, TOKENS), [*map(tiny.logits, TOKENS)], atol=1e-4)
    positions, mask = random.integers(200, size=(3, 9)), random.random((3, 9, 9)) < 0.5
    mask[:, 1:] |= np.eye(9, dtype=bool)[1:]
    mask[:, 0] = False
    expected = list(map(tiny.logits, TOKENS, positions, mask | np.eye(9, dtype=bool)))
    found = call(lm.decoder, TOKENS, positions=positions, mask=mask)
    np.testing.assert_allclose(found, expected, atol=1e-4)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"tokens": [1, 2]}, r"\[batch, T\]"),
        ({"tokens": [[1] * 33]}, "window of 32"),
        ({"tokens": [[1, 2]], "mask": np.zeros((1, 2, 2))}, "booleans"),
        ({"tokens": [[1, 2]], "mask": np.ones((1, 2), bool)}, r"\[batch, 2, 2\]"),
    ],
)
def test_wrong_arguments(plain, arguments, message):
    with pytest.raises(gpt.ModelError, match=message):
        plain(**arguments)


def test_states_and_weights_are_sown_only_when_captured(lm, tiny):
    tiny.logits(TOKENS[0], seen=(seen := []))
    _, sown = nnx.jit(nnx.capture(gpt.Decoder.__call__, nnx.Intermediate))(lm.decoder, TOKENS[:1])
    np.testing.assert_allclose(np.array(sown["states"].get_value())[:, 0], seen[::2], atol=1e-4)
    np.testing.assert_allclose(sown["layers"][1]["attention"]["weights"][0][0], seen[3], atol=1e-5)
    call(lm.decoder, TOKENS)
    assert not jax.tree.leaves(nnx.state(lm.decoder, nnx.Intermediate))


@pytest.mark.slow
@pytest.mark.parametrize("variant", VARIANTS)
def test_every_architecture_starts_at_chance_and_learns(variant):
    decoder = build(config := dataclasses.replace(ODD, **VARIANTS[variant]))
    assert sum(array.size for array in jax.tree.leaves(decoder)) == memory.parameter_count(config)
    first, *_, last = train(decoder)
    assert first == pytest.approx(np.log(51), abs=1) and last < first - 0.3


@pytest.mark.parametrize(
    "kind", [AxisType.Explicit, pytest.param(AxisType.Auto, marks=pytest.mark.slow)]
)
def test_a_mesh_changes_neither_the_initial_weights_nor_training(plain, kind):
    with jax.set_mesh(square(kind)):
        decoder = build()
    assert decoder.layers[0].mlp.up.weight[...].addressable_shards[0].data.shape == (23, 24)
    np.testing.assert_allclose(train(decoder), train(nnx.clone(plain)), atol=1e-4)


@pytest.mark.slow
def test_outside_its_mesh_the_logits_need_no_annotations(plain):
    def first_logit(decoder):
        return decoder(TOKENS[:2])[0, -1, 0]

    with jax.set_mesh(square(AxisType.Explicit)):
        decoder = build()
    found, expected = nnx.grad(first_logit)(decoder), nnx.jit(nnx.grad(first_logit))(plain)
    gradients = (each["position_embedding"][...] for each in (found, expected))
    np.testing.assert_allclose(*gradients, atol=1e-5)


@pytest.mark.slow
def test_initialising_into_shards(plain):
    decoder = weights.initialise(ODD, "float32", make_mesh(2, 2), fsdp=True, seed=0)
    assert decoder.layers[0].mlp.up.weight[...].addressable_shards[0].data.shape == (23, 12)
    np.testing.assert_allclose(decoder(TOKENS), call(plain, TOKENS), atol=1e-5)


@pytest.mark.parametrize(
    "mesh",
    [
        None,
        pytest.param((AxisType.Explicit,), marks=pytest.mark.slow),
        pytest.param((AxisType.Auto, ("x", "y")), marks=pytest.mark.slow),
    ],
)
def test_an_engine_takes_weights_as_they_lie_and_compiles_once(plain, mesh):
    def placed(array):
        grid = square(*mesh)
        spec = jax.P(*(grid.axis_names[1] if n == 24 else None for n in array.shape[:1]))
        return jax.device_put(array, jax.NamedSharding(grid, spec))

    programs = []
    for decoder in (plain, jax.tree.map(lambda array: 2 * array, plain)):
        expected = log_softmax(call(decoder, TOKENS), -1)[range(3), -2, TOKENS[:, -1]]
        engine = Engine(
            jax.tree.map(placed, decoder) if mesh else decoder, shapes=Shapes((8,), (32,))
        )
        np.testing.assert_allclose(score(engine), expected, atol=1e-4)
        programs.append(list(engine.dispatcher.programs.values()))
    assert programs[0] == programs[1]


def test_a_loaded_model_follows_its_trained_decoder(tiny_folder):
    lm = gpt.load(tiny_folder)
    before = score(lm.engine)
    assert lm.engine.is_untouched
    train(lm.decoder)
    expected = log_softmax(call(lm.decoder, TOKENS), -1)[range(3), -2, TOKENS[:, -1]]
    np.testing.assert_allclose(score(lm.engine), expected, atol=1e-4)
    assert not lm.engine.is_untouched and expected.sum() > before.sum()
