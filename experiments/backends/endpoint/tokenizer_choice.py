"""Chooses the tokenizer of a served model, and reads what its folder says about the model."""

import contextlib
import json
from pathlib import Path
from typing import Any, NamedTuple

from experiments.backends.endpoint.client import Client, Refused
from experiments.backends.endpoint.served import Served, first_count
from experiments.backends.endpoint.server_tokenizer import (
    SAMPLE,
    ServerTokenizer,
    find_server_tokenizer,
)
from experiments.errors import RunError
from gpt.checkpoints import hub
from gpt.checkpoints.checkpoint import MANIFEST
from gpt.checkpoints.converters.source import SourceModel
from gpt.checkpoints.converters.vocabulary import find_tokenizer
from gpt.errors import ModelError
from gpt.text.chat import ChatTemplate, read_chat_template
from gpt.text.contexts import Tokens
from gpt.text.tokenizer import JsonTokenizer, Tokenizer, read_tokenizer

_USUAL_ENDS = ("<|endoftext|>", "</s>")
_REMEDY = "Give the served model's tokenizer as --tokenizer: a hub id, a folder or a tokenizer.json"


class ChosenTokenizer(NamedTuple):
    tokenizer: Tokenizer
    end_tokens: Tokens
    window: int | None = None
    chat_template: ChatTemplate | None = None


def choose_tokenizer(
    client: Client, served: Served, model: str, given: str | None, chat: bool
) -> ChosenTokenizer:
    """Prefers the user's, then the server's, then the model's. A chat template needs files."""
    remote = find_server_tokenizer(client, model, served.vocabulary_size)
    if given is None and remote and not chat:
        return ChosenTokenizer(remote, _usual_end(remote, served))
    try:
        local = _read(model if given is None else given, served, chat)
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
        # A SentencePiece file does not say whether a start token opens each text.
        local.tokenizer.start = local.tokenizer.start or remote.start
    return local._replace(end_tokens=local.end_tokens or _usual_end(remote, served))


def _read(name: str, served: Served, chat: bool) -> ChosenTokenizer:
    tokenizer: Tokenizer | None
    if (path := Path(name).expanduser()).is_file():
        folder, tokenizer = path.parent, read_tokenizer(path)
    else:
        folder = hub.locate_tokenizer(name, chat=chat)
        tokenizer = find_tokenizer(SourceModel(folder))
    if tokenizer is None:
        raise ModelError(f"{name} holds no tokenizer. Give a tokenizer.json.")
    config = _config(folder)
    named = [config.get(key) for key in ("eos_token_id", "end_token", "other_end_tokens")]
    ends = [each for ids in named for each in (ids if isinstance(ids, list) else [ids])]
    return ChosenTokenizer(
        tokenizer,
        tuple(token for token in ends if type(token) is int) or _usual_end(tokenizer, served),
        first_count(*map(config.get, ("max_position_embeddings", "n_positions", "window"))),
        read_chat_template(folder, tokenizer),
    )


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
