"""Eight virtual devices against one, for scoring, generation and training."""

import dataclasses
import itertools
import os
import re
from functools import cache, partial
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from families import Llama, save_glm
from golden_glm import GOLDEN, open_golden
from hypothesis import given
from hypothesis import strategies as st
from tiny import Tiny

import experiments
import gpt
from gpt.checkpoints.weights import abstract_decoder, assemble, contents_of, weights_of
from gpt.devices import memory, meshes
from gpt.devices.shapes import ACCELERATOR, Shapes
from gpt.devices.sharding import device_grid
from gpt.inference import generation, scoring
from gpt.inference.engine import Engine
from gpt.inference.packing import Tree
from gpt.inference.shares import split_over_shards
from gpt.planning import PRESETS
from gpt.text.contexts import Context, arrange
from gpt.text.layouts import CAUSAL, GMASK, INFILL
from gpt.training import objectives
from gpt.training.extension import extended_config, extended_weights
from gpt.training.recipe import Pacing, Recipe
from gpt.training.steps import Stepper

ONE, ROWS, BOTH, HEADS = "data=1,model=1", "data=8,model=1", "data=2,model=4", "data=1,model=8"
FSDP = BOTH + ",fsdp"
# Each case takes seconds to compile. Every family runs on a mesh that splits both ways.
QUICK = [("gpt2", FSDP), ("llama", BOTH)]
SLOW = [("glm", BOTH), ("glm-130b", BOTH), ("int4", BOTH)]
SLOW += [("gpt2", ROWS), ("llama", ROWS), ("llama", HEADS), ("llama", FSDP)]
if EVERY_CASE := os.environ.get("TARE_GOLDEN_ALL"):
    every = itertools.product(dict(QUICK + SLOW), (ROWS, BOTH, HEADS, FSDP))
    SLOW = [case for case in every if case not in QUICK]


def cases(keep=lambda family, mesh: True, quick=QUICK):
    kept = [case for case in QUICK + SLOW if keep(*case)]
    marked = [pytest.param(*c, marks=() if c in quick else pytest.mark.slow) for c in kept]
    return pytest.mark.parametrize(("family", "mesh"), marked)


SMALL = Shapes(rows=(16,), slots=(64,), reads=(4,), targets=8, generation_slots=40)
RECIPE = {"steps": 2, "batch": 3, "length": 16, "held_out": 1, "learning_rate": 0.01, "warmup": 0}
RECIPE |= {"weight_decay": 0.1, "clip": 1.0, "seed": 0, "dtype": "float32"}


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    """None of these sizes is a multiple of 8: 3 heads, 3 groups of keys, 301 tokens, 4 heads."""
    gpt2 = Tiny(heads=3, width=24)
    gpt2.config["vocab_size"] = 301
    gpt2.tensors["wte.weight"] = np.resize(gpt2.tensors["wte.weight"][:299], (301, 24))
    llama = Llama(num_attention_heads=6, num_key_value_heads=3, head_dim=8, intermediate_size=44)
    makers = {"gpt2": gpt2.save, "llama": llama.save, "glm": save_glm}
    loaders = {n: partial(gpt.load, make(tmp_path_factory.mktemp(n))) for n, make in makers.items()}
    for name, folder in [("glm-130b", "glm130b-tp2"), ("int4", "glm130b-tp2-int4")]:
        golden = partial(open_golden, GOLDEN / folder)
        loaders[name] = lambda mesh, golden=golden: golden(mesh=mesh).lm
    loaded = {}

    def cached(family, mesh):
        if (family, mesh) not in loaded:
            loaded[family, mesh] = loaders[family](mesh=mesh)
            loaded[family, mesh].engine.shapes = SMALL
        return loaded[family, mesh]

    return cached


def results(lm):
    texts = [[9] * 7 + [n + 3] * (n + 1) for n in range(7)]
    contexts = [lm.context(text, lm.choose_layout(None)) for text in texts]
    answers = generation.generate(lm.engine, contexts, generation.Decoding(3, lambda _: False))
    return lm.score(texts, [[[4, 5], [6]]] * 7), answers


@cases()
def test_scores_and_generations_do_not_depend_on_the_mesh(load, family, mesh):
    (scores, answers), (expected, expected_answers) = (
        results(load(family, m)) for m in (mesh, ONE)
    )
    np.testing.assert_allclose(scores, expected, atol=1e-4, rtol=0)
    assert answers == expected_answers


@cache
def trained(lm):
    layout, random = lm.choose_layout(None), np.random.default_rng(0)
    pacing = Pacing(accumulate=1, rematerialise=False, save_every=1)
    stepper = Stepper(Recipe(attention=(layout,), **RECIPE), pacing, lm.engine.mesh)
    rows = map(tuple, random.integers(3, 99, (3, 16)).tolist())
    samples = [objectives.draw_sample(lm.config, layout, row, random, ()) for row in rows]
    with jax.set_mesh(lm.engine.mesh):
        state = stepper.start(jax.tree.map(lambda array: array.copy(), lm.engine.decoder))
        state, first = stepper.step(state, samples)
        state, second = stepper.step(state, samples)
    return [first, second], state


