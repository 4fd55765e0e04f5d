"""Reads the settings of rotary positions (RoPE), as transformers 4 and 5 each spell them.

Version 4 has `rope_theta` and `rope_scaling`. Version 5 puts both into `rope_parameters`, which in
Gemma 3 holds one such object for each type of layer.
"""

from typing import Any

from gpt.checkpoints.converters.source import SourceConfig
from gpt.errors import ModelError

FIELDS = ("rope_theta", "rope_scaling", "rope_parameters")
WHOLE_HEADS = {"rope_interleaved": False, "partial_rotary_factor": 1.0}
SLIDING, FULL = "sliding_attention", "full_attention"
_ORIGINAL_WINDOW = "original_max_position_embeddings"
_SCALING = {
    "default": (),
    "linear": ("factor",),
    "llama3": ("factor", "low_freq_factor", "high_freq_factor", _ORIGINAL_WINDOW),
}


def parameters(settings: SourceConfig) -> SourceConfig:
    return settings.part("rope_scaling" if "rope_scaling" in settings else "rope_parameters")


def config_fields(rope: SourceConfig, base: float) -> dict[str, Any]:
    """Translates one object of settings. `base` applies if it has no `rope_theta` of its own."""
    kind = _kind(rope)
    if kind not in _SCALING:
        raise ModelError(
            f"The rotary scaling is of type {kind!r}; tare implements {', '.join(_SCALING)}. If "
            "it was added only to extend the context window, remove it from a copy of the folder."
        )
    rope.check(("rope_type", "type", "rope_theta", _ORIGINAL_WINDOW, *_SCALING[kind]), WHOLE_HEADS)
    fields = {"rotary_base": rope.get("rope_theta", base)}
    if kind == "linear":
        fields["rotary_stretch"] = rope["factor"]
    if kind == "llama3":
        fields["rotary_scaling"] = tuple(rope[name] for name in _SCALING[kind])
    return fields


def config_fields_by_layer_type(settings: SourceConfig) -> dict[str, Any]:
    """Gemma 3 scales only its full layers, and gives its sliding layers a base of their own."""
    by_type = settings.part("rope_parameters")
    by_type.check((SLIDING, FULL), {})
    sliding = by_type.part(SLIDING)
    if _kind(sliding) != "default":
        raise ModelError(
            f"The sliding layers' rotary scaling is of type {_kind(sliding)!r}; tare scales only "
            "the other layers, as the released models do."
        )
    sliding_base = config_fields(sliding, settings["rope_local_base_freq"])["rotary_base"]
    scaling = settings.part("rope_scaling")
    full = by_type.part(FULL) | scaling | ({"rope_type": _kind(scaling)} if scaling else {})
    fields = config_fields(SourceConfig(full), settings["rope_theta"])
    return fields | {"sliding_rotary_base": sliding_base}


def _kind(rope: SourceConfig) -> str:
    return str(rope.get("rope_type", rope.get("type", "default")))
