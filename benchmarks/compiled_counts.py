"""Counts what the accelerators' programs would do on a pod. These are counts, not timings.

    python -m benchmarks.compiled_counts [--data-dir DIR]      XLA's CPU compiler; ten minutes
    unshare -n python -m benchmarks.compiled_counts --tpu      the TPU compiler; needs jax[tpu]

No weights are allocated and nothing runs. libtpu may contact a cloud's metadata server, so --tpu
refuses to start in a process that has a network.
"""

import argparse
import dataclasses
import os
import socket
import sys
import tempfile
from collections.abc import Sequence
from typing import Any
from unittest import mock

import jax
import numpy as np
from jax.experimental import topologies

import experiments
from benchmarks.paper_engine import PaperEngine
from experiments.backends.local import FunctionBackend
from experiments.reporting.table import Number, Table, Value
from gpt import planning
from gpt.config import ModelConfig
from gpt.devices import memory, meshes
from gpt.devices.sharding import make_mesh
from gpt.inference import scoring
from gpt.inference.packing import Tree
from gpt.loading import open_model
from gpt.text.contexts import Context, arrange
from gpt.text.requests import Request

Calls = list[list[Request]]
MODELS = planning.PRESETS | {
    "8B, grouped queries": ModelConfig(
        vocab_size=128_256,
        hidden_size=4096,
        num_layers=32,
        num_heads=32,
        num_kv_heads=8,
        mlp_size=14_336,
        window=8192,
        activation="silu",
        gated_mlp=True,
        norm="rms",
        positions="rotary",
        attention_bias=False,
        mlp_bias=False,
        tied_head=False,
    )
}
_SHOTS, _ITEMS = 8, 300
WORKS: dict[str, dict[str, Any]] = {
    "one cell": {"seeds": 0, "limit": _ITEMS},
    "--precision 3": {"precision": 3},
}
# The model, the chips, and a run of 8-shot SST-2 or else the length of each shard's document.
CASES: list[tuple[str, int, str | int]] = [
    ("gpt2-xl", 8, "one cell"),
    ("gpt2-xl", 8, "--precision 3"),
    ("gpt2-xl", 64, 1024),
    ("8B, grouped queries", 8, "one cell"),
    ("8B, grouped queries", 8, "--precision 3"),
    ("8B, grouped queries", 64, 4096),
    ("glm-130b", 64, "one cell"),
]
COLUMNS = (
    *("Model", "Default mesh", "Work", "Steps", "Programs", "Useful FLOPs, %"),
    *("Without unused seeds, %", "kB fetched per step", "Weights and cache, GiB per chip"),
)
_CHIPS_A_HOST, _V5E_BYTES = 4, 16 * planning.GIB
_SLICE = {"TPU_SKIP_MDS_QUERY": "1", "TPU_WORKER_HOSTNAMES": "localhost", "TPU_WORKER_ID": "0"}


def default_mesh(config: ModelConfig, chips: int, prefix_share: float) -> meshes.MeshShape:
    def need(shape: meshes.MeshShape) -> int:
        return sum(memory.footprint(config, "bfloat16", shape.model))

    smallest = meshes.smallest_that_fits(chips, _V5E_BYTES, need) or meshes.MeshShape(1, chips)
    return meshes.least_wasteful(smallest, _CHIPS_A_HOST, meshes.scoring_work(config, prefix_share))


def calls_of(options: dict[str, Any], data_shards: int) -> tuple[Calls, list[Request]]:
    """Runs distilgpt2 as if it had this many data shards, since its scores decide when to stop.

    Returns the requests of each call to the model, and those that the results rest on.
    """
    calls: Calls = []
    score = FunctionBackend.score

    def recording(backend: Any, requests: list[Request], *rest: Any) -> Any:
        calls.append(requests)
        return score(backend, requests, *rest)

    one_chip: dict[str, Any] = {"model": "distilgpt2", "mesh": "data=1,model=1", "report": False}
    options = options | {"task": "sst2", "shots": _SHOTS, "methods": "contextual"}
    recorded = mock.patch.multiple(FunctionBackend, score=recording, data_shards=data_shards)
    with tempfile.TemporaryDirectory() as out, recorded:
        cells = experiments.run(**options, **one_chip, out=out).cells
    openings = {
        _opening(open_model("gpt2").tokenizer.encode(c.info["first_prompt"])) for c in cells
    }
    return calls, [r for call in calls for r in call if _opening(r.context.tokens) in openings]


