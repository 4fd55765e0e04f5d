"""Finds the folder that a model's name stands for, downloading it if need be."""

import contextlib
import os
from pathlib import Path

import huggingface_hub
from huggingface_hub.errors import HFValidationError

from gpt.converters.safetensors_folder import weight_files
from gpt.errors import ModelError

SHORT_NAMES = {
    "gpt2": "openai-community/gpt2",
    "gpt2-medium": "openai-community/gpt2-medium",
    "gpt2-large": "openai-community/gpt2-large",
    "gpt2-xl": "openai-community/gpt2-xl",
    "distilgpt2": "distilbert/distilgpt2",
}
_FILES = [
    "config.json",
    "tokenizer.json",
    "vocab.json",
    "merges.txt",
    "model*.safetensors",
    "model.safetensors.index.json",
]


def locate(model: str | os.PathLike[str]) -> Path:
    """A folder wins over a hub id of the same name. A model already downloaded needs no network."""
    name, path = os.fspath(model), Path(model).expanduser()
    repository = SHORT_NAMES.get(name, name)
    holds_model = (path / "config.json").exists() or (path / "tare.json").exists()
    if name and path.is_dir() and (holds_model or name not in SHORT_NAMES):
        return path
    choices = f"Give a folder, a hub id (owner/name) or one of {', '.join(SHORT_NAMES)}."
    if path.is_file():
        raise ModelError(f"The model {name!r} is a file. {choices}")
    if repository.count("/") != 1 or repository.startswith((".", "/", "~")):
        raise ModelError(f"Unknown model {name!r}: there is no such folder. {choices}")
    with contextlib.suppress(OSError, ValueError):
        folder = _snapshot(repository, local_files_only=True)
        needed = [folder / "config.json", folder / "tokenizer.json", *weight_files(folder)]
        if all(file.exists() for file in needed):
            return folder
    try:
        return _snapshot(repository, local_files_only=False)
    except HFValidationError:
        raise ModelError(f"Unknown model {name!r}: there is no such folder. {choices}") from None
    except Exception as error:  # the client's errors vary with its version and HTTP library
        cause = str(error).strip().splitlines()[0][:120]
        raise ModelError(
            f"Unknown model {name!r}: there is no such folder, and the hub did not deliver it "
            f"({cause}). {choices}"
        ) from None


def _snapshot(repository: str, local_files_only: bool) -> Path:
    return Path(
        huggingface_hub.snapshot_download(
            repository, allow_patterns=_FILES, local_files_only=local_files_only
        )
    )
