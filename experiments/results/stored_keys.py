"""Decides what goes into the digests under which cells and scores are stored.

A digest must stay the same when tare gains a field or a setting, or every stored cell would be
superseded. So the fields of format version 1 are always digested, and a later field only when it
is not at its default. The names listed here are frozen: never add to them.
"""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

from pydantic import BaseModel

from data.schema.task import Task
from data.schema.task_parts import Beams, Documents, Format, Generation, GlmRules, ShotPool

_FIRST_FIELDS = {
    Task: "replace probe_replaces generation documents glm lettered length_normalised "
    "greedy_match size shots_from shot_pool",
    Format: "instruction after_instruction input template separator labels shot_ending",
    Generation: "max_tokens extract stop pattern match beams released_top_tokens released_probes",
    Beams: "count length_penalty no_repeat_ngram min_tokens",
    Documents: "stride bytes weights",
    GlmRules: "patterns max_length multitask recounts",
    ShotPool: "size first",
}
_FIRST_ENTRIES = {
    *("model", "task", "format", "attention", "shots", "seed", "variant"),
    *("model_digest", "tokenizer_digest", "dtype", "limit", "overflow", "probes", "prior"),
    *("window", "stride", "methods_version", "data_digest", "demo_indices"),
}
_IMPLIED = {"select": ("random", "first", "others"), "scoring": ("direct",)}


def keyed_fields(part: BaseModel, names: Collection[str] | None = None) -> dict[str, Any]:
    """Returns the fields to digest of a task or of a part of one, among `names` if given."""
    first = next((v1.split() for kind, v1 in _FIRST_FIELDS.items() if isinstance(part, kind)), [])
    fields = {}
    for name, field in type(part).model_fields.items():
        value = getattr(part, name)
        is_default = value == field.get_default(call_default_factory=True)
        if (names is None or name in names) and (name in first or not is_default):
            fields[name] = keyed_fields(value) if isinstance(value, BaseModel) else value
    return fields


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
