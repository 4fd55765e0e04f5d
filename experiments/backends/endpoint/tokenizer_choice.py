"""Chooses the tokenizer of a served model, and reads what its folder says about the model."""

from typing import NamedTuple

from experiments.backends.endpoint.client import Client, Refused
from experiments.backends.endpoint.served import Served, first_count
from experiments.backends.endpoint.server_tokenizer import (
    SAMPLE,
    ServerTokenizer,
    find_server_tokenizer,
)
from experiments.errors import RunError
from experiments.files import digest
from gpt.checkpoints import tokenizer_folder
from gpt.errors import ModelError
from gpt.text.chat import ChatTemplate, read_chat_template
from gpt.text.contexts import Tokens
from gpt.text.end_tokens import generation_end_tokens
from gpt.text.tokenizer import JsonTokenizer, Tokenizer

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
    source, tokenizer = tokenizer_folder.locate(name, chat)
    config = tokenizer_folder.settings(source.folder)
    implied = tokenizer.start or (remote.start if remote else ())
    # A chat template writes the start token itself.
    is_implied = chat or (remote and implied and not config)
    start = implied if is_implied else tokenizer_folder.start_tokens(source, tokenizer)
    tokenizer.start = start
    own = tokenizer_folder.end_tokens(source.folder) or _usual_end(tokenizer, served)
    added = tuple(token for token in generation_end_tokens(source.folder) if token not in own)
    return ChosenTokenizer(
        tokenizer,
        tokenizer.digest if start == implied else digest(tokenizer.digest, start),
        own + added,
        first_count(*map(config.get, ("max_position_embeddings", "n_positions", "window"))),
        read_chat_template(source.folder, tokenizer),
        added,
    )


def _usual_end(tokenizer: Tokenizer | None, served: Served) -> Tokens:
    if isinstance(tokenizer, ServerTokenizer | JsonTokenizer):
        for spelling in filter(None, [served.end_of_text, *tokenizer_folder.USUAL_ENDS]):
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
