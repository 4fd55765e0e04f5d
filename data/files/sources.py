"""Where a task's files are: beside the task file, in a data folder, or downloaded to a cache."""

import functools
import hashlib
import http.client
import logging
import os
import shutil
import urllib.request
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import IO

import platformdirs

from data.errors import DataError, MissingFilesError
from data.files import buckets, origins
from data.files.atomic import remove_temporary_files, replacing

_FOLDER = "few-shot-learning/"
_COMMIT = "e04d8643be91c2cce63f33e07760ff75d5aa3ad0"
_ADDRESS = f"https://raw.githubusercontent.com/tonyzhaozh/few-shot-learning/{_COMMIT}/data"
_TIMEOUT_SECONDS = 20
_MOST_NAMED = 8
_DOWNLOAD_FAULTS = (OSError, ValueError, http.client.HTTPException)
_log = logging.getLogger("tare")

DataDir = str | os.PathLike[str] | None


def data_folder(data_dir: DataDir) -> Path | None:
    given = data_dir or os.environ.get("TARE_DATA_DIR")
    return buckets.as_path(given) if given else None


def on_this_host(path: Path) -> Path:
    """`path`, or for one in a bucket its copy in the cache."""
    return buckets.local_copy(path, _cache() / "buckets") if buckets.is_remote(path) else path


def locate(names: Sequence[str], beside: Path, data_dir: DataDir) -> dict[str, Path]:
    """The path of each file. Only without a data folder is anything downloaded."""
    folder = data_folder(data_dir)
    paths = _found(names, beside)
    rest = [name for name in names if name not in paths]
    if folder is None:
        paths |= _download([name for name in rest if name in _pins()])
        paths |= {name: _download_benchmark(name) for name in rest if origins.of(name)}
        paths |= _found([name for name in rest if name not in paths], _cache())
    else:
        paths |= _found(rest, folder)
    if missing := [name for name in names if name not in paths]:
        raise missing_files(missing, beside, data_dir)
    return paths


def missing_files(names: Sequence[str], beside: Path, data_dir: DataDir) -> MissingFilesError:
    folder, by_hand = data_folder(data_dir), origins.by_hand(names[0])
    places: list[Path | None] = [folder or _cache()]
    if by_hand:
        remedy = f"Put them there, or give their folder as --data-dir; they come from {by_hand}."
    elif names[0] in _pins() or origins.of(names[0]):
        remedy = "Put them there, or leave out --data-dir and TARE_DATA_DIR to download them."
    else:
        places = [beside, folder]
        remedy = "Put them there, or correct train and test in the task file."
    more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    return MissingFilesError(
        f"Missing data files: {', '.join(names[:_MOST_NAMED])}{more} (looked in "
        f"{' and '.join(str(place) for place in places if place)}). {remedy}",
        names,
    )


def _found(names: Sequence[str], folder: Path) -> dict[str, Path]:
    """A compressed file may have been unpacked."""
    tries = [(name, folder / form) for name in names for form in (name.removesuffix(".zst"), name)]
    return {name: on_this_host(path) for name, path in tries if path.is_file()}


def cache_folder() -> Path:
    return Path(os.environ.get("TARE_CACHE_DIR") or platformdirs.user_cache_dir("tare"))


def _cache() -> Path:
    return cache_folder() / "data"


@functools.cache
def _pins() -> dict[str, str]:
    """The git blob id of each file at the pinned commit."""
    lines = (Path(__file__).parent / "pins.txt").read_text(encoding="utf-8").splitlines()
    return {_FOLDER + name: blob for blob, name in map(str.split, lines)}


def _is_pinned_file(name: str, path: Path) -> bool:
    content = path.read_bytes()
    blob = hashlib.sha1(b"blob %d\0" % len(content) + content, usedforsecurity=False)
    return blob.hexdigest() == _pins()[name]


def _download(names: Sequence[str]) -> dict[str, Path]:
    base = (os.environ.get("TARE_DATA_MIRROR") or _ADDRESS).rstrip("/")
    paths = {name: _cache() / name for name in names}
    wanted = {
        name: f"{base}/{name.removeprefix(_FOLDER)}"
        for name, path in paths.items()
        if not (path.is_file() and _is_pinned_file(name, path))
    }
    for name, address in list(wanted.items()):
        try:
            _fetch([address], paths[name], functools.partial(_is_pinned_file, name))
        except _DOWNLOAD_FAULTS as error:
            todo = "".join(f"\n  {source}\n    -> {paths[n]}" for n, source in wanted.items())
            raise DataError(
                f"Could not download {name}: {error}. Pass --data-dir, or fetch these files "
                f"yourself:{todo}"
            ) from None
        del wanted[name]
    return paths


def _download_benchmark(name: str) -> Path:
    path, origin = _cache() / name, origins.of(name)
    if path.is_file() or origin is None:
        return path
    mirror = os.environ.get("TARE_DATA_MIRROR")
    addresses = [f"{mirror.rstrip('/')}/{origin.name}"] if mirror else origin.addresses
    fetched = _cache() / "archives" / origin.name if origin.is_archive else path
    try:
        if not fetched.is_file():
            _fetch(addresses, fetched, origin.is_intact)
        if origin.is_archive:
            with origins.unpacked(fetched, name) as member:
                _write(member, path)
    except _DOWNLOAD_FAULTS as error:
        raise DataError(
            f"Could not download {name}: {error}. Pass --data-dir, or fetch it yourself:"
            + "".join(f"\n  {address}" for address in addresses)
            + f"\n    -> {fetched}"
        ) from None
    return path


def _fetch(addresses: Sequence[str], path: Path, is_intact: Callable[[Path], bool]) -> None:
    """Downloads from the first address that delivers the right file."""
    for address in addresses:
        _log.info("Downloading %s", address)
        try:
            with urllib.request.urlopen(address, timeout=_TIMEOUT_SECONDS) as response:
                _write(response, path, is_intact)
            return
        except _DOWNLOAD_FAULTS as error:
            if address == addresses[-1]:
                raise
            _log.warning("That failed (%s), so the next address is tried.", error)


def _write(source: IO[bytes], path: Path, is_intact: Callable[[Path], bool] = Path.is_file) -> None:
    # Another process may be at the same download, but would have timed out by then.
    remove_temporary_files(path, idle_seconds=3 * _TIMEOUT_SECONDS)
    with replacing(path) as file:
        shutil.copyfileobj(source, file)
        file.flush()
        if getattr(source, "length", None):  # what an HTTP response promised and did not bring
            raise ValueError("it was cut short")
        if not is_intact(Path(file.name)):
            raise ValueError("its content does not match the pinned hash")
