"""Runs the decoder's `forward` on the mesh, in a few fixed shapes that are each compiled once.

Each half of a layer is one program, which all layers share by passing in their weights. A scan
over stacked layers would copy the weights at every step, and could not skip the tokens whose
output from the last layer is never read. A layer's two halves are its attention and its MLP.
"""

import contextlib
import functools
import itertools
import math
import time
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
from gpt.devices.sharding import data_shards, fetch, padded, spec, to_devices
from gpt.errors import ModelError
from gpt.inference import programs
from gpt.inference.packing import Cut, Row, Step, Tree, pad_rows
from gpt.inference.states import StateSums, depths
from gpt.text.contexts import Arranged

PendingStates = Callable[[], list[np.ndarray]]
"""Waits for the devices, then returns each data shard's hidden states [r, d]."""


class _FlatModule(NamedTuple):
    """A module that was flattened once, because flattening it for every call is slow."""

    arrays: list[jax.Array]
    structure: Any
    variant: int
    """Equal for modules with the same static settings and shapes. Only those share programs."""


class Engine:
    """Owns a model's weights on the mesh and its compiled programs.

    `seconds` is the time spent computing, and `compile_seconds` the time spent compiling. `tokens`
    counts the tokens fed to the model, and `padded_tokens` includes the padding.
    """

    def __init__(self, decoder: Decoder, mesh: Mesh, shapes: Shapes | None = None) -> None:
        self.decoder, self.config, self.mesh = decoder, decoder.embedding_and_head.config, mesh
        self.shapes = shapes or device_shapes(mesh.devices.flat[0].platform)
        self.data_shards = data_shards(mesh)
        self.seconds = self.compile_seconds = 0.0
        self.tokens = self.padded_tokens = 0
        self.programs: dict[tuple[Any, ...], jax.stages.Compiled] = {}
        self._head, *self._layers = _flatten([decoder.embedding_and_head, *decoder.layers])
        self._spare_stack: Cache = []

    def new_cache(self, slots: int, old: Cache | None = None) -> Cache:
        """Makes room for `slots` tokens per data shard. `old` is reused if it has the same size."""
        config, capacity = self.config, self.shapes.capacity(slots)
        if old and old[0].keys.shape[2] == capacity:
            return old  # the attention mask hides its stale entries
        if old:
            old.clear()
        with jax.set_mesh(self.mesh):
            shape = (self.data_shards, padded(config.kv_heads), capacity, config.head_size)
            dtype = self.decoder.embedding_and_head.dtype
            empty = functools.partial(jnp.zeros, shape, dtype, out_sharding=spec("bnsh"))
            return [KeyValues(empty(), empty()) for _ in self._layers]

    def forward(
        self,
        rows: Sequence[Row],
        reads: Sequence[np.ndarray],
        cache: Cache,
        kept: list[jax.Array] | None = None,
    ) -> tuple[PendingStates, Cache]:
        """Starts a forward pass on one row per data shard, without waiting for it.

        Returns a function that waits for the states at `reads`, and the rows' keys and values.
        `kept` gains the states [d, b, t] at each of `states.depths`, which stay on the devices.
        """
        width = bucket(max(len(row.tokens) for row in rows), self.shapes.rows)
        slots = self.shapes.slots_for(width, max(row.sees_cache.shape[1] for row in rows))
        self.tokens += sum(len(row.tokens) for row in rows)
        self.padded_tokens += self.data_shards * width
        # Skipping unread tokens in the last layer needs two more programs, so only full rows do it.
        selected = None
        if width >= self.shapes.rows[-1] and max(map(len, reads)) <= self.shapes.reads[0]:
            selected = self._sharded_indices(reads, self.shapes.reads[0])
            reads = [np.arange(len(indices)) for indices in reads]

        def call(method: Callable[..., Any], module: _FlatModule, *args: Any) -> Any:
            if kept is not None and method is Layer.attend:
                kept.extend([args[0]] * depths(len(self._layers)).count(args[1].layer))
            return self._call(method, module, *args)

        step = pad_rows(rows, self.data_shards, width, slots)
        x, new = self._run_decoder(step, cache, selected, call)

        def wait() -> list[np.ndarray]:
            by_shard = rearrange(self._fetch_finite(x), "d b t -> b t d")
            return [states[indices] for states, indices in zip(by_shard, reads, strict=False)]

        return wait, new

    def write(
        self, cache: Cache, new: Cache, indices: Sequence[np.ndarray], at: Sequence[int]
    ) -> None:
        """Copies each data shard's tokens `indices` from `new` into `cache`, from slot `at` on."""
        if any(map(len, indices)):
            order = self._sharded_indices(indices, new[0].keys.shape[2])
            starts = self._sharded(np.pad(np.array(at, np.int32), (0, self.data_shards - len(at))))
            cache[:] = self._call(programs.write, None, cache, new, order, starts)

    def walk(
        self,
        trees: Sequence[Tree],
        wanted: Sequence[np.ndarray],
        keep: Cache | None = None,
        sums: Sequence[StateSums] = (),
    ) -> Iterator[tuple[list[np.ndarray], list[np.ndarray]]]:
        """Computes one tree per data shard, a row at a time.

        Each step yields, by shard, the `wanted` nodes (sorted) in its row and their states [r, d].
        Node i's keys and values also go to slot i of `keep`, and its states to its tree's `sums`.
        The devices run one step ahead, so that they work while the host packs rows and reads.
        """
        stack = self.new_cache(max(tree.height for tree in trees), self._spare_stack)
        self._spare_stack = []
        idle = Cut(Row.empty(), start=0, push=np.zeros(0, np.int32), depth=0)
        started: list[tuple[list[np.ndarray], PendingStates]] = []
        filled = np.zeros(len(trees), int)
        cuts_by_shard = (tree.cuts(self.shapes.rows[-1]) for tree in trees)
        for cuts in itertools.zip_longest(*cuts_by_shard, fillvalue=idle):
            rows = [cut.row for cut in cuts]
            reads = [cut.indices_of(nodes) for cut, nodes in zip(cuts, wanted, strict=True)]
            nodes = [cut.start + indices for cut, indices in zip(cuts, reads, strict=True)]
            kept: list[jax.Array] | None = [] if sums else None
            pending, new = self.forward(rows, reads, stack, kept)
            if kept:
                pending = self._with_sums(pending, kept, sums, cuts)
            self.write(stack, new, [cut.push for cut in cuts], [cut.depth for cut in cuts])
            if keep is not None:
                every = [np.arange(len(row.tokens)) for row in rows]
                self.write(keep, new, every, filled.tolist())
                filled += [*map(len, every)]
            del new
            yield from ((earlier, wait()) for earlier, wait in started)
            started = [(nodes, pending)]
        yield from ((earlier, wait()) for earlier, wait in started)
        self._spare_stack = stack

    @property
    def max_reads(self) -> int:
        """The most states that `pick` and `best` take at once."""
        return self.data_shards * self.shapes.reads[-1]

    def pick(
        self, states: np.ndarray, reads: np.ndarray, targets: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Returns each target's log-probability after `states[reads]`, and if it is the argmax."""
        pairs = np.zeros((2, bucket(len(targets), [self.shapes.targets])), np.int32)
        pairs[:, : len(targets)] = reads, targets
        inputs = self._sharded_states(states), to_devices(pairs, "", self.mesh)
        logprobs, best = self._call(programs.pick, self._head, *inputs)
        return self._fetch_finite(logprobs)[: len(targets)], fetch(best)[: len(targets)] == targets

    def logprobs(self, states: np.ndarray) -> np.ndarray:
        """Returns log-probabilities [states, v]. Every host gets them all, so pass few states."""
        filled = np.pad(states, [(0, bucket(len(states), self.shapes.reads) - len(states)), (0, 0)])
        result = self._call(programs.logprobs, self._head, to_devices(filled.T, "", self.mesh))
        return self._fetch_finite(result)[: len(states), : self.config.vocab_size]

    def best(self, states: np.ndarray) -> np.ndarray:
        """Returns the likeliest token after each state."""
        tokens, nan_check = self._call(programs.best, self._head, self._sharded_states(states))
        self._fetch_finite(nan_check)
        return rearrange(fetch(tokens), "b t -> (b t)")[: len(states)]

    def logits(self, tokens: np.ndarray, positions: np.ndarray, masks: np.ndarray) -> np.ndarray:
        """Returns the logits [t, v] of one sequence, with no packing, padding or cache."""

        def copied(array: np.ndarray) -> np.ndarray:
            return np.stack([array] * self.data_shards)

        inputs = copied(tokens), copied(positions), copied(positions[:, 0])
        x, _ = self._run_decoder(Step(*inputs, lambda n: copied(masks[n]), len(masks) > 1))
        logits = self._fetch_finite(self._call(EmbeddingAndHead.logits, self._head, x))
        return logits[: self.config.vocab_size, 0].T

    def inspect(self, sequence: Arranged, rows: slice) -> tuple[np.ndarray, np.ndarray]:
        """Returns the attention weights [layers, heads, r, t] and states [layers + 1, r, d].

        Both are those of the tokens `rows`.
        """
        size, weights, states = len(sequence), [], []
        indices, (cut,) = np.arange(size)[rows], Tree([sequence]).cuts(size)
        reads = self._sharded_indices([indices], bucket(len(indices), self.shapes.reads))

        def watch(method: Callable[..., Any], module: _FlatModule, *args: Any) -> Any:
            result = self._call(method, module, *args)
            if method is Layer.attend:
                found = fetch(self._call(Layer.attention_weights, module, *args[:2], reads))
                weights.append(found[0, : self.config.num_heads, : len(indices), :size])
            else:
                x = result[0] if method is EmbeddingAndHead.embed else result
                states.append(self._fetch_finite(x)[:, 0, indices].T)
            return result

        step = pad_rows([cut.row], self.data_shards, bucket(size, self.shapes.rows), slots=0)
        self._run_decoder(step, call=watch)
        return np.array(weights), np.array(states)

    def _with_sums(
        self,
        pending: PendingStates,
        states: list[jax.Array],
        sums: Sequence[StateSums],
        cuts: Sequence[Cut],
    ) -> PendingStates:
        """Starts to add up a step's `states`. The result hands over the sums, then waits."""
        parts = [each.parts_in(cut) for each, cut in zip(sums, cuts, strict=True)]
        count = bucket(max(len(masks) for masks, _ in parts), self.shapes.state_sums)
        filled = np.zeros((self.data_shards, count, states[0].shape[2]), bool)
        for target, (masks, _) in zip(filled, parts, strict=False):
            target[: len(masks), : masks.shape[1]] = masks
        totals = self._call(programs.sum_states, self._head, states, self._sharded(filled))

        def wait() -> list[np.ndarray]:
            for (_, add), of_shard in zip(parts, self._fetch_finite(totals), strict=False):
                add(of_shard)
            return pending()

        return wait

    def _run_decoder(
        self,
        step: Step,
        cache: Cache | None = None,
        reads: jax.Array | None = None,
        call: Callable[..., Any] | None = None,
    ) -> tuple[jax.Array, Cache]:
        masks_of = functools.lru_cache(1)(lambda layer: self._sharded(step.masks(layer)))
        return model.forward(
            (self._head, self._layers),
            self._sharded(step.tokens),
            self._sharded(step.positions),
            lambda layer: masks_of(layer if step.varies_by_layer else 0),
            cache,
            reads,
            key_positions=self._sharded(step.key_positions),
            call=call or self._call,
        )

    def _sharded(self, array: np.ndarray) -> jax.Array:
        return to_devices(array, "b", self.mesh)

    def _sharded_indices(self, by_shard: Sequence[np.ndarray], size: int) -> jax.Array:
        filled = np.zeros((self.data_shards, size), np.int32)
        for row, indices in zip(filled, by_shard, strict=False):
            row[: len(indices)] = indices
        return self._sharded(filled)

    def _sharded_states(self, states: np.ndarray) -> jax.Array:
        per_shard = bucket(math.ceil(len(states) / self.data_shards), self.shapes.reads)
        filled = np.pad(states, [(0, self.data_shards * per_shard - len(states)), (0, 0)])
        return to_devices(rearrange(filled, "(b t) d -> d b t", t=per_shard), "db", self.mesh)

    def _call(self, function: Callable[..., Any], module: _FlatModule | None, *args: Any) -> Any:
        """Starts `function(module, *args)`. With no module, the first of `args` is donated."""
        weights, variant = ((module.arrays,), module.variant) if module else ((), None)
        key = (function, variant, *map(np.shape, jax.tree.leaves(args)))
        if key not in self.programs:
            with self._timed():
                jax.block_until_ready(args)  # or the devices' work would count as compilation
            started = time.perf_counter()
            with jax.set_mesh(self.mesh):
                self.programs[key] = _jitted(function, module).lower(*weights, *args).compile()
            self.compile_seconds += time.perf_counter() - started
        with self._timed():
            return self.programs[key](*weights, *args)

    def _fetch_finite(self, array: jax.Array) -> np.ndarray:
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


def _flatten(modules: Sequence[Any]) -> Iterator[_FlatModule]:
    signatures = []
    for arrays, structure in map(jax.tree.flatten, modules):
        # The structure holds every attribute that is not an array, those of submodules too.
        signatures.append((structure, [jax.typeof(array) for array in arrays]))
        yield _FlatModule(arrays, structure, variant=signatures.index(signatures[-1]))


def _jitted(function: Callable[..., Any], module: _FlatModule | None) -> Any:
    if module is None:
        return jax.jit(function, donate_argnums=0)

    def method(arrays: list[jax.Array], *args: Any) -> Any:
        return function(jax.tree.unflatten(module.structure, arrays), *args)

    method.__name__ = function.__name__  # the name in profiles and in the compilation cache
    return jax.jit(method)
