"""An `Engine` with no weights and no accelerator, which builds its programs and runs none."""

import collections
import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from gpt.checkpoints.weights import abstract_decoder
from gpt.config import ModelConfig
from gpt.decoder.attention import Cache, KeyValues
from gpt.devices import dividing
from gpt.devices.shapes import ACCELERATOR
from gpt.devices.sharding import on_mesh, spec
from gpt.inference.dispatch import Dispatcher, jitted
from gpt.inference.engine import Engine

Build = Callable[..., Any]
"""Maps a jitted function and its abstract arguments to a compiled or exported program."""


class PaperEngine(Engine):
    """Its scores are random. On a pod, it stands for one of several hosts with such a mesh each."""

    dispatcher: "PaperDispatcher"

    def __init__(self, config: ModelConfig, mesh: Any, build: Build = lambda *_: None) -> None:
        super().__init__(abstract_decoder(config, "bfloat16", mesh), mesh, ACCELERATOR)
        self.dispatcher = PaperDispatcher(mesh, build)
        self.programs, self.calls = self.dispatcher.built, self.dispatcher.calls

    @property
    def parallel_hosts(self) -> int:
        return dividing.free_hosts()

    def _abstract(self, axes: str, shape: tuple[int, ...], dtype: Any) -> jax.ShapeDtypeStruct:
        with jax.sharding.use_abstract_mesh(self.mesh.abstract_mesh):
            sharding = jax.NamedSharding(self.mesh, spec(axes, shape) or jax.P())
        return jax.ShapeDtypeStruct(shape, dtype, sharding=sharding)

    def _empty_cache(self, capacity: int) -> Cache:
        layers = self.decoder.layers
        shape = self.data_shards, layers[0].attention.heads, capacity, self.config.head_size
        zeros = _stand_in(self._abstract("bnsh", shape, self.decoder.dtype))
        return [KeyValues(zeros, zeros)] * len(layers)

    def _placed(self, array: np.ndarray, axes: str) -> Any:
        if _is_here(self.mesh):
            return super()._placed(array, axes)
        return self._abstract(axes, array.shape, array.dtype)


class PaperDispatcher(Dispatcher):
    """`calls` counts how often each entry of `built` was dispatched."""

    def __init__(self, mesh: Any, build: Build) -> None:
        super().__init__(mesh)
        self._build, self._random = build, np.random.default_rng(0)
        self.built: dict[tuple[str, int], Any] = {}
        self.calls = collections.Counter[tuple[str, int]]()

    def build(self, function: Callable[..., Any], kinds: Any, donate: bool) -> Any:
        key = function.__name__, len(self.built)
        program, arrays = jitted(function, kinds, donate, self._mesh)
        with jax.sharding.use_abstract_mesh(self._mesh.abstract_mesh):
            self.built[key] = self._build(program, *arrays)
            outputs = on_mesh(program.eval_shape(*arrays), self._mesh)
        outputs = jax.tree.map(_stand_in, outputs)

        def pretend(*_: Any) -> Any:
            self.calls[key] += 1
            return outputs

        return pretend

    def fetch(self, array: Any) -> np.ndarray:
        result = np.zeros(array.shape, array.dtype)
        if result.dtype == np.float32 and result.ndim:
            result -= self._random.random(array.shape, np.float32)
        self.bytes_fetched += result.nbytes
        return result


def _is_here(mesh: Any) -> bool:
    return isinstance(mesh, jax.sharding.Mesh) and mesh.devices.flat[0] in jax.devices()


@functools.cache
def _stand_in(like: jax.ShapeDtypeStruct) -> Any:
    """A real array if the devices exist, since JAX handles abstract ones far more slowly."""
    if not _is_here(like.sharding.mesh):
        return like
    return jax.device_put(np.zeros(like.shape, like.dtype), like.sharding)
