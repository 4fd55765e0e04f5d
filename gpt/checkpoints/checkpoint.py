"""Reads and writes tare's checkpoint format, which is a folder with these entries.

tare.json              the manifest: format version, config, weights' digest, files' sizes and CRCs
tokenizer.json         or tokenizer.model, if the model has a tokenizer
weights/shared/        an Orbax checkpoint of the embeddings, the final norm and the head
weights/layer_000/ …   one for each layer, unpadded, with matrices as [outputs, inputs]
weights/layer_000.1/ … the further parts of a large layer, which the manifest lists
"""

import dataclasses
import hashlib
import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from gpt import paths
from gpt.checkpoints.staging import staging_folder
from gpt.config import ModelConfig
from gpt.devices import hosts
from gpt.errors import ModelError

FORMAT_VERSION = 1
PART_BYTES = 64 << 20
"""A part is written once it is this large, so large tensors are converted one at a time."""
MANIFEST = "tare.json"
UNFINISHED = "training"
"""The folder in which `tare adapt` keeps its state until the model is written."""
_AGAIN = "Convert the model again."

Weights = dict[str, Any]
"""Arrays under the attribute names of `Decoder` or `Layer`, either nested or dotted."""
Lazy = Callable[[], np.ndarray]


@dataclass(frozen=True)
class Contents:
    """A model to be written. Each array is a `Lazy` function that reads it when called."""

    config: ModelConfig
    shared: Weights
    layers: Iterable[Weights]
    files: Mapping[str, bytes]
    """The tokenizer and any other files that are stored next to the weights."""

    def groups(self) -> Iterator[tuple[str, list[tuple[str, Lazy]]]]:
        """Yields the shared weights and then each layer, as a name and its named tensors."""
        names = group_names(self.config.num_layers)
        for name, weights in zip(names, [self.shared, *self.layers], strict=True):
            yield name, sorted(_flat(weights).items())


@dataclass(frozen=True)
class Checkpoint:
    folder: Path
    config: ModelConfig
    weights_digest: str
    adaptations: list[dict[str, Any]]
    """A record of each `tare adapt` run that produced it, oldest first."""
    parts: dict[str, list[list[str]]]
    """For each group that is split, the names of the tensors in each part."""
    checksums: dict[str, int]
    source: Path | None = None
    """The folder that it was converted from, if it is a copy in the cache."""

    def verify(self, part: slice = slice(None)) -> None:
        """Checks the CRC of the weights' files, since reading does not notice corrupted numbers."""
        for name in [name for name in self.checksums if name.startswith("weights/")][part]:
            _verify(self.folder / name, self.checksums[name])

    def own_part(self) -> slice:
        """This host's part of `verify`. Hosts that read the very same files check each one once."""
        status = (self.folder / MANIFEST).stat() if self.checksums else None
        return hosts.share_among_equals(status and [status.st_ino, status.st_ctime_ns])

    def read(self, group: str, like: Weights, shapes: Weights) -> Weights:
        """Reads one group's weights, which have these `shapes`, as `like` pads and shards them."""
        from gpt.checkpoints import array_files  # loads Orbax and JAX

        found: dict[str, Any] = {}
        try:
            for number, names in enumerate(self.parts.get(group, [list(like)])):
                part = {name: like[name] for name in names}
                path = _part_path(self.folder, group, number)
                found |= array_files.restore(path, part, shapes)
            return {name: found[name] for name in like}
        except Exception as error:  # Orbax wraps TensorStore's errors in plain Exception
            cause = str(error).partition("\n")[0][:200]
            raise ModelError(
                f"{self.folder / 'weights' / group} is damaged or does not fit the config "
                f"({cause}). {_AGAIN}"
            ) from None


def group_names(layers: int) -> list[str]:
    return ["shared", *(f"layer_{number:03d}" for number in range(layers))]