def _opening(tokens: Sequence[int]) -> tuple[int, ...]:
    """Tells one seed's shots from another's."""
    return tuple(tokens[:64])


def documents(count: int, length: int) -> list[Request]:
    texts = np.random.default_rng(0).integers(50_000, size=(count, length + 1)).tolist()
    return [Request(Context(tuple(text[:1])), tuple(text[1:])) for text in texts]


def useful_flops(config: ModelConfig, requests: Sequence[Request]) -> float:
    """Each distinct token once, with attention to only the tokens that it sees, and the head."""
    fed = {(request.context, request.answer[:-1]): len(request.answer) for request in requests}
    tree = Tree(sorted((arrange(*each) for each in fed), key=lambda sequence: sequence.key()))
    width, heads = config.hidden_size, config.num_heads * config.head_size
    pairs = int(tree.positions[:, 0].sum(dtype=np.int64)) + len(tree)
    per_layer = memory.layer_flops(config) * len(tree) + 4 * heads * pairs
    return config.num_layers * per_layer + 2 * width * config.vocab_size * sum(fed.values())


def count(name: str, chips: int, work: str | int, devices: Sequence[Any]) -> list[Value]:
    config = MODELS[name]
    shape = default_mesh(config, chips, _SHOTS / (_SHOTS + _ITEMS) if work == "one cell" else 0)
    if isinstance(work, int):
        calls, used = [documents(shape.data, work)], list[Request]()
    else:
        calls, used = calls_of(WORKS[work], shape.data)
    mesh = make_mesh(shape.data, shape.model, devices)

    def counted(layers: int) -> tuple[PaperEngine, np.ndarray]:
        shallow = dataclasses.replace(config, num_layers=layers)
        engine = PaperEngine(shallow, mesh, lambda program, *args: program.lower(*args).compile())
        for requests in calls:
            scoring.score(engine, requests)
        programs = engine.programs
        flops = sum(n * programs[key].cost_analysis()["flops"] for key, n in engine.calls.items())
        held = max(each.memory_analysis().argument_size_in_bytes for each in programs.values())
        return engine, np.array([flops, held], float)

    # Layers are unrolled and alike, so two shallow models give the counts of any depth.
    (engine, two), (_, three) = counted(2), counted(3)
    flops, held = two + (config.num_layers - 2) * (three - two)
    steps = sum(n for (program, _), n in engine.calls.items() if program == "step")
    # A document's steps have loops, whose bodies XLA would count only once.
    counted_work = [[request for call in calls for request in call], used]
    useful = [
        Number(100 * useful_flops(config, each) / (chips * flops)) if used else None
        for each in counted_work
    ]
    return [
        *(name, f"{shape.data}x{shape.model}", work if used else f"documents of {work:,} tokens"),
        *(steps, len(engine.programs), *useful),
        Number(engine.dispatcher.bytes_fetched / steps / 1000),
        Number(held / planning.GIB, ".2f"),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tpu", action="store_true")
    parser.add_argument("--data-dir")
    given = parser.parse_args()
    if given.data_dir:
        os.environ["TARE_DATA_DIR"] = given.data_dir
    if given.tpu and any(name != "lo" for _, name in socket.if_nameindex()):
        sys.exit("This process has a network. Run it under `unshare -n`.")
    os.environ.update(_SLICE, TPU_ACCELERATOR_TYPE="v5litepod-64")
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", 64)
    rows = []
    for name, chips, work in CASES:
        devices = jax.devices()
        if given.tpu:
            devices = topologies.get_topology_desc(
                f"v5e:{'2x4' if chips == 8 else '8x8'}", "tpu"
            ).devices
        rows.append(count(name, chips, work, devices))
    print(Table(f"Compiled for {'v5e' if given.tpu else 'CPU devices'}", COLUMNS, rows).markdown())


if __name__ == "__main__":
    main()