def is_trained(family, mesh):
    """A training step compiles slowly, so Llama takes only the mesh that splits both ways."""
    return family != "int4" and (family != "llama" or mesh == BOTH or EVERY_CASE)


@cases(is_trained, quick=[("gpt2", FSDP)])
def test_training_does_not_depend_on_the_mesh(load, family, mesh):
    (losses, state), (expected, alone) = (trained(load(family, m)) for m in (mesh, ONE))
    assert losses == pytest.approx(expected, abs=1e-4)
    assert losses[1] < losses[0] - 0.1
    ours, theirs = (
        dict(dict(contents_of(s.decoder, {}).groups())["layer_001"]) for s in (state, alone)
    )
    np.testing.assert_allclose(ours["mlp.down.weight"](), theirs["mlp.down.weight"](), atol=2e-3)
    moments = state.optimiser.opt_state[1][0].nu
    assert bytes_a_device(moments) == bytes_a_device(load(family, mesh).engine.decoder)


def test_a_resumed_state_is_split_as_a_fresh_one(load):
    lm = load("gpt2", FSDP)
    pacing = Pacing(accumulate=1, rematerialise=False, save_every=1)
    stepper = Stepper(Recipe(attention=(CAUSAL,), **RECIPE), pacing, lm.engine.mesh)
    with jax.set_mesh(lm.engine.mesh):
        like = stepper.abstract(abstract_decoder(lm.config, "float32", lm.engine.mesh, fsdp=True))
    for ours, real in zip(jax.tree.leaves(like), jax.tree.leaves(trained(lm)[1]), strict=True):
        assert (ours.shape, ours.dtype) == (real.shape, real.dtype)
        assert ours.sharding.is_equivalent_to(real.sharding, real.ndim)


@pytest.mark.slow
def test_a_split_model_gains_its_blanks_and_keeps_its_scores(load):
    lm = load("gpt2", FSDP)
    config, mesh = extended_config(lm.config, [INFILL, GMASK], gate=True), lm.engine.mesh
    with jax.set_mesh(mesh):
        weights = extended_weights(weights_of(lm.engine.decoder), lm.config, config)
    engine = Engine(assemble(config, "float32", weights, mesh, fsdp=True), mesh)
    positions = np.array([[0, 0], [1, 0]], np.int32)
    logits = engine.logits(np.array([5, 6], np.int32), positions, np.tri(2, dtype=bool)[None, None])
    assert logits.shape == (2, 305)
    expected = load("gpt2", ONE).logits([5, 6], [0, 1], np.tri(2))
    np.testing.assert_allclose(logits[:, :301], expected, atol=1e-4)


def bytes_a_device(tree):
    return sum(array.addressable_shards[0].data.nbytes for array in jax.tree.leaves(tree))


@cases(lambda _, mesh: mesh != FSDP)
def test_the_planned_weights_and_cache_are_those_on_a_device(load, family, mesh):
    lm = load(family, mesh)
    planned = memory.footprint(lm.config, "float32", meshes.parse(mesh, 8).model)
    assert planned.weights == bytes_a_device(lm.engine.decoder)
    widest = 0 if lm.config.trained_attention == "causal" else lm.config.window
    engine = Engine(lm.engine.decoder, lm.engine.mesh, ACCELERATOR)
    room = engine.new_cache(lm.config.window, widest_row=widest)
    assert planned.cache == bytes_a_device(room)


def test_a_device_holds_its_share_of_the_matrices(load):
    def matrices(family, mesh):
        layers = load(family, mesh).engine.decoder.layers
        return bytes_a_device(
            [w for p, w in jax.tree.leaves_with_path(layers) if "weight" in str(p)]
        )

    assert matrices("glm", BOTH) == matrices("glm", ONE) / 4
    padded_attention, mlp = 4 * 24 * 32, 2 * 24 * 96
    assert matrices("gpt2", FSDP) == 2 * 4 * (padded_attention + mlp) / 8


@pytest.mark.slow
@pytest.mark.parametrize("family", ["llama", "int4"])
def test_model_sharding_sums_twice_a_layer_and_gathers_nothing(load, family):
    lm = load(family, HEADS)
    engine = Engine(lm.decoder, shapes=dataclasses.replace(SMALL, in_parts=False))
    scoring.score(engine, [scoring.Request(Context((5, 6)), (7,))])
    (step,) = (p for (f, *_), p in engine.dispatcher.programs.items() if f.__name__ == "step")
    pattern = r"= \(?\w+\[([\d,]*)\].* (all-\w+|collective-\w+|reduce-scatter)(?:-start)?\("
    shapes, kinds = zip(*re.findall(pattern, step.as_text()), strict=True)
    assert set(kinds) == {"all-reduce"}
    # The embedding, and attention and the MLP in each layer. The head exchanges single numbers.
    states = [shape for shape in shapes if str(lm.config.hidden_size) in shape.split(",")]
    assert len(states) == 1 + 2 * lm.config.num_layers


