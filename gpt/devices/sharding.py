"""The one table that maps axis letters (see `gpt.decoder.model`) to the `(data, model)` mesh.

On the devices, n, f and v are padded with zeros until the `model` axis divides them. A head or an
MLP unit of zeros adds nothing and gets no gradient, and the logits of the padding are masked.

A user's own mesh may have other axes, all of which then count as `data`. If it has Auto axes, the
compiler decides how a forward pass is split.
"""

import math
from collections.abc import Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from einops import rearrange
from jax.experimental import mesh_utils
from jax.sharding import AbstractMesh, AxisType, Mesh, PartitionSpec

from gpt.devices.shapes import round_up

AXES = _DATA, _MODEL = ("data", "model")
_BATCH, _SPLIT_BY_MODEL = "b", "nfv"
_EXPLICIT = (AxisType.Explicit, AxisType.Explicit)
T = TypeVar("T")


def make_mesh(data: int = 1, model: int = 1, devices: Any = None) -> Mesh:
    """Builds a mesh over the first `data * model` devices. One device is a 1x1 mesh."""
    chosen = list(jax.devices() if devices is None else devices)[: data * model]
    return Mesh(device_grid(chosen, data, model), AXES, axis_types=_EXPLICIT)


def device_grid(devices: Sequence[Any], data: int, model: int) -> np.ndarray:
    """Arranges the devices so that the `model` axis gets the fastest links, such as a host's own.

    `jax.make_mesh` is not used, because it refuses multi-node setups and some mesh shapes.
    """
    slices = len({getattr(device, "slice_index", 0) for device in devices})
    on_a_host = sum(device.process_index == devices[0].process_index for device in devices)
    fits_a_host = on_a_host < len(devices) and on_a_host % model == 0
    if devices[0].platform != "tpu" or len(devices) == 1 or data % slices or fits_a_host:
        by_host = np.array(sorted(devices, key=lambda device: (device.process_index, device.id)))
        return rearrange(by_host, "(data model) -> data model", model=model)
    if slices == 1:
        return mesh_utils.create_device_mesh((data, model), devices, allow_split_physical_axes=True)
    return mesh_utils.create_hybrid_device_mesh(
        (data // slices, model), (slices, 1), devices, allow_split_physical_axes=True
    )


def abstract_mesh(data: int, model: int) -> AbstractMesh:
    return AbstractMesh((data, model), AXES, axis_types=_EXPLICIT)


def explicit_mesh_of(arrays: Any) -> Mesh:
    """Returns the mesh that a tree of arrays lies on, with Explicit axes."""
    shardings = (jnp.asarray(array).sharding for array in jax.tree.leaves(arrays))
    widest = max(shardings, key=lambda sharding: sharding.num_devices)
    if not isinstance(widest, jax.NamedSharding):
        return make_mesh(widest.num_devices, 1, widest.device_set)
    mesh = widest.mesh
    return Mesh(mesh.devices, mesh.axis_names, (AxisType.Explicit,) * len(mesh.axis_names))


def own_part(mesh: Mesh, weights: Any) -> Mesh:
    """Returns this host's data shards as a mesh, if it can compute on those alone, or else `mesh`.

    It can if every host has as many whole copies of the weights.
    """
    if jax.process_count() == 1 or not mesh.is_multi_process:
        return mesh
    grid = mesh.devices
    if _MODEL in mesh.axis_names:
        grid = np.moveaxis(grid, mesh.axis_names.index(_MODEL), -1)
    copies = grid.reshape(data_shards(mesh), -1)
    owners = np.vectorize(lambda device: device.process_index)(copies)
    counts = np.bincount(owners[:, 0], minlength=jax.process_count())
    specs = (getattr(array.sharding, "spec", ()) for array in jax.tree.leaves(weights))
    splitting = set(jax.tree.leaves([tuple(each) for each in specs]))
    if (owners != owners[:, :1]).any() or np.ptp(counts) or splitting - {_MODEL}:
        return mesh
    return Mesh(copies[owners[:, 0] == jax.process_index()], AXES, axis_types=_EXPLICIT)


def viewed_on(arrays: T, mesh: Mesh) -> T:
    """Presents arrays as lying on `mesh`. Those already on all its devices keep their buffers."""

    def view(array: Any) -> jax.Array:
        own = getattr(array, "sharding", None)
        if own is None or getattr(own, "mesh", None) == mesh:
            return array
        sharding = jax.NamedSharding(mesh, getattr(own, "spec", PartitionSpec()))
        wanted = sharding.addressable_devices_indices_map(array.shape)
        if own.addressable_devices_indices_map(array.shape) != wanted:
            return jax.device_put(array, sharding)
        buffers = [part.data for part in array.addressable_shards]
        return jax.make_array_from_single_device_arrays(array.shape, sharding, buffers)

    return jax.tree.map(view, arrays)


def data_shards(mesh: Mesh | AbstractMesh) -> int:
    return mesh.size // mesh.shape.get(_MODEL, 1)


def padded(size: int, unit: int = 1) -> int:
    """Rounds up the size of an axis n, f or v, so that each device gets whole `unit`s of it."""
    return round_up(size, unit * _current().get(_MODEL, 1))


def spec(axes: str, shape: Sequence[int] = ()) -> PartitionSpec | None:
    """Returns the sharding of an array whose axes are the letters `axes`, on an Explicit mesh."""
    return _partition(axes, shape) if jax.sharding.get_abstract_mesh().explicit_axes else None


def _partition(axes: str, shape: Sequence[int]) -> PartitionSpec:
    """An axis is left whole if `shape` has a size for it that the devices do not divide."""
    # Mesh axes of size 1 are left out, because JAX's reshapes lose track of them.
    splitting = {name: size for name, size in _current().items() if size > 1}
    model = {_MODEL: splitting.pop(_MODEL)} if _MODEL in splitting else {}
    table = {_BATCH: splitting} | dict.fromkeys(_SPLIT_BY_MODEL, model)
    names = []
    for letter, size in zip(axes, [*shape, *[0] * len(axes)], strict=False):
        over = table.get(letter, {})
        names.append(tuple(over) if over and size % math.prod(over.values()) == 0 else None)
    return PartitionSpec(*names)


def shard(array: jax.Array, axes: str) -> jax.Array:
    """Splits `array` as the letters of its first axes say, and gathers it along all others."""
    partition = spec(axes, array.shape)
    return array if partition is None else jax.sharding.reshard(array, partition)


def reshape(array: jax.Array, axes: str, shape: Sequence[int]) -> jax.Array:
    return jnp.reshape(array, shape, out_sharding=spec(axes, shape))


def laid_out(values: jax.Array, axes: str, unit: int) -> jax.Array:
    """Pads a new parameter with zeros, and splits it over the current mesh, if there is one."""
    sizes = zip(axes, values.shape, strict=True)
    room = [(0, padded(size, unit) - size if a in _SPLIT_BY_MODEL else 0) for a, size in sizes]
    values = shard(jnp.pad(values, room), axes)
    if jax.sharding.get_abstract_mesh().auto_axes:
        return jax.lax.with_sharding_constraint(values, _partition(axes, values.shape))
    return values


def on_mesh(abstract: T, mesh: Mesh | AbstractMesh) -> T:
    """Moves a tree of abstract arrays to `mesh`, keeping their partition specs."""

    def place(array: Any) -> Any:
        sharding = array.sharding.spec if array.sharding else PartitionSpec()
        return array.update(sharding=jax.NamedSharding(mesh, sharding))

    return jax.tree.map(place, abstract)


def spread(sharding: PartitionSpec, shape: tuple[int, ...]) -> PartitionSpec:
    """For FSDP, splits a matrix over `data` as well, along its longest unsharded axis."""
    names, shards = [*sharding, *[None] * (len(shape) - len(sharding))], _current()[_DATA]
    free = [axis for axis in (-2, -1) if names[axis] is None and shape[axis] % shards == 0]
    if free and shards > 1:
        names[max(free, key=shape.__getitem__)] = _DATA
    return PartitionSpec(*names)


def replicated(arrays: T) -> T:
    return jax.tree.map(lambda array: jax.sharding.reshard(array, PartitionSpec()), arrays)


def gather_sharded(logits: jax.Array, tokens: jax.Array, reads: jax.Array) -> jax.Array:
    """Picks entries [b, k] of logits [v, b, r]. The devices exchange only the picked numbers."""
    is_split = _MODEL in jax.typeof(logits).sharding.spec

    def on_device(logits: jax.Array, tokens: jax.Array, reads: jax.Array) -> jax.Array:
        own = tokens - jax.lax.axis_index(_MODEL) * len(logits) if is_split else tokens
        found = logits[own.clip(0, len(logits) - 1), 0, reads] * ((own >= 0) & (own < len(logits)))
        return jax.lax.psum(found, _MODEL) if is_split else found

    return jax.shard_map(on_device, out_specs=spec("bk"))(logits, tokens, reads)


def to_devices(array: np.ndarray, axes: str, mesh: Mesh) -> jax.Array:
    """Shards an `array` that all hosts have. Each host keeps the parts for its own devices."""
    with jax.set_mesh(mesh):
        sharding = jax.NamedSharding(mesh, _partition(axes, array.shape))
    return jax.make_array_from_callback(array.shape, sharding, array.__getitem__)


def fetch(array: jax.Array) -> np.ndarray:
    """Returns the whole array on every host."""
    if array.is_fully_addressable or array.is_fully_replicated:
        return np.asarray(array)
    with jax.set_mesh(array.sharding.mesh):  # type: ignore[attr-defined]
        return np.asarray(jax.sharding.reshard(array, jax.P()).block_until_ready())


def platform() -> str:
    """That of the current mesh: `cpu`, `gpu` or `tpu`. It is empty if none is known."""
    device = jax.sharding.get_abstract_mesh().abstract_device
    return device.platform if device else ""


def _current() -> Any:
    return jax.sharding.get_abstract_mesh().shape
