"""The GLM, GLM-130B and Llama converters, and the reader of PyTorch files."""

import argparse
import json
import os
import shutil

import jax
import ml_dtypes
import numpy as np
import pytest
import sentencepiece
import torch_files
from families import PIECES, Llama, piece_model, save_glm, save_glm130b
from huggingface_hub import hf_hub_download
from hypothesis import given
from hypothesis import strategies as st
from tiny import END_ID, VOCABULARY, edit_json
from torch_files import Call, Name, View

import gpt
from gpt.checkpoints import checkpoint, converters
from gpt.checkpoints.converters.source import SourceModel
from gpt.checkpoints.converters.torch_file import read_tensors
from gpt.checkpoints.weights import weights_of
from gpt.inference import beams
from gpt.text.prompts import Encoder
from gpt.text.tokenizer import open_tokenizer

SPECIAL = ("end", "start", "mask", "gmask", "sop", "eop")
LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}


def contents(folder, **options):
    return converters.read(SourceModel(folder, **options))


def special_ids(config):
    return tuple(getattr(config, f"{name}_token") for name in SPECIAL)


def refused(source, message, **options):
    """Also that nothing is left beside the source."""
    before = os.listdir(source.parent)
    with pytest.raises(gpt.ModelError, match=message):
        gpt.convert(source, source.parent / "out", **options)
    assert os.listdir(source.parent) == before


