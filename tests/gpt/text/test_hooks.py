"""Hooks against loops in NumPy, after edits, and when they are faulty."""

import dataclasses
import functools
import itertools
import runpy
from pathlib import Path

import hooks_by_hand as by_hand
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from families import Llama
from masks_by_hand import Example
from scipy.special import log_softmax, softmax
from tiny import Tiny

import gpt
from gpt.decoder import long_attention
from gpt.devices.shapes import Shapes
from gpt.inference import generation
from gpt.text import hooks
from gpt.text.layouts import CAUSAL
from gpt.training import objectives
from gpt.training.recipe import Pacing, Recipe
from gpt.training.steps import Stepper

ONE, SQUARE = "data=1,model=1", "data=2,model=2"
ALL = tuple(by_hand.HOOKS)
# A model axis of 2 pads the heads of both.
MODELS = {
    "gpt2": Tiny(heads=3, width=24),
    "llama": Llama(num_attention_heads=6, num_key_value_heads=3, head_dim=8),
}
INPUTS, ANSWERS = ["12", "3456", "7"], [[4, 5, 6], [4, 7], [8]]
EXAMPLES = [*(Example(INPUTS, item) for item in ("89", "880", "81")), Example(INPUTS[:1], "3")]
# Rows are short enough that keys come from the cache, and the last layer skips unread tokens.
SMALL = Shapes((32,), (64,), reads=(6,), targets=16, generation_slots=128)
SHIPPED = Path(__file__).parents[3] / "docs" / "hooks.py"
slow = functools.partial(pytest.param, marks=pytest.mark.slow)


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    @functools.cache
    def loaded(family="gpt2", mesh=ONE):
        lm = gpt.load(MODELS[family].save(tmp_path_factory.mktemp(family)), mesh=mesh)
        # On the mesh, the grouped-query model runs as on an accelerator.
        is_whole = (family, mesh) == ("llama", SQUARE)
        lm.engine.shapes = dataclasses.replace(
            SMALL, in_parts=not is_whole, loop_rows=(4,) * is_whole
        )
        return lm

    return loaded


def score(lm, layout, examples=EXAMPLES):
    return lm.score([e.prompt for e in examples], [ANSWERS] * len(examples), attention=layout)


def expected(family, kinds, **options):
    return [
        [by_hand.score(MODELS[family], e, kinds, a, **options) for a in ANSWERS] for e in EXAMPLES
    ]


@pytest.mark.parametrize(
    ("family", "mesh", "kinds"),
    [
        ("gpt2", ONE, ALL),
        *(slow(family, SQUARE, ALL) for family in MODELS),
        *(slow(family, ONE, (kind,)) for family, kind in zip(itertools.cycle(MODELS), ALL)),
    ],
)
def test_scores(load, family, mesh, kinds):
    wanted = expected(family, kinds)
    np.testing.assert_allclose(score(load(family, mesh), by_hand.layout(*kinds)), wanted, atol=1e-4)
    assert np.abs(np.subtract(wanted, expected(family, ()))).max() > 0.05


@pytest.mark.slow
def test_with_a_mask_for_each_layer_and_head_beyond_the_length_for_blocks(load, monkeypatch):
    def sees(query, key, layer, head):
        return (key.index <= query.index) & ((key.index + layer + head) % 3 > 0)

    monkeypatch.setattr(long_attention, "MOST_PLAIN_KEYS", 0)
    for kinds in (ALL, ("output",)):
        found = score(load("llama", SQUARE), by_hand.layout(*kinds, visible=sees))
        np.testing.assert_allclose(found, expected("llama", kinds, sees=sees), atol=1e-4)


def test_shots_are_computed_once(load):
    lm, counts = load(), []
    for layout in (by_hand.layout(*ALL), "causal"):
        before = lm.engine.tokens
        score(lm, layout, [EXAMPLES[0], EXAMPLES[2]])
        counts.append(lm.engine.tokens - before)
    assert counts[0] == counts[1] < 2 * len(EXAMPLES[0].ids)


