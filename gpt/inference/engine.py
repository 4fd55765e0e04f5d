"""Runs a decoder on its mesh, in a few fixed shapes that are each compiled once.

The engine walks over trees of tokens, pads each row, and hands it to `gpt.inference.programs`.
"""

import contextlib
import dataclasses
import functools
import itertools
import math
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from einops import rearrange, repeat
from jax.sharding import Mesh

from gpt.decoder.attention import Cache, KeyValues
from gpt.decoder.model import Decoder
from gpt.devices import dividing, hosts, memory, meshes
from gpt.devices.shapes import ACCELERATOR, CPU, Shapes, bucket, round_up
from gpt.devices.sharding import data_shards, explicit_mesh_of, own_part, spec, to_devices
from gpt.inference import programs
from gpt.inference.dispatch import Dispatcher
from gpt.inference.packing import Cut, Targets, Tree
from gpt.inference.rows import Masks, Row, Step, pad_rows
from gpt.inference.states import StateSums
from gpt.inference.turns import in_turn
from gpt.text.contexts import Arranged
from gpt.text.hooks import suspects

_STOP_TOKENS = 16
_POOLED_STEPS = 3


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


class Engine:
    """Computes with a decoder's parameters as they are at each call, and never copies them.

    Where each host holds whole copies of them, it computes on its `own_mesh`, without the others.
    `data_shards` is that mesh's. `tokens` counts the tokens fed to it, and `padded_tokens` includes
    the padding.
    """

    def __init__(
        self, decoder: Decoder, mesh: Mesh | None = None, shapes: Shapes | None = None
    ) -> None:
        self.decoder, self.config = decoder, decoder.config
        self.mesh = mesh or explicit_mesh_of(decoder)
        self.shapes = shapes or _shapes_for(decoder, self.mesh)
        self.own_mesh = own_part(self.mesh, decoder)
        self.data_shards, self.dispatcher = data_shards(self.own_mesh), Dispatcher(self.own_mesh)
        self.tokens = self.padded_tokens = 0
        self._lock = threading.RLock()
        self._first_structure: object = jax.tree.structure(decoder)
        self._first_weights = [
            weakref.ref(a) for a in jax.tree.leaves(decoder) if isinstance(a, jax.Array)
        ]
        self._spare_stack: Cache = []

    @property
    def is_untouched(self) -> bool:
        """Whether the decoder has the very arrays and modules that it had at first."""
        arrays, structure = jax.tree.flatten(self.decoder)
        pairs = zip(self._first_weights, arrays, strict=False)
        return self._first_structure == structure and all(was() is now for was, now in pairs)

    @property
    def seconds(self) -> float:
        return self.dispatcher.seconds

    @property
    def parallel_hosts(self) -> int:
        """Among how many hosts a call can be divided now."""
        return 1 if self.own_mesh is self.mesh else dividing.free_hosts()

    @contextlib.contextmanager
    def turn(self) -> Iterator[None]:
        """Keeps other threads out, and takes the parameters to stay as they are meanwhile."""
        with self._lock, self.dispatcher.holding([self.decoder, *self.decoder.layers]):
            yield

    def scores(
        self, trees: Sequence[Tree], targets: Sequence[Targets], sums: Sequence[StateSums] = ()
    ) -> Iterator[Picked]:
        """Computes one tree per data shard, and yields its targets' scores as they become known."""
        nodes = [np.unique(each.nodes) for each in targets]
        if self.shapes.in_parts:
            return self._pooled(self.walk(trees, nodes, sums=sums), targets)
        return (picked for _, picked in self.walk(trees, nodes, sums=sums, targets=targets))

    def new_cache(self, slots: int, old: Cache | None = None, widest_row: int = 0) -> Cache:
        """Makes room for `slots` tokens per data shard. `old` is reused if it has the same size."""
        capacity = self.shapes.capacity(slots, widest_row)
        if old and old[0].keys.shape[-2] == capacity:
            return old  # the attention mask hides its stale entries
        if old:
            old.clear()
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
        slots = self.shapes.slots_for(width, max(row.cached for row in rows))
        self.tokens += sum(len(row.tokens) for row in rows)
        self.padded_tokens += self.data_shards * width
        step = self.on_devices(pad_rows(rows, self.data_shards, width, slots, self.shapes))
        wanted = self._wanted(reads, targets, sum_masks, width)
        outputs, sums, new = self._run(programs.step, writes[0].cache, step, wanted)
        for cache, indices, starts in writes:
            if most := max(map(len, indices)):
                order = self._padded(indices, bucket(most, self.shapes.rows))
                placement = order, self._padded(np.array(starts))
                cache[:] = self.dispatcher.call(programs.write, cache, new, *placement, donate=True)
        if targets is None:
            return Started(functools.partial(self._states, outputs, reads), sums)
        return Started(functools.partial(self._picked, outputs, targets), sums)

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

    def generate(
        self,
        cache: Cache,
        ranks: Sequence[np.ndarray],
        viewers: Sequence[np.ndarray],
        context_positions: Sequence[np.ndarray],
        positions: Sequence[np.ndarray],
        tokens: Sequence[np.ndarray],
        is_live: Sequence[np.ndarray],
        first_step: int,
        stop_tokens: Sequence[int],
    ) -> np.ndarray:
        """Decodes greedily in one dispatch, until each live continuation has had a stop token.

        Every sequence has an entry for each data shard.

        Args:
            cache: It holds the contexts, and the tokens of any earlier call for this batch.
            ranks: The continuations' `Row.ranks` [t].
            viewers: The `Row.viewers` [s, 2] of the contexts' tokens.
            context_positions: The positions [s, 2] of the contexts' tokens.
            positions: The positions [steps, t, 2] of the tokens that are fed at each step.
            tokens: The tokens [t] to feed at `first_step`.
            is_live: Which continuations [t] are unfinished.
            first_step: The step at which an earlier call stopped, or 0.
            stop_tokens: Tokens that probably end a continuation. The first 16 count.

        Returns:
            The tokens [b, steps that ran, t] that follow. They go on after a stop token.
        """
        slots, width = self.shapes.for_loop(max(map(len, context_positions)), max(map(len, tokens)))
        stops = np.array([*stop_tokens, *[-1] * _STOP_TOKENS][:_STOP_TOKENS], np.int32)
        inputs = programs.LoopInputs(
            ranks=self._padded(ranks, width),
            viewers=self._padded(viewers, slots, 2),
            context_positions=self._padded(context_positions, slots, 2),
            positions=self._padded(positions, len(positions[0]), width, 2),
            tokens=self._padded(tokens, width),
            is_live=self._padded(is_live, width, dtype=bool),
            first_step=self._placed(np.array(first_step, np.int32), ""),
            stop_tokens=self._placed(stops, ""),
        )
        cache[:], found, last_step = self.dispatcher.call(
            programs.generate, cache, self.decoder, inputs, donate=True
        )
        end = int(self.dispatcher.fetch(last_step))
        self.tokens += (end - first_step) * sum(map(len, tokens))
        self.padded_tokens += (end - first_step) * self.data_shards * width
        return self.dispatcher.fetch(found)[:, first_step:end]

    @property
    def max_reads(self) -> int:
        """The most states that `best` takes at once."""
        return self.data_shards * self.shapes.reads[-1]

    def logprobs(self, states: np.ndarray) -> np.ndarray:
        """Returns log-probabilities [states, v]. Every host gets them all, so pass few states."""
        result = self.dispatcher.call(programs.logprobs, self.decoder, self._sharded_states(states))
        return self.dispatcher.fetch(result)[: len(states), : self.config.vocab_size]

    def best(self, states: np.ndarray) -> np.ndarray:
        """Returns the likeliest token after each state."""
        tokens, nan_check = self.dispatcher.call(
            programs.best, self.decoder, self._sharded_states(states)
        )
        self.dispatcher.fetch(nan_check)
        return rearrange(self.dispatcher.fetch(tokens), "b t -> (b t)")[: len(states)]

    @in_turn
    def logits(self, tokens: np.ndarray, positions: np.ndarray, masks: np.ndarray) -> np.ndarray:
        """Returns the logits [t, v] of one sequence, with no packing, padding or cache."""
        copied = functools.partial(repeat, pattern="... -> b ...", b=self.data_shards)
        step = Step(copied(tokens), copied(positions), Masks.of(map(copied, masks)))
        logits = self.dispatcher.fetch(self._run(programs.logits, self.on_devices(step)))
        return logits[: self.config.vocab_size, 0].T

    @in_turn
    def inspect(self, sequence: Arranged, rows: slice) -> tuple[np.ndarray, np.ndarray]:
        """Returns the attention weights [layers, heads, r, t] and states [layers + 1, r, d].

        Both are those of the tokens `rows`.
        """
        size = len(sequence)
        indices, (cut,) = np.arange(size)[rows], Tree([sequence]).cuts(size)
        reads = self._padded([indices], bucket(len(indices), self.shapes.reads))
        step = pad_rows([cut.row], self.data_shards, bucket(size, self.shapes.rows), slots=0)
        found = self._run(programs.inspect, self.on_devices(step), reads)
        weights, states = (
            np.array([self.dispatcher.fetch(array)[0] for array in each]) for each in found
        )
        return weights[:, : self.config.num_heads, : len(indices), :size], states[:, : len(indices)]

    def _run(self, program: Callable[..., Any], *arguments: Any) -> Any:
        if not self.shapes.in_parts:
            return self.dispatcher.call(program, self.decoder, *arguments)
        with jax.set_mesh(self.own_mesh):
            return program(self.decoder, *arguments, call=self.dispatcher.call)

    def _pooled(self, steps: Iterator[Any], targets: Sequence[Targets]) -> Iterator[Picked]:
        """Runs the head once for a few steps, since it takes a CPU long to read its weights."""
        while pool := list(itertools.islice(steps, _POOLED_STEPS)):
            by_shard = (zip(*each, strict=True) for each in zip(*pool, strict=True))
            nodes, states = ([*map(np.concatenate, each)] for each in by_shard)
            found = [each.at(own) for each, own in zip(targets, nodes, strict=True)]
            room = bucket(max(map(len, nodes)), [_POOLED_STEPS * self.shapes.rows[-1]])
            wanted = self._wanted([np.arange(len(own)) for own in nodes], found, (), room)
            x = self._padded(states, wanted.reads.shape[1], self.config.hidden_size, dtype="f4")
            yield self._picked(self.dispatcher.call(programs.pick, self.decoder, x, wanted), found)

    def _wanted(
        self,
        reads: Sequence[np.ndarray],
        targets: Sequence[Targets] | None,
        sum_masks: Sequence[np.ndarray],
        width: int,
    ) -> programs.Wanted:
        most, size = max(map(len, reads)), self.shapes.reads[-1]
        count = bucket(most, self.shapes.reads) if most <= size else round_up(width, size)
        size = min(size, count)
        wanted = programs.Wanted(self._padded(reads, count), size)
        if self.shapes.in_parts:
            wanted.used_chunks = self._placed(np.array(math.ceil(most / size), np.int32), "")
        if targets is not None:
            room = bucket(max(len(each.tokens) for each in targets), [self.shapes.targets])
            pairs = [np.array([each.nodes, each.tokens]) for each in targets]
            wanted.targets = self._padded(pairs, 2, room)
        if sum_masks:
            room = bucket(max(map(len, sum_masks)), self.shapes.state_sums)
            wanted.sum_masks = self._padded(sum_masks, room, width, dtype=bool)
        return wanted

    def _finish(
        self, started: Started, nodes: list[np.ndarray], adders: Sequence[Callable[..., None]]
    ) -> tuple[list[np.ndarray], Any]:
        if started.sums is not None:
            for add, of_shard in zip(adders, self.dispatcher.fetch(started.sums), strict=False):
                add(of_shard)
        return nodes, started.wait()

    def _states(self, x: jax.Array, reads: Sequence[np.ndarray]) -> list[np.ndarray]:
        by_shard = rearrange(self.dispatcher.fetch(x), "d b r -> b r d")
        return [states[: len(indices)] for states, indices in zip(by_shard, reads, strict=False)]

    def _picked(self, outputs: Sequence[jax.Array], targets: Sequence[Targets]) -> Picked:
        def unpadded(array: jax.Array) -> np.ndarray:
            rows = zip(self.dispatcher.fetch(array), targets, strict=False)
            return np.concatenate([row[: len(each.tokens)] for row, each in rows])

        return Picked(np.concatenate([each.owners for each in targets]), *map(unpadded, outputs))

    def _empty_cache(self, capacity: int) -> Cache:
        layers = self.decoder.layers
        shape = self.data_shards, layers[0].attention.heads, capacity, self.config.head_size
        with jax.set_mesh(self.own_mesh):
            zeros = functools.partial(jnp.zeros, out_sharding=spec("bnsh", shape))
            return [KeyValues(*(zeros(shape, self.decoder.dtype) for _ in "kv")) for _ in layers]

    def on_devices(self, step: Step) -> Step:
        """The arrays that hooks have captured go to every device whole."""
        by_shard = functools.partial(self._placed, axes="b")
        self.dispatcher.suspects = suspects(step.hooks)
        hooks = step.hooks and jax.tree.map(
            functools.partial(self._placed, axes=""), step.hooks._replace(roles=None)
        )._replace(roles=by_shard(step.hooks.roles))
        return jax.tree.map(by_shard, step._replace(hooks=None))._replace(hooks=hooks)

    def _placed(self, array: np.ndarray, axes: str) -> jax.Array:
        return to_devices(array, axes, self.own_mesh)

    def _padded(self, by_shard: Any, *shape: int, dtype: Any = np.int32) -> jax.Array:
        """Pads an array for each data shard with zeros to `shape`, and puts them on the devices."""
        filled = np.zeros((self.data_shards, *shape), dtype)
        for shard, array in enumerate(by_shard):
            filled[shard : shard + 1][:, *(slice(size) for size in array.shape)] = array
        return self._placed(filled, "b")

    def _sharded_states(self, states: np.ndarray) -> jax.Array:
        per_shard = bucket(math.ceil(len(states) / self.data_shards), self.shapes.reads)
        filled = np.pad(states, [(0, self.data_shards * per_shard - len(states)), (0, 0)])
        return self._placed(rearrange(filled, "(b t) d -> d b t", t=per_shard), "db")


def _shapes_for(decoder: Decoder, mesh: Mesh) -> Shapes:
    if mesh.devices.flat[0].platform == "cpu":
        return CPU
    model = mesh.size // data_shards(mesh)
    slots = memory.generation_slots(decoder.config, decoder.dtype.name, model, meshes.capacity())
    hosts.check_same("devices' memory", slots)
    return dataclasses.replace(ACCELERATOR, generation_slots=slots)