@pytest.mark.parametrize("legacy", [False, True])
@given(
    shape=st.lists(st.integers(1, 4), min_size=1, max_size=3),
    dtype=st.sampled_from([np.float32, np.float16, ml_dtypes.bfloat16, np.int8]),
    skipped=st.integers(0, 1),
)
def test_views_are_read_as_numpy_sees_them(tmp_path_factory, legacy, shape, dtype, skipped):
    storage = np.arange(np.prod(shape) * 2).astype(dtype)
    view = storage.reshape(*shape, 2)[..., skipped].T
    strides = tuple(stride // view.itemsize for stride in view.strides)
    path = tmp_path_factory.getbasetemp() / "view.pt"
    torch_files.save({"w": View(storage, skipped, view.shape, strides)}, path, legacy)
    read = read_tensors(path)["w"].read()
    assert read.dtype == view.dtype
    assert read.tolist() == view.tolist()


@pytest.mark.parametrize(
    ("offset", "shape", "strides"),
    [
        (1, (6,), (1,)),
        (0, (2, 3), (4, 1)),
        (5, (6,), (-1,)),
        (-1, (2,), (1,)),
        (0, (10**12,), (0,)),
    ],
)
def test_a_view_must_lie_within_its_storage(tmp_path, offset, shape, strides):
    view = View(np.zeros(6, np.float32), offset, shape, strides)
    with pytest.raises(gpt.ModelError, match=r"bad\.pt .*w (reaches beyond|has a negative)"):
        read_tensors(torch_files.save({"w": view}, tmp_path / "bad.pt"))


@pytest.mark.parametrize("legacy", [False, True])
def test_nothing_in_a_pickle_is_run(tmp_path, legacy):
    made = tmp_path / "made"
    content = {
        "module": {"w": np.ones(2, np.float32), "hook": Call(Name("os", "mkdir"), (str(made),))},
        "code": Call(Name("builtins", "exec"), (f"open({str(made)!r}, 'w')",)),
        "absent": Call(Name("no_such_module", "Settings"), (1, 2)),
        "random_state": Call(
            Name("numpy.core.multiarray", "_reconstruct"), (Name("numpy", "ndarray"),)
        ),
        "arguments": argparse.Namespace(layers=3),
    }
    tensors = read_tensors(torch_files.save(content, tmp_path / "model.pt", legacy))
    assert {name: stored.read().tolist() for name, stored in tensors.items()} == {"w": [1, 1]}
    assert not made.exists()


@pytest.mark.parametrize("legacy", [False, True])
def test_a_file_cut_anywhere_is_refused(tmp_path, legacy):
    path = torch_files.save({"w": np.ones(64, np.float32)}, tmp_path / "model.pt", legacy)
    whole = path.read_bytes()
    for size in range(0, len(whole), 7):
        path.write_bytes(whole[:size])
        with pytest.raises(gpt.ModelError, match=r"model\.pt is cut off or damaged"):
            read_tensors(path)


def test_any_number_of_ranks_gives_the_same_model(tmp_path):
    def digest(ranks):
        source = save_glm130b(tmp_path / f"source{ranks}", ranks)
        return checkpoint.inspect(gpt.convert(source, tmp_path / f"out{ranks}")).weights_digest

    assert digest(1) == digest(2) == digest(4)


@pytest.mark.parametrize("rank", [0, 1, 3])
def test_a_missing_rank_is_named(tmp_path, rank):
    (save_glm130b(tmp_path / "source", 4) / f"7/mp_rank_0{rank}_model_states.pt").unlink()
    refused(tmp_path / "source", rf"mp_rank_0{rank}_model_states\.pt is missing")


def test_damaged_ranks_leave_nothing_behind(tmp_path):
    path = save_glm130b(tmp_path / "source") / "7/mp_rank_01_model_states.pt"
    whole = path.read_bytes()
    path.write_bytes(whole[:-3000])
    refused(tmp_path / "source", r"mp_rank_01_model_states\.pt is cut off")
    path.write_bytes(whole)
    tensor = read_tensors(path)["transformer.layers.1.mlp.dense_4h_to_h.weight"].read().tobytes()
    path.write_bytes(whole.replace(tensor, tensor[::-1]))
    refused(tmp_path / "source", "layers.1.mlp.dense_4h_to_h.weight .* fails its checksum")


def test_the_number_of_heads_is_read_or_asked_for(tmp_path):
    told = save_glm130b(tmp_path / "told")
    assert contents(told).config.num_heads == contents(told / "7").config.num_heads == 4
    refused(told, "has 4 heads", num_heads=2)
    silent = save_glm130b(tmp_path / "silent", frequencies=False)
    refused(silent, "--num-heads")
    assert gpt.load(silent, num_heads=4).digest == gpt.load(told).digest


@pytest.mark.parametrize(("vocab_size", "first"), [(384, 0), (20_384, 20_000)])
def test_icetk_ids_follow_the_image_codes(tmp_path, tare, vocab_size, first):
    source = save_glm130b(tmp_path / "source", vocab_size=vocab_size, tokenizer=False)
    (tmp_path / "ice.model").write_bytes(piece_model())
    flags = ["--out", tmp_path / "out", "--tokenizer", tmp_path / "ice.model"]
    assert tare("convert", source, *flags)[0] == 0
    config, end = checkpoint.inspect(tmp_path / "out").config, first + PIECES
    assert special_ids(config) == (first + 2, None, end, end + 1, end + 4, end + 5)
    tokenizer, text = open_tokenizer(tmp_path / "out", config), "北京 [MASK] good"
    pieces = sentencepiece.SentencePieceProcessor(model_proto=piece_model()).encode(text)
    assert tokenizer.encode(text) == tuple(first + piece for piece in pieces)
    assert tokenizer.decode([*tokenizer.encode(text), end, vocab_size - 1]) == text


def test_a_tokenizer_that_does_not_belong_is_refused(tmp_path):
    source = save_glm130b(tmp_path / "source", vocab_size=PIECES + 2)
    refused(source, "needs 336 ids")
    (source / "notes.txt").write_text("no tokenizer")
    refused(source, "neither a tokenizer.json nor", tokenizer=source / "notes.txt")
    refused(source, "Cannot read the tokenizer", tokenizer=source / "absent")


def test_glm_s_special_ids(tmp_path):
    n = len(VOCABULARY)
    source = save_glm(tmp_path / "bpe", prefix="glm.")
    assert special_ids(contents(source).config) == (END_ID, n + 2, n + 3, n + 6, n, n + 1)
    (source / "added_tokens.json").write_text(json.dumps({"[gMASK]": 383}))
    assert contents(source).config.gmask_token == 383
    n = PIECES
    pieces = contents(save_glm(tmp_path / "pieces", "pieces")).config
    assert special_ids(pieces) == (n, n + 2, n + 3, n + 9, n + 6, n + 7)


@pytest.mark.parametrize(
    ("repository", "special", "sentence"),
    [
        (
            "openai-community/gpt2",
            (50256, 50259, 50260, 50263, 50257, 50258),
            (40313, 318, 287, 50260, 783, 13),
        ),
        (
            "FacebookAI/roberta-base",
            (2, 0, 50264, None, 50265, 50266),
            (32826, 16, 11, 50264, 122, 4),
        ),
    ],
)
def test_the_real_vocabularies_give_the_training_code_s_ids(
    tmp_path, repository, special, sentence
):
    source = save_glm(tmp_path / "source", None, vocab_size=50304)
    shutil.copy(hf_hub_download(repository, "tokenizer.json"), source)
    config = checkpoint.inspect(gpt.convert(source, tmp_path / "out")).config
    assert special_ids(config) == special
    encoder = Encoder(config, open_tokenizer(tmp_path / "out", config))
    context = encoder.context(gpt.Prompt("Paris is in ", gpt.BLANK, " now."), "infill")
    end, start, *_, sop, _ = special
    assert context.tokens == (start, *sentence, end, sop)
    spelt = encoder.tokenizer.encode("[MASK] <mask> <s> </s> <|endoftext|> <|startofpiece|>")
    assert not set(spelt) & set(special)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"relative_encoding": True}, "relative_encoding"),
        ({"block_position_encoding": False}, "block_position_encoding"),
        ({"num_layers": 1}, "no place"),
        ({"hidden_size": None}, "hidden_size is missing"),
    ],
)
def test_glm_configs_that_do_not_fit(tmp_path, changes, message):
    edit_json(save_glm(tmp_path / "source") / "config.json", **changes)
    refused(tmp_path / "source", message)


