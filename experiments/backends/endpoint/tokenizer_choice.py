"""Chooses the tokenizer of a served model, and reads what its folder says about the model."""

import contextlib
import json
from pathlib import Path
from typing import Any, NamedTuple

import sentencepiece

from experiments.backends.endpoint.client import Client, Refused
from experiments.backends.endpoint.served import Served, first_count
from experiments.backends.endpoint.server_tokenizer import (
    SAMPLE,
    ServerTokenizer,
    find_server_tokenizer,
)
from experiments.errors import RunError
from experiments.files import digest
from gpt.checkpoints import hub
from gpt.checkpoints.checkpoint import MANIFEST
from gpt.checkpoints.converters.llama_families import FAMILIES
from gpt.checkpoints.converters.source import SourceModel, read_json
from gpt.checkpoints.converters.vocabulary import files_of, find_tokenizer, tokenizer_and_start
from gpt.errors import ModelError
from gpt.text.chat import ChatTemplate, read_chat_template
from gpt.text.contexts import Tokens
from gpt.text.end_tokens import generation_end_tokens
from gpt.text.tokenizer import JsonTokenizer, Tokenizer

_USUAL_ENDS = ("<|endoftext|>", "</s>")
_REMEDY = "Give the served model's tokenizer as --tokenizer: a hub id, a folder or a tokenizer.json"


class ChosenTokenizer(NamedTuple):
    tokenizer: Tokenizer
    digest: str
    """Covers the start token too, if neither the tokenizer's file nor the server implies it."""
    end_tokens: Tokens
    window: int | None = None
    chat_template: ChatTemplate | None = None
    added_end_tokens: Tokens = ()


def choose_tokenizer(
    client: Client, served: Served, model: str, given: str | None, chat: bool
) -> ChosenTokenizer:
    """Prefers the user's, then the server's, then the model's. A chat template needs files."""
    remote = find_server_tokenizer(client, model, served.vocabulary_size)
    if given is None and remote and not chat:
        return ChosenTokenizer(remote, remote.digest, _usual_end(remote, served))
    try:
        local = _read(model if given is None else given, served, remote, chat)
    except ModelError as error:
        if given is not None:
            raise RunError(f"--tokenizer: {error}") from None
        need = f"--endpoint {client.url} does not tokenise text for this model"
        if chat:
            need = "--chat needs the files of the model's tokenizer"
        raise RunError(
            f"{need}, and no tokenizer was found under the name {model!r}. {_REMEDY}.{served.hint}"
        ) from None
    if remote:
        _check_same_vocabulary(local.tokenizer, remote, given or model)
    return local._replace(end_tokens=local.end_tokens or _usual_end(remote, served))


def _read(name: str, served: Served, remote: Tokenizer | None, chat: bool) -> ChosenTokenizer:
    if (path := Path(name).expanduser()).is_file():
        source = SourceModel(path.parent, tokenizer=path)
    else:
        source = SourceModel(hub.locate_tokenizer(name, chat=chat))
    if (tokenizer := find_tokenizer(source)) is None:
        raise ModelError(f"{name} holds no tokenizer. Give a tokenizer.json.")
    config = _config(source.folder)
    implied = tokenizer.start or (remote.start if remote else ())
    # A chat template writes the start token itself.
    tokenizer.start = start = implied if chat else _start(source, config, tokenizer, remote)
    named = [config.get(key) for key in ("eos_token_id", "end_token", "other_end_tokens")]
    ends = [each for ids in named for each in (ids if isinstance(ids, list) else [ids])]
    own = tuple(token for token in ends if type(token) is int) or _usual_end(tokenizer, served)
    added = tuple(token for token in generation_end_tokens(source.folder) if token not in own)
    return ChosenTokenizer(
        tokenizer,
        tokenizer.digest if start == implied else digest(tokenizer.digest, start),
        own + added,
        first_count(*map(config.get, ("max_position_embeddings", "n_positions", "window"))),
        read_chat_template(source.folder, tokenizer),
        added,
    )


def _start(
    source: SourceModel, config: dict[str, Any], tokenizer: Tokenizer, remote: Tokenizer | None
) -> Tokens:
    """The start token that tare's own decoder would give the model in this folder."""
    if (source.folder / MANIFEST).exists() or config.get("model_type") == "gpt2":
        token = config.get("start_token")
        return tokenizer.start if token is None else (token,)
    if remote and not config and (tokenizer.start or remote.start):
        return tokenizer.start or remote.start
    family = FAMILIES.get(str(config.get("model_type")))
    as_converted, lacks_start = tokenizer_and_start(source, bool(family and family.expects_start))
    if not lacks_start:
        return (as_converted or tokenizer).start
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


def _config(folder: Path) -> dict[str, Any]:
    """The language model's settings. They are optional, and may be of any architecture."""
    for name, part in (("config.json", "text_config"), (MANIFEST, "config")):
        with contextlib.suppress(OSError, ValueError, TypeError):
            content = dict(json.loads((folder / name).read_bytes()))
            return content | (content.get(part) or {})
    return {}


def _usual_end(tokenizer: Tokenizer | None, served: Served) -> Tokens:
    if isinstance(tokenizer, ServerTokenizer | JsonTokenizer):
        for spelling in filter(None, [served.end_of_text, *_USUAL_ENDS]):
            if (token := tokenizer.token_id(spelling)) is not None:
                return (token,)
    return ()


def _check_same_vocabulary(local: Tokenizer, remote: ServerTokenizer, name: str) -> None:
    tokens = local.encode(SAMPLE)
    try:
        as_read = remote.decode(tokens)
    except Refused:
        as_read = ""
    if "".join(as_read.split()) != "".join(local.decode(tokens).split()):
        raise RunError(f"The server reads the token ids of {name} as other text. {_REMEDY}.")
