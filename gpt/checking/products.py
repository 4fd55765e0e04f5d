"""Measures the rate of dense matrix products. It imports no JAX, so it can time PyTorch too."""

import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

ON_A_CPU = [(3072, 768, 256), (512, 768, 3072), (768, 3072, 1024), (1024, 3072, 768), (2048,) * 3]
ON_AN_ACCELERATOR = [(6400, 1600, 4096), (4096,) * 3, (8192,) * 3]
_REPEATS = 10


class Rates:
    """FLOP/s. `place` puts a NumPy array on the device, and `multiply` waits for its result."""

    def __init__(
        self,
        sizes: Sequence[tuple[int, ...]],
        place: Callable[[np.ndarray], Any],
        multiply: Callable[[Any, Any], Any],
    ) -> None:
        random, self._multiply = np.random.default_rng(0), multiply
        self._pairs = {
            size: [place(random.standard_normal(s, np.float32)) for s in (size[:2], size[1:])]
            for size in sizes
        }
        self._samples: dict[tuple[int, ...], list[float]] = {size: [] for size in sizes}

    def sample(self) -> None:
        for size, pair in self._pairs.items():
            self._multiply(*pair)  # compiles, and warms the caches
            for _ in range(_REPEATS):
                started = time.perf_counter()
                self._multiply(*pair)
                self._samples[size].append(2 * np.prod(size) / (time.perf_counter() - started))

    @property
    def best(self) -> float:
        """The rate of the fastest single product, which gives the least possible time."""
        return max(map(max, self._samples.values()))

    @property
    def usual(self) -> float:
        """The median rate at the fastest size. On a shared host it is well below `best`."""
        return max(map(statistics.median, self._samples.values()))