@pytest.mark.parametrize(("family", "mesh"), [slow("gpt2", ONE), slow("llama", SQUARE)])
def test_generating_and_inspecting(load, family, mesh):
    lm, layout = load(family, mesh), load(family, mesh).choose_layout(by_hand.layout(*ALL))
    contexts = [lm.context(example.prompt, layout) for example in EXAMPLES]
    answers = generation.generate(lm.engine, contexts, generation.Decoding(4, lambda _: False))
    for example, (tokens,) in zip(EXAMPLES, answers, strict=True):
        assert (
            by_hand.logits(MODELS[family], example, ALL, tokens[:-1])[-4:].argmax(1).tolist()
            == tokens
        )
    by_hand.logits(MODELS[family], EXAMPLES[3], ALL, seen=(seen := []))
    _, weights, states = lm.inspect(EXAMPLES[3].prompt, layout)
    np.testing.assert_allclose(weights, seen[1::2], atol=1e-4)
    np.testing.assert_allclose(states, seen[::2], atol=1e-3)


@pytest.mark.slow
def test_training_under_hooks_and_without_them_in_one_batch(load):
    """The hooks give NaN for hidden keys and for padding, which must not reach a gradient."""
    lm, example, model = load("gpt2", SQUARE), EXAMPLES[3], MODELS["gpt2"]
    layouts = by_hand.layout(*ALL).for_model(lm.config), CAUSAL
    requests = [lm.requests(example.prompt, ANSWERS[:1], layout)[0] for layout in layouts]
    samples = [objectives.Sample(request.arranged(), request.answer) for request in requests]

    def numpy_loss():
        return -sum(by_hand.score(model, example, kinds, ANSWERS[0]) for kinds in (ALL, ())) / 6

    sizes = {"steps": 2, "batch": 3, "length": 16, "held_out": 1, "warmup": 0, "seed": 0}
    recipe = Recipe(
        attention=layouts, learning_rate=0.1, weight_decay=0, clip=1e9, dtype="float32", **sizes
    )
    stepper = Stepper(
        recipe, Pacing(accumulate=1, rematerialise=True, save_every=1), lm.engine.mesh
    )
    with jax.set_mesh(lm.engine.mesh):
        state, loss = stepper.step(stepper.start(jax.tree.map(jnp.copy, lm.decoder)), samples)
    assert loss == pytest.approx(numpy_loss(), abs=1e-4)
    assert all(np.isfinite(array).all() for array in jax.tree.leaves(state))
    bias, losses = model.tensors["h.0.ln_1.bias"], []
    usual = bias[0]
    for bias[0] in (usual + 2**-10, usual - 2**-10, usual):
        losses.append(numpy_loss())
    found = state.optimiser.opt_state[1][0].mu["layers"][0]["attention_norm"]["bias"][0] / 0.1
    assert found == pytest.approx((losses[0] - losses[1]) * 2**9, abs=1e-3)


FACTOR = np.ones(1, np.float32)


@jax.jit
def jitted_helper(values):
    return values * FACTOR


def closure(factor):
    return lambda values, *_: values * factor


@pytest.mark.parametrize(
    "hook",
    [
        {"output": closure(FACTOR)},
        {"output": lambda values, *_, factor=FACTOR: values * factor},
        {"output": functools.partial(lambda factor, values, *_: values * factor, FACTOR)},
        {"output": lambda values, *_: jitted_helper(values)},
        {"output": lambda x, _, layer, head: jax.lax.cond(head < 9, jitted_helper, jnp.abs, x)},
        slow({"output": lambda values, *_: values * float(FACTOR[0])}),
        slow({"softmax": lambda s, visible: FACTOR * jax.nn.softmax(s, where=visible)}),
    ],
)
def test_scores_and_keys_follow_what_a_hook_captures(load, hook):
    lm, layout, example, keys = load(), gpt.Layout("mine", **hook), EXAMPLES[3], []

    def scaled(scores, values, layer):
        return None, FACTOR * softmax(
            np.where(np.tri(len(scores[0])), scores, -np.inf), -1
        ) @ values

    for FACTOR[0] in (1, 0.5, 1):
        wanted = log_softmax(MODELS["gpt2"].logits(example.ids, attention=scaled)[-1])[8]
        assert score(lm, layout, [example])[0][2] == pytest.approx(wanted, abs=1e-4)
        keys.append(lm.context(example.prompt, lm.choose_layout(layout)).digest(1))
    assert keys[0] == keys[2] != keys[1]


def top(k, clipped=False):
    def hook(scores, visible):
        scores = jnp.where(visible, scores, -jnp.inf)
        highest, _ = jax.lax.top_k(scores, min(k, scores.shape[-1]) if clipped else k)
        return jax.nn.softmax(scores, where=visible & (scores >= highest[..., -1:]))

    return hook


