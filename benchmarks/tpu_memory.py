"""Compiles GLM-130B's scoring step for a real TPU slice, and compares its memory with the plan's.

It needs `pip install "jax[tpu]"` but no TPU. libtpu may contact a cloud's metadata server,
so run it without a network:

    unshare -n python benchmarks/tpu_memory.py
"""

import math
import os
import socket
import sys
from typing import Any

import jax
from jax.experimental import topologies

from gpt import planning
from gpt.checkpoints.weights import abstract_decoder
from gpt.config import ModelConfig
from gpt.decoder.model import AttentionInputs, EmbeddingAndHead, KeyValues, Layer
from gpt.devices import memory
from gpt.devices.sharding import abstract_array, data_shards, make_mesh, on_mesh, padded

CASES = [("glm-130b", 2, 32), ("glm-130b-int4", 8, 8)]
SLICE = {
    "JAX_PLATFORMS": "cpu",
    "TPU_SKIP_MDS_QUERY": "1",
    "TPU_ACCELERATOR_TYPE": "v5litepod-64",
    "TPU_WORKER_HOSTNAMES": "localhost",
    "TPU_WORKER_ID": "0",
}


def layer_programs(config: ModelConfig, dtype: str, mesh: Any) -> list[tuple[Any, tuple[Any, ...]]]:
    """Returns a layer's two halves, each with its largest arguments for prompts of usual length."""
    row, slots, capacity = memory.step_sizes(config, None)
    shards, decoder = data_shards(mesh), abstract_decoder(config, dtype, mesh)
    with jax.sharding.use_abstract_mesh(mesh.abstract_mesh):
        tokens, positions = (abstract_array("b", (shards, row, *s), "int32") for s in [(), (2,)])
        x, rotation = jax.eval_shape(
            EmbeddingAndHead.embed, decoder.embedding_and_head, tokens, positions
        )
        inputs = AttentionInputs(abstract_array("b", (shards, 1, row, slots + row), bool), rotation)
        shape = (shards, padded(config.kv_heads), capacity, config.head_size)
        past = KeyValues(*[abstract_array("bnsh", shape, dtype)] * 2)
    x, inputs, past = on_mesh((x, inputs, past), mesh)
    layer = decoder.layers[0]
    return [(Layer.attend, (layer, x, inputs, past)), (Layer.feed_forward, (layer, x))]


def chip_bytes(arrays: Any) -> int:
    leaves = jax.tree.leaves(arrays)
    return sum(math.prod(a.sharding.shard_shape(a.shape)) * a.dtype.itemsize for a in leaves)


def main() -> None:
    if any(name != "lo" for _, name in socket.if_nameindex()):
        sys.exit("This process has a network. Run it under `unshare -n`.")
    os.environ.update(SLICE)
    jax.config.update("jax_platforms", "cpu")
    devices = topologies.get_topology_desc("v5e:8x8", "tpu").devices
    for name, data, model in CASES:
        config, mesh = planning.PRESETS[name], make_mesh(data, model, devices)
        programs = layer_programs(config, "bfloat16", mesh)
        with jax.set_mesh(mesh):
            compiled = [jax.jit(half).lower(*arguments).compile() for half, arguments in programs]
        halves: list[Any] = [program.memory_analysis() for program in compiled]
        cache, fresh = programs[0][1][-1], compiled[0].out_info[1]
        decoder = abstract_decoder(config, "bfloat16", mesh)
        kept = chip_bytes(decoder) + config.num_layers * chip_bytes(cache)
        # A step holds every layer's new keys and values, and one program's states and scratch.
        passing = config.num_layers * chip_bytes(fresh) + chip_bytes(programs[1][1][-1])
        passing += max(half.output_size_in_bytes + half.temp_size_in_bytes for half in halves)
        planned = memory.footprint(config, "bfloat16", model)
        sizes = [kept, planned.weights + planned.cache, passing, planned.activations]
        print(
            "{} on v5e-64 as {}x{}, GiB per chip as compiled (and as planned): weights and cache "
            "{:.2f} ({:.2f}), activations {:.2f} ({:.2f}); the plan is off by {:+.1%}".format(
                *(name, data, model),
                *(size / planning.GIB for size in sizes),
                sum(planned) / (kept + passing) - 1,
            )
        )


if __name__ == "__main__":
    main()