@pytest.mark.parametrize("model_type", ["glm", "glm4", "chatglm"])
def test_glm_4_is_refused_by_name(tmp_path, model_type):
    (tmp_path / "source").mkdir()
    config = {"model_type": model_type, "num_hidden_layers": 40, "partial_rotary_factor": 0.5}
    (tmp_path / "source/config.json").write_text(json.dumps(config))
    refused(tmp_path / "source", "GLM-4")


@pytest.mark.parametrize(
    "fields",
    [
        {"tie_word_embeddings": True, "rope_theta": 500.0},
        {"head_dim": 12, "num_key_value_heads": 1, "attention_bias": True}
        | {"rope_scaling": LLAMA3 | {"original_max_position_embeddings": 64}},
    ],
)
def test_llama_equals_numpy(tmp_path, fields):
    model, tokens = Llama(**fields), np.random.default_rng(0).integers(0, 300, 40)
    logits = gpt.load(model.save(tmp_path)).logits(tokens, range(40), np.tri(40))
    np.testing.assert_allclose(logits, model.logits(tokens), atol=1e-4)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"sliding_window": 16}, "does not implement sliding_window"),
        ({"quantization_config": {"bits": 4}}, "does not implement quantization_config"),
        ({"rope_scaling": {"type": "yarn", "factor": 2}}, "of type 'yarn'"),
        ({"rope_scaling": LLAMA3}, "original_max_position_embeddings is missing"),
        ({"rope_interleaved": True}, "rope_interleaved"),
        ({"attention_bias": False}, r"k_proj\.bias, for which the config has no place"),
        ({"num_key_value_heads": 3}, "must divide"),
    ],
)
def test_llama_configs_that_do_not_fit(tmp_path, changes, message):
    edit_json(Llama(attention_bias=True).save(tmp_path / "source") / "config.json", **changes)
    refused(tmp_path / "source", message)


@pytest.mark.parametrize(
    ("pieces", "wish", "start"),
    [(False, None, None), (False, True, 1), (True, None, 1), (True, False, None)],
)
def test_llama_s_start_token_follows_its_tokenizer(tmp_path, pieces, wish, start):
    Llama().save(tmp_path)
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"add_bos_token": wish}))
    if pieces:
        (tmp_path / "tokenizer.json").unlink()
        (tmp_path / "tokenizer.model").write_bytes(piece_model())
    assert contents(tmp_path).config.start_token == start


def test_a_hub_folder_with_deepspeed_s_files_is_no_glm_130b(tmp_path):
    assert contents(Llama().save(save_glm130b(tmp_path))).config.family == "llama"


def test_a_large_layer_is_stored_in_parts_and_restored_whole(tmp_path, monkeypatch):
    source = Llama().save(tmp_path / "source")
    whole = gpt.load(source)
    monkeypatch.setattr(checkpoint, "PART_BYTES", 16_000)
    split = gpt.load(gpt.convert(source, tmp_path / "out"))
    assert {"layer_001.1", "shared.1"} <= set(os.listdir(tmp_path / "out/weights"))
    assert split.digest == whole.digest
    weights = (weights_of(lm.engine.decoder) for lm in (split, whole))
    np.testing.assert_equal(*map(jax.device_get, weights))


def test_what_the_released_glm_2b_has_besides_is_passed_over(tmp_path, caplog):
    def digest(name):
        return checkpoint.inspect(gpt.convert(source, tmp_path / name)).weights_digest

    source = save_glm(tmp_path / "source")
    plain, weights = digest("plain"), source / "pytorch_model.bin"
    tensors = {name: stored.read() for name, stored in read_tensors(weights).items()}
    heads = [f"{part}.{kind}" for part in ("dense", "out_proj") for kind in ("weight", "bias")]
    torch_files.save(tensors | dict.fromkeys(heads, np.ones(3, np.float16)), weights)
    edit_json(source / "config.json", name_or_path="glm-2b", repository="ours")
    assert digest("with-head") == plain
    assert "config field repository" in caplog.text and "name_or_path" not in caplog.text


def test_beams_never_write_a_mask_token_that_is_as_likely_as_eop(tmp_path):
    source = save_glm(tmp_path, "pieces")
    config, weights = contents(source).config, source / "pytorch_model.bin"
    tensors = {name: stored.read().copy() for name, stored in read_tensors(weights).items()}
    likely = 4 * tensors["transformer.final_layernorm.bias"]
    tensors["word_embeddings.weight"][[config.eop_token, config.gmask_token]] = likely
    torch_files.save(tensors, weights)
    lm = gpt.load(source)
    context = lm.context("Paris is in", "infill")
    assert lm.next_logprobs([context])[0].argmax() in (config.eop_token, config.gmask_token)
    (found,) = beams.search(lm.engine, [context], beams.Search(beams=4, max_tokens=2))
    assert len(found) == 4 and not any(config.gmask_token in beam.tokens for beam in found)
