"""How the families' `config.json` and tensor names are read, without running a model."""

import dataclasses
import json
from pathlib import Path

import pytest
from families import CONFIGS, family_tensors, save_family
from safetensors.numpy import save_file
from tiny import edit_json

import experiments
import gpt
from gpt.checkpoints import converters
from gpt.checkpoints.converters.source import SourceModel
from gpt.loading import open_model

FOLDER = Path(__file__).parents[2] / "golden"
GOLDEN = json.loads((FOLDER / "families.json").read_text())
RELEASED = json.loads((FOLDER / "released_configs.json").read_text())
EVERY = CONFIGS | RELEASED
QWEN, MISTRAL, PYTHIA = "Qwen/Qwen3-8B", "mistralai/Mistral-7B-v0.1", "EleutherAI/pythia-160m"
GEMMA, MULTIMODAL = "google/gemma-3-1b-it", "google/gemma-3-4b-it"


@pytest.fixture
def read(tmp_path):
    def config_of(settings):
        (tmp_path / "config.json").write_text(json.dumps(settings))
        return converters.config_of(tmp_path)

    return config_of


@pytest.mark.parametrize("name", EVERY)
def test_plan_counts_the_parameters_that_transformers_does(read, tmp_path, caplog, name):
    read(EVERY[name])
    plan = experiments.plan(model=str(tmp_path), topology="8xh100")
    assert f" {GOLDEN[name]['parameters']:,} parameters" in plan
    assert not caplog.records


@pytest.mark.parametrize("name", EVERY)
def test_a_config_means_the_same_after_transformers_has_saved_it(read, caplog, name):
    """That spells out every default and each layer's type, and moves the rotary settings."""
    saved, original = read(GOLDEN[name]["saved_config"]), read(EVERY[name])
    assert saved.head_size == original.head_size
    assert dataclasses.replace(saved, head_width=original.head_width) == original
    assert not caplog.records


@pytest.mark.parametrize("name", RELEASED)
def test_a_harmless_unknown_field_only_draws_a_warning(read, caplog, name):
    assert read(RELEASED[name] | {"trained_by": "us"}) == read(RELEASED[name])
    assert "trained_by" in caplog.text


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        (QWEN, {"rope_scaling": {"rope_type": "yarn", "factor": 4}}, "'yarn'.* remove it"),
        (QWEN, {"quantization_config": {"bits": 4}}, "does not implement quantization_config"),
        (QWEN, {"dual_chunk_attention_config": {}}, "does not implement dual_chunk"),
        (QWEN, {"model_type": "qwen3_moe"}, "model_type 'qwen3_moe'"),
        (QWEN, {"use_mrope": True}, "use_mrope is True"),
        (QWEN, {"layer_types": ["linear_attention"] * 36}, "layer_types has 'linear_attention'"),
        (QWEN, {"layer_types": ["sliding_attention"] * 36}, "sliding_window is null"),
        (QWEN, {"layer_types": ["full_attention"]}, "must list 36 layers"),
        (QWEN, {"rope_scaling": "yarn"}, "rope_scaling must be a JSON object"),
        (MISTRAL, {"sliding_window": 0}, "sliding_window should be greater than 0"),
        (MISTRAL, {"partial_rotary_factor": 0.5}, "partial_rotary_factor is 0.5"),
        (MISTRAL, {"attention_bias": True}, "attention_bias is True"),
        (GEMMA, {"use_bidirectional_attention": True}, "use_bidirectional_attention is True"),
        (GEMMA, {"attn_logit_softcapping": 50.0}, "does not implement attn_logit_softcapping"),
        (GEMMA, {"sliding_window_pattern": "LLLG"}, "sliding_window_pattern must be a whole"),
        (GEMMA, {"rope_theta": None}, "rope_theta"),
        (MULTIMODAL, {"text_config": {"num_experts": 8}}, "does not implement num_experts"),
        (MULTIMODAL, {"quantization": {"bits": 4}}, "does not implement quantization"),
        (PYTHIA, {"rope_scaling": {"type": "dynamic", "factor": 2}}, "of type 'dynamic'"),
        (PYTHIA, {"rotary_pct": 25}, "share of a head"),
        (PYTHIA, {"hidden_act": "swish2"}, "hidden_act is 'swish2'"),
    ],
)
def test_a_field_that_would_change_the_output_is_refused(read, name, changes, message):
    with pytest.raises(gpt.ModelError, match=f"config.json.*{message}"):
        read(RELEASED[name] | changes)


def test_multimodal_tensors_may_have_either_prefix(tmp_path):
    def digest(folder):
        return open_model(folder).weights_digest

    name = "gemma3-multimodal"
    renamed = {
        "model." + key.replace("language_model.model.", "language_model."): tensor
        for key, tensor in family_tensors(name).items()
    }
    save_file(renamed, save_family(tmp_path / "new", name) / "model.safetensors")
    assert digest(tmp_path / "new") == digest(save_family(tmp_path / "old", name))


@pytest.mark.parametrize(
    ("name", "wish", "start"),
    [("gemma2", None, 2), ("gemma2", False, None), ("qwen2", None, None), ("gpt-neox", True, 0)],
)
def test_the_start_token(tmp_path, name, wish, start):
    save_family(tmp_path, name)
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"add_bos_token": wish}))
    found = converters.read(SourceModel(tmp_path)).config
    assert found == dataclasses.replace(converters.config_of(tmp_path), start_token=start)


@pytest.mark.parametrize("name", ["qwen2", "gpt-neox"])
def test_merges_alone_are_not_read_with_gpt2_s_rules(tmp_path, name):
    (save_family(tmp_path, name) / "tokenizer.json").rename(tmp_path / "merges.txt")
    with pytest.raises(gpt.ModelError, match=r"merges\.txt but no tokenizer\.json"):
        converters.read(SourceModel(tmp_path))


def test_weights_of_another_family_are_refused(tmp_path):
    config = save_family(tmp_path, "qwen3") / "config.json"
    edit_json(config, model_type="mistral", max_window_layers=None)
    with pytest.raises(gpt.ModelError, match=r"k_norm\.weight, for which the config has no place"):
        converters.read(SourceModel(tmp_path))
