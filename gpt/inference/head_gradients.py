"""Differentiates weighted scores with respect to a factor on each attention head's output.

Sequences are merged into trees as for scoring, but a tree is one row, with no cache to send
gradients through. The backward pass repeats one layer at a time, so it keeps only their inputs.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from einops import reduce

from gpt.decoder.model import Decoder, Layer, with_layers
from gpt.decoder.transforms import select
from gpt.devices.dividing import divide, runs
from gpt.devices.shapes import round_up
from gpt.devices.sharding import replicated, to_devices
from gpt.inference import programs
from gpt.inference.engine import Engine
from gpt.inference.packing import Targets, Tree
from gpt.inference.rows import pad_rows
from gpt.inference.scoring import Branch, branches_by_rule, targets_in
from gpt.inference.turns import in_turn
from gpt.text.contexts import shared_length
from gpt.text.requests import Request

_ROW_SIZES, _ROW_STEP = (512, 2048), 128
_SEQUENCES_IN_A_ROW = 4
"""Every row repeats the shots, so it is several times as long as the longest sequence."""


@in_turn
def head_gradients(engine: Engine, requests: Sequence[Request], weights: np.ndarray) -> np.ndarray:
    """Returns the gradient [layers, heads] of the sum of each request's weight times its score."""
    config, shards = engine.config, engine.data_shards
    requests, weights = list(itertools.compress(requests, weights)), weights[weights != 0]

    def gradients(indices: range) -> Iterator[np.ndarray]:
        for branches in branches_by_rule(requests, indices):
            rows = list(_rows(branches))
            for start in range(0, len(rows), shards):
                shares = rows[start : start + shards]
                trees = [Tree([sequence for sequence, _ in share]) for share in shares]
                targets = [targets_in(*pair, requests) for pair in zip(trees, shares, strict=True)]
                with jax.set_mesh(engine.own_mesh):
                    found = _step(engine, trees, targets, weights)
                yield found[:, : config.num_heads]

    by_step = divide(gradients, runs(len(requests), engine.parallel_hosts))
    return sum(by_step, np.zeros((config.num_layers, config.num_heads)))


def _rows(branches: Sequence[Branch]) -> Iterator[list[Branch]]:
    longest = max(len(sequence) for sequence, _ in branches)
    room = np.clip(_SEQUENCES_IN_A_ROW * longest, *_ROW_SIZES)
    row, size = [branches[0]], len(branches[0][0])
    for (previous, _), (sequence, indices) in itertools.pairwise(branches):
        size += len(sequence) - shared_length(previous, sequence)
        if size > room:
            yield row
            row, size = [], len(sequence)
        row.append((sequence, indices))
    yield row


def _step(
    engine: Engine, trees: Sequence[Tree], targets: Sequence[Targets], weights: np.ndarray
) -> np.ndarray:
    """Runs forward and back through one tree on each data shard. Padded heads are included."""
    call, decoder, tape = engine.dispatcher.call, engine.decoder, []

    def recording(function: Callable[..., Any], *arguments: Any) -> Any:
        if function is programs.run_layer:
            tape.append(arguments)
        return call(function, *arguments)

    rows = [next(tree.cuts(len(tree))).row for tree in trees]
    step = pad_rows(rows, engine.data_shards, round_up(max(map(len, trees)), _ROW_STEP), slots=0)
    x, _ = programs.forward(programs.in_parts(decoder, recording), engine.on_devices(step))
    chunks = _weights_on_logits(engine, targets, weights)
    upstream = sum(call(_head_backward, with_layers(decoder, []), x, *chunk) for chunk in chunks)
    by_layer = []
    for arguments in reversed(tape):
        upstream, by_head = call(_layer_backward, upstream, *arguments)
        by_layer.append(by_head)
    return np.array([engine.dispatcher.fetch(by_head) for by_head in reversed(by_layer)])


def _weights_on_logits(
    engine: Engine, targets: Sequence[Targets], weights: np.ndarray
) -> Iterator[tuple[jax.Array, jax.Array]]:
    """Yields a few of the tokens that are read [b, r], and what may follow them [v, b, r]."""
    size, nodes = engine.shapes.reads[-1], [np.unique(each.nodes) for each in targets]
    for start in range(0, max(map(len, nodes)), size):
        reads = np.zeros((engine.data_shards, size), np.int32)
        dense = np.zeros((len(engine.decoder.token_embedding), *reads.shape), np.float32)
        for shard, (each, read) in enumerate(zip(targets, nodes, strict=True)):
            read = read[start : start + size]
            reads[shard, : len(read)], found = read, each.at(read)
            np.add.at(dense[:, shard], (found.tokens, found.nodes), weights[found.owners])
        yield to_devices(reads, "b", engine.own_mesh), to_devices(dense, "vb", engine.own_mesh)


def _head_backward(decoder: Decoder, x: jax.Array, reads: jax.Array, weights: jax.Array) -> Any:
    def objective(x: jax.Array) -> jax.Array:
        return (weights * jax.nn.log_softmax(decoder.logits(select(x, reads)), axis=0)).sum()

    return jax.grad(objective)(x)


def _layer_backward(upstream: jax.Array, layer: Layer, x: jax.Array, *inputs: Any) -> Any:
    """Returns the gradients of the layer's input [d, b, t], and of its heads' factors [a]."""
    attention = layer.attention
    project, width = attention.output, attention.config.head_size

    def scaled(x: jax.Array, factors: jax.Array) -> jax.Array:
        vars(attention)["output"] = lambda heads: project(factors * heads)
        return programs.run_layer(layer, x, *inputs)[0]

    factors = jnp.ones((attention.heads * attention.group * width, 1, 1))
    of_input, of_factors = jax.vjp(scaled, x, factors)[1](upstream)
    return of_input, reduce(replicated(of_factors), "(a h) 1 1 -> a", "sum", h=width)
