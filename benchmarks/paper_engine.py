"""A `FusedEngine` with no weights and no hardware, which builds its programs and runs none."""

import collections
import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from gpt.checkpoints.weights import abstract_decoder
from gpt.config import ModelConfig
from gpt.decoder.model import Cache
from gpt.decoder.stacked import Stacked, stacked
from gpt.devices.shapes import ACCELERATOR
from gpt.devices.sharding import abstract_array, on_mesh
from gpt.inference.dispatch import FlatModule, jitted
from gpt.inference.fused import FusedEngine


class PaperEngine(FusedEngine):
    """Every result is zero. `calls` counts how often each entry of `programs` was dispatched.

    `build` maps a jitted function and its abstract arguments to a compiled or exported program.
    """

    def __init__(self, config: ModelConfig, mesh: Any, build: Callable[..., Any]) -> None:
        self._on_paper = functools.partial(jax.sharding.use_abstract_mesh, mesh.abstract_mesh)
        with self._on_paper():
            decoder = jax.eval_shape(stacked, *abstract_decoder(config, "bfloat16", mesh))
        self.weights: Stacked = on_mesh(decoder, mesh)
        super().__init__(self.weights, mesh, ACCELERATOR)
        self._build, self._outputs = build, dict[Any, Any]()
        self.programs: dict[Any, tuple[Any, tuple[Any, ...]]] = {}
        self.calls, self.bytes_fetched = collections.Counter[Any](), 0
        self._call, self._fetch = self._pretend_call, self._pretend_fetch  # type: ignore[assignment]

    def new_cache(self, slots: int, old: Cache | None = None, widest_row: int = 0) -> Cache:
        with self._on_paper():
            capacity = self.shapes.capacity(slots, widest_row)
            return on_mesh(jax.eval_shape(lambda: self._empty_cache(capacity)), self.mesh)

    def _placed(self, array: np.ndarray, axes: str) -> Any:
        with self._on_paper():
            return on_mesh(abstract_array(axes, array.shape, array.dtype), self.mesh)

    def _pretend_call(
        self, function: Callable[..., Any], module: FlatModule, *args: Any, donate: bool = False
    ) -> Any:
        key = (function.__name__, *map(np.shape, jax.tree.leaves(args)))
        if key not in self.programs:
            program = jitted(function, module.structure, donate)
            with self._on_paper():
                self.programs[key] = self._build(program, module.arrays, *args), args
                self._outputs[key] = jax.eval_shape(program, module.arrays, *args)
        self.calls[key] += 1
        return on_mesh(self._outputs[key], self.mesh)

    def _pretend_fetch(self, array: Any) -> np.ndarray:
        result = np.zeros(array.shape, array.dtype)
        self.bytes_fetched += result.nbytes
        return result
