"""Downloads the built-in tasks' files into a cache, and takes them out of their archives."""

import http.client
import logging
import shutil
import tarfile
import urllib.request
import zipfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import IO

from data.errors import DataError
from data.files.atomic import remove_temporary_files, replacing
from data.files.origins import Origin, origin_of

_TIMEOUT_SECONDS = 20
_FAILURES = (OSError, ValueError, http.client.HTTPException)
_log = logging.getLogger("tare")


def download(names: Iterable[str], cache: Path) -> None:
    """Puts each file that has a known origin at `cache / name`, unless it is there already."""
    pending = [
        (name, origin, cache / "archives" / origin.name if origin.is_archive else cache / name)
        for name in names
        if (origin := origin_of(name)) and not origin.is_cached_at(cache / name)
    ]
    for index, (name, origin, target) in enumerate(pending):
        try:
            if not origin.is_cached_at(target):
                _fetch(origin, target)
            if origin.is_archive:
                _extract(target, cache / name)
        except _FAILURES as error:
            remaining = {path: each.current_addresses for _, each, path in pending[index:]}
            steps = ["\n  ".join([*urls, f"  -> {path}"]) for path, urls in remaining.items()]
            remedy = "\n  ".join(["Pass --data-dir, or fetch these files yourself:", *steps])
            raise DataError(f"Could not download {name}: {error}. {remedy}") from None


def _fetch(origin: Origin, target: Path) -> None:
    """Downloads from the first address that delivers the right file."""
    addresses = origin.current_addresses
    for address in addresses:
        _log.info("Downloading %s", address)
        try:
            with urllib.request.urlopen(address, timeout=_TIMEOUT_SECONDS) as response:
                _save(response, target, origin)
            return
        except _FAILURES as error:
            if address == addresses[-1]:
                raise
            _log.info("That failed (%s), so the next address is tried.", error)


def _extract(archive: Path, target: Path) -> None:
    """Copies one member to `target`. Paths inside the archive are never written to."""
    try:
        if archive.suffix == ".zip":
            with zipfile.ZipFile(archive) as zipped:
                _save(zipped.open(_member_for(target, zipped.namelist())), target)
        else:
            with tarfile.open(archive) as tar:
                member = tar.extractfile(_member_for(target, [m.name for m in tar if m.isfile()]))
                assert member is not None
                _save(member, target)
    except (zipfile.BadZipFile, tarfile.TarError, EOFError):
        raise ValueError(f"{archive} is damaged") from None


def _member_for(target: Path, members: Sequence[str]) -> str:
    """The member with the target's file name, preferably in a folder of the same name too."""
    matching = [member for member in members if Path(member).name == target.name]
    if not matching:
        raise ValueError("the archive does not hold it")
    return max(matching, key=lambda member: Path(member).parent.name == target.parent.name)


def _save(source: IO[bytes], target: Path, origin: Origin | None = None) -> None:
    # Another process may be downloading the same file, but would have timed out after this long.
    remove_temporary_files(target, idle_seconds=3 * _TIMEOUT_SECONDS)
    with replacing(target) as file:
        shutil.copyfileobj(source, file)
        file.flush()
        if getattr(source, "length", None):  # bytes that an HTTP response announced but never sent
            raise ValueError("it was cut short")
        if origin and not origin.matches_hash(Path(file.name)):
            raise ValueError("its content does not match the pinned hash")
