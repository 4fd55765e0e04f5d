"""What the modules need to work under `nnx.capture`, on a mesh, and on only some tokens."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import jax
import jax.numpy as jnp
from einops import rearrange
from flax import nnx

Method = TypeVar("Method", bound=Callable[..., Any])


def select(array: jax.Array, reads: jax.Array | None, axes: str = "1 b r") -> jax.Array:
    """Keeps the tokens `reads` [b, r], or all. `axes` says where the batch and token axes are."""
    if reads is None:
        return array
    return jnp.take_along_axis(array, rearrange(reads, f"b r -> {axes}"), axes.split().index("r"))


def sow(module: nnx.Module, name: str, value: jax.Array, pattern: str = "... -> ...") -> None:
    """Sows `value`, rearranged, under `nnx.capture`. Elsewhere it would pile up in the module."""
    if _is_captured(module):
        module.sow(nnx.Intermediate, name, rearrange(value, pattern))


def on_own_mesh(method: Method) -> Method:
    """Runs a method on the Explicit mesh of its module's weights, unless the caller has set one.

    A caller who has not placed the inputs there either gets the result on Auto axes, where
    indexing, further layers and gradients need no annotations.
    """

    def within(mesh: Any, module: nnx.Module, *args: Any, **kwargs: Any) -> Any:
        with jax.sharding.use_abstract_mesh(mesh):
            result = method(module, *args, **kwargs)
        if any(_mesh_of(each).explicit_axes for each in jax.tree.leaves((args, kwargs))):
            return result
        auto = mesh.update(axis_types=(jax.sharding.AxisType.Auto,) * len(mesh.axis_names))
        with jax.sharding.use_abstract_mesh(auto):
            return jax.sharding.reshard(result, jax.P())

    @functools.wraps(method)
    def call(module: nnx.Module, *args: Any, **kwargs: Any) -> Any:
        mesh = _mesh_of(jax.tree.leaves(module)[0])
        if mesh.size > 1 and mesh.explicit_axes and jax.sharding.get_abstract_mesh().empty:
            jit: Any = nnx.jit if _is_captured(module) else jax.jit  # an abstract mesh needs a jit
            return jit(within, static_argnums=0)(mesh, module, *args, **kwargs)
        return method(module, *args, **kwargs)

    return cast(Method, call)


def _mesh_of(array: Any) -> Any:
    return jax.typeof(array).sharding.mesh


def _is_captured(module: nnx.Module) -> bool:
    return hasattr(module, "__captures__")