def write(contents: Contents, folder: Path, adaptations: Sequence[dict[str, Any]] = ()) -> None:
    """Writes the manifest last, so that a failure leaves no model. Only the first host writes."""
    if not hosts.is_first():
        for _, tensors in contents.groups():
            for _, read in tensors:
                read()  # every host must take part in gathering a sharded tensor
        return
    with paths.writing_to(folder), staging_folder(folder, last=MANIFEST) as staged:
        digest, parts = hashlib.sha256(), {}
        for group, tensors in contents.groups():
            if len(names := _save(staged, group, tensors, digest)) > 1:
                parts[group] = names
        for name, content in contents.files.items():
            (staged / name).write_bytes(content)
        sizes = {
            name: size
            for name, size in paths.sizes_below(staged).items()
            if name.startswith("weights/") or name in contents.files
        }
        manifest = {
            "format_version": FORMAT_VERSION,
            "config": dataclasses.asdict(contents.config),
            "weights_digest": digest.hexdigest(),
            "adaptations": list(adaptations),
            "parts": parts,
            "files": sizes,
            # A bucket keeps checksums of its own.
            "checksums": {
                n: paths.checksum(staged / n) for n in sizes if not paths.is_remote(staged)
            },
        }
        (staged / MANIFEST).write_text(json.dumps(manifest, indent=1), encoding="utf-8")


def read_versioned(path: Path, newest: int = FORMAT_VERSION) -> dict[str, Any]:
    try:
        content: dict[str, Any] = json.loads(path.read_bytes())
        is_newer = content["format_version"] > newest
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise ModelError(f"{path} is damaged ({error}). {_AGAIN}") from None
    if is_newer:
        raise ModelError(
            f"{path} has format version {content['format_version']}, but this tare reads up to "
            f"{newest}. Upgrade tare."
        )
    return content


def inspect(folder: Path) -> Checkpoint:
    """Reads the manifest, and checks that every file is there and has the right size."""
    manifest = read_versioned(folder / MANIFEST)
    try:
        found = Checkpoint(
            paths.as_path(folder),
            ModelConfig(**manifest["config"]),
            manifest["weights_digest"],
            manifest["adaptations"],
            manifest["parts"],
            {} if paths.is_remote(folder) else dict(manifest["checksums"]),
        )
        sizes = dict(manifest["files"])
    except (ValueError, KeyError, TypeError) as error:
        raise ModelError(f"{folder / MANIFEST} is damaged ({error}). {_AGAIN}") from None
    if "weights/shared/manifest.ocdbt" not in sizes:  # Orbax could not find what it had written
        raise ModelError(f"The weights in {folder} were not written completely. {_AGAIN}")
    present = paths.sizes_below(folder)
    for name, size in sizes.items():
        if name not in present:
            raise ModelError(f"{folder / name} is missing. {_AGAIN}")
        if (actual := present[name]) != size:
            raise ModelError(
                f"{folder / name} is cut off or changed: {actual} bytes, not {size}. {_AGAIN}"
            )
        if name in found.checksums and not name.startswith("weights/"):
            _verify(folder / name, found.checksums[name])
    return found


def _verify(file: Path, checksum: int) -> None:
    if paths.checksum(file) != checksum:
        raise ModelError(f"{file} is damaged: its content has changed. {_AGAIN}")


def _save(
    folder: Path, group: str, tensors: Sequence[tuple[str, Lazy]], digest: Any
) -> list[list[str]]:
    """Saves a group in parts, updates `digest`, and returns the tensor names of each part."""
    from gpt.checkpoints import array_files  # loads Orbax and JAX

    names: list[list[str]] = []
    part: dict[str, np.ndarray] = {}
    for name, read in tensors:
        part[name] = np.ascontiguousarray(read())
        digest.update(f"{part[name].dtype}{part[name].shape}".encode())
        digest.update(part[name].view(np.uint8).data)
        if name == tensors[-1][0] or sum(array.nbytes for array in part.values()) >= PART_BYTES:
            array_files.save(_part_path(folder, group, len(names)), part)
            names.append(list(part))
            part = {}
    return names


def _flat(weights: Weights, prefix: str = "") -> dict[str, Any]:
    """Flattens nested dictionaries, joining their keys with dots."""
    flat: dict[str, Any] = {}
    for name, value in weights.items():
        if isinstance(value, dict):
            flat |= _flat(value, f"{prefix}{name}.")
        else:
            flat[prefix + name] = value
    return flat


def _part_path(folder: Path, group: str, number: int) -> Path:
    return folder / "weights" / (f"{group}.{number}" if number else group)
