"""`tare plan`, and layers of full size on a mesh that exists only on paper."""

import dataclasses

import jax
import numpy as np
import pytest
from families import save_glm130b

import gpt
from benchmarks.compiled_counts import MODELS, documents
from benchmarks.paper_engine import PaperEngine
from gpt import planning
from gpt.devices import memory, meshes
from gpt.devices.shapes import ACCELERATOR
from gpt.devices.sharding import abstract_mesh
from gpt.inference import generation, scoring
from gpt.text.contexts import Context


@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("gpt2-xl", 1_557_611_200),
        ("gpt2", 124_439_808),
        ("HuggingFaceTB/SmolLM2-135M", 134_515_008),
    ],
)
def test_parameter_counts_are_the_published_ones(name, count):
    assert memory.parameter_count(planning.model_config(name)) == count


@pytest.mark.parametrize(
    ("name", "chips", "gib"),
    [
        ("v5e-64", 64, 16),
        ("TPU-v4-32", 16, 32),
        ("8xA100-40", 8, 40),
        ("h100", 1, 80),
        ("4x48GB", 4, 48),
    ],
)
def test_topologies(name, chips, gib):
    assert planning.topology(name) == (chips, gib * 2**30)


@pytest.mark.parametrize(
    ("model", "topology", "said"),
    [
        ("glm-130b", "v5e-64", "--mesh data=2,model=32 --dtype bfloat16"),
        ("glm-130b", "8xa100-80", "--mesh data=1,model=8"),
        ("glm-130b", "8xa100-40", "does not fit"),
        ("glm-130b", "v5e-16", "does not fit"),
        ("glm-130b-int4", "8xa100-80", "--mesh data=2,model=4"),
        ("gpt2-xl", "v5e-8", "--mesh data=8,model=1"),
    ],
)
def test_the_suggested_mesh(tare, model, topology, said):
    status, output, _ = tare("plan", "--model", model, "--topology", topology)
    assert (status, said in output) == (0, True)


def test_the_plan_leaves_room_for_generation(tare):
    lines = tare("plan", "--model", "gpt2-xl", "--topology", "2x6GB")[1].splitlines()
    assert "scoring only" in next(line for line in lines if "model=1" in line)
    assert lines[-1] == "Suggested: --mesh data=1,model=2 --dtype bfloat16"
    assert "(scoring only)" in tare("plan", "--model", "gpt2-xl", "--topology", "1x6GB")[1]


def test_the_default_mesh_leaves_room_for_generation(tiny_folder, monkeypatch):
    needed = memory.footprint(planning.model_config(str(tiny_folder)), "float32", 1)
    monkeypatch.delenv("TARE_MESH")
    capacity = (sum(needed) - needed.generation // 2) / memory.USABLE_SHARE
    monkeypatch.setattr(meshes, "capacity", lambda: capacity)
    assert gpt.load(tiny_folder).engine.mesh.shape["model"] > 1


def generation_cache(monkeypatch, config, slots, lengths, strategy):
    """The most bytes that a device allocates for generation, when nothing is computed."""
    engine, sizes = PaperEngine(config, abstract_mesh(2, 1)), [0]
    engine.shapes = dataclasses.replace(ACCELERATOR, generation_slots=slots)

    def prefill(engine, trees, cache):
        arrays = jax.tree.leaves(cache)
        sizes.append(sum(a.size * a.dtype.itemsize for a in arrays) // engine.data_shards)
        return trees

    monkeypatch.setattr(generation, "_prefill", prefill)
    monkeypatch.setattr(generation._Batch, "start", lambda *_: None)
    contexts = [Context((index,) * length) for index, length in enumerate(lengths)]
    assert not list(generation._decode_with_cache(engine, contexts, strategy))
    return max(sizes), memory.footprint(config, "bfloat16", 1, shapes=engine.shapes).generation


@pytest.mark.parametrize("is_greedy", [True, False])
def test_generation_allocates_up_to_the_planned_cache(monkeypatch, is_greedy):
    config, shares = dataclasses.replace(planning.PRESETS["gpt2-xl"], num_layers=1), []
    for slots, lengths, width, steps in [
        (2048, [1000, 900, 3] * 3, 1, 5),
        (2048, [600] * 3 + [2] * 40, 3, 41),  # one shard pads contexts, another continuations
        (2048, [1] * 400, 5, 2),
        (4096, [8] * 30, 1, 400),
    ]:
        strategy = generation.Strategy(width, steps, None, None, is_greedy)
        allocated, planned = generation_cache(monkeypatch, config, slots, lengths, strategy)
        shares.append(allocated / planned)
    assert max(shares) == 1 if is_greedy else 0.5 < max(shares) <= 1


@pytest.mark.parametrize("order", [1, -1])
def test_a_plan_follows_the_share_of_a_gpu_that_jax_is_given(tare, monkeypatch, order):
    first, second = ["XLA_CLIENT_MEM_FRACTION", "XLA_PYTHON_CLIENT_MEM_FRACTION"][::order]
    command = "plan", "--model", "glm-130b-int4", "--topology", "8xa100-80"
    monkeypatch.setenv(first, ".95")
    assert "--mesh data=4,model=2" in tare(*command)[1]
    monkeypatch.setenv(second, ".95")
    assert "does not start with both" in tare(*command)[2]


def test_a_plan_converts_nothing(tare, tmp_path, monkeypatch):
    monkeypatch.setenv("TARE_CACHE_DIR", str(tmp_path / "cache"))
    flags = ["--model", save_glm130b(tmp_path / "source"), "--topology", "v5e-4"]
    assert "30,528 parameters" in tare("plan", *flags)[1]
    assert not (tmp_path / "cache").exists()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--model glm-130b --topology v9-8", "Unknown --topology"),
        ("--model glm-130b --topology v4-7", "Unknown --topology"),
        ("--model glm-1b --topology v4-8", "The presets are"),
        ("--model glm-10b --topology v4-8 --tokens 2000", "window, 1024"),
        ("--model glm-10b --topology v4-8 --mesh data=3", "These do: data=4,model=1"),
    ],
)
def test_bad_flags(tare, flags, message):
    status, _, errors = tare("plan", *flags.split())
    assert (status, message in errors) == (2, True)


@pytest.mark.parametrize(
    ("name", "tokens", "has_kernel"),
    [
        ("glm-130b-int4", 300, False),
        pytest.param("8B, grouped queries", 2100, True, marks=pytest.mark.slow),
    ],
)
def test_scoring_and_generation_lower_for_64_tpu_chips(name, tokens, has_kernel):
    chip = jax.sharding.AbstractDevice("TPU v5 lite", 1, "tpu")
    mesh = abstract_mesh(8, 8).update(abstract_device=chip)

    def export(program, *arguments):
        return jax.export.export(program, platforms=["tpu"])(*arguments)

    engine = PaperEngine(dataclasses.replace(MODELS[name], num_layers=3), mesh, export)
    scoring.score(engine, documents(8, tokens))
    rows = [np.zeros(4, bool)]
    engine.generate(
        engine.new_cache(256),
        [np.arange(4)],
        [np.zeros((9, 2))],
        [np.zeros((9, 2))],
        [np.zeros((3, 4, 2))],
        rows,
        rows,
        0,
        [],
    )
    exported = engine.programs.values()
    assert {(program.platforms, program.nr_devices) for program in exported} == {(("tpu",), 64)}
    assert any("tpu_custom_call" in program.mlir_module() for program in exported) == has_kernel
    assert engine.dispatcher.bytes_fetched < 8 * tokens * 20
