"""The sizes and choices that turn the one decoder into a particular model."""

from dataclasses import dataclass

from gpt.errors import ModelError

ACTIVATIONS = ("gelu_tanh", "gelu_erf", "relu")
_SIZES = ("vocab_size", "hidden_size", "num_layers", "num_heads", "mlp_size", "window")


@dataclass(frozen=True, kw_only=True)
class ModelConfig:
    """Stored beside every checkpoint, so a new field needs a default that changes no old model."""

    vocab_size: int
    hidden_size: int
    num_layers: int
    num_heads: int
    mlp_size: int
    window: int
    """The most tokens that one sequence may have."""
    activation: str = "gelu_tanh"
    norm_epsilon: float = 1e-5
    end_token: int | None = None
    """Ends generation, and stands in for an empty context."""
    trained_attention: str = "causal"

    def __post_init__(self) -> None:
        for name in _SIZES:
            size = getattr(self, name)
            if type(size) is not int or size < 1:
                raise ModelError(f"{name} must be a positive whole number, not {size!r}.")
        if self.hidden_size % self.num_heads:
            raise ModelError(
                f"num_heads ({self.num_heads}) must divide hidden_size ({self.hidden_size})."
            )
        if self.activation not in ACTIVATIONS:
            raise ModelError(
                f"Unknown activation {self.activation!r}; choose from {', '.join(ACTIVATIONS)}."
            )
        if not isinstance(self.norm_epsilon, int | float) or not self.norm_epsilon > 0:
            raise ModelError(f"norm_epsilon must be a positive number, not {self.norm_epsilon!r}.")
        if self.end_token is not None and self.end_token not in range(self.vocab_size):
            raise ModelError(f"end_token {self.end_token!r} is outside the vocabulary.")

    @property
    def head_size(self) -> int:
        return self.hidden_size // self.num_heads
