"""Runs the decoder on the mesh in a few fixed shapes, each compiled once.

One program serves every layer, and is handed that layer's weights. A scan over stacked layers
would copy them at every step, and its last layer could not do less than the others.
"""

import contextlib
import functools
import itertools
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from einops import rearrange
from jax.sharding import Mesh

from gpt.decoder.layers import KeyValues, Layer, View
from gpt.decoder.model import Decoder, EmbeddingAndHead
from gpt.devices.shapes import Shapes, bucket, device_shapes
from gpt.devices.sharding import fetch, lane_count, padded, spec, to_devices
from gpt.errors import ModelError
from gpt.inference import programs
from gpt.inference.packing import Cut, Row, Tree
from gpt.inference.programs import Cache

Flat = tuple[list[jax.Array], Any]
"""A module's arrays and its structure, since taking it apart for each call is slow."""
States = Callable[[], list[np.ndarray]]
"""Waits for the device, and gives each lane's states [r, d]."""


class Step(NamedTuple):
    """For each lane: the nodes read, and their states [r, d]."""

    nodes: list[np.ndarray]
    states: list[np.ndarray]


class Engine:
    """`seconds` is the time spent computing, and `compile_seconds` that spent getting programs.

    `tokens` counts what was fed, and `places` the same with the padding.
    """

    def __init__(self, decoder: Decoder, mesh: Mesh, shapes: Shapes | None = None) -> None:
        self.decoder, self.config, self.mesh = decoder, decoder.ends.config, mesh
        self.shapes = shapes or device_shapes(mesh.devices.flat[0].platform)
        self.data_shards = lane_count(mesh)
        self.seconds = self.compile_seconds = 0.0
        self.tokens = self.places = 0
        self.programs: dict[tuple[Any, ...], jax.stages.Compiled] = {}
        self._ends = jax.tree.flatten(decoder.ends)
        self._layers = [jax.tree.flatten(layer) for layer in decoder.layers]
        self._spare_stack: Cache = []

    def new_cache(self, slots: int, old: Cache | None = None) -> Cache:
        """For `slots` tokens a lane. An `old` one of that size will do: masks hide the rest."""
        config, capacity = self.config, self.shapes.capacity(slots)
        if old and old[0].keys.shape[2] == capacity:
            return old
        if old:
            old.clear()
        with jax.set_mesh(self.mesh):
            shape = (self.data_shards, padded(config.kv_heads), capacity, config.head_size)
            empty = functools.partial(
                jnp.zeros, shape, self.decoder.ends.dtype, out_sharding=spec("bnsh")
            )
            return [KeyValues(empty(), empty()) for _ in self._layers]

    def forward(
        self, rows: Sequence[Row], reads: Sequence[np.ndarray], cache: Cache
    ) -> tuple[States, Cache]:
        """Starts on one row a lane: the states of its tokens `reads`, and all keys and values."""
        width = bucket(max(len(row.tokens) for row in rows), self.shapes.rows)
        slots = self.shapes.slots_for(width, max(row.sees_cache.shape[1] for row in rows))
        tokens = np.zeros((self.data_shards, width), np.int32)
        positions = np.zeros((self.data_shards, width, 2), np.int32)
        visible = np.zeros((self.data_shards, width, slots + width), bool)
        for lane, row in enumerate(rows):
            size, used = row.sees_cache.shape
            tokens[lane, :size], positions[lane, :size] = row.tokens, row.positions
            visible[lane, :size, :used] = row.sees_cache
            visible[lane, :size, slots : slots + size] = row.sees_row
            self.tokens += size
        self.places += tokens.size
        few = None
        if width >= self.shapes.rows[-1] and max(map(len, reads)) <= self.shapes.reads[0]:
            few = self._by_lane(self._padded(reads, self.shapes.reads[0]))
            reads = [np.arange(len(own)) for own in reads]
        x, fresh = self._decode(tokens, positions, visible, cache, few)

        def states() -> list[np.ndarray]:
            lanes = rearrange(self._finite(x), "d b t -> b t d")
            return [own[read] for own, read in zip(lanes, reads, strict=False)]

        return states, fresh

    def write(
        self, cache: Cache, fresh: Cache, picks: Sequence[np.ndarray], at: Sequence[int]
    ) -> None:
        """Puts each lane's tokens `picks` of `fresh` into `cache`, from slot `at` on."""
        if any(map(len, picks)):
            order = self._by_lane(self._padded(picks, fresh[0].keys.shape[2]))
            starts = self._by_lane(np.pad(np.array(at, np.int32), (0, self.data_shards - len(at))))
            cache[:] = self._call(programs.write, None, cache, fresh, order, starts)

    def walk(
        self, trees: Sequence[Tree], wanted: Sequence[np.ndarray], keep: Cache | None = None
    ) -> Iterator[Step]:
        """Computes one tree a lane, reading the states of its sorted nodes `wanted`.

        Node i's keys and values also go to slot i of `keep`. The device stays a step ahead, so it
        works while the host packs and reads.
        """
        stack = self.new_cache(max(tree.height for tree in trees), self._spare_stack)
        self._spare_stack = []
        idle = Cut(Row.empty(), start=0, push=np.zeros(0, np.int32), depth=0)
        started: list[tuple[list[np.ndarray], States]] = []
        filled = np.zeros(len(trees), int)
        lanes = (tree.cuts(self.shapes.rows[-1]) for tree in trees)
        for cuts in itertools.zip_longest(*lanes, fillvalue=idle):
            rows = [cut.row for cut in cuts]
            nodes = [
                own[slice(*np.searchsorted(own, [cut.start, cut.start + len(cut.row.tokens)]))]
                for own, cut in zip(wanted, cuts, strict=True)
            ]
            reads = [own - cut.start for own, cut in zip(nodes, cuts, strict=True)]
            states, fresh = self.forward(rows, reads, stack)
            self.write(stack, fresh, [cut.push for cut in cuts], [cut.depth for cut in cuts])
            if keep is not None:
                every = [np.arange(len(row.tokens)) for row in rows]
                self.write(keep, fresh, every, filled.tolist())
                filled += [*map(len, every)]
            del fresh
            yield from (Step(earlier, wait()) for earlier, wait in started)
            started = [(nodes, states)]
        yield from (Step(earlier, wait()) for earlier, wait in started)
        self._spare_stack = stack

    @property
    def max_reads(self) -> int:
        """The most states that `pick` and `best` take at once."""
        return self.data_shards * self.shapes.reads[-1]

    def pick(
        self, states: np.ndarray, reads: np.ndarray, targets: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each target's log-probability after `states[reads]`, and whether it is the likeliest."""
        pairs = np.zeros((2, bucket(len(targets), [self.shapes.targets])), np.int32)
        pairs[:, : len(targets)] = reads, targets
        inputs = self._spread(states), to_devices(pairs, "", self.mesh)
        logprobs, best = self._call(programs.pick, self._ends, *inputs)
        return self._finite(logprobs)[: len(targets)], fetch(best)[: len(targets)] == targets

    def logprobs(self, states: np.ndarray) -> np.ndarray:
        """Log-probabilities [states, v], for few states: every host gets them all."""
        filled = np.pad(states, [(0, bucket(len(states), self.shapes.reads) - len(states)), (0, 0)])
        result = self._call(programs.logprobs, self._ends, to_devices(filled.T, "", self.mesh))
        return self._finite(result)[: len(states), : self.config.vocab_size]

    def best(self, states: np.ndarray) -> np.ndarray:
        """The likeliest token after each state."""
        tokens, witness = self._call(programs.best, self._ends, self._spread(states))
        self._finite(witness)
        return rearrange(fetch(tokens), "b t -> (b t)")[: len(states)]

    def logits(self, tokens: np.ndarray, positions: np.ndarray, attend: np.ndarray) -> np.ndarray:
        """Logits [t, v] of one sequence, with no packing, padding or cache."""
        tokens, positions, attend = (
            np.stack([a] * self.data_shards) for a in (tokens, positions, attend)
        )
        x, _ = self._decode(tokens, positions, attend, [None] * len(self._layers), None)
        return self._finite(self._call(EmbeddingAndHead.logits, self._ends, x))[
            : self.config.vocab_size, 0
        ].T

    def _decode(
        self,
        tokens: np.ndarray,
        positions: np.ndarray,
        visible: np.ndarray,
        cache: Sequence[KeyValues | None],
        reads: jax.Array | None,
    ) -> tuple[jax.Array, Cache]:
        """With `reads`, the last layer computes only those tokens' queries and MLP."""
        x, rotation = self._call(
            EmbeddingAndHead.embed, self._ends, *map(self._by_lane, (tokens, positions))
        )
        view, fresh = View(self._by_lane(visible), rotation), []
        for layer, past in zip(self._layers, cache, strict=True):
            only = reads if layer is self._layers[-1] else None
            x, own = self._call(Layer.attend, layer, x, view, past, only)
            x = self._call(Layer.feed_forward, layer, x)
            fresh.append(own)
        return x, fresh

    def _padded(self, by_lane: Sequence[np.ndarray], size: int) -> np.ndarray:
        filled = np.zeros((self.data_shards, size), np.int32)
        for row, values in zip(filled, by_lane, strict=False):
            row[: len(values)] = values
        return filled

    def _spread(self, states: np.ndarray) -> jax.Array:
        size = self.data_shards * bucket(-(-len(states) // self.data_shards), self.shapes.reads)
        filled = np.pad(states, [(0, size - len(states)), (0, 0)])
        return to_devices(
            rearrange(filled, "(b t) d -> d b t", b=self.data_shards), "db", self.mesh
        )

    def _by_lane(self, array: np.ndarray) -> jax.Array:
        return to_devices(array, "b", self.mesh)

    def _call(self, function: Callable[..., Any], module: Flat | None, *args: Any) -> Any:
        """Starts `function(module, *args)`. With no module, it uses up its first argument."""
        weights = module[:1] if module else ()
        key = (function.__name__, *(leaf.shape for leaf in jax.tree.leaves(args)))
        if key not in self.programs:
            with self._timed():
                jax.block_until_ready(args)  # or the device's work would pass for compilation
            started = time.perf_counter()
            with jax.set_mesh(self.mesh):
                self.programs[key] = _jitted(function, module).lower(*weights, *args).compile()
            self.compile_seconds += time.perf_counter() - started
        with self._timed():
            return self.programs[key](*weights, *args)

    def _finite(self, array: jax.Array) -> np.ndarray:
        with self._timed():
            result = fetch(array)
        if not np.isfinite(result).all():
            raise ModelError("The model computed NaN or infinity. Check its weights; try float32.")
        return result

    @contextlib.contextmanager
    def _timed(self) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self.seconds += time.perf_counter() - started


def _jitted(function: Callable[..., Any], module: Flat | None) -> Any:
    if module is None:
        return jax.jit(function, donate_argnums=0)
    _, structure = module

    def method(arrays: list[jax.Array], *args: Any) -> Any:
        return function(jax.tree.unflatten(structure, arrays), *args)

    method.__name__ = function.__name__  # as profiles and the compilation cache show it
    return jax.jit(method)
