"""GLM (Du et al. 2022) in the hub's format, with a GPT-2, RoBERTa or SentencePiece vocabulary."""

import dataclasses
import json
from typing import Any

from gpt.checkpoints.checkpoint import Contents, Weights
from gpt.checkpoints.converters.source import Outline, SourceConfig, SourceModel, read_json
from gpt.checkpoints.converters.tensors import Tensors, split_in_three, weight_files
from gpt.checkpoints.converters.vocabulary import check_room, files_of, find_tokenizer
from gpt.config import ModelConfig
from gpt.errors import ModelError
from gpt.text.tokenizer import JSON_FILE, JsonTokenizer, Tokenizer

_ONLY_VALUES = {
    "block_position_encoding": True,
    "relative_encoding": False,
    "tie_word_embeddings": True,
}
_KNOWN = (
    *("vocab_size", "hidden_size", "num_layers", "num_attention_heads", "max_sequence_length"),
    # These change nothing in evaluation; attention_scale only reorders float16 arithmetic.
    *("attention_scale", "checkpoint_activations", "checkpoint_num_layers", "parallel_output"),
    *("spell_func", "spell_length", "pool_token"),
)
_SPELLINGS = {
    "end_token": "<|endoftext|>",
    "start_token": "[CLS]",
    "mask_token": "[MASK]",
    "gmask_token": "[gMASK]",
    "sop_token": "<|startofpiece|>",
    "eop_token": "<|endofpiece|>",
}
# The ids that GLM's training code gives the special tokens, as offsets from the vocabulary's size.
_AFTER_GPT2 = dict(zip(_SPELLINGS, (-1, 2, 3, 6, 0, 1), strict=True))
_AFTER_PIECES = dict(zip(_SPELLINGS, (0, 2, 3, 9, 6, 7), strict=True))
_AFTER_ROBERTA = {"mask_token": -1, "sop_token": 0, "eop_token": 1}


def is_blank_filling(settings: dict[str, Any]) -> bool:
    fields = {"block_position_encoding", "max_sequence_length"}
    return settings.get("model_type") == "glm" and bool(fields & settings.keys())


def read_config(source: SourceModel) -> ModelConfig:
    return source.config(_translate, "num_attention_heads")


def outline(source: SourceModel) -> Outline:
    config = read_config(source)
    tokenizer = find_tokenizer(source)
    if tokenizer is not None:
        tokenizer, special = _special_tokens(tokenizer, source)
        check_room(max(tokenizer.size, 1 + max(special.values())), config.vocab_size, source)
        config = dataclasses.replace(config, **special)
        if config.gmask_token is None:
            config = dataclasses.replace(config, also_trained_for=(), unidirectional=False)
    return config, files_of(tokenizer)


def read(source: SourceModel) -> Contents:
    config, files = outline(source)
    tensors = Tensors(weight_files(source.folder), prefix="glm.")
    width = config.hidden_size
    shared = {
        "token_embedding": tensors.take("word_embeddings.weight", config.vocab_size, width),
        "final_norm": tensors.norm("transformer.final_layernorm", width),
    }
    for table in ("position_embedding", "block_position_embedding"):
        shared[table] = tensors.take(f"transformer.{table}s.weight", config.position_count, width)
    layers = [_layer(tensors, f"transformer.layers.{n}", config) for n in range(config.num_layers)]
    # The released glm-2b also holds a classification head, which blank filling never uses.
    tensors.check_all_taken(ignored=r"lm_head\.weight|(dense|out_proj)\.(weight|bias)")
    return Contents(config, shared, layers, files)


def _translate(settings: SourceConfig) -> ModelConfig:
    settings.check(_KNOWN, _ONLY_VALUES)
    width = settings["hidden_size"]
    return ModelConfig(
        family="glm",
        vocab_size=settings["vocab_size"],
        hidden_size=width,
        num_layers=settings["num_layers"],
        num_heads=settings["num_attention_heads"],
        mlp_size=4 * width if isinstance(width, int) else 0,
        window=settings["max_sequence_length"],
        activation="gelu_erf",
        positions="learned-2d",
        trained_attention="infill",
        also_trained_for=("gmask", "causal"),
        unidirectional=True,
    )


def _special_tokens(tokenizer: Tokenizer, source: SourceModel) -> tuple[Tokenizer, dict[str, Any]]:
    """Returns the tokenizer without added tokens, so that no text spells one, and the special ids.

    Ids in the tokenizer's files take precedence over those that GLM's training code assigns.
    """
    named: dict[str, Any] = {}
    offsets, special = _AFTER_PIECES, {}
    if isinstance(tokenizer, JsonTokenizer):
        content = json.loads(tokenizer.files[JSON_FILE])
        named = {token["content"]: token["id"] for token in content.pop("added_tokens", ())}
        content |= {"added_tokens": [], "post_processor": None}
        tokenizer = bare = JsonTokenizer(json.dumps(content).encode(), source.folder)
        named |= {s: bare.token_id(s) for s in _SPELLINGS.values() if bare.token_id(s) is not None}
        offsets = _AFTER_GPT2
        if bare.token_id("<s>") == 0 and bare.token_id("</s>") == 2:
            offsets, special = _AFTER_ROBERTA, {"start_token": 0, "end_token": 2}
    if (path := source.folder / "added_tokens.json").exists():
        named |= read_json(path)
        if not all(type(token) is int for token in named.values()):
            raise ModelError(f"{path} must map each token to its id. Download it again.")
    usual = {field: tokenizer.size + offset for field, offset in offsets.items()}
    return tokenizer, special | {f: named.get(_SPELLINGS[f], token) for f, token in usual.items()}


def _layer(tensors: Tensors, name: str, config: ModelConfig) -> Weights:
    width, inner = config.hidden_size, config.mlp_size
    return {
        "attention_norm": tensors.norm(f"{name}.input_layernorm", width),
        "attention": {
            **split_in_three(tensors.linear(f"{name}.attention.query_key_value", width, 3 * width)),
            "output": tensors.linear(f"{name}.attention.dense", width, width),
        },
        "mlp_norm": tensors.norm(f"{name}.post_attention_layernorm", width),
        "mlp": {
            "up": tensors.linear(f"{name}.mlp.dense_h_to_4h", width, inner),
            "down": tensors.linear(f"{name}.mlp.dense_4h_to_h", inner, width),
        },
    }
