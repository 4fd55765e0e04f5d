"""The sizes and choices that turn the one decoder into a particular model."""

import dataclasses
import functools
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import Field, TypeAdapter, ValidationError

from gpt.errors import ModelError

Activation = Literal["gelu_tanh", "gelu_erf", "relu", "silu"]
Size = Annotated[int, Field(strict=True, gt=0)]
Positive = Annotated[float, Field(strict=True, gt=0)]
_validator: Any = functools.cache(TypeAdapter)


@dataclass(frozen=True, kw_only=True)
class ModelConfig:
    """Stored beside every checkpoint, so a new field needs a default that changes no old model."""

    family: str = "gpt2"
    """Where the weights came from. The decoder never reads it."""
    vocab_size: Size
    hidden_size: Size
    num_layers: Size
    num_heads: Size
    mlp_size: Size
    window: Size
    """The context window: the most tokens that one sequence may have."""
    num_kv_heads: Size | None = None
    """Set for grouped-query attention, where it is less than `num_heads`."""
    head_width: Size | None = None
    """Set only where it differs from `hidden_size / num_heads`."""

    activation: Activation = "gelu_tanh"
    gated_mlp: bool = False
    norm: Literal["layer", "rms"] = "layer"
    norm_epsilon: Positive = 1e-5
    deep_norm: bool = False
    output_norms: bool = False
    """Whether the outputs of attention and of the MLP are normalised too, as in Gemma."""
    query_key_norms: bool = False
    parallel_residual: bool = False
    """Whether the MLP reads the layer's input, as attention does, and not attention's result."""
    scaled_embedding: bool = False
    """Whether token embeddings are multiplied by the square root of `hidden_size`."""
    score_width: Positive | None = None
    """Attention scores are divided by its square root. By default it is the width of a head."""
    score_cap: Positive | None = None
    """Attention scores x become cap tanh(x / cap)."""
    logit_cap: Positive | None = None
    """The same soft cap, on the logits."""
    gated_lookahead: bool = False
    """Whether each head has a learned gate on its attention to later tokens."""
    attention_bias: bool = True
    attention_output_bias: bool = True
    """False if `attention_bias` covers only the queries, keys and values, as in Qwen2."""
    mlp_bias: bool = True
    tied_head: bool = True
    positions: Literal["learned", "learned-2d", "rotary", "rotary-fp16"] = "learned"
    rotary_base: Positive = 10_000.0
    rotary_scaling: tuple[Positive, ...] = ()
    """Llama 3's scaling: (factor, low_freq_factor, high_freq_factor, original context window)."""
    rotary_stretch: Positive = 1.0
    """Linear scaling: positions are divided by this."""
    rotary_width: Size | None = None
    """Set if only this many of each head's features are rotated."""
    sliding_layers: tuple[int, ...] = ()
    """The layers, counted from 0, to which the next two fields apply."""
    sliding_window: Size | None = None
    """A query sees only the keys that are fewer than this many positions away."""
    sliding_rotary_base: Positive | None = None
    """Replaces `rotary_base`, and switches off any scaling."""
    weight_bits: Literal[8, 4] | None = None
    """The bits per weight, if the layers' matrices are quantised."""
    scale_groups: Size = 1
    """Quantised output matrices have a scale for each of this many equal groups of inputs."""

    end_token: int | None = None
    """Ends generation, and stands in for an empty context."""
    other_end_tokens: tuple[int, ...] = ()
    start_token: int | None = None
    """Opens every sequence, as GLM's [CLS] does."""
    mask_token: int | None = None
    gmask_token: int | None = None
    sop_token: int | None = None
    eop_token: int | None = None
    first_text_token: int = 0
    """The offset that is added to every SentencePiece id."""

    trained_attention: str = "causal"
    also_trained_for: tuple[str, ...] = ()
    unidirectional: bool = False
    """Whether `causal` attention writes the whole text into a [gMASK] blank, as GLM does."""

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            name, value = field.name, getattr(self, field.name)
            try:
                parsed = _validator(field.type).validate_python(value)
            except ValidationError as error:
                rule = error.errors()[0]["msg"].removeprefix("Input ")
                raise ModelError(f"{name} {rule}, not {value!r}.") from None
            # Lists become tuples. Numbers are not converted, since that would change the digest.
            if isinstance(parsed, tuple):
                object.__setattr__(self, name, tuple(value))
            if (
                name.endswith("_token")
                and value is not None
                and value not in range(self.vocab_size)
            ):
                raise ModelError(f"{name} {value!r} is outside the vocabulary.")
        self._check_sizes()

    def _check_sizes(self) -> None:
        if self.head_width is None and self.hidden_size % self.num_heads:
            raise ModelError(
                f"num_heads ({self.num_heads}) must divide hidden_size ({self.hidden_size})."
            )
        if self.num_heads % self.kv_heads:
            raise ModelError(
                f"num_kv_heads ({self.kv_heads}) must divide num_heads ({self.num_heads})."
            )
        if self.is_rotary and (self.rotary_size % 2 or self.rotary_size > self.head_size):
            raise ModelError(
                "Rotary positions need an even width that fits in a head, not "
                f"{self.rotary_size} of {self.head_size}."
            )
        is_unused = not self.sliding_layers and (self.sliding_window or self.sliding_rotary_base)
        if is_unused or not set(self.sliding_layers) <= set(range(self.num_layers)):
            raise ModelError(
                f"sliding_layers must list the layers that slide, from 0 to {self.num_layers - 1}, "
                f"not {self.sliding_layers}."
            )

    @property
    def head_size(self) -> int:
        return self.head_width or self.hidden_size // self.num_heads

    @property
    def rotary_size(self) -> int:
        return self.rotary_width or self.head_size

    @property
    def kv_heads(self) -> int:
        return self.num_kv_heads or self.num_heads

    @property
    def is_rotary(self) -> bool:
        return self.positions.startswith("rotary")

    @property
    def position_count(self) -> int:
        """GLM's two position tables have one row more than its window has tokens."""
        return self.window + 1 if self.positions == "learned-2d" else self.window

    @property
    def end_tokens(self) -> tuple[int, ...]:
        ends = (self.end_token, self.eop_token, *self.other_end_tokens)
        return tuple(token for token in ends if token is not None)

    def is_trained_for(self, attention: str) -> bool:
        return attention == self.trained_attention or attention in self.also_trained_for

    def choices(self) -> dict[str, Any]:
        """Returns the fields that differ from their defaults, so a new field changes no digest."""
        values = ((field, getattr(self, field.name)) for field in dataclasses.fields(self))
        return {field.name: value for field, value in values if value != field.default}
