"""A source model's tensors by name. Shapes are checked first, and values are read lazily."""

import dataclasses
import functools
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open

from gpt.checkpoints.checkpoint import Lazy, Weights
from gpt.checkpoints.converters.source import read_json
from gpt.checkpoints.converters.torch_file import StoredTensor, dtype_named, read_tensors
from gpt.config import ModelConfig
from gpt.errors import ModelError

WEIGHT_NAMES = ("model.safetensors", "pytorch_model.bin")
"""In order of preference. Each may also be split into files that `NAME.index.json` lists."""
_FLOATS = {"F64": "float64", "F32": "float32", "F16": "float16", "BF16": "bfloat16"}
_ONE_MODEL = "Check that all the files belong to one model."


def weight_files(folder: Path) -> list[Path]:
    for name in WEIGHT_NAMES:
        index = folder / f"{name}.index.json"
        if (folder / name).exists():
            return [folder / name]
        if index.exists():
            shards = read_json(index).get("weight_map")
            if not isinstance(shards, dict) or not shards:
                raise ModelError(f"{index} has no weight_map. Download it again.")
            return [folder / name for name in sorted(set(map(str, shards.values())))]
    return [folder / WEIGHT_NAMES[0]]


class Tensors:
    """The tensors in `files`, with `prefix` (or the first of several that fits) removed."""

    def __init__(self, files: Iterable[Path], prefix: str | tuple[str, ...]) -> None:
        prefixes = (prefix,) if isinstance(prefix, str) else prefix
        self._stored: dict[str, StoredTensor] = {}
        self._taken: set[str] = set()
        for path in (paths := list(files)):
            if not path.is_file():
                raise ModelError(
                    f"The weights file {path} is missing. Download or copy the whole model."
                )
            found = _safetensors(path) if path.suffix == ".safetensors" else read_tensors(path)
            self._stored |= {_without(prefixes, name): tensor for name, tensor in found.items()}
        self._location = paths[0] if len(paths) == 1 else paths[0].parent

    def __contains__(self, name: str) -> bool:
        return name in self._stored

    def shape(self, name: str, dimensions: int) -> tuple[int, ...]:
        if name not in self:
            raise ModelError(f"The weights in {self._location} have no tensor {name}. {_ONE_MODEL}")
        if len(shape := self._stored[name].shape) != dimensions or 0 in shape:
            raise ModelError(f"{name} in {self._location} has shape {shape}. {_ONE_MODEL}")
        return shape

    def take(self, name: str, *shape: int, quantised: bool = False) -> Lazy:
        actual, stored = self.shape(name, len(shape)), self._stored[name]
        if actual != shape:
            raise ModelError(
                f"{name} in {stored.path} has shape {actual}, not {shape}. {_ONE_MODEL}"
            )
        if stored.dtype.name not in (["int8"] if quantised else _FLOATS.values()):
            raise ModelError(
                f"{name} in {stored.path} is not {'int8' if quantised else 'floating-point'}. "
                "The only quantised weights that tare reads are GLM-130B's."
            )
        self._taken.add(name)
        return stored.read

    def norm(self, name: str, width: int, bias: bool = True) -> Weights:
        gain = {"gain": self.take(f"{name}.weight", width)}
        return gain | {"bias": self.take(f"{name}.bias", width)} if bias else gain

    def linear(self, name: str, inputs: int, outputs: int, bias: bool = True) -> Weights:
        weight = {"weight": self.take(f"{name}.weight", outputs, inputs)}
        return weight | {"bias": self.take(f"{name}.bias", outputs)} if bias else weight

    def embeddings(
        self, config: ModelConfig, inputs: str, head: str
    ) -> tuple[ModelConfig, Weights]:
        """Takes the token embeddings and the output head, and corrects `config.tied_head`.

        As in transformers, a tied matrix may be stored under either name, and a stored head that
        differs from the embeddings is used even if the config says that they are tied.
        """
        stored = [name for name in (inputs, head) if name in self] or [inputs]
        names = stored if config.tied_head else [inputs, head]
        first, *other = (self.take(name, config.vocab_size, config.hidden_size) for name in names)
        if config.tied_head and (not other or np.array_equal(first(), other[0]())):
            return config, {"token_embedding": first}
        untied = dataclasses.replace(config, tied_head=False)
        return untied, {"token_embedding": first, "output_embedding": other[0]}

    def check_all_taken(self, ignored: str) -> None:
        """Refuses a leftover tensor, which would be a part of the model silently left out."""
        for name in sorted(self._stored.keys() - self._taken):
            if not re.fullmatch(ignored, name):
                raise ModelError(
                    f"The weights in {self._location} have a tensor {name}, for which the config "
                    f"has no place. {_ONE_MODEL}"
                )


def then(lazy: Lazy, change: Callable[[np.ndarray], np.ndarray]) -> Lazy:
    return lambda: change(lazy())


def split_in_three(fused: Mapping[str, Lazy]) -> Weights:
    """Splits a fused projection, whose outputs are all queries, then all keys, then all values."""

    def third(index: int, array: np.ndarray) -> np.ndarray:
        return np.split(array, 3)[index]

    return {
        part: {kind: then(lazy, functools.partial(third, index)) for kind, lazy in fused.items()}
        for index, part in enumerate(["query", "key", "value"])
    }


def _without(prefixes: tuple[str, ...], name: str) -> str:
    return name.removeprefix(next(filter(name.startswith, prefixes), ""))


def _safetensors(path: Path) -> dict[str, StoredTensor]:
    def read(name: str) -> np.ndarray:
        with safe_open(path, "numpy") as file:
            return np.asarray(file.get_tensor(name))

    def stored(name: str) -> StoredTensor:
        view = file.get_slice(name)
        dtype = dtype_named(_FLOATS.get(view.get_dtype(), "void"))
        return StoredTensor(path, tuple(view.get_shape()), dtype, functools.partial(read, name))

    try:
        with safe_open(path, "numpy") as file:
            names = file.keys()
            return {name: stored(name) for name in names}
    except SafetensorError as error:
        raise ModelError(
            f"The weights file {path} is cut off or damaged ({error}). Download it again."
        ) from None
