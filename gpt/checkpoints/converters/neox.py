"""GPT-NeoX in the hub's format, which is also the architecture of Pythia."""

import functools

import numpy as np
from einops import rearrange

from gpt.checkpoints.checkpoint import Contents, Weights
from gpt.checkpoints.converters import rope
from gpt.checkpoints.converters.source import Outline, SourceConfig, SourceModel
from gpt.checkpoints.converters.tensors import Tensors, split_in_three, then, weight_files
from gpt.checkpoints.converters.vocabulary import (
    check_not_only_merges,
    files_of,
    tokenizer_and_start,
)
from gpt.config import ModelConfig
from gpt.errors import ModelError

_KNOWN = (
    *("vocab_size", "hidden_size", "intermediate_size", "num_hidden_layers", "hidden_act"),
    *("num_attention_heads", "max_position_embeddings", "layer_norm_eps", "attention_bias"),
    *("tie_word_embeddings", "use_parallel_residual", "rotary_emb_base", "rotary_pct"),
    *("partial_rotary_factor", *rope.FIELDS),
)
# The head under its other name, saved causal masks and saved frequencies.
_UNUSED = r"embed_out\.weight|.*\.attention\.(masked_)?bias|.*rotary_emb\.inv_freq"


def read_config(source: SourceModel, add_start: bool = False) -> ModelConfig:
    return source.config(functools.partial(_translate, add_start=add_start), "num_attention_heads")


def outline(source: SourceModel) -> Outline:
    check_not_only_merges(source)
    tokenizer, add_start = tokenizer_and_start(source)
    return read_config(source, add_start), files_of(tokenizer)


def read(source: SourceModel) -> Contents:
    config, files = outline(source)
    tensors = Tensors(weight_files(source.folder), prefix="gpt_neox.")
    head = "lm_head.weight" if "lm_head.weight" in tensors else "embed_out.weight"
    config, shared = tensors.embeddings(config, "embed_in.weight", head)
    shared["final_norm"] = tensors.norm("final_layer_norm", config.hidden_size)
    layers = [_layer(tensors, f"layers.{number}", config) for number in range(config.num_layers)]
    tensors.check_all_taken(ignored=_UNUSED)
    return Contents(config, shared, layers, files)


def _translate(settings: SourceConfig, add_start: bool) -> ModelConfig:
    settings.check(_KNOWN, {})
    width = settings.whole_number("hidden_size", least=1)
    heads = settings.whole_number("num_attention_heads", least=1)
    rotary = rope.parameters(settings)
    base = settings.get("rotary_emb_base", settings.get("rope_theta", 10_000.0))
    share = settings.get("rotary_pct", settings.get("partial_rotary_factor", 0.25))
    share = rotary.pop("partial_rotary_factor", share)
    if not isinstance(share, int | float) or not 0 < share <= 1:
        raise ModelError(f"The share of a head that is rotated must be in (0, 1], not {share!r}.")
    return ModelConfig(
        family="gpt-neox",
        vocab_size=settings["vocab_size"],
        hidden_size=width,
        num_layers=settings["num_hidden_layers"],
        num_heads=heads,
        mlp_size=settings["intermediate_size"],
        window=settings.get("max_position_embeddings", 2048),
        activation=settings.activation("hidden_act", "gelu"),
        norm_epsilon=settings.get("layer_norm_eps", 1e-5),
        parallel_residual=settings.get("use_parallel_residual", True),
        attention_bias=settings.get("attention_bias", True),
        tied_head=settings.get("tie_word_embeddings", False),
        positions="rotary",
        rotary_width=int(width // heads * share),
        start_token=settings.get("bos_token_id", 0) if add_start else None,
        **settings.end_tokens(),
        **rope.config_fields(rotary, base),
    )


def _layer(tensors: Tensors, name: str, config: ModelConfig) -> Weights:
    def by_part(array: np.ndarray) -> np.ndarray:
        """The fused projection holds each head's query, key and value together."""
        return rearrange(array, "(a part h) ... -> (part a h) ...", part=3, a=config.num_heads)

    width, bias = config.hidden_size, config.attention_bias
    fused = tensors.linear(f"{name}.attention.query_key_value", width, 3 * width, bias)
    return {
        "attention_norm": tensors.norm(f"{name}.input_layernorm", width),
        "attention": {
            **split_in_three({kind: then(lazy, by_part) for kind, lazy in fused.items()}),
            "output": tensors.linear(f"{name}.attention.dense", width, width, bias),
        },
        "mlp_norm": tensors.norm(f"{name}.post_attention_layernorm", width),
        "mlp": {
            "up": tensors.linear(f"{name}.mlp.dense_h_to_4h", width, config.mlp_size),
            "down": tensors.linear(f"{name}.mlp.dense_4h_to_h", config.mlp_size, width),
        },
    }