@pytest.mark.parametrize(
    ("kind", "functions"),
    [
        ("scores", [lambda x, q, k, *_: x - k.is_label, lambda x, q, k, *_: x - k.is_input]),
        ("scores", [lambda x, q, k, *_: x - q.index, lambda x, q, k, *_: x - k.index]),
        ("output", [lambda x, t, layer, _: x * layer, lambda x, t, _, head: x * head]),
        ("output", [lambda x, *_: x, lambda x, *_: jax.lax.stop_gradient(x)]),
        ("softmax", [top(50, clipped=True), top(100, clipped=True)]),
    ],
)
def test_hooks_that_look_alike_have_other_digests(kind, functions):
    first, second, again = (hooks._traced(kind, f, 8).digest for f in (*functions, functions[0]))
    assert first == again != second


TABLE = np.random.default_rng(0).normal(size=(2, 3, 8))
PAIRS = np.array([[0, 1], [1, 2]])


@pytest.mark.parametrize(
    ("hook", "change"),
    [
        (
            lambda x, _, layer, head: x + TABLE[layer, head],
            lambda x, layer: x + TABLE[layer, :, None],
        ),
        (
            lambda x, _, layer, head: x * ~((layer == PAIRS[:, 0]) & (head == PAIRS[:, 1])).any(),
            lambda x, layer: x * (np.arange(3) != layer + 1)[:, None, None],
        ),
    ],
)
def test_an_output_hook_may_index_numpy_arrays_and_treat_the_head_as_a_scalar(load, hook, change):
    def attention(scores, values, layer):
        return None, change(reference("causal", scores, values, layer, scores[0])[1], layer)

    wanted = log_softmax(MODELS["gpt2"].logits(EXAMPLES[3].ids, attention=attention)[-1])[8]
    found = score(load(), gpt.Layout("mine", output=hook), EXAMPLES[3:])
    assert found[0][2] == pytest.approx(wanted, abs=1e-4)


@pytest.mark.parametrize("k", [slow(3), slow(200)])
def test_top_k_attention_even_with_fewer_keys(load, k):
    def attention(scores, values, layer):
        scores = np.where(np.tri(len(scores[0])), scores, -np.inf)
        lowest = np.sort(scores)[..., -k:][..., :1]
        return None, softmax(np.where(scores >= lowest, scores, -np.inf), -1) @ values

    wanted = log_softmax(MODELS["gpt2"].logits(EXAMPLES[0].ids, attention=attention)[-1])[8]
    found = score(load(), gpt.Layout("mine", softmax=top(k)))
    assert found[0][2] == pytest.approx(wanted, abs=1e-4)


def test_other_arrays_compile_nothing_and_later_edits_change_nothing(load):
    lm, factor = load(), np.ones(1, np.float32)
    traced = lm.choose_layout(gpt.Layout("mine", output=closure(factor)))
    before, programs = score(lm, traced), len(lm.engine.dispatcher.programs)
    factor[0] = 3
    np.testing.assert_array_equal(score(lm, traced), before)
    assert not np.allclose(score(lm, gpt.Layout("mine", output=closure(factor))), before)
    assert len(lm.engine.dispatcher.programs) == programs


def test_a_softmax_that_is_edited_while_in_use_is_refused(load):
    factor = np.full(1, 7, np.float32)
    layout = gpt.Layout("mine", softmax=lambda scores, visible: factor * visible)
    traced, factor[0] = load().choose_layout(layout), 8
    with pytest.raises(gpt.ModelError, match="has changed while in use"):
        score(load(), traced)


def test_the_same_tokens_in_other_roles_or_positions_have_other_keys(lm):
    prompts = gpt.Prompt("1", gpt.Input("2")), gpt.Prompt(gpt.Input("1"), "2")
    for hook in ({"output": closure(1)}, {"position": lambda token: 1 * token.is_input}):
        layout = lm.choose_layout(gpt.Layout("mine", **hook))
        assert len({lm.context(prompt, layout).digest(1) for prompt in prompts}) == 2


