"""The engine for accelerators, where a step is one program and generation loops on the devices."""

import functools
import hashlib
from collections.abc import Iterator, Sequence

import jax
import numpy as np
from jax.sharding import Mesh

from gpt.decoder.model import Cache, Decoder
from gpt.decoder.stacked import Stacked
from gpt.devices.shapes import Shapes, bucket
from gpt.inference import fused_programs
from gpt.inference.dispatch import FlatModule
from gpt.inference.engine import Engine, Picked, Started, Write
from gpt.inference.fused_programs import LoopInputs, StepInputs
from gpt.inference.packing import Step, Targets, Tree
from gpt.inference.states import StateSums

_STOP_TOKENS = 16


class FusedEngine(Engine):
    """Its cache is a list of one `KeyValues`, whose arrays [layers, b, n, s, h] are stacked."""

    def __init__(self, decoder: Stacked, mesh: Mesh, shapes: Shapes | None = None) -> None:
        super().__init__(decoder.embedding_and_head, mesh, shapes)
        self._stacked, self._whole = decoder, self.dispatcher.flatten(decoder)

    @property
    def decoder(self) -> Decoder:
        """A copy of the weights, layer by layer."""
        with jax.set_mesh(self.mesh):
            return self._stacked.unstacked()

    def scores(
        self, trees: Sequence[Tree], targets: Sequence[Targets], sums: Sequence[StateSums] = ()
    ) -> Iterator[Picked]:
        nodes = [np.unique(each.nodes) for each in targets]
        return (picked for _, picked in self.walk(trees, nodes, sums=sums, targets=targets))

    def generate(
        self,
        cache: Cache,
        sees_context: Sequence[np.ndarray],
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
            sees_context: Masks [t, s] of each continuation's context.
            context_positions: The positions [s] of the contexts' tokens.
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
        inputs = LoopInputs(
            sees_context=self._padded(sees_context, width, slots, dtype=bool),
            context_positions=self._padded(context_positions, slots),
            positions=self._padded(positions, len(positions[0]), width, 2),
            tokens=self._padded(tokens, width),
            is_live=self._padded(is_live, width, dtype=bool),
            first_step=self._placed(np.array(first_step, np.int32), ""),
            stop_tokens=self._placed(stops, ""),
        )
        cache[:], found, last_step = self._call(
            fused_programs.generate, self._whole, cache, inputs, donate=True
        )
        end = int(self._fetch(last_step))
        self.tokens += (end - first_step) * sum(map(len, tokens))
        self.padded_tokens += (end - first_step) * self.data_shards * width
        return self._fetch(found)[:, first_step:end]

    def _start(
        self,
        step: Step,
        reads: Sequence[np.ndarray],
        writes: Sequence[Write],
        sum_masks: jax.Array | None,
        targets: Sequence[Targets] | None,
    ) -> Started:
        width, count = step.tokens.shape[1], bucket(max(map(len, reads)), self.shapes.reads)
        masks, mask_of_layer = _distinct_masks(step, self.config.num_layers)
        pairs = None
        if targets is not None:
            # Two labels at each read are usual, so that many need no program of their own.
            room = bucket(max(len(each.tokens) for each in targets), [2 * count])
            pairs = self._padded([np.array([each.nodes, each.tokens]) for each in targets], 2, room)
        inputs = StepInputs(
            tokens=self._sharded(step.tokens),
            positions=self._sharded(step.positions),
            key_positions=self._sharded(step.key_positions),
            masks=self._sharded(masks),
            mask_of_layer=self._placed(mask_of_layer, ""),
            reads=self._padded(reads, count),
            placements=[self._placement(write, width) for write in writes],
            sum_masks=sum_masks,
            targets=pairs,
        )
        caches = [write.cache for write in writes]
        written, outputs, sums = self._call(
            fused_programs.step, self._whole, caches, inputs, donate=True
        )
        for cache, content in zip(caches, written, strict=True):
            cache[:] = content
        if targets is None:
            places = [np.arange(len(indices)) for indices in reads]
            return Started(functools.partial(self._states_at, outputs, places), sums)
        return Started(functools.partial(self._picked, outputs, targets), sums)

    def _picked(self, outputs: Sequence[jax.Array], targets: Sequence[Targets]) -> Picked:
        def unpadded(array: jax.Array) -> np.ndarray:
            rows = zip(self._fetch(array), targets, strict=False)
            return np.concatenate([row[: len(each.tokens)] for row, each in rows])

        return Picked(np.concatenate([each.owners for each in targets]), *map(unpadded, outputs))

    def _layer(self, index: int) -> FlatModule:
        with jax.set_mesh(self.mesh):
            return self.dispatcher.flatten(self._stacked.layer(index))

    def _empty_cache(self, capacity: int) -> Cache:
        return [self._key_values(capacity, self.config.num_layers)]


def _distinct_masks(step: Step, layers: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns the layers' different masks, as `StepInputs` holds them, and which each layer has."""
    found: dict[bytes, int] = {}
    masks: list[np.ndarray] = []
    numbers = []
    for layer in range(layers if step.varies_by_layer else 1):
        bits = np.packbits(step.masks(layer), axis=-1)
        numbers.append(found.setdefault(hashlib.sha256(bits.data).digest(), len(masks)))
        if len(found) > len(masks):
            masks.append(bits)
    masks += masks[:1] * (bucket(len(masks), [1]) - len(masks))
    by_layer = np.resize(numbers, layers).astype(np.int32)
    return np.stack(np.broadcast_arrays(*masks), axis=1), by_layer
