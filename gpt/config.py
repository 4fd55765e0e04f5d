"""The sizes and choices that turn the one decoder into a particular model."""

import dataclasses
from dataclasses import dataclass
from typing import Any

from gpt.errors import ModelError

LAYOUTS = ("causal", "prefix", "block", "infill", "gmask")
_CHOICES: dict[str, tuple[Any, ...]] = {
    "activation": ("gelu_tanh", "gelu_erf", "relu", "silu"),
    "positions": ("learned", "learned-2d", "rotary", "rotary-fp16"),
    "norm": ("layer", "rms"),
    "weight_bits": (None, 8, 4),
}
_SIZES = ("vocab_size", "hidden_size", "num_layers", "num_heads", "mlp_size", "window")
_OPTIONAL_SIZES = ("num_kv_heads", "head_width")
_TOKENS = ("end_token", "start_token", "mask_token", "gmask_token", "sop_token", "eop_token")
_LISTS = ("other_end_tokens", "also_trained_for", "rotary_scaling")


@dataclass(frozen=True, kw_only=True)
class ModelConfig:
    """Stored beside every checkpoint, so a new field needs a default that changes no old model."""

    family: str = "gpt2"
    """Where the weights came from. The decoder never reads it."""
    vocab_size: int
    hidden_size: int
    num_layers: int
    num_heads: int
    mlp_size: int
    window: int
    """The most tokens that one sequence may have."""
    num_kv_heads: int | None = None
    """Fewer than `num_heads` where groups of queries share their keys and values."""
    head_width: int | None = None
    """Where it is not `hidden_size / num_heads`."""

    activation: str = "gelu_tanh"
    gated_mlp: bool = False
    norm: str = "layer"
    norm_epsilon: float = 1e-5
    deep_norm: bool = False
    """The residual is the normalised input times sqrt(2 layers), not the input."""
    attention_bias: bool = True
    mlp_bias: bool = True
    tied_head: bool = True
    positions: str = "learned"
    rotary_base: float = 10_000.0
    rotary_scaling: tuple[float, ...] = ()
    """Llama 3's factor, low and high frequency factors, and original window."""
    weight_bits: int | None = None
    """The width of a layer's quantised matrices."""
    scale_groups: int = 1
    """How many equal runs of inputs have scales of their own in the two output matrices."""

    end_token: int | None = None
    """Ends generation, and stands in for an empty context."""
    other_end_tokens: tuple[int, ...] = ()
    start_token: int | None = None
    """GLM's [CLS], which opens every sequence."""
    mask_token: int | None = None
    gmask_token: int | None = None
    sop_token: int | None = None
    eop_token: int | None = None
    first_text_token: int = 0
    """What is added to a SentencePiece id."""

    trained_attention: str = "causal"
    also_trained_for: tuple[str, ...] = ()
    unidirectional: bool = False
    """`causal` writes the whole text into a [gMASK] blank, as GLM does."""

    def __post_init__(self) -> None:
        for name in _LISTS:
            object.__setattr__(self, name, tuple(getattr(self, name)))  # JSON has no tuples
        given = [name for name in _OPTIONAL_SIZES if getattr(self, name) is not None]
        for name in (*_SIZES, *given, "scale_groups"):
            size = getattr(self, name)
            if type(size) is not int or size < 1:
                raise ModelError(f"{name} must be a positive whole number, not {size!r}.")
        for name, choices in _CHOICES.items():
            if (value := getattr(self, name)) not in choices:
                raise ModelError(
                    f"Unknown {name} {value!r}; choose from {', '.join(map(str, choices))}."
                )
        numbers = [(name, getattr(self, name)) for name in ("norm_epsilon", "rotary_base")]
        for name, value in [*numbers, *(("rotary_scaling", v) for v in self.rotary_scaling)]:
            if not isinstance(value, int | float) or not value > 0:
                raise ModelError(f"{name} must be a positive number, not {value!r}.")
        for name in _TOKENS:
            if (token := getattr(self, name)) is not None and token not in range(self.vocab_size):
                raise ModelError(f"{name} {token!r} is outside the vocabulary.")
        self._check_heads()

    def _check_heads(self) -> None:
        if self.head_width is None and self.hidden_size % self.num_heads:
            raise ModelError(
                f"num_heads ({self.num_heads}) must divide hidden_size ({self.hidden_size})."
            )
        if self.num_heads % self.kv_heads:
            raise ModelError(
                f"num_kv_heads ({self.kv_heads}) must divide num_heads ({self.num_heads})."
            )
        if self.is_rotary and self.head_size % 2:
            raise ModelError(f"Rotary positions need heads of even width, not {self.head_size}.")

    @property
    def head_size(self) -> int:
        return self.head_width or self.hidden_size // self.num_heads

    @property
    def kv_heads(self) -> int:
        return self.num_kv_heads or self.num_heads

    @property
    def is_rotary(self) -> bool:
        return self.positions.startswith("rotary")

    @property
    def position_count(self) -> int:
        """GLM's two tables have a row more than its window."""
        return self.window + (self.positions == "learned-2d")

    @property
    def end_tokens(self) -> tuple[int, ...]:
        ends = (self.end_token, self.eop_token, *self.other_end_tokens)
        return tuple(token for token in ends if token is not None)

    def is_trained_for(self, attention: str) -> bool:
        return attention == self.trained_attention or attention in self.also_trained_for

    def choices(self) -> dict[str, Any]:
        """The fields that differ from their default, which a later field leaves as they are."""
        values = ((field, getattr(self, field.name)) for field in dataclasses.fields(self))
        return {field.name: value for field, value in values if value != field.default}
