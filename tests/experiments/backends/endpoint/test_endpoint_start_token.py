"""A server is sent the start token that tare's own decoder would give the same model."""

import io
import json

import pytest
import sentencepiece
from chat_models import IDS, TURNS, write_tokenizer
from families import Llama
from stand_ins import OpenAI, encode
from tiny import END, END_ID, edit_json

import gpt
from experiments.backends import Endpoint, open_backend
from gpt.text.layouts import CAUSAL


def write_settings(folder, **settings):
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))


def write_pieces(folder):
    written = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(["Mood: very good", "not bad, sad enough"]),
        model_writer=written,
        vocab_size=22,
        hard_vocab_limit=False,
        minloglevel=2,
    )
    (folder / "tokenizer.model").write_bytes(written.getvalue())
    (folder / "tokenizer.json").unlink(missing_ok=True)


def asks_in_its_settings(folder):
    write_settings(folder, add_bos_token=True)


def is_of_a_family_that_expects_one(folder):
    edit_json(folder / "config.json", model_type="mistral")


def has_one_in_its_tokenizer(folder):
    write_tokenizer(folder, TURNS)


def declines_one(folder):
    write_pieces(folder)
    write_settings(folder, add_bos_token=False)


@pytest.fixture
def served(start):
    server = start(OpenAI)
    return lambda tokenizer: open_backend("tiny", endpoint=Endpoint(server.url, str(tokenizer)))


def tokens_sent(backend):
    return backend.prepare_context("Mood:", CAUSAL).tokens


@pytest.mark.parametrize(
    "change, start_tokens",
    [
        (asks_in_its_settings, (7,)),
        (is_of_a_family_that_expects_one, (7,)),
        (has_one_in_its_tokenizer, (IDS["<s>"],)),
        (write_pieces, (7,)),
        (declines_one, ()),
    ],
)
def test_a_model_s_folder_as_downloaded_or_converted(change, start_tokens, served, tmp_path):
    change(folder := Llama(bos_token_id=7).save(tmp_path / "source"))
    gpt.convert(folder, tmp_path / "converted")
    local = open_backend(tmp_path / "converted")
    assert tokens_sent(local) == start_tokens + local.tokenizer.encode("Mood:")
    for tokenizer in (folder, tmp_path / "converted"):
        assert tokens_sent(served(tokenizer)) == tokens_sent(local)


def test_a_tokenizer_without_its_model_names_the_token_itself(served, tmp_path):
    folder = Llama().save(tmp_path / "source")
    (folder / "config.json").unlink()
    write_settings(folder, add_bos_token=True, bos_token={"content": END})
    assert tokens_sent(served(folder / "tokenizer.json")) == (END_ID, *encode("Mood:"))
    write_pieces(tmp_path)
    assert tokens_sent(served(tmp_path / "tokenizer.model"))[0] == 1


def test_results_without_the_start_token_are_redone(start, through, tmp_path):
    server, folder = start(OpenAI), Llama(bos_token_id=7).save(tmp_path / "source")
    (before,) = through(server, tokenizer=folder, limit=2).cells
    server.completions.clear()
    asks_in_its_settings(folder)
    (after,) = through(server, tokenizer=folder, limit=2).cells
    assert {prompt[0] for prompt in server.prompts()} == {7}
    assert (after.logprobs != before.logprobs).all()
