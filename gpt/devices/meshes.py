"""Chooses a device mesh, from `--mesh` or by default. Only counting the devices imports JAX."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from gpt.config import ModelConfig
from gpt.devices import hosts
from gpt.devices.memory import USABLE_SHARE, layer_flops
from gpt.devices.virtual_devices import reserve_threads
from gpt.errors import ModelError

if TYPE_CHECKING:
    from jax.sharding import Mesh

MeshLike: TypeAlias = "str | Mapping[str, int] | Mesh | None"


class MeshShape(NamedTuple):
    data: int
    model: int
    fsdp: bool = False
    """Weights and optimiser state are split over `data` too, and gathered a layer at a time."""

    @property
    def sharing_weights(self) -> int:
        return self.data if self.fsdp else 1

    def __str__(self) -> str:
        sizes = f"data={self.data},model={self.model}"
        return f"{sizes},fsdp" if self.fsdp else sizes


MemoryNeed = Callable[[MeshShape], int]
"""Gives the bytes that each device needs on a mesh of that shape."""
Work = Callable[[MeshShape], float]
"""Gives the operations of all devices together on a mesh of that shape, in any unit."""
_WORTH_ALL_REDUCES = 1.05


def scoring_work(config: ModelConfig, prefix_share: float) -> Work:
    """Each data shard after the first computes again a prefix with this share of the tokens."""
    return lambda shape: (1 + prefix_share * (shape.data - 1)) * layer_flops(config, shape.model)


def shapes_for(devices: int) -> list[MeshShape]:
    """Lists the mesh shapes that use every device, from the smallest model axis up."""
    return [MeshShape(devices // m, m) for m in range(1, devices + 1) if devices % m == 0]


def smallest_that_fits(devices: int, capacity: float, need: MemoryNeed) -> MeshShape | None:
    return next((s for s in shapes_for(devices) if need(s) <= USABLE_SHARE * capacity), None)


def check_syntax(given: MeshLike) -> None:
    """Makes those checks of `requested` that need no devices."""
    if (chosen := _given_or_default(given)) is not None:
        _read(chosen)


def parse(given: MeshLike, devices: int) -> MeshShape:
    """An axis that is left out takes the remaining devices."""
    text, sizes, fsdp = _read(given)
    model = sizes.get("model") or max(devices // sizes.get("data", devices), 1)
    shape = MeshShape(sizes.get("data") or max(devices // model, 1), model, fsdp)
    size = shape.data * shape.model
    if devices % size or (hosts.are_several() and size != devices):
        raise ModelError(
            f"--mesh {text} does not fit the {devices} device{'s' if devices > 1 else ''} here. "
            f"These do: {'; '.join(map(str, shapes_for(devices)))}."
        )
    return shape


def requested(given: MeshLike) -> MeshShape | None:
    """Returns the shape that the user asked for, if any, after checking it against the devices."""
    if (chosen := _given_or_default(given)) is None:
        return None
    return parse(chosen, getattr(chosen, "size", None) or device_count())


def least_wasteful(smallest: MeshShape, on_a_host: int, work: Work) -> MeshShape:
    """Widens the model axis within a host if that saves much work, since it costs all-reduces."""
    wider = (s for s in shapes_for(smallest.data * smallest.model) if s.model > smallest.model)
    shapes = [smallest, *(shape for shape in wider if on_a_host % shape.model == 0)]
    least = min(map(work, shapes))
    return next(shape for shape in shapes if work(shape) <= _WORTH_ALL_REDUCES * least)


def choose(given: MeshLike, need: MemoryNeed, work: Work = lambda _: 1) -> tuple[Mesh, bool]:
    """Returns the mesh, by default the least wasteful one that fits, and the FSDP flag."""
    import jax

    from gpt.devices.sharding import AXES, make_mesh

    count = device_count()
    if (shape := requested(given)) is None:
        smallest = smallest_that_fits(count, capacity(), need) or MeshShape(1, count)
        shape = least_wasteful(smallest, jax.local_device_count(), work)
    if isinstance(given, jax.sharding.Mesh):
        if given.axis_names != AXES:
            raise ModelError(f"A mesh needs the axes {AXES}, not {given.axis_names}.")
        return given.update(axis_types=(jax.sharding.AxisType.Explicit,) * 2), False
    return make_mesh(shape.data, shape.model), shape.fsdp


def device_count() -> int:
    import jax

    reserve_threads()
    return jax.device_count()


def _given_or_default(given: MeshLike) -> MeshLike:
    return (os.environ.get("TARE_MESH") or None) if given is None else given


def _read(given: MeshLike) -> tuple[str, dict[str, int], bool]:
    """Returns the mesh as `--mesh` would spell it, the axis sizes, and whether FSDP is on."""
    axes = getattr(given, "shape", given)
    if isinstance(axes, Mapping):
        axes = ",".join(k if k == "fsdp" else f"{k}={v}" for k, v in axes.items() if v is not False)
    parts = str(axes).replace(" ", "").split(",")
    matches = [re.fullmatch(r"(data|model)=([1-9][0-9]{0,6})", p) for p in parts if p != "fsdp"]
    sizes = {match[1]: int(match[2]) for match in matches if match}
    if len(sizes) < len(matches):
        raise ModelError(f"--mesh takes data=D,model=M and optionally ,fsdp; not {axes!r}.")
    return str(axes), sizes, "fsdp" in parts


def capacity() -> float:
    """One device's memory in bytes. CPU devices report no limit, and share their memory anyway."""
    import jax

    return float((jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", "inf"))
