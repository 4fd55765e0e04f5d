"""The one table that maps axis letters (see `gpt.decoder.model`) to the `(data, model)` mesh.

On the devices, n, f and v are padded with zeros until the `model` axis divides them. A head or an
MLP unit of zeros adds nothing and gets no gradient, and the logits of the padding are masked.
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
    """Builds a mesh over the first `data * model` devices. One device is a 1x1 mesh."""
    chosen = list(jax.devices() if devices is None else devices)[: data * model]
    return Mesh(device_grid(chosen, data, model), AXES, axis_types=_EXPLICIT)


def device_grid(devices: Sequence[Any], data: int, model: int) -> np.ndarray:
    """Arranges the devices so that the `model` axis gets the fastest links.

    `jax.make_mesh` is not used, because it refuses multi-node setups and some mesh shapes.
    """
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
    return mesh.shape[_DATA]


def padded(size: int) -> int:
    """Rounds the size of an axis n, f or v up to a multiple of the current mesh's model axis."""
    return round_up(size, _current()[_MODEL])


def spec(axes: str) -> PartitionSpec:
    """Returns the sharding, on the current mesh, of an array whose axes are the letters `axes`."""
    # Mesh axes of size 1 are left out, because JAX's reshapes lose track of them.
    splitting = {letter: axis for letter, axis in _MESH_AXIS.items() if _current()[axis] > 1}
    return PartitionSpec(*map(splitting.get, axes))


def abstract_array(axes: str, shape: Sequence[int], dtype: DTypeLike) -> Any:
    """Returns a shape with its sharding on the current mesh, without allocating memory."""
    sharding = jax.NamedSharding(jax.sharding.get_abstract_mesh(), spec(axes))
    return jax.ShapeDtypeStruct(shape, dtype, sharding=sharding)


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


def gathered(weights: T) -> T:
    """All-gathers the weights that `spread` split, just before they are used."""

    def gather(array: jax.Array) -> jax.Array:
        names = list(jax.typeof(array).sharding.spec)
        whole = PartitionSpec(*(None if name == _DATA else name for name in names))
        return jax.sharding.reshard(array, whole) if _DATA in names else array

    return jax.tree.map(gather, weights)


def replicated(arrays: T) -> T:
    return jax.tree.map(lambda array: jax.sharding.reshard(array, PartitionSpec()), arrays)


def gather_sharded(logits: jax.Array, tokens: jax.Array, reads: jax.Array) -> jax.Array:
    """Picks entries [b, k] of logits [v, b, r]. The devices exchange only the picked numbers."""
    is_split = _current()[_MODEL] > 1

    def on_device(logits: jax.Array, tokens: jax.Array, reads: jax.Array) -> jax.Array:
        own = tokens - jax.lax.axis_index(_MODEL) * len(logits) if is_split else tokens
        found = logits[own.clip(0, len(logits) - 1), 0, reads] * ((own >= 0) & (own < len(logits)))
        return jax.lax.psum(found, _MODEL) if is_split else found

    return jax.shard_map(on_device, out_specs=spec("bk"))(logits, tokens, reads)


def to_devices(array: np.ndarray, axes: str, mesh: Mesh) -> jax.Array:
    """Shards an `array` that all hosts have. Each host keeps the parts for its own devices."""
    with jax.set_mesh(mesh):
        sharding = jax.NamedSharding(mesh, spec(axes))
    return jax.make_array_from_callback(array.shape, sharding, array.__getitem__)


def fetch(array: jax.Array) -> np.ndarray:
    """Returns the whole array on every host."""
    if array.is_fully_addressable or array.is_fully_replicated:
        return np.asarray(array)
    with jax.set_mesh(array.sharding.mesh):  # type: ignore[attr-defined]
        return np.asarray(jax.sharding.reshard(array, jax.P()).block_until_ready())


def device_kind() -> str:
    """That of the current mesh, such as `cpu` or `TPU v5 lite`. It is empty if none is known."""
    device = jax.sharding.get_abstract_mesh().abstract_device
    return device.device_kind if device else ""


def _current() -> Any:
    return jax.sharding.get_abstract_mesh().shape
