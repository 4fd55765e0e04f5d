"""Runs the decoder's `forward` on the mesh, in a few fixed shapes that are each compiled once.

This class walks over trees of tokens and reads the output head. Its two subclasses differ in how
they compute one step: `FusedEngine` for accelerators, and `LayerwiseEngine` for CPUs.
"""

import abc
import functools
import itertools
import math
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from einops import rearrange
from jax.sharding import Mesh

from gpt.decoder import model
from gpt.decoder.model import Cache, Decoder, EmbeddingAndHead, KeyValues, Layer
from gpt.devices.shapes import Shapes, bucket, device_shapes
from gpt.devices.sharding import data_shards, padded, spec, to_devices
from gpt.inference import programs
from gpt.inference.dispatch import Dispatcher, FlatModule
from gpt.inference.packing import Cut, Row, Step, Targets, Tree, pad_rows
from gpt.inference.states import StateSums
from gpt.inference.turns import in_turn
from gpt.text.contexts import Arranged


class Write(NamedTuple):
    """Each data shard's tokens `indices` go into `cache`, from its slot in `starts` on."""

    cache: Cache
    indices: Sequence[np.ndarray]
    starts: Sequence[int]


class Picked(NamedTuple):
    """The log-probabilities of some `Targets`, and whether each is the likeliest token."""

    owners: np.ndarray
    logprobs: np.ndarray
    is_greedy: np.ndarray


class Started(NamedTuple):
    """A step that the devices are working on."""

    wait: Callable[[], Any]
    """Returns each data shard's hidden states [r, d], or `Picked` if the step had targets."""
    sums: jax.Array | None
    """The states [b, r, depths, d] that were added up, if any were."""


