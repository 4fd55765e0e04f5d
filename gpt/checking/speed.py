"""Times a model of GPT-2 XL's size against the best matrix product of the same devices."""

import dataclasses
import functools
import timeit

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from gpt.checking import products
from gpt.checkpoints.weights import abstract_decoder
from gpt.decoder.linear import precision_for
from gpt.devices import memory
from gpt.devices.meshes import MeshShape
from gpt.devices.sharding import make_mesh, to_devices
from gpt.inference import scoring
from gpt.inference.engine import Engine
from gpt.planning import PRESETS
from gpt.text.contexts import Context
from gpt.text.requests import Request

_SHOT_TOKENS, _ITEM_TOKENS = 280, 27  # as in SST-2 with 8 shots


def product_rates(dtype: str, mesh: Mesh) -> products.Rates:
    """The rates of one device, while all the devices of `mesh` compute the same product."""
    dot = functools.partial(jnp.dot, precision=precision_for(dtype), preferred_element_type="f4")
    product = jax.jit(dot)
    return products.Rates(
        products.ON_A_CPU if jax.default_backend() == "cpu" else products.ON_AN_ACCELERATOR,
        lambda array: to_devices(array.astype(dtype), "", mesh),
        lambda left, right: product(left, right).block_until_ready(),
    )


def measure(shape: MeshShape) -> str:
    """Scores a few-shot cell on each data shard, and describes the fastest round."""
    config, dtype, items, rounds = PRESETS["gpt2-xl"], "bfloat16", 300, 6
    if jax.default_backend() == "cpu":
        config = dataclasses.replace(config, num_layers=4, vocab_size=4096)
        dtype, items, rounds = "float32", 8, 2
    mesh, random = make_mesh(shape.data, shape.model), np.random.default_rng(0)
    with jax.set_mesh(mesh):
        decoder = jax.tree.map(_drawn, abstract_decoder(config, dtype, mesh, shape.fsdp))
    requests = [
        Request(Context((*shots, *item)), (0,))
        for shots in random.integers(config.vocab_size, size=(shape.data, _SHOT_TOKENS)).tolist()
        for item in random.integers(config.vocab_size, size=(items, _ITEM_TOKENS)).tolist()
    ]
    work = functools.partial(scoring.score, Engine(decoder, mesh), requests)
    # The first round compiles. Unless told otherwise, timeit would stop collecting garbage.
    seconds = min(timeit.repeat(work, "gc.enable()", number=1, repeat=rounds))
    speed = shape.data * (_SHOT_TOKENS + items * _ITEM_TOKENS) / seconds
    rates = product_rates(dtype, mesh)
    rates.sample()
    # Most of the last layer runs only where a score is read, so it is not counted.
    reached = speed * (config.num_layers - 1) * memory.layer_flops(config)
    best = mesh.size * rates.best
    return (
        f"{config.num_layers} layers of GPT-2 XL in {dtype} on {shape}: "
        f"{speed:,.0f} tokens a second.\n"
        f"That is {reached / best:.0%} of the best matrix product, {best / 1e9:,.0f} GFLOP/s."
    )


def _drawn(like: jax.ShapeDtypeStruct) -> jax.Array:
    key = jax.random.key(0, impl="rbg")
    return jax.random.uniform(key, like.shape, like.dtype, -0.03, 0.03, out_sharding=like.sharding)
