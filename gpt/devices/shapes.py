"""The bucket sizes to which inputs are padded, so that few programs are compiled."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Shapes:
    """Bucket sizes. Beyond the last of each, sizes double."""

    rows: tuple[int, ...] = (32, 128, 256)
    """Tokens that one data shard computes in a step."""
    slots: tuple[int, ...] = (128, 256, 320, 384, 512, 640, 768, 1024)
    """Cached tokens that a step attends to."""
    reads: tuple[int, ...] = (16, 32)
    """States per data shard in one run of the output head.

    If a row has no more tokens to read, the last layer computes only that many.
    """
    targets: int = 512
    """Target tokens that one data shard scores in a step."""
    state_sums: tuple[int, ...] = (32, 128)
    """Sums of hidden states that one data shard computes in a step, if states are kept."""
    generation_slots: int = 2048
    """Cached tokens in one batch of generation."""
    loop_rows: tuple[int, ...] = ()
    """Continuations per data shard when greedy generation loops on the devices, if it does."""
    tile: int = 64
    """Consecutive queries that gather the keys that they see, or 0 if all attend to all keys."""
    in_parts: bool = True
    """Whether the embedding, a layer and the head are programs of their own."""

    def slots_for(self, width: int, used: int) -> int:
        """Short rows are rare, so they get coarser buckets and need fewer programs."""
        return bucket(used, self.slots if width >= self.rows[-1] else [self.slots[-1] // 4])

    def generation_room(self, longest_context: int) -> int:
        """How many tokens a batch may cache. Contexts and continuations may each pad to that."""
        return max(self.generation_slots, 2 * longest_context)

    def for_loop(self, context_slots: int, continuations: int) -> tuple[int, int]:
        """Pads the two sizes of a batch that is generated on the devices."""
        return bucket(context_slots, self.slots), bucket(continuations, self.loop_rows)

    def capacity(self, slots: int, widest_row: int = 0) -> int:
        """Returns a cache size for `slots` tokens and one more row, as writes include padding."""
        return bucket(slots, self.slots[-1:]) + bucket(widest_row, self.rows[-1:])


CPU = Shapes()
"""On a CPU, longer rows are no faster, and the output head is fastest with few logits at once."""
ACCELERATOR = Shapes(
    rows=(128, 256, 384, 512),
    slots=(128, 256, 384, 512, 768, 1024),
    reads=(32, 128),
    loop_rows=(1,),
    tile=0,
    in_parts=False,
)
"""Rows are longer, since reading the weights takes as long as computing a few hundred tokens."""


def bucket(size: int, sizes: Sequence[int]) -> int:
    doubled = (sizes[-1] * 2**power for power in itertools.count(1))
    return next(room for room in itertools.chain(sizes, doubled) if room >= size)


def round_up(size: int, multiple: int) -> int:
    return size + -size % multiple
