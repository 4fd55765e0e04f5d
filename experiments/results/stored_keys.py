"""Decides what goes into the digests under which cells and scores are stored.

A digest must stay the same when tare gains a field or a setting, or every stored cell would be
superseded. So the fields of format version 1 are always digested, and a later field only when it
is not at its default. The names listed here are frozen: never add to them.
"""

from collections.abc import Iterable, Mapping
from typing import Any

_FIRST_ENTRIES = {
    *("model", "task", "format", "attention", "shots", "seed", "variant"),
    *("model_digest", "tokenizer_digest", "dtype", "limit", "overflow", "probes", "prior"),
    *("window", "stride", "methods_version", "data_digest", "demo_indices"),
}
_IMPLIED = {"select": ("random", "first", "others"), "scoring": ("direct",)}


def keyed_entries(info: Mapping[str, Any], keys: Iterable[str]) -> list[Any]:
    """Returns the values to digest. A later key counts only if set, as older cells lack it."""
    return [
        info[key] if key in _FIRST_ENTRIES else (key, info[key])
        for key in keys
        if key in _FIRST_ENTRIES or is_set(info, key)
    ]


def is_set(info: Mapping[str, Any], key: str) -> bool:
    """Whether a later key has another value than that which its absence stands for."""
    return info.get(key) not in (None, *_IMPLIED.get(key, ()))
