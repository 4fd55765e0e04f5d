"""`tare check`: whether the devices compute what the reference does, and how fast."""

import importlib.metadata
import itertools
import platform
from dataclasses import dataclass
from typing import TYPE_CHECKING, Unpack

import jax
import numpy as np

from data.values import counted
from experiments.errors import RunError
from experiments.reporting.table import Table, Value
from experiments.spec.other_commands import Checking
from experiments.spec.signatures import taking_options_of
from experiments.store.provenance import software
from gpt.checking import inference, models, speed, training
from gpt.checking.outcomes import attempt
from gpt.devices import hosts, meshes

if TYPE_CHECKING:
    from experiments.commands import keywords as types

PARTS = {
    "scoring": inference.scores,
    "generation": inference.answers,
    "long attention": inference.long_attention,
    "training": training.step,
}
BOUNDS = {"float32": 1e-4, "bfloat16": 0.1}
"""Rounding causes errors of about 0.03 in bfloat16, and of 0.003 in TF32, which must fail."""
_BOUNDS_ON_A_TPU = {"float32": 1e-3}  # its tanh, exp and log are less exact


@dataclass(frozen=True)
class Checked:
    passed: bool
    text: str

    def __repr__(self) -> str:
        return self.text


@taking_options_of("check")
def check(**keywords: Unpack["types.Check"]) -> Checked:
    """Compares random models on the devices with a reference on the CPU, and times the devices.

    Args:
        **keywords: the flags of `tare check`.

    Returns:
        An object that prints as the report. Its `passed` is the same on every host.
    """
    mesh = Checking.of("check", **keywords).mesh
    try:
        devices = meshes.device_count()
    except (RuntimeError, AssertionError) as error:  # JAX asserts that it has found a platform
        remedy = "Check JAX_PLATFORMS, and that the cuda or tpu extra is installed"
        raise RunError(f"JAX cannot start its devices ({error!r}). {remedy}.") from None
    hosts.check_same("--mesh", given := meshes.requested(mesh))
    shapes = [given] if given else meshes.shapes_for(devices)
    table, failures = _compared(shapes)
    (timing, *_), crash = attempt("speed", speed.measure, shapes[0])
    passed = not (failures or crash)
    verdict = f"tare check {'passed' if passed else 'FAILED'}."
    lines = [verdict, *failures, "", table.text(), crash or timing, *_surroundings()]
    return Checked(passed, "\n".join(lines))


def _compared(shapes: list[meshes.MeshShape]) -> tuple[Table, list[str]]:
    """Returns the errors on the first mesh that has both axes, and a sentence for each failure."""
    # If none has, as with two devices, each model gets one of the axes.
    chosen = itertools.cycle(shapes[1:-1][:1] or shapes)
    bounds = BOUNDS | (_BOUNDS_ON_A_TPU if jax.default_backend() == "tpu" else {})
    rows: list[list[Value]] = []
    failures = []
    for (name, config), shape in zip(models.CONFIGS.items(), chosen, strict=False):
        for dtype, bound in bounds.items():
            rows.append([name, dtype, str(shape), f"{bound:.0e}"])
            for part, compare in PARTS.items():
                title = f"{name} in {dtype}, {part}"
                errors, crash = attempt(title, compare, models.RandomModel(config, dtype, shape))
                rows[-1].append("crashed" if crash else f"{np.max(errors):.1e}")
                if crash or not np.max(errors) <= bound:  # so that NaN fails
                    failures.append(crash or f"{title} is beyond its bound.")
    columns = ["model", "dtype", "mesh", "bound", *PARTS]
    return Table("Errors against NumPy", columns, rows), failures


def _surroundings() -> list[str]:
    device = jax.local_devices()[0]
    runtime = " ".join(device.client.platform_version.split())
    versions = software()["versions"] | {"jaxlib": importlib.metadata.version("jaxlib")}
    versions |= {"Python": platform.python_version(), "commit": software()["commit"]}
    return [
        f"{jax.device_count()} x {device.device_kind} on {counted(jax.process_count(), 'host')}; "
        f"{platform.system()} {platform.machine()}; {runtime}",
        ", ".join(f"{name} {version}" for name, version in versions.items() if version),
    ]
