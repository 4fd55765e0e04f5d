"""The key of a result: a cell's name, its fingerprint, a method and that method's version.

The name says which cell it is, and the fingerprint covers all else that decides its numbers. Both
leave out the options that are at their defaults, so a new option disturbs no stored result.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from experiments.files import digest
from experiments.results.titles import SHOT_RULES, checkpoint_name
from experiments.spec.roles import AXES, DEFAULTS, SETTINGS

IDENTITY = (*AXES, "variant", "chat", "endpoint", "rotate")
"""A folder has one current cell for each combination of these, at each step of the model."""
DECIDING = (
    *SETTINGS,
    *("model_digest", "tokenizer_digest", "chat_digest", "attention_digest"),
    *("data_digest", "shots_digest", "demo_indices"),
)
"""These and the evaluated rows make up the fingerprint."""


def given(info: Mapping[str, Any], keys: Iterable[str]) -> dict[str, Any]:
    """Returns those of `keys` whose values are not their defaults, with the values."""
    return {key: info[key] for key in keys if key in info and info[key] != DEFAULTS.get(key)}


def name_of(info: Mapping[str, Any]) -> str:
    """A cell's identity, in a form that starts the names of its files."""
    identity = given(info, IDENTITY) | {"model": checkpoint_name(info)}
    if identity.get("select") in SHOT_RULES:  # a command gives these in place of `random`
        del identity["select"]
    if "rotate" in identity:  # another limit gives a seed other items, and not just more of them
        identity["limit"] = info["limit"]
    task = re.sub(r"[^A-Za-z0-9]+", "-", info["task"])[:40]
    return f"{task}-{info['shots']}shot-seed{info['seed']}-{digest(identity)[:16]}"


def fingerprint(info: Mapping[str, Any], test_rows: Sequence[int]) -> str:
    return digest(given(info, DECIDING), test_rows)


def differing_settings(first: Mapping[str, Any], second: Mapping[str, Any]) -> str:
    """Names what gives two cells different fingerprints."""
    ours, theirs = given(first, DECIDING), given(second, DECIDING)
    keys = (key for key in DECIDING if ours.get(key) != theirs.get(key))
    return ", ".join(key.removesuffix("_digest") for key in keys) or "items"
