"""Keeps the summaries of prompts' hidden states beside their scores.

Like the score store's, its files never change and are named after a digest of their content.
"""

import functools
import hashlib
import json
import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import safetensors.numpy

from experiments.errors import RunError
from experiments.files import FORMAT_VERSION, write_atomically

_log = logging.getLogger("tare")


class StateStore:
    """Only the keys stay in memory. No file is read until a method asks for states."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._unwritten: dict[str, np.ndarray] = {}

    def __contains__(self, key: str) -> bool:
        return key in self._places

    def read(self, keys: Sequence[str]) -> np.ndarray:
        """Returns the states [keys, views, width]. It holds one file at a time."""
        by_file: dict[Path, list[tuple[int, int]]] = {}
        for number, (path, row) in enumerate(self._places[key] for key in keys):
            by_file.setdefault(path, []).append((number, row))
        states = np.empty(0)
        for path, pairs in by_file.items():
            stored = safetensors.numpy.load(path.read_bytes())["states"].view(_state_type())
            if not states.size:
                states = np.empty((len(keys), *stored.shape[1:]), stored.dtype)
            numbers, rows = np.transpose(pairs)
            states[numbers] = stored[rows]
        return states

    def add(self, key: str, states: np.ndarray) -> None:
        self._unwritten[key] = states.astype(_state_type())

    def write(self) -> Path | None:
        if not self._unwritten:
            return None
        index = json.dumps({"format_version": FORMAT_VERSION, "keys": list(self._unwritten)})
        content = safetensors.numpy.save(
            {
                "index": np.frombuffer(index.encode(), np.uint8),
                "states": np.stack(list(self._unwritten.values())).view(np.uint16),
            }
        )
        write_atomically(path := self._folder / _file_name(content), content)
        self.take_in(path, content)
        self._unwritten = {}
        return path

    def take_in(self, path: Path, content: bytes) -> None:
        """Makes the states of a new file readable."""
        self._places.update(_places_in(path, content))

    @functools.cached_property
    def _places(self) -> dict[str, tuple[Path, int]]:
        places: dict[str, tuple[Path, int]] = {}
        for path in sorted(self._folder.glob("*.safetensors")):
            if _file_name(content := path.read_bytes()) != path.name:
                _log.warning("%s is damaged; its states will be computed again.", path)
                path.unlink()
                continue
            places.update(_places_in(path, content))
        return places


def _places_in(path: Path, content: bytes) -> dict[str, tuple[Path, int]]:
    index = json.loads(safetensors.numpy.load(content)["index"].tobytes())
    if index["format_version"] > FORMAT_VERSION:
        raise RunError(f"{path} was written by a later release. Upgrade tare.")
    return {key: (path, row) for row, key in enumerate(index["keys"])}


def _state_type() -> np.dtype:
    """bfloat16 is half the size of float32 with the same range, which some models' states need."""
    import ml_dtypes  # slow to load, and a finished run does not need it

    return np.dtype(ml_dtypes.bfloat16)


def _file_name(content: bytes) -> str:
    return f"{hashlib.sha256(content).hexdigest()[:24]}.safetensors"
