"""Finds the folder that a model's name stands for, downloading it if need be."""

import contextlib
import os
from pathlib import Path

from huggingface_hub import constants

from gpt import paths
from gpt.checkpoints.converters import config_of
from gpt.checkpoints.converters.tensors import WEIGHT_NAMES, weight_files
from gpt.checkpoints.converters.vocabulary import PIECE_FILES
from gpt.errors import ModelError

SHORT_NAMES = {
    "gpt2": "openai-community/gpt2",
    "gpt2-medium": "openai-community/gpt2-medium",
    "gpt2-large": "openai-community/gpt2-large",
    "gpt2-xl": "openai-community/gpt2-xl",
    "distilgpt2": "distilbert/distilgpt2",
}
_TOKENIZERS = ("tokenizer.json", "merges.txt", *PIECE_FILES)
_SETTINGS = ("config.json", "vocab.json", "added_tokens.json", "tokenizer_config.json")


def locate(model: str | os.PathLike[str], weights: bool = True) -> Path:
    """Returns the model's folder: a local one, or else an earlier download, or else a new one."""
    if paths.is_remote(model):
        if not (paths.as_path(model) / "tare.json").exists():
            raise ModelError(
                f"{model} holds no converted model. Put one there with `tare convert`."
            )
        return paths.as_path(model)
    name, path = os.fspath(model), Path(model).expanduser()
    repository = SHORT_NAMES.get(name, name)
    holds_model = (path / "config.json").exists() or (path / "tare.json").exists()
    if name and path.is_dir() and (holds_model or name not in SHORT_NAMES):
        return path
    choices = f"Give a folder, a hub id (owner/name) or one of {', '.join(SHORT_NAMES)}."
    if path.is_file():
        raise ModelError(f"The model {name!r} is a file. {choices}")
    unknown = f"Unknown model {name!r}: there is no such folder"
    if repository.count("/") != 1 or repository.startswith((".", "/", "~")):
        raise ModelError(f"{unknown}. {choices}")
    with contextlib.suppress(OSError, ValueError):
        folder = _downloaded(repository)
        has_tokenizer = any((folder / name).exists() for name in _TOKENIZERS)
        is_complete = not weights or (has_tokenizer and _has_weights(folder))
        if is_complete and (folder / "config.json").exists():
            return folder
    from huggingface_hub.errors import GatedRepoError, HFValidationError

    try:
        return _download(repository, weights)
    except ModelError:
        raise
    except HFValidationError:
        raise ModelError(f"{unknown}. {choices}") from None
    except Exception as error:  # the client's errors vary with its version and HTTP library
        if isinstance(error, OSError) and error.errno in paths.WRITE_FAULTS:
            error.filename = error.filename or constants.HF_HUB_CACHE
            raise
        if any(isinstance(each, GatedRepoError) for each in (error, error.__cause__)):
            raise ModelError(
                f"The model {name} is gated. Accept its licence at {constants.ENDPOINT}/"
                f"{repository}, then run `hf auth login` or set HF_TOKEN."
            ) from None
        cause = str(error).strip().partition("\n")[0][:120]
        raise ModelError(
            f"{unknown}, and the hub did not deliver it ({cause}). {choices} "
            "A private model needs `hf auth login` or HF_TOKEN."
        ) from None


def _downloaded(repository: str) -> Path:
    """Looks in the hub's cache by its documented paths, since the client is slow to import."""
    cached = Path(constants.HF_HUB_CACHE, "models--" + repository.replace("/", "--"))
    return cached / "snapshots" / (cached / "refs" / "main").read_text().strip()


def _download(repository: str, weights: bool) -> Path:
    """Downloads the config first, and the weights (in one format) only if it is supported."""
    import huggingface_hub

    patterns = [*_SETTINGS, *_TOKENIZERS]
    folder = Path(huggingface_hub.snapshot_download(repository, allow_patterns=patterns))
    config_of(folder)
    for name in WEIGHT_NAMES if weights else ():
        patterns = [name.replace(".", "*."), f"{name}.index.json"]
        folder = Path(huggingface_hub.snapshot_download(repository, allow_patterns=patterns))
        if _has_weights(folder):
            break
    return folder


def _has_weights(folder: Path) -> bool:
    return all(file.exists() for file in weight_files(folder))
