"""Llama, Mistral, Qwen and Gemma in the hub's format. `llama_families` has their differences."""

import functools

import numpy as np

from gpt.checkpoints.checkpoint import Contents, Weights
from gpt.checkpoints.converters.llama_families import FAMILIES, Family, translate
from gpt.checkpoints.converters.source import Outline, SourceModel, read_json
from gpt.checkpoints.converters.tensors import Tensors, then, weight_files
from gpt.checkpoints.converters.vocabulary import (
    check_not_only_merges,
    files_of,
    tokenizer_and_start,
)
from gpt.config import ModelConfig

# Multimodal checkpoints have either of the first two, depending on the version that saved them.
_PREFIXES = ("language_model.model.", "model.language_model.", "language_model.", "model.")
# Saved frequencies, and the parts of a multimodal model that read images.
_UNUSED = r".*rotary_emb\.inv_freq|(vision_tower|multi_modal_projector)\..*"
_NORMS = {"attention_norm": "input_layernorm", "mlp_norm": "post_attention_layernorm"}
_WITH_OUTPUT_NORMS = {
    "attention_norm": "input_layernorm",
    "attention_output_norm": "post_attention_layernorm",
    "mlp_norm": "pre_feedforward_layernorm",
    "mlp_output_norm": "post_feedforward_layernorm",
}


def read_config(source: SourceModel, add_start: bool = False) -> ModelConfig:
    return source.config(functools.partial(translate, add_start=add_start), "num_attention_heads")


def outline(source: SourceModel) -> Outline:
    family = _family(source)
    if family.name.startswith("qwen"):
        check_not_only_merges(source)
    tokenizer, add_start = tokenizer_and_start(source, family.expects_start)
    return read_config(source, add_start), files_of(tokenizer)


def read(source: SourceModel) -> Contents:
    (config, files), family = outline(source), _family(source)
    tensors = Tensors(weight_files(source.folder), _PREFIXES)
    config, shared = tensors.embeddings(config, "embed_tokens.weight", "lm_head.weight")
    shared["final_norm"] = _norm(tensors, "norm", config.hidden_size, family)
    layers = [_layer(tensors, f"layers.{n}", config, family) for n in range(config.num_layers)]
    tensors.check_all_taken(ignored=_UNUSED)
    return Contents(config, shared, layers, files)


def _family(source: SourceModel) -> Family:
    return FAMILIES[read_json(source.folder / "config.json")["model_type"]]


def _layer(tensors: Tensors, name: str, config: ModelConfig, family: Family) -> Weights:
    def attention(part: str, inputs: int, outputs: int) -> Weights:
        bias = config.attention_bias and (part != "o" or config.attention_output_bias)
        return tensors.linear(f"{name}.self_attn.{part}_proj", inputs, outputs, bias)

    def mlp(part: str, inputs: int, outputs: int) -> Weights:
        return tensors.linear(f"{name}.mlp.{part}_proj", inputs, outputs, config.mlp_bias)

    def norm(part: str, width: int) -> Weights:
        return _norm(tensors, f"{name}.{part}", width, family)

    width, inner = config.hidden_size, config.mlp_size
    wide, narrow = config.num_heads * config.head_size, config.kv_heads * config.head_size
    norms = _WITH_OUTPUT_NORMS if config.output_norms else _NORMS
    layer = {
        **{ours: norm(theirs, width) for ours, theirs in norms.items()},
        "attention": {
            "query": attention("q", width, wide),
            "key": attention("k", width, narrow),
            "value": attention("v", width, narrow),
            "output": attention("o", wide, width),
        },
        "mlp": {
            "gate": mlp("gate", width, inner),
            "up": mlp("up", width, inner),
            "down": mlp("down", inner, width),
        },
    }
    if config.query_key_norms:
        layer["attention"]["query_norm"] = norm("self_attn.q_norm", config.head_size)
        layer["attention"]["key_norm"] = norm("self_attn.k_norm", config.head_size)
    return layer


def _norm(tensors: Tensors, name: str, width: int, family: Family) -> Weights:
    gain = tensors.take(f"{name}.weight", width)
    if family.gains_start_at_zero:
        # In bfloat16, adding 1 would round away most of a small gain's digits.
        gain = then(gain, lambda stored: stored.astype(np.float32) + 1)
    return {"gain": gain}