@pytest.mark.parametrize(
    ("kind", "result", "message"),
    [
        ("scores", "x / missing", "line 3: .* raised NameError"),
        ("scores", "x if layer else 0", "use jnp.where"),
        ("scores", "x * head / head.max()", "Write out their number"),
        ("scores", "x * np.ones(3)[head]", "index only jnp arrays"),
        ("scores", "x[..., :-1]", "returned the shape"),
        ("scores", "jnp.log(x)", "NaN"),
        ("scores", "x - x.mean(-1, keepdims=True)", "depends on padding"),
        ("scores", "x * head / head.size", "depends on padding"),
        ("softmax", "jax.nn.softmax(x)", "gives weight to a hidden key"),
        ("softmax", "query / x.shape[-1]", "depends on padding"),
        ("softmax", "jax.nn.softmax(x.at[:, 0].add(2), where=query)", "places in the array"),
        ("output", "x * jax.random.normal(KEY)", "captures a random key"),
        ("output", "x * jnp.ones((2, 2))[layer, head]", "has 2 layers and 3 heads"),
        ("output", "x - x.mean(0)", "depends on padding"),
        ("output", "x * np.random.rand()", "random draws"),
        ("output", "jax.pure_callback(np.sin, x, x)", "calls back"),
        ("position", "x.index / 2", "Return an integer"),
        ("position", "x.index.max() - x.index", "answer's length"),
        ("position", "x.index - 1", "position -1, but the model has only 0 to 255"),
        ("position", "x.index + 250", "position 256"),
        # The sample has no such token, so only the prompt brings these out.
        slow("output", "x / (query.shot != 3)", "NaN"),
        slow("softmax", "query / 9 + (query.sum(-1, keepdims=True) > 27)", "hidden key"),
    ],
)
def test_a_faulty_hook_is_named_with_its_line(load, tmp_path, kind, result, message):
    (file := tmp_path / "mine.py").write_text(
        "import gpt, jax, numpy as np, jax.numpy as jnp; KEY = jax.random.key(0)\n"
        f"def f(x, query=0, key=0, layer=0, head=0):\n    return {result}\n"
        f"layout = gpt.Layout('mine', {kind}=f)"
    )
    with pytest.raises(gpt.ModelError, match=message) as raised:
        score(load(), f"{file}:layout", [Example(INPUTS, "8" * 9)])
    assert f"{file}, line " in str(raised.value)


def reference(name, scores, values, layer, tokens):
    distance = np.subtract.outer(*2 * [np.arange(len(tokens))])
    if name == "alibi":
        scores = scores - 2 ** (-8 * np.arange(1, 4) / 12)[:, None, None] * distance
    if name == "shot_temperature":
        in_item = np.array([token.is_item for token in tokens])
        scores[:, in_item, 2 : in_item.argmax()] /= 2  # the instruction has two tokens
    weights = np.exp(scores) * (distance >= 0)
    return None, weights / (
        weights.sum(-1, keepdims=True) + (name == "softmax_off_by_one")
    ) @ values


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["alibi", "no_positions", "softmax_off_by_one", "shot_temperature"]
)
def test_a_shipped_example(load, name):
    example = EXAMPLES[0]
    attention = functools.partial(reference, name, tokens=example.tokens())
    positions = [0] * len(example.ids) if name == "no_positions" else None
    wanted = log_softmax(MODELS["gpt2"].logits(example.ids, positions, attention=attention)[-1])[8]
    assert score(load(), f"{SHIPPED}:{name}", [example])[0][2] == pytest.approx(wanted, abs=1e-4)


@pytest.mark.slow
def test_the_shipped_patch(load):
    lm, model, outputs = load(), MODELS["gpt2"], []

    def attention(scores, values, layer, mean=None):
        _, mixed = reference("causal", scores, values, layer, scores[0])
        if layer == 1 and mean is None:
            outputs.extend(mixed[2])
        elif layer == 1:
            mixed[2] = mean
        return None, mixed

    texts = ["1234", "5678"]
    for text in texts:
        model.logits(lm.tokenizer.encode(text), attention=attention)
    patched = functools.partial(attention, mean=np.mean(outputs, axis=0))
    wanted = log_softmax(model.logits(EXAMPLES[0].ids, attention=patched)[-1])[8]
    layout = runpy.run_path(str(SHIPPED))["mean_patched"](lm, texts, layer=1, head=2)
    assert score(lm, layout, EXAMPLES[:1])[0][2] == pytest.approx(wanted, abs=1e-4)
