"""Counts what the accelerators' programs would do on a pod. These are counts, not timings.

    python -m benchmarks.compiled_counts [--data-dir DIR]      XLA's CPU compiler; a few minutes
    unshare -n python -m benchmarks.compiled_counts --tpu      the TPU compiler; needs jax[tpu]

No weights are allocated and nothing runs. libtpu may contact a cloud's metadata server, so --tpu
refuses to start in a process that has a network.
"""

import argparse
import collections
import os
import re
import socket
import sys
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.experimental import topologies

from benchmarks.paper_engine import PaperEngine
from benchmarks.speed import prompts
from experiments.reporting.table import Number, Table, Value
from gpt import planning
from gpt.config import ModelConfig
from gpt.devices import memory
from gpt.devices.sharding import make_mesh
from gpt.inference import scoring
from gpt.inference.packing import Tree
from gpt.loading import open_model
from gpt.text.contexts import Context, arrange
from gpt.text.requests import Request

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
CASES = [  # the model, the mesh, and cells of SST-2 or else the length of each shard's document
    ("gpt2-xl", (8, 1), 1, 0),
    ("gpt2-xl", (2, 4), 1, 0),
    ("gpt2-xl", (8, 1), 5, 0),
    ("gpt2-xl", (64, 1), 0, 1024),
    ("8B, grouped queries", (16, 4), 16, 0),
    ("8B, grouped queries", (16, 4), 0, 4096),
    ("glm-130b", (2, 32), 1, 0),
]
COLUMNS = (
    *("model", "mesh", "work", "steps", "programs", "useful FLOPs, %", "all-reduces"),
    *("all-gathers", "kB to a host a step", "weights and cache, GiB", "as planned", "scratch"),
)
_SLICE = {"TPU_SKIP_MDS_QUERY": "1", "TPU_WORKER_HOSTNAMES": "localhost", "TPU_WORKER_ID": "0"}


def sst2(cells: int) -> list[Request]:
    """8-shot cells with their probes, in GPT-2's tokens whatever the model."""
    lm = open_model("gpt2")
    drawn = (prompts.cell("sst2", 8, 300, seed, probes=True) for seed in range(cells))
    pairs = (pair for cell in drawn for pair in zip(*cell, strict=True))
    return [request for pair in pairs for request in lm.requests(*pair, "causal")]


def documents(count: int, length: int) -> list[Request]:
    texts = np.random.default_rng(0).integers(50_000, size=(count, length + 1)).tolist()
    return [Request(Context(tuple(text[:1])), tuple(text[1:])) for text in texts]


def useful_flops(config: ModelConfig, requests: Sequence[Request]) -> float:
    """Each distinct token once, with attention to only the tokens that it sees, and the head."""
    fed = {(request.context, request.answer[:-1]): len(request.answer) for request in requests}
    tree = Tree(sorted((arrange(*each) for each in fed), key=lambda sequence: sequence.key()))
    width, heads = config.hidden_size, config.num_heads * config.head_size
    attention = 2 * width * (heads + config.kv_heads * config.head_size)
    mlp = (3 if config.gated_mlp else 2) * width * config.mlp_size
    pairs = int(tree.positions[:, 0].sum(dtype=np.int64)) + len(tree)
    per_layer = 2 * (attention + mlp) * len(tree) + 4 * heads * pairs
    return config.num_layers * per_layer + 2 * width * config.vocab_size * sum(fed.values())


def count(name: str, mesh: Any, cells: int, length: int) -> list[Value]:
    config, (data, model) = MODELS[name], mesh.devices.shape
    requests = sst2(cells) if cells else documents(data, length)
    engine = PaperEngine(config, mesh, lambda program, *args: program.lower(*args).compile())
    scoring.score(engine, requests)
    steps, useful = sum(n for (program, *_), n in engine.calls.items() if program == "step"), None
    if cells:  # a document's steps have loops, whose bodies XLA would count only once
        flops = sum(
            n * engine.programs[key].cost_analysis()["flops"] for key, n in engine.calls.items()
        )
        useful = Number(100 * useful_flops(config, requests) / (mesh.size * flops))
    compiled = list(engine.programs.values())
    largest = max(compiled, key=lambda program: program.memory_analysis().temp_size_in_bytes)
    collectives = collections.Counter(re.findall(r" (all-\w+?)(?:-start)?\(", largest.as_text()))
    used, planned = (
        largest.memory_analysis(),
        memory.footprint(config, "bfloat16", model, length or 512),
    )
    sizes = used.argument_size_in_bytes, planned.weights + planned.cache, used.temp_size_in_bytes
    work = f"SST-2 x {cells}" if cells else f"documents of {length}"
    return [
        *(name, f"{data}x{model}", work, steps, len(compiled), useful),
        *(collectives["all-reduce"], collectives["all-gather"]),
        Number(engine.bytes_fetched / steps / 1000),
        *(Number(size / planning.GIB, ".2f") for size in sizes),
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
    for name, (data, model), cells, length in CASES:
        devices = jax.devices()
        if given.tpu:
            torus = "v5e:2x4" if data * model == 8 else "v5e:8x8"
            devices = topologies.get_topology_desc(torus, "tpu").devices
        rows.append(count(name, make_mesh(data, model, devices), cells, length))
    print(Table(f"Compiled for {'v5e' if given.tpu else 'CPU devices'}", COLUMNS, rows).markdown())


if __name__ == "__main__":
    main()
