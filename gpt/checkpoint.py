"""Our checkpoint format, and the only module that calls Orbax.

tare.json              format version, config, digest of the weights, size of every file
tokenizer.json         if the model has one
weights/shared/        an Orbax checkpoint of all that is outside the layers
weights/layer_000/ …   one a layer, so that nothing ever holds more than a layer twice
"""

import dataclasses
import functools
import hashlib
import json
import shutil
import tempfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import orbax.checkpoint as ocp
from flax import nnx
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from gpt.config import ModelConfig
from gpt.errors import ModelError
from gpt.model import Decoder

FORMAT_VERSION = 1
MANIFEST = "tare.json"
TOKENIZER = "tokenizer.json"

Weights = dict[str, Any]
"""Arrays in nested dictionaries, named like the attributes of `Decoder` or of `Layer`."""


@dataclass(frozen=True)
class Contents:
    """What a converter hands over. `layers` is lazy: one layer is in memory at a time."""

    config: ModelConfig
    shared: Weights
    layers: Iterable[Weights]
    tokenizer_json: str | None


@dataclass(frozen=True)
class Checkpoint:
    folder: Path
    config: ModelConfig
    weights_digest: str


def write(contents: Contents, folder: Path) -> None:
    """Writes beside `folder` and renames, so a failure leaves nothing half done."""
    folder = folder.absolute()
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f".{folder.name}.", dir=folder.parent) as scratch:
        draft = Path(scratch) / "checkpoint"
        digest = hashlib.sha256()
        with ocp.StandardCheckpointer() as checkpointer:

            def save(name: str, weights: Weights) -> None:
                weights = jax.tree.map(np.ascontiguousarray, weights)
                for array in jax.tree.leaves(weights):
                    digest.update(f"{array.dtype}{array.shape}".encode())
                    digest.update(array.view(np.uint8).data)
                checkpointer.save(draft / "weights" / name, weights)
                checkpointer.wait_until_finished()

            save("shared", contents.shared)
            for number, layer in enumerate(contents.layers):
                save(_layer_name(number), layer)
        if contents.tokenizer_json is not None:
            (draft / TOKENIZER).write_text(contents.tokenizer_json, encoding="utf-8")
        files = sorted(path for path in draft.rglob("*") if path.is_file())
        manifest = {
            "format_version": FORMAT_VERSION,
            "config": dataclasses.asdict(contents.config),
            "weights_digest": digest.hexdigest(),
            "files": {path.relative_to(draft).as_posix(): path.stat().st_size for path in files},
        }
        (draft / MANIFEST).write_text(json.dumps(manifest, indent=1), encoding="utf-8")
        if folder.exists():
            folder.rmdir()
        shutil.move(draft, folder)


def inspect(folder: Path) -> Checkpoint:
    """Reads the manifest and checks that every file is there, whole."""
    path = folder / MANIFEST
    try:
        manifest = json.loads(path.read_bytes())
        version = manifest["format_version"]
        if version > FORMAT_VERSION:
            raise ModelError(
                f"{path} has format version {version}, but this tare reads up to "
                f"{FORMAT_VERSION}. Upgrade tare."
            )
        found = Checkpoint(
            folder.absolute(), ModelConfig(**manifest["config"]), manifest["weights_digest"]
        )
        sizes = dict(manifest["files"])
    except ModelError:
        raise
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise ModelError(f"{path} is damaged ({error}). Convert the model again.") from None
    for name, size in sizes.items():
        if not (folder / name).is_file():
            raise ModelError(f"{folder / name} is missing. Convert the model again.")
        if (actual := (folder / name).stat().st_size) != size:
            raise ModelError(
                f"{folder / name} is cut off or changed: {actual} bytes, not {size}. "
                "Convert the model again."
            )
    return found


def restore(checkpoint: Checkpoint, config: ModelConfig, dtype: str, mesh: Mesh) -> Decoder:
    """The decoder, read a layer at a time straight into its shards."""
    with jax.set_mesh(mesh), ocp.StandardCheckpointer() as checkpointer:

        def read(name: str, target: Weights) -> Weights:
            path = checkpoint.folder / "weights" / name
            try:
                return dict(checkpointer.restore(path, target))
            except Exception as error:  # Orbax wraps TensorStore's errors in plain Exception
                cause = str(error).splitlines()[0][:200]
                raise ModelError(
                    f"{path} is damaged or does not fit the config ({cause}). "
                    "Convert the model again."
                ) from None

        graph, state = nnx.split(nnx.eval_shape(lambda: Decoder(config, dtype, nnx.Rngs(0))))
        shared = nnx.to_pure_dict(state)
        stacked = shared.pop("layers")
        weights = read("shared", jax.tree.map(_placer(mesh, skip=0), shared))
        one_layer = jax.tree.map(_placer(mesh, skip=1), stacked)
        layers = jax.tree.map(
            lambda a: jnp.zeros(a.shape, a.dtype, out_sharding=a.sharding.spec), stacked
        )
        for number in range(config.num_layers):
            layers = _set_layer(layers, read(_layer_name(number), one_layer), number)
        nnx.replace_by_pure_dict(state, {**weights, "layers": layers})
        return nnx.merge(graph, state)


def _layer_name(number: int) -> str:
    return f"layer_{number:03d}"


def _placer(mesh: Mesh, skip: int) -> Callable[[Any], jax.ShapeDtypeStruct]:
    """Puts an abstract array, less its first `skip` axes, on the real mesh."""

    def place(array: Any) -> jax.ShapeDtypeStruct:
        sharding = NamedSharding(mesh, PartitionSpec(*tuple(array.sharding.spec)[skip:]))
        return jax.ShapeDtypeStruct(array.shape[skip:], array.dtype, sharding=sharding)

    return place


@functools.partial(jax.jit, donate_argnums=0)
def _set_layer(layers: Weights, layer: Weights, number: int) -> Weights:
    return jax.tree.map(
        lambda stack, one: jax.lax.dynamic_update_index_in_dim(stack, one, number, 0), layers, layer
    )
