"""An `Engine` with no weights and no hardware, which builds its programs and runs none."""

import collections
import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from gpt.checkpoints.weights import abstract_decoder
from gpt.config import ModelConfig
from gpt.decoder.attention import Cache, KeyValues
from gpt.devices.shapes import ACCELERATOR
from gpt.devices.sharding import on_mesh, spec
from gpt.inference.engine import Engine


class PaperEngine(Engine):
    """Every result is zero. `calls` counts how often each entry of `programs` was dispatched.

    `build` maps a jitted function and its abstract arguments to a compiled or exported program.
    """

    def __init__(self, config: ModelConfig, mesh: Any, build: Callable[..., Any]) -> None:
        self._on_paper = functools.partial(jax.sharding.use_abstract_mesh, mesh.abstract_mesh)
        super().__init__(abstract_decoder(config, "bfloat16", mesh), mesh, ACCELERATOR)
        self._build, self._outputs = build, dict[Any, Any]()
        self.programs: dict[Any, Any] = {}
        self.calls, self.bytes_fetched = collections.Counter[Any](), 0
        self._call, self._fetch = self._pretend_call, self._pretend_fetch  # type: ignore[assignment]

    def _abstract(self, axes: str, shape: tuple[int, ...], dtype: Any) -> Any:
        with self._on_paper():
            sharding = jax.NamedSharding(self.mesh, spec(axes, shape) or jax.P())
        return jax.ShapeDtypeStruct(shape, dtype, sharding=sharding)

    def _empty_cache(self, capacity: int) -> Cache:
        layers = self.decoder.layers
        shape = self.data_shards, layers[0].attention.heads, capacity, self.config.head_size
        return [KeyValues(*[self._abstract("bnsh", shape, self.decoder.dtype)] * 2)] * len(layers)

    def _placed(self, array: np.ndarray, axes: str) -> Any:
        return self._abstract(axes, array.shape, array.dtype)

    def _pretend_call(self, function: Callable[..., Any], *args: Any, donate: bool = False) -> Any:
        key = (function.__name__, *(array.shape for array in jax.tree.leaves(args)))
        if key not in self.programs:
            program = jax.jit(function, donate_argnums=(0,) * donate)
            with self._on_paper():
                self.programs[key] = self._build(program, *args)
                self._outputs[key] = program.eval_shape(*args)
        self.calls[key] += 1
        return on_mesh(self._outputs[key], self.mesh)

    def _pretend_fetch(self, array: Any) -> np.ndarray:
        result = np.zeros(array.shape, array.dtype)
        self.bytes_fetched += result.nbytes
        return result
