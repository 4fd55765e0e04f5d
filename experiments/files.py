"""Atomic writes, versioned JSON and digests."""

import hashlib
import itertools
import json
import operator
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from data.files.atomic import remove_temporary_files, replacing
from data.files.buckets import is_remote
from experiments.errors import RunError

FORMAT_VERSION = 1


def digest(*facts: Any) -> str:
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:24]


def check_writable(folder: Path, flag: str = "--out") -> None:
    """Fails before the work whose result would go into `folder`, which need not exist yet."""
    if is_remote(folder):
        return
    nearest = next(each for each in (folder, *folder.absolute().parents) if each.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise RunError(
            f"Cannot write in {folder}: {nearest} is not a folder that you may write to. Change "
            f"its permissions, or choose another place with {flag}."
        )


def write_atomically(
    path: Path, content: str | bytes | Iterable[bytes], like: Path | None = None
) -> None:
    """The file gets the permissions of `like`, or else keeps those that it has."""
    encoded = content.encode(errors="backslashreplace") if isinstance(content, str) else content
    parts = [encoded] if isinstance(encoded, bytes) else encoded
    if is_remote(path):
        path.write_bytes(b"".join(parts))  # a bucket shows an object only once it is whole
        return
    with replacing(path, like) as file:
        file.writelines(parts)


def replace_and_keep(
    path: Path, content: bytes, are_same: Callable[[bytes, bytes], bool] = operator.eq
) -> Path | None:
    """Writes a file, after copying other content to the next free name, such as `out.1.csv`.

    Returns the path of that copy, if one was needed.
    """
    kept = None
    if not is_remote(path):
        remove_temporary_files(path)
    if path.exists():
        if are_same(old := path.read_bytes(), content):
            return None
        names = (path.with_name(f"{path.stem}.{n}{path.suffix}") for n in itertools.count(1))
        kept = next(name for name in names if not name.exists() or are_same(name.read_bytes(), old))
        write_atomically(kept, old, like=path)
    write_atomically(path, content)
    return kept


def versioned(
    content: dict[str, Any], indent: int | None = None, version: int = FORMAT_VERSION
) -> str:
    whole = {"format_version": version, **content}
    return json.dumps(whole, ensure_ascii=False, allow_nan=False, indent=indent) + "\n"


def write_versioned(path: Path, content: dict[str, Any], version: int = FORMAT_VERSION) -> None:
    write_atomically(path, versioned(content, version=version))


def read_versioned(path: Path, newest: int = FORMAT_VERSION) -> dict[str, Any] | None:
    """Returns the file's content without its version, or None if it is damaged."""
    try:
        content = json.loads(path.read_bytes())
    except (ValueError, RecursionError):
        return None
    if not isinstance(content, dict) or not isinstance(content.get("format_version"), int):
        return None
    if (version := content.pop("format_version")) > newest:
        raise RunError(
            f"{path} has format version {version}, but this tare reads up to {newest}. "
            "Upgrade tare."
        )
    return content
