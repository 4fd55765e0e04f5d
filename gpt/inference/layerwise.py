"""The engine for CPUs, where each half of a layer is a program that all layers share.

On a CPU a scan copies each layer's weights out of their stack, and the output head is limited by
reading its weights. So this engine passes each layer's own weights, computes the last layer only
where it is read, and collects the states of several steps for one run of the head.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from gpt.decoder.model import Cache, Decoder, Layer
from gpt.devices.shapes import Shapes, bucket
from gpt.inference import programs
from gpt.inference.dispatch import FlatModule
from gpt.inference.engine import Engine, Picked, Started, Write
from gpt.inference.packing import Step, Targets, Tree
from gpt.inference.states import StateSums, depths

_MAX_WAIT = 4
"""The most steps that a hidden state waits for the output head's batch to fill."""


class LayerwiseEngine(Engine):
    def __init__(self, decoder: Decoder, mesh: Mesh, shapes: Shapes | None = None) -> None:
        super().__init__(decoder.embedding_and_head, mesh, shapes)
        self._decoder, self._layers = decoder, list(map(self.dispatcher.flatten, decoder.layers))

    @property
    def decoder(self) -> Decoder:
        return self._decoder

    def scores(
        self, trees: Sequence[Tree], targets: Sequence[Targets], sums: Sequence[StateSums] = ()
    ) -> Iterator[Picked]:
        waiting: list[tuple[np.ndarray, Targets]] = []
        count = waited = 0
        for step in self.walk(trees, [np.unique(each.nodes) for each in targets], sums=sums):
            for nodes, states, of_tree in zip(*step, targets, strict=True):
                for number, state in enumerate(states):
                    own = of_tree.at(nodes[number : number + 1])
                    is_full = len(waiting) == self.max_reads
                    if waiting and (is_full or count + len(own.tokens) > self.shapes.targets):
                        yield self._pick(waiting)
                        waiting, count, waited = [], 0, 0
                    waiting.append((state, own))
                    count += len(own.tokens)
            if (waited := waited + bool(waiting)) > _MAX_WAIT:
                yield self._pick(waiting)
                waiting, count, waited = [], 0, 0
        if waiting:
            yield self._pick(waiting)

    def _pick(self, waiting: Sequence[tuple[np.ndarray, Targets]]) -> Picked:
        states, targets = zip(*waiting, strict=True)
        _, tokens, owners = map(np.concatenate, zip(*targets, strict=True))
        reads = np.repeat(np.arange(len(states)), [len(each.tokens) for each in targets])
        pairs = np.zeros((2, bucket(len(tokens), [self.shapes.targets])), np.int32)
        pairs[:, : len(tokens)] = reads, tokens
        inputs = self._sharded_states(np.stack(states)), self._placed(pairs, "")
        logprobs, best = map(self._fetch, self._call(programs.pick, self._head, *inputs))
        return Picked(owners, logprobs[: len(tokens)], best[: len(tokens)] == tokens)

    def _start(
        self,
        step: Step,
        reads: Sequence[np.ndarray],
        writes: Sequence[Write],
        sum_masks: jax.Array | None,
        targets: Sequence[Targets] | None,
    ) -> Started:
        width, selected, kept = step.tokens.shape[1], None, []
        # Skipping unread tokens in the last layer needs two more programs, so only full rows do it.
        if width >= self.shapes.rows[-1] and max(map(len, reads)) <= self.shapes.reads[0]:
            selected = self._padded(reads, self.shapes.reads[0])
            reads = [np.arange(len(indices)) for indices in reads]

        def call(method: Callable[..., Any], module: FlatModule, *args: Any) -> Any:
            if sum_masks is not None and method is Layer.attend:
                kept.extend([args[0]] * depths(len(self._layers)).count(args[1].layer))
            return self._call(method, module, *args)

        x, new = self._by_layer(step, writes[0].cache, selected, call)
        sums = None
        if sum_masks is not None:
            sums = self._call(programs.sum_states, self._head, kept, sum_masks)
        for write in (write for write in writes if any(map(len, write.indices))):
            arguments = write.cache, new, *self._placement(write, width)
            write.cache[:] = self._call(programs.write, self._head, *arguments, donate=True)
        return Started(functools.partial(self._states_at, x, reads), sums)

    def _layer(self, index: int) -> FlatModule:
        return self._layers[index]

    def _empty_cache(self, capacity: int) -> Cache:
        return [self._key_values(capacity) for _ in self._layers]
