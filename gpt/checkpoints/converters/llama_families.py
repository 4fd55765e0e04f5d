"""How the families that are built like Llama differ, and the translation of their `config.json`."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from gpt.checkpoints.converters import rope
from gpt.checkpoints.converters.rope import FULL, SLIDING
from gpt.checkpoints.converters.source import SourceConfig
from gpt.config import ModelConfig
from gpt.errors import ModelError


@dataclass(frozen=True, kw_only=True)
class Family:
    name: str
    defaults: Mapping[str, Any]
    """Its own fields of `config.json`, and the values that transformers gives omitted fields."""
    fixed: Mapping[str, Any] = field(default_factory=dict)
    """The fields of `ModelConfig` that all its models share."""
    harmless: tuple[str, ...] = ()
    """Fields of released configs that change nothing in evaluation."""
    activation: tuple[str, str] = ("hidden_act", "silu")
    """The field that names the activation, and its default."""
    expects_start: bool = False
    """Whether texts open with the start token if the tokenizer's files do not say."""
    gains_start_at_zero: bool = False
    """Whether norms multiply by 1 + w, and not by w."""


_QWEN: dict[str, Any] = {
    "max_position_embeddings": 32_768,
    "num_key_value_heads": 32,
    "use_sliding_window": False,
    "sliding_window": 4096,
    "max_window_layers": 28,
    "layer_types": None,
}
_GEMMA: dict[str, Any] = {
    "hidden_size": 2304,
    "intermediate_size": 9216,
    "num_hidden_layers": 26,
    "num_attention_heads": 8,
    "num_key_value_heads": 4,
    "head_dim": 256,
    "query_pre_attn_scalar": 256,
    "attention_bias": False,
    "tie_word_embeddings": True,
    "sliding_window": 4096,
    "layer_types": None,
    "bos_token_id": 2,
    "eos_token_id": 1,
}
_MISTRAL = Family(
    name="mistral",
    defaults={
        "max_position_embeddings": 131_072,
        "num_key_value_heads": 8,
        "sliding_window": 4096,
        "layer_types": None,
        "eos_token_id": 2,
    },
    expects_start=True,
)


def _gemma(name: str, defaults: Mapping[str, Any], **fixed: bool) -> Family:
    return Family(
        name=name,
        defaults={**_GEMMA, **defaults},
        fixed={"scaled_embedding": True, "output_norms": True, **fixed},
        harmless=("hidden_act", "sliding_window_size"),
        activation=("hidden_activation", "gelu_pytorch_tanh"),
        expects_start=True,
        gains_start_at_zero=True,
    )


_GEMMA2 = {
    "vocab_size": 256_000,
    "max_position_embeddings": 8192,
    "sliding_window_pattern": 2,
    "attn_logit_softcapping": 50.0,
    "final_logit_softcapping": 30.0,
}
_GEMMA3 = {
    "vocab_size": 262_208,
    "max_position_embeddings": 131_072,
    "sliding_window_pattern": 6,
    "rope_theta": 1_000_000.0,
    "rope_local_base_freq": 10_000.0,
}
FAMILIES = {
    "llama": Family(
        name="llama",
        defaults={"attention_bias": False, "mlp_bias": False},
        harmless=("is_llama_config",),
    ),
    "mistral": _MISTRAL,
    "ministral": _MISTRAL,  # how transformers saves a Mistral that has `layer_types`
    "qwen2": Family(
        name="qwen2",
        defaults=_QWEN,
        fixed={"attention_bias": True, "attention_output_bias": False},
    ),
    "qwen3": Family(
        name="qwen3",
        defaults=_QWEN | {"head_dim": 128, "attention_bias": False},
        fixed={"query_key_norms": True},
    ),
    "gemma2": _gemma("gemma2", _GEMMA2),
    "gemma3": _gemma("gemma3", _GEMMA3, query_key_norms=True),
    "gemma3_text": _gemma("gemma3", _GEMMA3, query_key_norms=True),
}
"""By the config's `model_type`."""

