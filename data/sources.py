"""Where a task's files are: beside the task file, in a data folder, or downloaded to a cache."""

import functools
import hashlib
import http.client
import logging
import os
import urllib.request
from collections.abc import Sequence
from pathlib import Path

import platformdirs

from data.errors import DataError, MissingFilesError

_FOLDER = "few-shot-learning/"
_COMMIT = "e04d8643be91c2cce63f33e07760ff75d5aa3ad0"
_ADDRESS = f"https://raw.githubusercontent.com/tonyzhaozh/few-shot-learning/{_COMMIT}/data"
_TIMEOUT_SECONDS = 20
_log = logging.getLogger("tare")


def locate(names: Sequence[str], beside: Path, data_dir: Path | None) -> dict[str, Path]:
    """The path of each file. Only without a data folder is anything downloaded."""
    if data_dir is None and os.environ.get("TARE_DATA_DIR"):
        data_dir = Path(os.environ["TARE_DATA_DIR"])
    paths = {name: beside / name for name in names if (beside / name).is_file()}
    rest = [name for name in names if name not in paths]
    if data_dir is None:
        paths |= _download([name for name in rest if name in _pins()])
    else:
        paths |= {name: data_dir / name for name in rest if (data_dir / name).is_file()}
    if missing := [name for name in names if name not in paths]:
        pinned = missing[0] in _pins()
        places = [data_dir] if pinned else [beside, data_dir]
        remedy = (
            "Put them there, or leave out --data-dir and TARE_DATA_DIR to download them."
            if pinned
            else "Put them there, or correct train and test in the task file."
        )
        raise MissingFilesError(
            f"Missing data files: {', '.join(missing)} (looked in "
            f"{' and '.join(str(place) for place in places if place)}). {remedy}"
        )
    return paths


@functools.cache
def _pins() -> dict[str, str]:
    """The git blob id of each file at the pinned commit."""
    lines = (Path(__file__).parent / "pins.txt").read_text(encoding="utf-8").splitlines()
    return {_FOLDER + name: blob for blob, name in map(str.split, lines)}


def _is_pinned_content(name: str, content: bytes) -> bool:
    blob = hashlib.sha1(b"blob %d\0" % len(content) + content, usedforsecurity=False)
    return blob.hexdigest() == _pins()[name]


def _download(names: Sequence[str]) -> dict[str, Path]:
    cache = Path(os.environ.get("TARE_CACHE_DIR") or platformdirs.user_cache_dir("tare")) / "data"
    base = (os.environ.get("TARE_DATA_MIRROR") or _ADDRESS).rstrip("/")
    paths = {name: cache / name for name in names}
    wanted = {
        name: f"{base}/{name.removeprefix(_FOLDER)}"
        for name, path in paths.items()
        if not (path.is_file() and _is_pinned_content(name, path.read_bytes()))
    }
    for name, address in list(wanted.items()):
        try:
            _fetch(name, address, paths[name])
        except (OSError, ValueError, http.client.HTTPException) as error:
            todo = "".join(f"\n  {source}\n    -> {paths[n]}" for n, source in wanted.items())
            raise DataError(
                f"Could not download {name}: {error}. Pass --data-dir, or fetch these files "
                f"yourself:{todo}"
            ) from None
        del wanted[name]
    return paths


def _fetch(name: str, address: str, path: Path) -> None:
    _log.info("Downloading %s", name)
    with urllib.request.urlopen(address, timeout=_TIMEOUT_SECONDS) as response:
        content = response.read()
    if not _is_pinned_content(name, content):
        raise ValueError("its content does not match the pinned hash")
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    draft.write_bytes(content)
    draft.replace(path)