@given(
    texts=st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=9), min_size=1, max_size=7),
    shards=st.integers(2, 3),
)
def test_shards_share_the_work_at_least_as_evenly_as_runs_of_neighbours_can(texts, shards):
    sequences = [arrange(Context(text)) for text in sorted(set(map(tuple, texts)))]

    def largest(shares):
        return max(len(Tree([sequences[index] for index in share])) for share in shares)

    shares, every = split_over_shards(sequences, shards), range(len(sequences))
    assert sorted(itertools.chain(*shares)) == list(every) and len(shares) == shards
    places = range(len(sequences) + 1)
    cuts = [(i, j) for i in places for j in (places[i:] if shards == 3 else places[-1:])]
    assert largest(shares) <= min(largest([every[:i], every[i:j], every[j:]]) for i, j in cuts)


def test_with_enough_cells_no_two_shards_compute_the_same_shots():
    cells = [(cell,) * shots for cell, shots in enumerate([40, 42, 20, 22])]
    sequences = [arrange(Context((*shots, 9, item))) for shots in cells for item in range(4)]
    shares = split_over_shards(sequences, 2)
    assert [{index // 4 for index in share} for share in shares] == [{1, 2}, {0, 3}]


@pytest.mark.parametrize("platform", ["gpu", "tpu"])
def test_every_mesh_can_be_laid_over_several_nodes_or_a_torus(platform):
    def device(number):
        place = {"coords": (number % 8, number // 8, 0), "core_on_chip": 0}
        host = {"process_index": number // 8, "slice_index": number // 8 * (platform == "gpu")}
        return SimpleNamespace(
            id=number, platform=platform, device_kind="TPU v6 lite", **place, **host
        )

    devices = [device(number) for number in range(64)]
    for data, model, _ in meshes.shapes_for(64):
        grid = device_grid(devices, data, model)
        assert grid.shape == (data, model)
        assert sorted(own.id for own in grid.flat) == list(range(64))
        if model <= sum(own.process_index == 0 for own in devices):
            assert all(len({own.process_index for own in shard}) == 1 for shard in grid)


@pytest.mark.parametrize(
    ("prefix_share", "on_a_host", "expected"),
    [
        (0, 8, (8, 1)),
        (8 / 30_000, 8, (8, 1)),
        (8 / 308, 8, (4, 2)),
        (0.5, 8, (1, 8)),
        (0.5, 4, (2, 4)),
    ],
)
def test_a_lone_cell_gets_fewer_data_shards_to_repeat_its_shots(prefix_share, on_a_host, expected):
    work = meshes.scoring_work(PRESETS["gpt2-xl"], prefix_share)
    assert meshes.least_wasteful(meshes.MeshShape(8, 1), on_a_host, work)[:2] == expected


def test_a_run_of_one_cell_chooses_its_mesh(make_task, tiny, tmp_path, monkeypatch):
    monkeypatch.delenv("TARE_MESH")

    def stop(checkpoint, config, dtype, mesh, fsdp):
        raise InterruptedError(tuple(mesh.shape.values()))

    monkeypatch.setattr("gpt.checkpoints.weights.restore", stop)
    usual = {"model": tiny.save(tmp_path / "model"), "task": make_task(), "methods": "none"}
    for seeds, expected in [(0, (2, 4)), (range(200), (8, 1))]:
        with pytest.raises(InterruptedError) as stopped:
            experiments.run(**usual, shots=4, seeds=seeds, out=tmp_path / "run")
        assert stopped.value.args == (expected,)


def test_the_default_mesh_is_all_devices_with_the_smallest_model_axis(monkeypatch):
    monkeypatch.delenv("TARE_MESH")

    def chosen(given=None):
        mesh, fsdp = meshes.choose(given, lambda shape: 1000 // shape.model)
        return *mesh.shape.values(), fsdp

    assert chosen() == (8, 1, False)
    monkeypatch.setattr(meshes, "capacity", lambda: 520)
    assert chosen() == (2, 4, False)
    assert chosen("model=2") == chosen({"data": 4}) == (4, 2, False)
    assert chosen("fsdp") == chosen({"data": 8, "fsdp": True}) == (8, 1, True)
    assert chosen(jax.sharding.Mesh(np.array([jax.devices()[5:]]), ("data", "model"))) == (
        1,
        3,
        False,
    )


@pytest.mark.parametrize(
    ("mesh", "message"),
    [
        (
            "data=3,model=3",
            "These do: data=8,model=1; data=4,model=2; data=2,model=4; data=1,model=8",
        ),
        ("model=16", "does not fit the 8 devices"),
        ("2x4", "takes data=D,model=M"),
        ("data=0", "takes data=D,model=M"),
        ("data=2,data=4", "takes data=D,model=M"),
    ],
)
def test_a_wrong_mesh_is_refused_before_the_model_is_looked_for(mesh, message):
    with pytest.raises(gpt.ModelError, match=message):
        gpt.load("no-such-model", mesh=mesh)


def test_padding_does_not_hide_settings_that_do_not_fit(tiny_folder):
    with pytest.raises(gpt.ModelError, match="does not fit the config"):
        gpt.load(tiny_folder, mesh=HEADS, mlp_size=64)
