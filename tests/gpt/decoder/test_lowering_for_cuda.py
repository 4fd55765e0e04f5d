"""The programs that GPUs would get. They are lowered for CUDA, and neither compiled nor run."""

import dataclasses
import re
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from jax._src.cudnn import fused_attention_stablehlo

from benchmarks.compiled_counts import documents
from benchmarks.paper_engine import PaperEngine
from gpt.checkpoints.weights import abstract_decoder
from gpt.config import ModelConfig
from gpt.decoder import long_attention
from gpt.decoder.attention import KeyValues
from gpt.devices.sharding import abstract_mesh, make_mesh, spec
from gpt.inference import generation, scoring

CONFIG = ModelConfig(
    vocab_size=64, hidden_size=256, num_layers=1, num_heads=4, mlp_size=8, window=2**17
)
CUDNN = "__cudnn$fmhaScaleBiasSoftmax"
# Before a branch, and at each turn of a loop whose length is data, a GPU waits for the host.
WAITS = re.compile(r"\b(cond|while)\[")


@pytest.fixture
def gpu(monkeypatch):
    """JAX lowers cuDNN only for a mesh of real devices, so CPU devices pose as H100s."""
    monkeypatch.setattr(long_attention, "platform", lambda: "gpu")
    device = SimpleNamespace(compute_capability="9.0")
    monkeypatch.setattr(jax, "local_devices", lambda: [device])
    monkeypatch.setattr(fused_attention_stablehlo, "check_cudnn_version", lambda: 91200)
    monkeypatch.setattr(long_attention, "_cudnn_agrees", lambda *_: True)
    return device


def lowered(program, *arguments):
    """Returns the program's jaxpr and its StableHLO, as text."""
    traced = program.trace(*arguments)
    return str(traced.jaxpr), traced.lower(lowering_platforms=("cuda",)).as_text()


def layers(dtype="bfloat16", tokens=128, cached=128, mesh=(1, 1), **changes):
    """Lowers the layers after a cache, or without one, their gradient."""
    config, mesh = (
        dataclasses.replace(CONFIG, **changes),
        make_mesh(*mesh) if isinstance(mesh, tuple) else mesh,
    )
    decoder, batch = abstract_decoder(config, dtype, mesh), mesh.shape["data"]

    def ones(axes, dtype, *shape):
        return jax.numpy.ones((batch, *shape), dtype, out_sharding=spec(axes))

    def forward(decoder):
        past = ones("bn", dtype, config.kv_heads, cached, config.head_size)
        inputs = ones("b", int, tokens), ones("b", int, cached + tokens, 2)
        masks = [ones("b", bool, 1, tokens, cached + tokens)]
        cache = [KeyValues(past, past)] if cached else None
        return decoder.hidden_states(*inputs, masks, cache)[0].sum()

    with jax.sharding.use_abstract_mesh(mesh.abstract_mesh):
        return lowered(jax.jit(forward if cached else jax.grad(forward)), decoder)


@pytest.mark.parametrize(
    ("case", "has_cudnn"),
    [
        ({}, True),
        ({"cached": 4096, "mesh": (2, 2), "num_kv_heads": 2}, True),
        ({"cached": 4096, "tokens": 4}, False),
        ({"cached": 4096, "score_cap": 30.0}, False),
        ({"dtype": "float32"}, False),
        pytest.param({"cached": 0, "tokens": 4096}, False, marks=pytest.mark.slow, id="training"),
        pytest.param({"cached": 100}, False, marks=pytest.mark.slow),
        pytest.param({"num_heads": 1}, False, marks=pytest.mark.slow),
        pytest.param({"num_heads": 64}, False, marks=pytest.mark.slow),
        pytest.param({"gated_lookahead": True}, False, marks=pytest.mark.slow),
    ],
)
def test_no_layer_waits_and_cudnn_is_used_where_it_applies(gpu, case, has_cudnn):
    jaxpr, module = layers(**case)
    assert not WAITS.search(jaxpr) and not re.search(r"stablehlo\.(case|if|while)", module)
    assert (CUDNN in module) == has_cudnn
    assert "CustomSPMDPartitioning" not in module  # each device calls cuDNN for its own heads


@pytest.mark.parametrize("capability", ["7.5", "gfx90a"])
def test_other_gpus_do_without_cudnn(gpu, capability):
    gpu.compute_capability = capability
    assert CUDNN not in layers()[1]


def test_a_long_window_in_float32_holds_few_scores_at_once():
    chip = jax.sharding.AbstractDevice("NVIDIA H100 80GB HBM3", 132, "gpu")
    jaxpr, module = layers("float32", 512, 2**16, abstract_mesh(1, 1).update(abstract_device=chip))
    widths = [int(size) for size in re.findall(r"x512x(\d+)xf32>", module)]
    assert max(widths) == long_attention.MOST_PLAIN_KEYS and not WAITS.search(jaxpr)


@pytest.mark.slow
def test_the_engine_scores_and_generates_without_a_branch(gpu):
    engine = PaperEngine(CONFIG, make_mesh(2, 2), lowered)
    engine.dispatcher.fetch = lambda a: np.ones(a.shape, a.dtype)  # the loop ends after one step
    requests = documents(2, 2100)
    scoring.score(engine, requests)
    contexts = [dataclasses.replace(each.context, tokens=each.answer) for each in requests]
    generation.generate(engine, contexts, generation.Decoding(2, lambda _: False))
    built = {(name, CUDNN in module) for (name, *_), (_, module) in engine.programs.items()}
    assert {("step", True), ("generate", False)} <= built
    for (name, *_), (jaxpr, _) in engine.programs.items():
        # Generation's loop over tokens is around the layers.
        assert WAITS.findall(jaxpr) == (["while"] if name == "generate" else [])
