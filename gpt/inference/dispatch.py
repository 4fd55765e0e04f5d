"""Compiles each program once for each shape of its arguments, runs it, and keeps count."""

import contextlib
import functools
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh

from gpt import paths
from gpt.devices.sharding import fetch, viewed_on
from gpt.errors import ModelError

_REMEMBERED_PROGRAMS = 512


@dataclass(frozen=True, eq=False)
class _Kind:
    """All that a program knows of an argument. Equal kinds are one object, which hashes quickly."""

    structure: Any
    """It holds every attribute of a module that is not an array."""
    types: tuple[Any, ...]


_kind = functools.lru_cache(16 * _REMEMBERED_PROGRAMS)(_Kind)


class _Argument(NamedTuple):
    arrays: list[jax.Array]
    kind: _Kind


class Dispatcher:
    """`seconds` is the time spent computing, which leaves out `compile_seconds`."""

    def __init__(self, mesh: Mesh) -> None:
        self._mesh = mesh
        self.programs: dict[tuple[Any, ...], jax.stages.Compiled] = {}
        self.seconds = self.compile_seconds = 0.0
        self.dispatches = self.bytes_fetched = 0
        self.suspects = ""
        self._held: dict[int, Callable[[], _Argument]] = {}

    @contextlib.contextmanager
    def holding(self, modules: Iterable[Any]) -> Iterator[None]:
        """Takes these modules apart only once. For a deep model, that takes longer than a step."""
        before = self._held
        self._held = before or {
            id(module): functools.cache(functools.partial(self._taken_apart, module))
            for module in modules
        }
        try:
            yield
        finally:
            self._held = before

    def call(self, function: Callable[..., Any], *args: Any, donate: bool = False) -> Any:
        """Starts `function(*args)`. With `donate`, the first of `args` is donated."""
        parts = [self._held[id(a)]() if id(a) in self._held else self._taken_apart(a) for a in args]
        arrays = [array for part in parts for array in part.arrays]
        key = function, tuple(part.kind for part in parts), donate
        if (program := self.programs.get(key)) is None:
            with self._timed():
                jax.block_until_ready(arrays)  # or the devices' work would count as compilation
            started = time.perf_counter()
            program = self.programs[key] = self.build(*key)
            self.compile_seconds += time.perf_counter() - started
        self.dispatches += 1
        with self._timed():
            return program(*arrays)

    def build(self, function: Callable[..., Any], kinds: tuple[_Kind, ...], donate: bool) -> Any:
        return _compiled(function, kinds, donate, self._mesh)

    def fetch(self, array: jax.Array) -> np.ndarray:
        """Waits for the array, and refuses NaN and infinity."""
        with self._timed():
            result = fetch(array)
        self.bytes_fetched += result.nbytes
        if not np.isfinite(result).all():
            advice = self.suspects or "Check its weights; try float32."
            raise ModelError(f"The model computed NaN or infinity. {advice}")
        return result

    def _taken_apart(self, argument: Any) -> _Argument:
        arrays, structure = jax.tree.flatten(argument)
        arrays = viewed_on(arrays, self._mesh)
        return _Argument(arrays, _kind(structure, tuple(map(jax.typeof, arrays))))

    @contextlib.contextmanager
    def _timed(self) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self.seconds += time.perf_counter() - started


def jitted(
    function: Callable[..., Any], kinds: tuple[_Kind, ...], donate: bool, mesh: Mesh
) -> tuple[Any, list[jax.ShapeDtypeStruct]]:
    """Returns `function` as a jitted function of flat arrays, with those arrays' types."""
    structure = jax.tree_util.treedef_tuple(kind.structure for kind in kinds)

    def program(*arrays: jax.Array) -> Any:
        return function(*jax.tree.unflatten(structure, arrays))

    def abstract(array: Any) -> jax.ShapeDtypeStruct:
        sharding = jax.NamedSharding(mesh, array.sharding.spec)
        return jax.ShapeDtypeStruct(
            array.shape, array.dtype, sharding=sharding, weak_type=array.weak_type
        )

    program.__name__ = function.__name__  # the name in profiles and in the compilation cache
    donated = range(len(kinds[0].types) if donate else 0)
    arrays = [abstract(array) for kind in kinds for array in kind.types]
    return jax.jit(program, donate_argnums=donated), arrays


@functools.lru_cache(_REMEMBERED_PROGRAMS)
def _compiled(
    function: Callable[..., Any], kinds: tuple[_Kind, ...], donate: bool, mesh: Mesh
) -> jax.stages.Compiled:
    """All engines share the programs, so a model with new weights compiles nothing."""
    program, arrays = jitted(function, kinds, donate, mesh)
    with jax.set_mesh(mesh):
        return program.lower(*arrays).compile()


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
