"""Folders whose files disagree are read as transformers reads them, or are refused."""

import json
import shutil

import numpy as np
import pytest
from chat_models import IDS, TURNS, write_tokenizer
from families import Llama, family_tensors, save_family
from safetensors.numpy import save_file
from tiny import END_ID, Tiny, edit_json, tokenizer_json

import gpt
from gpt.checkpoints import conversion, converters, hub
from gpt.checkpoints.converters.source import SourceModel
from gpt.loading import find_checkpoint, open_model

EMBEDDINGS = "model.embed_tokens.weight"


def llama():
    model = Llama()
    return model.save, model.tensors, EMBEDDINGS, "lm_head.weight"


def gpt2():
    model = Tiny()
    return model.save, model.tensors, "wte.weight", "lm_head.weight"


def neox():
    tensors, names = family_tensors("gpt-neox"), ("gpt_neox.embed_in.weight", "embed_out.weight")
    return lambda folder: save_family(folder, "gpt-neox"), dict(tensors), *names


@pytest.mark.parametrize("family", [llama, gpt2, neox])
def test_the_stored_tensors_decide_whether_the_head_is_tied(tmp_path, family):
    save, tensors, embeddings, head = family()
    edit_json(save(tmp_path) / "config.json", tie_word_embeddings=True)
    table = tensors.pop(embeddings)
    tensors.pop(head, None)
    for stored, own_head in [
        ({head: table}, None),
        ({embeddings: table, head: table.copy()}, None),
        ({embeddings: table, head: -table}, -table),
    ]:
        save_file(tensors | stored, tmp_path / "model.safetensors")
        found = converters.read(SourceModel(tmp_path))
        assert found.config.tied_head == (own_head is None)
        np.testing.assert_array_equal(found.shared["token_embedding"](), table)
        np.testing.assert_array_equal(
            found.shared.get("output_embedding", lambda: None)(), own_head
        )


@pytest.mark.parametrize(
    ("has_start", "wish", "expected"), [(True, False, (IDS["<s>"],)), (False, True, ())]
)
def test_a_post_processor_overrules_add_bos_token(tmp_path, has_start, wish, expected):
    write_tokenizer(Llama().save(tmp_path), TURNS)
    if not has_start:
        edit_json(
            tmp_path / "tokenizer.json", post_processor=json.loads(tokenizer_json())["decoder"]
        )
    edit_json(tmp_path / "tokenizer_config.json", add_bos_token=wish)
    assert open_model(tmp_path).context("a", "causal").tokens == (*expected, ord("a"))


def test_generation_stops_at_the_end_tokens_of_the_generation_config(tiny, lm, tmp_path):
    context, source = [3, 1, 4], tiny.save(tmp_path / "source")
    first = tiny.greedy(context, 1)[0]
    cached = find_checkpoint(source).folder
    (source / "generation_config.json").write_text(json.dumps({"eos_token_id": [END_ID, first]}))
    ending = gpt.load(source)
    assert lm.generate([context], max_tokens=3) != ending.generate([context], max_tokens=3) == [""]
    assert (ending.digest, ending.source.folder) == (lm.digest, cached)
    assert open_model(gpt.convert(source, tmp_path / "out")).added_end_tokens == (first,)


@pytest.fixture
def convert_by_old_rules(monkeypatch):
    """Caches the conversion of `meant` as that of `source`, without the mark of today's rules."""

    def convert(source, meant):
        convert_now = conversion.convert
        with monkeypatch.context() as patch:
            patch.setattr(conversion, "convert", lambda _, out, **__: convert_now(meant, out))
            patch.setattr(conversion, "_RULES_MARK", "older-rules")
            return find_checkpoint(source)

    return convert


def test_a_cached_copy_is_kept_only_if_it_is_still_right(tmp_path, convert_by_old_rules):
    tied = Llama(tie_word_embeddings=True)
    usual = tied.save(tmp_path / "usual")
    old = convert_by_old_rules(usual, usual)
    written = (old.folder / "tare.json").stat().st_mtime_ns
    assert (find_checkpoint(usual).folder / "tare.json").stat().st_mtime_ns == written

    tied.tensors["lm_head.weight"] = -tied.tensors[EMBEDDINGS]
    convert_by_old_rules(tied.save(tmp_path / "merged"), usual)
    assert find_checkpoint(tmp_path / "merged").weights_digest != old.weights_digest

    tuned = shutil.copytree(usual, tmp_path / "tuned")
    (tuned / "adapter_config.json").write_text('{"peft_type": "LORA"}')
    convert_by_old_rules(tuned, usual)
    with pytest.raises(gpt.ModelError, match=r"tuned holds a PEFT adapter.*merge_and_unload"):
        find_checkpoint(tuned)


def test_an_earlier_download_gains_the_settings_that_it_lacks(tiny, tmp_path, monkeypatch):
    commit = "7" * 40
    snapshot = tiny.save(tmp_path / "models--owner--name" / "snapshots" / commit)

    def download(name, revision, allow_patterns):
        for file in allow_patterns:
            (snapshot / file).write_text("{}")
        return snapshot

    published = ["config.json", "adapter_config.json", "README.md"]
    monkeypatch.setattr(hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.list_repo_files", lambda name, revision: published)
    monkeypatch.setattr("huggingface_hub.snapshot_download", download)
    with pytest.raises(gpt.ModelError, match="PEFT adapter"):
        gpt.load(f"owner/name@{commit}")
