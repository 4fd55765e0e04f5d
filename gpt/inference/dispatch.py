"""Compiles each program once for each shape of its arguments, runs it, and keeps count."""

import contextlib
import time
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh

from gpt import paths
from gpt.devices.sharding import fetch
from gpt.errors import ModelError


class FlatModule(NamedTuple):
    """A module that was flattened once, because flattening it for every call is slow."""

    arrays: list[jax.Array]
    structure: Any
    variant: int
    """Equal for modules with the same static settings and shapes. Only those share programs."""


class Dispatcher:
    """`seconds` is the time spent computing, which leaves out `compile_seconds`."""

    def __init__(self, mesh: Mesh) -> None:
        self._mesh, self._signatures = mesh, list[Any]()
        self.programs: dict[tuple[Any, ...], jax.stages.Compiled] = {}
        self.seconds = self.compile_seconds = 0.0
        self.dispatches = self.bytes_fetched = 0

    def flatten(self, module: Any) -> FlatModule:
        arrays, structure = jax.tree.flatten(module)
        # The structure holds every attribute that is not an array, those of submodules too.
        signature = structure, [jax.typeof(array) for array in arrays]
        if signature not in self._signatures:
            self._signatures.append(signature)
        return FlatModule(arrays, structure, self._signatures.index(signature))

    def call(
        self, function: Callable[..., Any], module: FlatModule, *args: Any, donate: bool = False
    ) -> Any:
        """Starts `function(module, *args)`. With `donate`, the first of `args` is donated."""
        leaves, structure = jax.tree.flatten(args)
        key = (function, module.variant, structure, *map(np.shape, leaves))
        if key not in self.programs:
            with self._timed():
                jax.block_until_ready(args)  # or the devices' work would count as compilation
            started = time.perf_counter()
            with jax.set_mesh(self._mesh):
                lowered = jitted(function, module.structure, donate).lower(module.arrays, *args)
            self.programs[key] = lowered.compile()
            self.compile_seconds += time.perf_counter() - started
        self.dispatches += 1
        with self._timed():
            return self.programs[key](module.arrays, *args)

    def fetch(self, array: jax.Array) -> np.ndarray:
        """Waits for the array, and refuses NaN and infinity."""
        with self._timed():
            result = fetch(array)
        self.bytes_fetched += result.nbytes
        if not np.isfinite(result).all():
            raise ModelError("The model computed NaN or infinity. Check its weights; try float32.")
        return result

    @contextlib.contextmanager
    def _timed(self) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self.seconds += time.perf_counter() - started


def jitted(function: Callable[..., Any], structure: Any, donate: bool) -> Any:
    """Makes `function` take the arrays of a `FlatModule` in place of the module."""

    def method(arrays: list[jax.Array], *args: Any) -> Any:
        return function(jax.tree.unflatten(structure, arrays), *args)

    method.__name__ = function.__name__  # the name in profiles and in the compilation cache
    return jax.jit(method, donate_argnums=(1,) if donate else ())


def enable_compilation_cache() -> None:
    """Keeps compiled programs in tare's cache folder, unless the user has chosen another.

    Only the first host writes to the cache. So several hosts get none, unless the user names a
    folder that they share: else the first would load programs that the rest must compile with it.
    """
    if jax.config.values["jax_compilation_cache_dir"] is None and jax.process_count() == 1:
        jax.config.update("jax_compilation_cache_dir", str(paths.cache_folder() / "compiled"))
        # By default, programs that compile in under a second are not kept.
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
        # A killed process can leave half an entry, and JAX then just compiles the program again.
        warnings.filterwarnings("ignore", "Error reading persistent compilation cache entry")
