"""Reads from a model's folder which tokens end what the model writes."""

import json
from pathlib import Path
from typing import Any

from gpt.errors import ModelError
from gpt.text.contexts import Tokens

GENERATION_FILE = "generation_config.json"


def generation_end_tokens(folder: Path) -> Tokens:
    """Those of `generation_config.json`, which often lists more than the model's config."""
    return _ids(_read(folder / GENERATION_FILE).get("eos_token_id"))


def declared_end_tokens(folder: Path) -> Tokens:
    """All that a folder names, be it of any architecture in the hub's format or a converted one."""
    config, converted = _read(folder / "config.json"), _read(folder / "tare.json").get("config", {})
    named = [part.get("eos_token_id") for part in (config, config.get("text_config") or {})]
    named += [converted.get("end_token"), converted.get("other_end_tokens")]
    return tuple(dict.fromkeys(sum(map(_ids, named), ()) + generation_end_tokens(folder)))


def _ids(named: object) -> Tokens:
    listed = named if isinstance(named, list) else [named]
    return tuple(token for token in listed if type(token) is int and token >= 0)


def _read(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes())) if path.exists() else {}
    except (ValueError, TypeError) as error:
        raise ModelError(f"{path} is damaged ({error}). Download it again.") from None