_KNOWN = (
    *("vocab_size", "hidden_size", "intermediate_size", "num_hidden_layers", "head_dim"),
    *("num_attention_heads", "num_key_value_heads", "max_position_embeddings"),
    *("rms_norm_eps", "tie_word_embeddings", *rope.FIELDS),
    # These change nothing in evaluation.
    *("pretraining_tp", "max_sequence_length", "cache_implementation"),
)
# Where a family does not have one of these fields, it may only state what the family does anyway.
_SWITCHES = ("attention_bias", "mlp_bias", "use_mrope", "use_bidirectional_attention")
_OF_IMAGES = (
    *("vision_config", "mm_tokens_per_image"),
    *("image_token_index", "boi_token_index", "eoi_token_index"),
)
_OVER_TEXT_CONFIG = ("bos_token_id", "eos_token_id", "tie_word_embeddings", "num_attention_heads")


def translate(settings: SourceConfig, add_start: bool) -> ModelConfig:
    family = FAMILIES[settings["model_type"]]
    if settings["model_type"] == "gemma3":
        settings = _text_model(settings)
    known = (*_KNOWN, *family.defaults, *family.harmless, family.activation[0])
    only = {name: family.fixed.get(name, False) for name in _SWITCHES if name not in known}
    settings.check(known, rope.WHOLE_HEADS | only)
    settings = settings.with_defaults(family.defaults)
    if "rope_local_base_freq" in family.defaults:
        rotary = rope.config_fields_by_layer_type(settings)
    else:
        rotary = rope.config_fields(rope.parameters(settings), settings.get("rope_theta", 10_000.0))
    if not (sliding := _sliding(settings)):
        rotary.pop("sliding_rotary_base", None)
    choices = {"attention_bias": settings.get("attention_bias", False), **family.fixed}
    return ModelConfig(
        family=family.name,
        vocab_size=settings["vocab_size"],
        hidden_size=settings["hidden_size"],
        num_layers=settings["num_hidden_layers"],
        num_heads=settings["num_attention_heads"],
        mlp_size=settings["intermediate_size"],
        window=settings.get("max_position_embeddings", 2048),
        num_kv_heads=settings.get("num_key_value_heads"),
        head_width=settings.get("head_dim"),
        activation=settings.activation(*family.activation),
        gated_mlp=True,
        norm="rms",
        norm_epsilon=settings.get("rms_norm_eps", 1e-6),
        score_width=settings.get("query_pre_attn_scalar"),
        score_cap=settings.get("attn_logit_softcapping"),
        logit_cap=settings.get("final_logit_softcapping"),
        mlp_bias=settings.get("mlp_bias", False),
        tied_head=settings.get("tie_word_embeddings", False),
        positions="rotary",
        start_token=settings.get("bos_token_id", 1) if add_start else None,
        **settings.end_tokens(),
        **choices,
        **rotary,
        **sliding,
    )


def _text_model(settings: SourceConfig) -> SourceConfig:
    """Returns the language model's part of a multimodal config."""
    settings.check(("text_config", *_OF_IMAGES, *_OVER_TEXT_CONFIG), {})
    text = settings.part("text_config")
    text.update({name: settings[name] for name in _OVER_TEXT_CONFIG if name in settings})
    return text


def _sliding(settings: SourceConfig) -> dict[str, Any]:
    """Returns the window and its layers, which `layer_types` lists or an older field implies."""
    window = settings.get("sliding_window") if settings.get("use_sliding_window", True) else None
    count = settings.whole_number("num_hidden_layers", least=1)
    if "layer_types" in settings:
        types = settings["layer_types"]
        if not isinstance(types, list) or len(types) != count:
            raise ModelError(f"layer_types must list {count} layers. Download the file again.")
        if others := [kind for kind in types if kind not in (SLIDING, FULL)]:
            raise ModelError(f"layer_types has {others[0]!r}; tare implements {SLIDING}, {FULL}.")
        layers = [layer for layer, kind in enumerate(types) if kind == SLIDING]
    elif "sliding_window_pattern" in settings:
        period = settings.whole_number("sliding_window_pattern", least=1)
        layers = [layer for layer in range(count) if (layer + 1) % period]
    else:
        first = settings.whole_number("max_window_layers") if "max_window_layers" in settings else 0
        layers = [] if window is None else list(range(first, count))
    if layers and window is None:
        raise ModelError(
            "Some layers slide, but sliding_window is null or switched off. Set it, or give every "
            f"layer the type {FULL} in layer_types."
        )
    return {"sliding_window": window, "sliding_layers": tuple(layers)} if layers else {}
