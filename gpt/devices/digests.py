"""A digest of arrays that is computed where they are. Only eight bytes of each reach the host."""

import hashlib
from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh


def digest_on_devices(arrays: Iterable[jax.Array]) -> str:
    """Covers the arrays' order, types and bits, but not their sharding or the zeros it adds."""
    digest = hashlib.sha256()
    for array in arrays:
        with jax.set_mesh(mesh_of([array])):
            sums = np.array(_hash_sums(array), "<u4")
        digest.update(str(array.dtype).encode() + sums.tobytes())
    return digest.hexdigest()


def as_jax_arrays(tree: Any) -> Any:
    """Moves any NumPy arrays to a device, and leaves all else as it is."""
    return jax.tree.map(lambda x: jnp.array(x) if isinstance(x, np.ndarray) else x, tree)


def mesh_of(arrays: Iterable[jax.Array]) -> Mesh | None:
    """The mesh over which the arrays are laid out, or None if they are on a single device."""
    meshes = (getattr(array.sharding, "mesh", None) for array in arrays)
    return next((mesh for mesh in meshes if isinstance(mesh, Mesh)), None)


@jax.jit
def _hash_sums(array: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Hashes each element with its place. Sums of whole numbers do not depend on their order."""
    bits, place = _bits(array), jnp.uint32(1)
    for index in jnp.indices(bits.shape, jnp.uint32, sparse=True):
        place = _mixed(place) + index
    first = _mixed(bits + _mixed(place))
    # XLA computes one reduction of both in a single pass, without storing either.
    return jax.lax.reduce(
        (first * (bits != 0), _mixed(first ^ place) * (bits != 0)),
        (np.uint32(0), np.uint32(0)),
        lambda left, right: (left[0] + right[0], left[1] + right[1]),
        range(bits.ndim),
    )


def _bits(array: jax.Array) -> jax.Array:
    if jnp.issubdtype(array.dtype, jax.dtypes.prng_key):
        return jax.random.key_data(array)
    if jnp.iscomplexobj(array):
        return _bits(jnp.stack([array.real, array.imag]))
    if array.dtype != bool:
        width = min(jax.dtypes.itemsize_bits(array.dtype), 32)
        array = jax.lax.bitcast_convert_type(array, jnp.dtype(f"uint{width}"))
    return array.astype(jnp.uint32)


def _mixed(x: jax.Array) -> jax.Array:
    """MurmurHash3's finaliser. It is a bijection, so no two values of an element hash alike."""
    x = (x ^ x >> 16) * np.uint32(0x85EBCA6B)
    x = (x ^ x >> 13) * np.uint32(0xC2B2AE35)
    return x ^ x >> 16
