"""The few sizes to which work is padded, so that few programs are compiled."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Shapes:
    """The sizes to which work is padded. Past the last one, sizes double."""

    rows: tuple[int, ...] = (32, 128, 256)
    """Tokens in one lane of a step."""
    slots: tuple[int, ...] = (128, 256, 320, 384, 512, 640, 768, 1024)
    """Cached tokens that a step looks at."""
    reads: tuple[int, ...] = (32,)
    """Positions in one lane at which the output head runs; the first also serves the last layer."""
    targets: int = 2048
    """Scores that one run of the head picks."""
    generation_slots: int = 2048
    """Cached tokens of one batch of generations."""

    def slots_for(self, width: int, used: int) -> int:
        """Short rows are few, and so get by with fewer programs."""
        return bucket(used, self.slots if width >= self.rows[-1] else [self.slots[-1] // 4])

    def capacity(self, slots: int) -> int:
        """Room for `slots` tokens, and as much again, since whole rows are written."""
        room = bucket(slots, self.slots[-1:])
        return room + max(room, self.rows[-1])


CPU = Shapes()
"""Its products gain nothing from longer rows, and its head is fastest while the logits are few."""
ACCELERATOR = Shapes(rows=(128, 512), slots=(128, 256, 384, 512, 768, 1024), reads=(32, 128))
"""A row must pay for reading the weights, which takes as long as a few hundred tokens do."""


def device_shapes(platform: str) -> Shapes:
    return CPU if platform == "cpu" else ACCELERATOR


def bucket(size: int, sizes: Sequence[int]) -> int:
    doubled = (sizes[-1] * 2**power for power in itertools.count(1))
    return next(room for room in itertools.chain(sizes, doubled) if room >= size)


def round_up(size: int, multiple: int) -> int:
    return size + -size % multiple
