"""The Llama family in the hub's format: RMSNorm, SwiGLU, rotary positions and grouped queries."""

import functools
import json
from typing import Any

from gpt.checkpoints.checkpoint import Contents, Weights
from gpt.checkpoints.converters.source import SourceConfig, SourceModel, read_json
from gpt.checkpoints.converters.tensors import Tensors, weight_files
from gpt.checkpoints.converters.vocabulary import files_of, find_tokenizer
from gpt.config import ModelConfig
from gpt.errors import ModelError
from gpt.text.tokenizer import JSON_FILE, JsonTokenizer, PieceTokenizer

_ONLY_VALUES = {"rope_interleaved": False, "partial_rotary_factor": 1.0}
_KNOWN = (
    *("vocab_size", "hidden_size", "intermediate_size", "num_hidden_layers", "head_dim"),
    *("num_attention_heads", "num_key_value_heads", "max_position_embeddings", "hidden_act"),
    *("rms_norm_eps", "attention_bias", "mlp_bias", "tie_word_embeddings"),
    *("rope_theta", "rope_scaling", "rope_parameters"),
    # These change nothing in evaluation.
    *("pretraining_tp", "is_llama_config", "max_sequence_length"),
)
_SCALING = ("factor", "low_freq_factor", "high_freq_factor", "original_max_position_embeddings")


def read_config(source: SourceModel, add_start: bool = False) -> ModelConfig:
    return source.config(functools.partial(_translate, add_start=add_start), "num_attention_heads")


def read(source: SourceModel) -> Contents:
    tokenizer = find_tokenizer(source)
    path = source.folder / "tokenizer_config.json"
    add_start = read_json(path).get("add_bos_token") if path.exists() else None
    if add_start is False and isinstance(tokenizer, JsonTokenizer) and tokenizer.start:
        content = json.loads(tokenizer.files[JSON_FILE]) | {"post_processor": None}
        tokenizer = JsonTokenizer(json.dumps(content).encode(), source.folder)
    if add_start is None:
        add_start = isinstance(tokenizer, PieceTokenizer)
    # The config gets a start token only if the tokenizer does not add one by itself.
    config = read_config(source, bool(add_start) and tokenizer is not None and not tokenizer.start)
    tensors = Tensors(weight_files(source.folder), prefix="model.")
    table = config.vocab_size, config.hidden_size
    shared = {
        "token_embedding": tensors.take("embed_tokens.weight", *table),
        "final_norm": tensors.norm("norm", config.hidden_size, bias=False),
    }
    if not config.tied_head:
        shared["output_embedding"] = tensors.take("lm_head.weight", *table)
    layers = [_layer(tensors, f"layers.{number}", config) for number in range(config.num_layers)]
    tensors.check_all_taken(ignored=r"lm_head\.weight|.*rotary_emb\.inv_freq")
    return Contents(config, shared, layers, files_of(tokenizer))


def _translate(settings: SourceConfig, add_start: bool) -> ModelConfig:
    settings.check(_KNOWN, _ONLY_VALUES)
    ends = settings.get("eos_token_id", [])
    ends = ends if isinstance(ends, list) else [ends]
    return ModelConfig(
        family="llama",
        vocab_size=settings["vocab_size"],
        hidden_size=settings["hidden_size"],
        num_layers=settings["num_hidden_layers"],
        num_heads=settings["num_attention_heads"],
        mlp_size=settings["intermediate_size"],
        window=settings.get("max_position_embeddings", 2048),
        num_kv_heads=settings.get("num_key_value_heads"),
        head_width=settings.get("head_dim"),
        activation=settings.activation("hidden_act", "silu"),
        gated_mlp=True,
        norm="rms",
        norm_epsilon=settings.get("rms_norm_eps", 1e-6),
        attention_bias=settings.get("attention_bias", False),
        mlp_bias=settings.get("mlp_bias", False),
        tied_head=settings.get("tie_word_embeddings", False),
        positions="rotary",
        end_token=next(iter(ends), None),
        other_end_tokens=tuple(ends[1:]),
        start_token=settings.get("bos_token_id", 1) if add_start else None,
        **_rotary(settings),
    )


def _rotary(settings: SourceConfig) -> dict[str, Any]:
    field = "rope_scaling" if "rope_scaling" in settings else "rope_parameters"
    rope = settings.get(field, {})
    kind = rope.get("rope_type", rope.get("type", "default")) if isinstance(rope, dict) else rope
    if not isinstance(rope, dict) or kind not in ("default", "llama3"):
        raise ModelError(f"{field} is of type {kind!r}; tare implements default and llama3.")
    scaling = _SCALING if kind == "llama3" else ()
    rope = SourceConfig(rope)
    rope.check(("rope_type", "type", "rope_theta", *scaling), _ONLY_VALUES)
    return {
        "rotary_base": rope.get("rope_theta", settings.get("rope_theta", 10_000.0)),
        "rotary_scaling": tuple(rope[name] for name in scaling),
    }


def _layer(tensors: Tensors, name: str, config: ModelConfig) -> Weights:
    def attention(part: str, inputs: int, outputs: int) -> Weights:
        bias = config.attention_bias
        return tensors.linear(f"{name}.self_attn.{part}_proj", inputs, outputs, bias)

    def mlp(part: str, inputs: int, outputs: int) -> Weights:
        return tensors.linear(f"{name}.mlp.{part}_proj", inputs, outputs, config.mlp_bias)

    width, inner = config.hidden_size, config.mlp_size
    wide, narrow = config.num_heads * config.head_size, config.kv_heads * config.head_size
    return {
        "attention_norm": tensors.norm(f"{name}.input_layernorm", width, bias=False),
        "attention": {
            "query": attention("q", width, wide),
            "key": attention("k", width, narrow),
            "value": attention("v", width, narrow),
            "output": attention("o", wide, width),
        },
        "mlp_norm": tensors.norm(f"{name}.post_attention_layernorm", width, bias=False),
        "mlp": {
            "gate": mlp("gate", width, inner),
            "up": mlp("up", width, inner),
            "down": mlp("down", inner, width),
        },
    }
