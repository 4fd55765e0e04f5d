"""Runs the decoder on the mesh in a few fixed shapes, each compiled once."""

import itertools
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from einops import rearrange
from jax.sharding import Mesh, PartitionSpec

from gpt.errors import ModelError
from gpt.layers import KeyValues
from gpt.model import Decoder
from gpt.packing import Cut, Row, Tree
from gpt.shapes import Shapes, bucket
from gpt.sharding import fetch, lane_count, padded, spec, to_devices


class Step(NamedTuple):
    """For each lane: how many tokens were computed, the nodes read and their states [r, d]."""

    sizes: list[int]
    nodes: list[np.ndarray]
    states: list[np.ndarray]
    fresh: KeyValues


class Engine:
    """`seconds` is the time spent computing, without compilation.

    `tokens` counts what was fed, and `places` the same with the padding.
    """

    def __init__(self, decoder: Decoder, mesh: Mesh, shapes: Shapes | None = None) -> None:
        self.decoder, self.mesh, self.shapes = decoder, mesh, shapes or Shapes()
        self.config = decoder.config
        self.lanes = lane_count(mesh)
        self.seconds = 0.0
        self.tokens = self.places = 0
        self.programs: dict[tuple[Any, ...], jax.stages.Compiled] = {}

    def new_cache(self, slots: int) -> KeyValues:
        """An empty cache for `slots` tokens a lane."""
        config, capacity = self.config, self.shapes.capacity(slots)
        dtype = self.decoder.token_embedding.dtype
        with jax.set_mesh(self.mesh):
            heads = padded(config.kv_heads)
            shape = (config.num_layers, self.lanes, heads, capacity, config.head_size)
            layout = spec("lbnsh")
            return KeyValues(*(jnp.zeros(shape, dtype, out_sharding=layout) for _ in range(2)))

    def forward(
        self, rows: Sequence[Row], reads: Sequence[np.ndarray], cache: KeyValues
    ) -> tuple[list[np.ndarray], KeyValues]:
        """Computes one row a lane: the states [r, d] of its tokens `reads`, and keys and values."""
        width = bucket(max(len(row.tokens) for row in rows), self.shapes.rows)
        slots = bucket(max(row.sees_cache.shape[1] for row in rows), self.shapes.slots)
        count = min(width, bucket(max(map(len, reads)), (self.shapes.reads[0], width)))
        tokens = np.zeros((self.lanes, width), np.int32)
        positions = np.zeros((self.lanes, width, 2), np.int32)
        visible = np.zeros((self.lanes, width, slots + width), bool)
        for lane, row in enumerate(rows):
            size, used = row.sees_cache.shape
            tokens[lane, :size], positions[lane, :size] = row.tokens, row.positions
            visible[lane, :size, :used] = row.sees_cache
            visible[lane, :size, slots : slots + size] = row.sees_row
            self.tokens += size
        self.places += tokens.size
        inputs = map(self._by_lane, (tokens, positions, visible, self._padded(reads, count)))
        hidden, fresh = self._call(forward_step, self.decoder, cache, *inputs)
        states = [own[: len(read)] for own, read in zip(_finite(hidden), reads, strict=False)]
        return states, fresh

    def write(
        self, cache: KeyValues, fresh: KeyValues, picks: Sequence[np.ndarray], at: Sequence[int]
    ) -> KeyValues:
        """Writes each lane's tokens `picks` of `fresh` from slot `at` on; uses up `cache`."""
        order = self._padded(picks, fresh.keys.shape[3])
        starts = np.pad(np.array(at, np.int32), (0, self.lanes - len(at)))
        return self._call(_write, cache, fresh, *map(self._by_lane, (order, starts)), donate=(0,))

    def walk(self, trees: Sequence[Tree], wanted: Sequence[np.ndarray]) -> Iterator[Step]:
        """Computes one tree a lane, reading the states of its sorted nodes `wanted`."""
        stack = self.new_cache(max(tree.height for tree in trees))
        idle = Cut(Row.empty(), start=0, push=np.zeros(0, np.int32), depth=0)
        lanes = (tree.cuts(self.shapes.rows[-1]) for tree in trees)
        for cuts in itertools.zip_longest(*lanes, fillvalue=idle):
            rows = [cut.row for cut in cuts]
            nodes = [
                own[slice(*np.searchsorted(own, [cut.start, cut.start + len(cut.row.tokens)]))]
                for own, cut in zip(wanted, cuts, strict=True)
            ]
            reads = [own - cut.start for own, cut in zip(nodes, cuts, strict=True)]
            states, fresh = self.forward(rows, reads, stack)
            stack = self.write(stack, fresh, [c.push for c in cuts], [c.depth for c in cuts])
            yield Step([len(row.tokens) for row in rows], nodes, states, fresh)

    @property
    def max_reads(self) -> int:
        """The most hidden states that `pick` and `best` take at once."""
        return self.lanes * self.shapes.reads[-1]

    def pick(
        self, hidden: np.ndarray, reads: np.ndarray, targets: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each target's log-probability after `hidden[reads]`, and whether it is the likeliest."""
        pairs = np.zeros((2, bucket(len(targets), [self.shapes.targets])), np.int32)
        pairs[:, : len(targets)] = reads, targets
        logprobs, best = self._call(
            _pick, self.decoder, self._spread(hidden), self._everywhere(pairs)
        )
        return _finite(logprobs)[: len(targets)], fetch(best)[: len(targets)] == targets

    def logprobs(self, hidden: np.ndarray) -> np.ndarray:
        """Log-probabilities [states, v], for few states: every host gets them all."""
        states = np.pad(hidden, [(0, bucket(len(hidden), self.shapes.reads) - len(hidden)), (0, 0)])
        result = _finite(self._call(_logprobs, self.decoder, self._everywhere(states)))
        return result[: len(hidden), : self.config.vocab_size]

    def best(self, hidden: np.ndarray) -> np.ndarray:
        """The likeliest token after each state."""
        result = fetch(self._call(_best, self.decoder, self._spread(hidden)))
        return rearrange(result, "b t -> (b t)")[: len(hidden)]

    def logits(self, tokens: np.ndarray, positions: np.ndarray, attend: np.ndarray) -> np.ndarray:
        """Logits [t, v] of one sequence, with no packing, padding or cache."""
        inputs = (np.stack([array] * self.lanes) for array in (tokens, positions, attend))
        result = fetch(self._call(_logits, self.decoder, *map(self._by_lane, inputs)))
        return result[0, :, : self.config.vocab_size]

    def _padded(self, by_lane: Sequence[np.ndarray], size: int) -> np.ndarray:
        filled = np.zeros((self.lanes, size), np.int32)
        for row, values in zip(filled, by_lane, strict=False):
            row[: len(values)] = values
        return filled

    def _spread(self, hidden: np.ndarray) -> jax.Array:
        size = self.lanes * bucket(-(-len(hidden) // self.lanes), self.shapes.reads)
        filled = np.pad(hidden, [(0, size - len(hidden)), (0, 0)])
        return self._by_lane(rearrange(filled, "(b t) d -> b t d", b=self.lanes))

    def _by_lane(self, array: np.ndarray) -> jax.Array:
        return to_devices(array, "b", self.mesh)

    def _everywhere(self, array: np.ndarray) -> jax.Array:
        return to_devices(array, "", self.mesh)

    def _call(self, function: Callable[..., Any], *args: Any, donate: tuple[int, ...] = ()) -> Any:
        key = (function, *(leaf.shape for leaf in jax.tree.leaves(args)))
        with jax.set_mesh(self.mesh):
            if key not in self.programs:
                self.programs[key] = jax.jit(function, donate_argnums=donate).lower(*args).compile()
            started = time.perf_counter()
            result = jax.block_until_ready(self.programs[key](*args))
        self.seconds += time.perf_counter() - started
        return result


def _finite(array: jax.Array) -> np.ndarray:
    result = fetch(array)
    if not np.isfinite(result).all():
        raise ModelError("The model computed NaN or infinity. Check its weights; try float32.")
    return result


def forward_step(
    decoder: Decoder,
    cache: KeyValues,
    tokens: jax.Array,
    positions: jax.Array,
    visible: jax.Array,
    reads: jax.Array,
) -> tuple[jax.Array, KeyValues]:
    return decoder(tokens, positions, visible, cache, reads)


def _write(cache: KeyValues, fresh: KeyValues, order: jax.Array, starts: jax.Array) -> KeyValues:
    def write_lane(old: jax.Array, new: jax.Array, order: jax.Array, start: jax.Array) -> jax.Array:
        return jax.lax.dynamic_update_slice_in_dim(old, new[:, :, :, order[0]], start[0], axis=3)

    write = jax.shard_map(write_lane, out_specs=spec("lbnsh"))
    return KeyValues(*(write(*pair, order, starts) for pair in zip(cache, fresh, strict=True)))


def _logprobs(decoder: Decoder, hidden: jax.Array) -> jax.Array:
    return jax.nn.log_softmax(decoder.logits(hidden, "rd,vd->rv"))


def _pick(decoder: Decoder, hidden: jax.Array, pairs: jax.Array) -> tuple[jax.Array, jax.Array]:
    logits = decoder.logits(hidden)
    reads, everywhere = jnp.divmod(pairs[0], hidden.shape[1]), PartitionSpec()
    picked = logits.at[*reads, pairs[1]].get(out_sharding=everywhere)
    totals = jax.nn.logsumexp(logits, axis=-1).at[reads].get(out_sharding=everywhere)
    return picked - totals, _first_maximum(logits).at[reads].get(out_sharding=everywhere)


def _best(decoder: Decoder, hidden: jax.Array) -> jax.Array:
    return _first_maximum(decoder.logits(hidden))


def _first_maximum(logits: jax.Array) -> jax.Array:
    """As `argmax`, in plain reductions: faster on a CPU, and no device gathers the vocabulary."""
    size = logits.shape[-1]
    return jnp.where(logits == logits.max(-1, keepdims=True), jnp.arange(size), size).min(-1)


def _logits(
    decoder: Decoder, tokens: jax.Array, positions: jax.Array, visible: jax.Array
) -> jax.Array:
    return decoder.logits(decoder(tokens, positions, visible)[0])
