"""Reads a tokenizer with its start and end tokens, for a model of any architecture."""

import contextlib
import json
from pathlib import Path
from typing import Any

import sentencepiece

from gpt.checkpoints import hub
from gpt.checkpoints.checkpoint import MANIFEST
from gpt.checkpoints.converters.llama_families import FAMILIES
from gpt.checkpoints.converters.source import SourceModel, read_json
from gpt.checkpoints.converters.vocabulary import files_of, find_tokenizer, tokenizer_and_start
from gpt.errors import ModelError
from gpt.text.contexts import Tokens
from gpt.text.tokenizer import JsonTokenizer, Tokenizer

USUAL_ENDS = ("<|endoftext|>", "</s>")


def locate(name: str, chat: bool = False) -> tuple[SourceModel, Tokenizer]:
    """Takes a hub id, a folder or a tokenizer's file."""
    if (path := Path(name).expanduser()).is_file():
        source = SourceModel(path.parent, tokenizer=path)
    else:
        source = SourceModel(hub.locate_tokenizer(name, chat=chat))
    if (tokenizer := find_tokenizer(source)) is None:
        raise ModelError(f"{name} holds no tokenizer. Give a tokenizer.json.")
    return source, tokenizer


def settings(folder: Path) -> dict[str, Any]:
    """The language model's settings, which are optional."""
    for name, part in (("config.json", "text_config"), (MANIFEST, "config")):
        with contextlib.suppress(OSError, ValueError, TypeError):
            content = dict(json.loads((folder / name).read_bytes()))
            return content | (content.get(part) or {})
    return {}


def end_tokens(folder: Path) -> Tokens:
    named = map(settings(folder).get, ("eos_token_id", "end_token", "other_end_tokens"))
    ends = [each for ids in named for each in (ids if isinstance(ids, list) else [ids])]
    return tuple(token for token in ends if type(token) is int)


def start_tokens(source: SourceModel, tokenizer: Tokenizer) -> Tokens:
    """The start token that tare's own decoder would give the model in this folder."""
    config = settings(source.folder)
    if (source.folder / MANIFEST).exists() or config.get("model_type") == "gpt2":
        token = config.get("start_token")
        return tokenizer.start if token is None else (token,)
    family = FAMILIES.get(str(config.get("model_type")))
    if not tokenizer_and_start(source, bool(family and family.expects_start))[1]:
        return tokenizer.start
    token = config.get("bos_token_id", family.defaults.get("bos_token_id", 1) if family else None)
    return (token,) if type(token) is int else _named_start(source.folder, tokenizer)


def _named_start(folder: Path, tokenizer: Tokenizer) -> Tokens:
    """The start token that the tokenizer's own files name, for a folder with no config."""
    if not isinstance(tokenizer, JsonTokenizer):
        (content,) = files_of(tokenizer).values()
        piece = sentencepiece.SentencePieceProcessor(model_proto=content).bos_id()
        return (piece,) if piece >= 0 else ()
    named = read_json(folder / "tokenizer_config.json").get("bos_token")
    token = tokenizer.token_id(str(named.get("content") if isinstance(named, dict) else named))
    if token is None:
        raise ModelError(f"{folder} asks for a start token, but names none. Add its config.json.")
    return (token,)
