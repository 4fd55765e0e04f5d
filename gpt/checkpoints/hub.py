"""Finds the folder that a model's name stands for, downloading it if need be."""

import contextlib
import functools
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from huggingface_hub import constants

from gpt import paths
from gpt.checkpoints.converters import ADAPTER_FILE, config_of
from gpt.checkpoints.converters.tensors import WEIGHT_NAMES, weight_files
from gpt.checkpoints.converters.vocabulary import PIECE_FILES
from gpt.errors import ModelError
from gpt.text.chat import CHAT_FILES, read_chat_template
from gpt.text.end_tokens import GENERATION_FILE

SHORT_NAMES = {
    "gpt2": "openai-community/gpt2",
    "gpt2-medium": "openai-community/gpt2-medium",
    "gpt2-large": "openai-community/gpt2-large",
    "gpt2-xl": "openai-community/gpt2-xl",
    "distilgpt2": "distilbert/distilgpt2",
}
_TOKENIZERS = ("tokenizer.json", "merges.txt", *PIECE_FILES)
_SETTINGS = ("config.json", "vocab.json", "added_tokens.json", ADAPTER_FILE, *CHAT_FILES)
_COMMIT = re.compile(r"[0-9a-f]{40}")
_CHOICES = f"Give a folder, a hub id (owner/name) or one of {', '.join(SHORT_NAMES)}."


class _Repository(NamedTuple):
    """A model on the hub, which users write as `OWNER/NAME` or `OWNER/NAME@REVISION`."""

    name: str
    revision: str

    def cached(self) -> Path | None:
        """Looks in the hub's cache by its documented paths, since the client is slow to import."""
        cache = Path(constants.HF_HUB_CACHE, "models--" + self.name.replace("/", "--"))
        with contextlib.suppress(OSError, ValueError):
            is_commit = _COMMIT.fullmatch(self.revision)
            commit = self.revision if is_commit else (cache / "refs" / self.revision).read_text()
            return cache / "snapshots" / commit.strip()
        return None

    def download(self, patterns: Sequence[str]) -> Path:
        from huggingface_hub import snapshot_download

        return Path(
            snapshot_download(self.name, revision=self.revision, allow_patterns=[*patterns])
        )


def locate(model: str | os.PathLike[str], weights: bool = True) -> Path:
    """Returns the model's folder: a local one, or else an earlier download, or else a new one."""
    if isinstance(found := _parse(model), _Repository):
        folder = found.cached()
        is_configured = folder is not None and (folder / "config.json").exists()
        if folder and is_configured and (not weights or _is_complete(folder)):
            _add_missing_settings(found.name, folder)
            return folder
        with _explaining_failure(model, found):
            return _download(found, weights)
    return found


def locate_tokenizer(model: str | os.PathLike[str], chat: bool = False) -> Path:
    """Like `locate`, but for any architecture. It needs the tokenizer, and any chat template."""
    if isinstance(found := _parse(model), _Repository):
        folder = found.cached()
        if folder and _has_tokenizer(folder) and (not chat or read_chat_template(folder, None)):
            _add_missing_settings(found.name, folder)
            return folder
        # An earlier download may lack the chat template, so it is sought at the same commit.
        at_commit = found._replace(revision=folder.name) if folder else found
        with _explaining_failure(model, found):
            return at_commit.download([*_SETTINGS, *_TOKENIZERS])
    return found


def commit_of(folder: Path | None) -> str | None:
    """Returns the commit that a folder in the hub's cache holds, and None for any other folder."""
    is_snapshot = folder and folder.parent.name == "snapshots" and _COMMIT.fullmatch(folder.name)
    return folder.name if folder and is_snapshot else None


def _parse(model: str | os.PathLike[str]) -> Path | _Repository:
    if paths.is_remote(model):
        if not (paths.as_path(model) / "tare.json").exists():
            raise ModelError(
                f"{model} holds no converted model. Put one there with `tare convert`."
            )
        return paths.as_path(model)
    name, path = os.fspath(model), Path(model).expanduser()
    holds_model = (path / "config.json").exists() or (path / "tare.json").exists()
    if name and path.is_dir() and (holds_model or name not in SHORT_NAMES):
        return path
    if path.is_file():
        raise ModelError(f"The model {name!r} is a file. {_CHOICES}")
    given, at, revision = name.partition("@")
    repository = SHORT_NAMES.get(given, given)
    if repository.count("/") != 1 or repository.startswith((".", "/", "~")):
        raise ModelError(f"Unknown model {name!r}: there is no such folder. {_CHOICES}")
    if at and (not revision or ".." in revision or revision.startswith("/")):
        raise ModelError(f"The model {name!r} needs a branch, a tag or a commit after its @.")
    return _Repository(repository, revision or "main")


@contextlib.contextmanager
def _explaining_failure(model: str | os.PathLike[str], repository: _Repository) -> Iterator[None]:
    from huggingface_hub.errors import GatedRepoError, HFValidationError, RevisionNotFoundError

    name = os.fspath(model)
    unknown = f"Unknown model {name!r}: there is no such folder"
    address = f"{constants.ENDPOINT}/{repository.name}"
    try:
        yield
    except ModelError:
        raise
    except HFValidationError:
        raise ModelError(f"{unknown}. {_CHOICES}") from None
    except Exception as error:  # the client's errors vary with its version and HTTP library
        if isinstance(error, OSError) and error.errno in paths.WRITE_FAULTS:
            error.filename = error.filename or constants.HF_HUB_CACHE
            raise
        causes = (error, error.__cause__)
        if any(isinstance(each, GatedRepoError) for each in causes):
            raise ModelError(
                f"The model {name} is gated. Accept its licence at {address}, then run "
                "`hf auth login` or set HF_TOKEN."
            ) from None
        if any(isinstance(each, RevisionNotFoundError) for each in causes):
            raise ModelError(
                f"{repository.name} has no revision {repository.revision!r}. Its branches, tags "
                f"and commits are listed at {address}."
            ) from None
        cause = str(error).strip().partition("\n")[0][:120]
        raise ModelError(
            f"{unknown}, and the hub did not deliver it ({cause}). {_CHOICES} "
            "A private model needs `hf auth login` or HF_TOKEN."
        ) from None


def _download(repository: _Repository, weights: bool) -> Path:
    """Downloads the config first, and the weights (in one format) only if it is supported."""
    folder = repository.download([*_SETTINGS, *_TOKENIZERS])
    config_of(folder)
    for name in WEIGHT_NAMES if weights else ():
        folder = repository.download([name.replace(".", "*."), f"{name}.index.json"])
        if _has_weights(folder):
            break
    return folder


@functools.cache
def _add_missing_settings(name: str, folder: Path) -> None:
    """Completes a download that was made with fewer files. Offline, the model is used as it is."""
    mark = paths.cache_folder() / "complete-downloads" / folder.name
    if (folder / GENERATION_FILE).exists() or mark.exists():
        return
    from huggingface_hub import list_repo_files

    with contextlib.suppress(Exception):  # the client's errors vary with its version
        published = set(list_repo_files(name, revision=folder.name)).intersection(_SETTINGS)
        if missing := [file for file in published if not (folder / file).exists()]:
            _Repository(name, folder.name).download(missing)
        mark.mkdir(parents=True)


def _is_complete(folder: Path) -> bool:
    with contextlib.suppress(OSError, ValueError):
        return _has_tokenizer(folder) and _has_weights(folder)
    return False


def _has_tokenizer(folder: Path) -> bool:
    return any((folder / name).exists() for name in _TOKENIZERS)


def _has_weights(folder: Path) -> bool:
    return all(file.exists() for file in weight_files(folder))
