"""Reads a hub-style folder: JSON settings, and safetensors weights in one file or several."""

import json
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401  (teaches NumPy bfloat16)
import numpy as np
from safetensors import SafetensorError, safe_open

from gpt.errors import ModelError

_SINGLE = "model.safetensors"
_INDEX = "model.safetensors.index.json"


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except FileNotFoundError:
        raise ModelError(f"{path} is missing. Download or copy the whole model.") from None
    except ValueError as error:
        raise ModelError(f"{path} is not valid JSON ({error}). Download it again.") from None
    if not isinstance(content, dict):
        raise ModelError(f"{path} must hold a JSON object. Download it again.")
    return content


def weight_files(folder: Path) -> list[Path]:
    if (folder / _SINGLE).exists() or not (folder / _INDEX).exists():
        return [folder / _SINGLE]
    shards = read_json(folder / _INDEX).get("weight_map")
    if not isinstance(shards, dict) or not shards:
        raise ModelError(f"{folder / _INDEX} has no weight_map. Download it again.")
    return [folder / name for name in sorted(set(map(str, shards.values())))]


class Tensors:
    """The folder's tensors by name, without `prefix`. All files are checked before any is read."""

    def __init__(self, folder: Path, prefix: str) -> None:
        self.folder = folder
        self.places: dict[str, tuple[Path, str]] = {}
        for path in weight_files(folder):
            if not path.is_file():
                raise ModelError(
                    f"The weights file {path} is missing. Download or copy the whole model, "
                    "in safetensors format."
                )
            try:
                with safe_open(path, "numpy") as file:
                    names = file.keys()
            except SafetensorError as error:
                raise ModelError(
                    f"The weights file {path} is cut off or damaged ({error}). Download it again."
                ) from None
            self.places |= {name.removeprefix(prefix): (path, name) for name in names}

    def __contains__(self, name: str) -> bool:
        return name in self.places

    def read(self, name: str, *shape: int) -> np.ndarray:
        if name not in self:
            raise ModelError(
                f"The weights in {self.folder} have no tensor {name}, which config.json implies. "
                "Check that both belong to one model."
            )
        path, stored_name = self.places[name]
        with safe_open(path, "numpy") as file:
            tensor: np.ndarray = file.get_tensor(stored_name)
        if tensor.shape != shape:
            raise ModelError(
                f"{name} in {path} has shape {tensor.shape}, but config.json implies {shape}. "
                "Check that both belong to one model."
            )
        return tensor
