"""Compiles each program once for each shape of its arguments, runs it, and keeps count."""

import contextlib
import functools
import time
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from gpt import paths
from gpt.devices.sharding import fetch, viewed_on
from gpt.errors import ModelError

_REMEMBERED_PROGRAMS = 512


class Dispatcher:
    """`seconds` is the time spent computing, which leaves out `compile_seconds`."""

    def __init__(self, mesh: Mesh) -> None:
        self._mesh = mesh
        self.programs: dict[tuple[Any, ...], jax.stages.Compiled] = {}
        self.seconds = self.compile_seconds = 0.0
        self.dispatches = self.bytes_fetched = 0
        self.suspects = ""

    def call(self, function: Callable[..., Any], *args: Any, donate: bool = False) -> Any:
        """Starts `function(*args)`. With `donate`, the first of `args` is donated."""
        # The structure holds every attribute of a module that is not an array.
        arrays, structure = jax.tree.flatten(args)
        arrays = viewed_on(arrays, self._mesh)
        key = function, structure, tuple(map(jax.typeof, arrays)), donate
        if (program := self.programs.get(key)) is None:
            with self._timed():
                jax.block_until_ready(arrays)  # or the devices' work would count as compilation
            started = time.perf_counter()
            program = self.programs[key] = _compiled(*key, self._mesh)
            self.compile_seconds += time.perf_counter() - started
        self.dispatches += 1
        with self._timed():
            return program(*arrays)

    def fetch(self, array: jax.Array) -> np.ndarray:
        """Waits for the array, and refuses NaN and infinity."""
        with self._timed():
            result = fetch(array)
        self.bytes_fetched += result.nbytes
        if not np.isfinite(result).all():
            advice = self.suspects or "Check its weights; try float32."
            raise ModelError(f"The model computed NaN or infinity. {advice}")
        return result

    @contextlib.contextmanager
    def _timed(self) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self.seconds += time.perf_counter() - started


@functools.lru_cache(_REMEMBERED_PROGRAMS)
def _compiled(
    function: Callable[..., Any], structure: Any, types: tuple[Any, ...], donate: bool, mesh: Mesh
) -> jax.stages.Compiled:
    """All engines share the programs, so a model with new weights compiles nothing."""

    def program(*arrays: jax.Array) -> Any:
        return function(*jax.tree.unflatten(structure, arrays))

    program.__name__ = function.__name__  # the name in profiles and in the compilation cache
    donated = range(structure.children()[0].num_leaves if donate else 0)
    shardings = (jax.NamedSharding(mesh, each.sharding.spec) for each in types)
    abstract = (
        jax.ShapeDtypeStruct(each.shape, each.dtype, sharding=sharding, weak_type=each.weak_type)
        for each, sharding in zip(types, shardings, strict=True)
    )
    with jax.set_mesh(mesh):
        return jax.jit(program, donate_argnums=donated).lower(*abstract).compile()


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