class Engine(abc.ABC):
    """Owns a model's weights on the mesh and its compiled programs.

    `tokens` counts the tokens fed to the model, and `padded_tokens` includes the padding.
    """

    def __init__(self, head: EmbeddingAndHead, mesh: Mesh, shapes: Shapes | None) -> None:
        self.config, self.mesh, self.dispatcher = head.config, mesh, Dispatcher(mesh)
        self.shapes = shapes or device_shapes(mesh.devices.flat[0].platform)
        self.data_shards = data_shards(mesh)
        self.tokens = self.padded_tokens = 0
        self._dtype, self._head = head.dtype, self.dispatcher.flatten(head)
        self._call, self._fetch = self.dispatcher.call, self.dispatcher.fetch
        self._spare_stack: Cache = []
        self.lock = threading.RLock()

    @property
    @abc.abstractmethod
    def decoder(self) -> Decoder: ...

    @abc.abstractmethod
    def scores(
        self, trees: Sequence[Tree], targets: Sequence[Targets], sums: Sequence[StateSums] = ()
    ) -> Iterator[Picked]:
        """Computes one tree per data shard, and yields its targets' scores as they become known."""

    @abc.abstractmethod
    def _start(
        self,
        step: Step,
        reads: Sequence[np.ndarray],
        writes: Sequence[Write],
        sum_masks: jax.Array | None,
        targets: Sequence[Targets] | None,
    ) -> Started: ...

    @abc.abstractmethod
    def _layer(self, index: int) -> FlatModule: ...

    @abc.abstractmethod
    def _empty_cache(self, capacity: int) -> Cache: ...

    @property
    def seconds(self) -> float:
        return self.dispatcher.seconds

    def new_cache(self, slots: int, old: Cache | None = None, widest_row: int = 0) -> Cache:
        """Makes room for `slots` tokens per data shard. `old` is reused if it has the same size."""
        capacity = self.shapes.capacity(slots, widest_row)
        if old and old[0].keys.shape[-2] == capacity:
            return old  # the attention mask hides its stale entries
        if old:
            old.clear()
        with jax.set_mesh(self.mesh):
            return self._empty_cache(capacity)

    def forward(
        self,
        rows: Sequence[Row],
        reads: Sequence[np.ndarray],
        writes: Sequence[Write],
        sum_masks: Sequence[np.ndarray] = (),
        targets: Sequence[Targets] | None = None,
    ) -> Started:
        """Starts a forward pass on one row per data shard, without waiting for it.

        Args:
            rows: They attend to the cache of the first of `writes`.
            reads: For each row, the indices of the tokens whose output is wanted.
            writes: Where the rows' keys and values go.
            sum_masks: For each row, masks [r, t] of the tokens whose states are added up.
            targets: For each row, the tokens to score. Their nodes are indices into `reads`.
        """
        width = bucket(max(len(row.tokens) for row in rows), self.shapes.rows)
        slots = self.shapes.slots_for(width, max(row.sees_cache.shape[1] for row in rows))
        self.tokens += sum(len(row.tokens) for row in rows)
        self.padded_tokens += self.data_shards * width
        masks = None
        if sum_masks:
            count = bucket(max(map(len, sum_masks)), self.shapes.state_sums)
            masks = self._padded(sum_masks, count, width, dtype=bool)
        step = pad_rows(rows, self.data_shards, width, slots)
        return self._start(step, reads, writes, masks, targets)

    def walk(
        self,
        trees: Sequence[Tree],
        wanted: Sequence[np.ndarray],
        keep: Cache | None = None,
        sums: Sequence[StateSums] = (),
        targets: Sequence[Targets] | None = None,
    ) -> Iterator[tuple[list[np.ndarray], Any]]:
        """Computes one tree per data shard, a row at a time.

        Each step yields, by shard, the `wanted` nodes (sorted) in its row, and what `Started.wait`
        gives for them. Node i's keys and values also go to slot i of `keep`, and its states to its
        tree's `sums`. The devices run one step ahead, so that they work while the host packs rows.
        """
        height, widest = max(tree.height for tree in trees), max(tree.widest for tree in trees)
        stack, self._spare_stack = self.new_cache(height, self._spare_stack, widest), []
        idle = Cut(Row.empty(), start=0, push=np.zeros(0, np.int32), depth=0)
        running: list[Callable[[], tuple[list[np.ndarray], Any]]] = []
        filled = np.zeros(len(trees), int)
        cuts_by_shard = (tree.cuts(self.shapes.rows[-1]) for tree in trees)
        for cuts in itertools.zip_longest(*cuts_by_shard, fillvalue=idle):
            reads = [cut.indices_of(nodes) for cut, nodes in zip(cuts, wanted, strict=True)]
            nodes = [cut.start + indices for cut, indices in zip(cuts, reads, strict=True)]
            writes = [Write(stack, [cut.push for cut in cuts], [cut.depth for cut in cuts])]
            if keep is not None:
                every = [np.arange(len(cut.row.tokens)) for cut in cuts]
                writes.append(Write(keep, every, filled.tolist()))
                filled += [*map(len, every)]
            parts = [each.parts_in(cut) for each, cut in zip(sums, cuts, strict=False)]
            in_rows = targets and [
                each.at(found) for each, found in zip(targets, nodes, strict=True)
            ]
            rows, sum_masks = [cut.row for cut in cuts], [masks for masks, _ in parts]
            started = self.forward(rows, reads, writes, sum_masks, in_rows)
            yield from (finish() for finish in running)
            running = [functools.partial(self._finish, started, nodes, [add for _, add in parts])]
        yield from (finish() for finish in running)
        self._spare_stack = stack

    @property
    def max_reads(self) -> int:
        """The most states that `best` takes at once."""
        return self.data_shards * self.shapes.reads[-1]

    def logprobs(self, states: np.ndarray) -> np.ndarray:
        """Returns log-probabilities [states, v]. Every host gets them all, so pass few states."""
        filled = np.pad(states, [(0, bucket(len(states), self.shapes.reads) - len(states)), (0, 0)])
        result = self._call(programs.logprobs, self._head, self._placed(filled.T, ""))
        return self._fetch(result)[: len(states), : self.config.vocab_size]

    def best(self, states: np.ndarray) -> np.ndarray:
        """Returns the likeliest token after each state."""
        tokens, nan_check = self._call(programs.best, self._head, self._sharded_states(states))
        self._fetch(nan_check)
        return rearrange(self._fetch(tokens), "b t -> (b t)")[: len(states)]

    @in_turn
    def logits(self, tokens: np.ndarray, positions: np.ndarray, masks: np.ndarray) -> np.ndarray:
        """Returns the logits [t, v] of one sequence, with no packing, padding or cache."""

        def copied(array: np.ndarray) -> np.ndarray:
            return np.stack([array] * self.data_shards)

        inputs = copied(tokens), copied(positions), copied(positions[:, 0])
        x, _ = self._by_layer(Step(*inputs, lambda n: copied(masks[n]), len(masks) > 1))
        logits = self._fetch(self._call(EmbeddingAndHead.logits, self._head, x))
        return logits[: self.config.vocab_size, 0].T

    @in_turn
    def inspect(self, sequence: Arranged, rows: slice) -> tuple[np.ndarray, np.ndarray]:
        """Returns the attention weights [layers, heads, r, t] and states [layers + 1, r, d].

        Both are those of the tokens `rows`.
        """
        size, weights, states = len(sequence), [], []
        indices, (cut,) = np.arange(size)[rows], Tree([sequence]).cuts(size)
        reads = self._padded([indices], bucket(len(indices), self.shapes.reads))

        def watch(method: Callable[..., Any], module: FlatModule, *args: Any) -> Any:
            result = self._call(method, module, *args)
            if method is Layer.attend:
                found = self._fetch(self._call(Layer.attention_weights, module, *args[:2], reads))
                weights.append(found[0, : self.config.num_heads, : len(indices), :size])
            else:
                x = result[0] if method is EmbeddingAndHead.embed else result
                states.append(self._fetch(x)[:, 0, indices].T)
            return result

        step = pad_rows([cut.row], self.data_shards, bucket(size, self.shapes.rows), slots=0)
        self._by_layer(step, call=watch)
        return np.array(weights), np.array(states)

    def _finish(
        self, started: Started, nodes: list[np.ndarray], adders: Sequence[Callable[..., None]]
    ) -> tuple[list[np.ndarray], Any]:
        if started.sums is not None:
            for add, of_shard in zip(adders, self._fetch(started.sums), strict=False):
                add(of_shard)
        return nodes, started.wait()

    def _by_layer(
        self,
        step: Step,
        cache: Cache | None = None,
        reads: jax.Array | None = None,
        call: Callable[..., Any] | None = None,
    ) -> tuple[jax.Array, Cache]:
        """Runs the decoder with one program for each half of a layer."""
        masks_of = functools.lru_cache(1)(lambda layer: self._sharded(step.masks(layer)))
        layer_at = functools.lru_cache(1)(self._layer)

        def call_by_index(method: Callable[..., Any], module: Any, *args: Any) -> Any:
            flat = layer_at(module) if isinstance(module, int) else module
            return (call or self._call)(method, flat, *args)

        return model.forward(
            (self._head, range(self.config.num_layers)),
            self._sharded(step.tokens),
            self._sharded(step.positions),
            lambda layer: masks_of(layer if step.varies_by_layer else 0),
            cache,
            reads,
            key_positions=self._sharded(step.key_positions),
            call=call_by_index,
        )

    def _states_at(self, x: jax.Array, reads: Sequence[np.ndarray]) -> list[np.ndarray]:
        by_shard = rearrange(self._fetch(x), "d b t -> b t d")
        return [states[indices] for states, indices in zip(by_shard, reads, strict=False)]

    def _key_values(self, capacity: int, *layers: int) -> KeyValues:
        heads, size = padded(self.config.kv_heads), self.config.head_size
        shape, axes = (*layers, self.data_shards, heads, capacity, size), "l" * len(layers) + "bnsh"
        return KeyValues(*(jnp.zeros(shape, self._dtype, out_sharding=spec(axes)) for _ in "kv"))

    def _placement(self, write: Write, width: int) -> tuple[jax.Array, jax.Array]:
        """Returns the arguments `order` and `starts` of `programs.write`."""
        return self._padded(write.indices, width), self._padded(np.array(write.starts))

    def _placed(self, array: np.ndarray, axes: str) -> jax.Array:
        return to_devices(array, axes, self.mesh)

    def _sharded(self, array: np.ndarray) -> jax.Array:
        return self._placed(array, "b")

    def _padded(self, by_shard: Any, *shape: int, dtype: Any = np.int32) -> jax.Array:
        """Pads an array for each data shard with zeros to `shape`, and puts them on the devices."""
        filled = np.zeros((self.data_shards, *shape), dtype)
        for shard, array in enumerate(by_shard):
            filled[shard : shard + 1][:, *(slice(size) for size in array.shape)] = array
        return self._sharded(filled)

    def _sharded_states(self, states: np.ndarray) -> jax.Array:
        per_shard = bucket(math.ceil(len(states) / self.data_shards), self.shapes.reads)
        filled = np.pad(states, [(0, self.data_shards * per_shard - len(states)), (0, 0)])
        return self._placed(rearrange(filled, "(b t) d -> d b t", t=per_shard), "db")
