"""The one table that maps logical axes to the `(data, model)` mesh.

Axis letters, used in every einsum and docstring of this package:

    b  lanes (one a `data` shard)     d  hidden width      n  key/value heads
    t  tokens being computed          f  MLP width         g  a group: of queries, or of scales
    s  key slots                      v  vocabulary        h  head width
    r  tokens whose output is read

On the devices, n, f and v are padded with zeros until the `model` axis divides them. A head or an
MLP unit of zeros adds nothing and gets no gradient; the logits of padding are masked.
"""

from collections.abc import Sequence
from typing import Any, TypeVar

import jax
import numpy as np
from einops import rearrange
from jax.experimental import mesh_utils
from jax.sharding import AbstractMesh, AxisType, Mesh, PartitionSpec
from jax.typing import DTypeLike

from gpt.devices.shapes import round_up

AXES = _DATA, _MODEL = ("data", "model")
_MESH_AXIS = {"b": _DATA, "n": _MODEL, "f": _MODEL, "v": _MODEL}
_EXPLICIT = (AxisType.Explicit, AxisType.Explicit)
T = TypeVar("T")


def make_mesh(data: int = 1, model: int = 1, devices: Any = None) -> Mesh:
    """A mesh over the first `data * model` devices; one device is a 1x1 mesh."""
    chosen = list(jax.devices() if devices is None else devices)[: data * model]
    return Mesh(device_grid(chosen, data, model), AXES, axis_types=_EXPLICIT)


def device_grid(devices: Sequence[Any], data: int, model: int) -> np.ndarray:
    """Keeps `model` on the fastest links. `jax.make_mesh` refuses several nodes and some shapes."""
    slices = len({getattr(device, "slice_index", 0) for device in devices})
    if devices[0].platform != "tpu" or len(devices) == 1 or data % slices:
        by_host = np.array(sorted(devices, key=lambda device: (device.process_index, device.id)))
        return rearrange(by_host, "(data model) -> data model", model=model)
    if slices == 1:
        return mesh_utils.create_device_mesh((data, model), devices, allow_split_physical_axes=True)
    return mesh_utils.create_hybrid_device_mesh(
        (data // slices, model), (slices, 1), devices, allow_split_physical_axes=True
    )


def abstract_mesh(data: int, model: int) -> AbstractMesh:
    return AbstractMesh((data, model), AXES, axis_types=_EXPLICIT)


def data_shards(mesh: Mesh | AbstractMesh) -> int:
    """How many independent rows one step computes."""
    return mesh.shape[_DATA]


def padded(size: int) -> int:
    """The size of an axis n, f or v, on the current mesh."""
    return round_up(size, _current()[_MODEL])


def spec(axes: str) -> PartitionSpec:
    """The layout, on the current mesh, of an array whose axes are the letters of `axes`."""
    # JAX's reshapes lose track of a mesh axis of one device, which splits nothing anyway.
    splitting = {letter: axis for letter, axis in _MESH_AXIS.items() if _current()[axis] > 1}
    return PartitionSpec(*map(splitting.get, axes))


def abstract_array(axes: str, shape: Sequence[int], dtype: DTypeLike) -> Any:
    """A shape and its layout on the current mesh, with no memory behind them."""
    layout = jax.NamedSharding(jax.sharding.get_abstract_mesh(), spec(axes))
    return jax.ShapeDtypeStruct(shape, dtype, sharding=layout)


def on_mesh(abstract: T, mesh: Mesh | AbstractMesh) -> T:
    """Abstract arrays with the same layouts, on the devices of `mesh`."""

    def place(array: Any) -> Any:
        layout = array.sharding.spec if array.sharding else PartitionSpec()
        return array.update(sharding=jax.NamedSharding(mesh, layout))

    return jax.tree.map(place, abstract)


def spread(layout: PartitionSpec, shape: tuple[int, ...]) -> PartitionSpec:
    """Splits a matrix over `data` as well, along its longest free axis."""
    names, lanes = [*layout, *[None] * (len(shape) - len(layout))], _current()[_DATA]
    free = [axis for axis in (-2, -1) if names[axis] is None and shape[axis] % lanes == 0]
    if free and lanes > 1:
        names[max(free, key=shape.__getitem__)] = _DATA
    return PartitionSpec(*names)


def gathered(weights: T) -> T:
    """Undoes `spread`, for as long as a layer needs its weights."""

    def gather(array: jax.Array) -> jax.Array:
        names = list(jax.typeof(array).sharding.spec)
        whole = PartitionSpec(*(None if name == _DATA else name for name in names))
        return jax.sharding.reshard(array, whole) if _DATA in names else array

    return jax.tree.map(gather, weights)


def to_devices(array: np.ndarray, axes: str, mesh: Mesh) -> jax.Array:
    """Every host gives the same `array`, and keeps the parts that belong on its own devices."""
    with jax.set_mesh(mesh):
        layout = jax.NamedSharding(mesh, spec(axes))
    return jax.make_array_from_callback(array.shape, layout, array.__getitem__)


def fetch(array: jax.Array) -> np.ndarray:
    """The whole array, on every host."""
    if array.is_fully_addressable or array.is_fully_replicated:
        return np.asarray(array)
    with jax.set_mesh(array.sharding.mesh):  # type: ignore[attr-defined]
        return np.asarray(jax.sharding.reshard(array, jax.P()).block_until_ready())


def _current() -> Any:
    return jax.sharding.get_abstract_mesh().shape
