"""Matrix products, with plain or quantised weights."""

import jax
import jax.numpy as jnp
from einops import rearrange
from flax import nnx
from jax.typing import DTypeLike

from gpt.config import ModelConfig
from gpt.devices.sharding import abstract_array, padded, spec


def contract(formula: str, left: jax.Array, right: jax.Array, dtype: DTypeLike) -> jax.Array:
    """An einsum in `dtype` that accumulates in float32. The axis letters decide the sharding."""
    return jnp.einsum(
        formula,
        left.astype(dtype),
        right.astype(dtype),
        precision=precision_for(dtype),
        preferred_element_type=jnp.float32,
        out_sharding=spec(formula.split("->")[1]),
    )


def precision_for(dtype: DTypeLike) -> jax.lax.Precision | None:
    """By default TPUs multiply "float32" in bfloat16, and GPUs in TF32."""
    return jax.lax.Precision.HIGHEST if jnp.dtype(dtype) == jnp.float32 else None


def parameter(axes: str, *shape: int, dtype: DTypeLike = "float32") -> nnx.Param:
    """Declares a parameter's shape and sharding. `gpt.checkpoints.weights` fills in its values."""
    return nnx.Param(abstract_array(axes, shape, dtype))


def by_feature(vector: nnx.Param) -> jax.Array:
    """Reshapes a vector so that it broadcasts against states [features, b, t]."""
    return rearrange(vector[...], "features -> features 1 1")


class Linear(nnx.Module):
    """W x + b, from the axis `source` to the axis `target`, one of which is the hidden width d.

    The other is f, or n with `unit_width` features for each key/value head. W is [outputs, inputs]
    and x has its features first, because a CPU repacks the right-hand operand of every product,
    and the weights should not be that operand.

    A quantised W stays in int8, with a `scale` [outputs, groups], and is expanded for each product.
    With 4 bits, each byte holds two adjacent inputs' weights, the first in its high bits.
    """

    def __init__(
        self, source: str, target: str, config: ModelConfig, dtype: DTypeLike, unit_width: int = 1
    ) -> None:
        self.axes, self.dtype, self.bits = target + source, dtype, config.weight_bits
        self.formula = f"{self.axes},{source}bt->{target}bt"
        in_mlp = "f" in self.axes
        units = config.mlp_size if in_mlp else config.kv_heads
        if self.bits == 4 and in_mlp:
            units, unit_width = units // 2, 2  # so that no byte is split between devices
        width = padded(units) * unit_width
        outputs, inputs = (config.hidden_size if axis == "d" else width for axis in self.axes)
        if self.bits:
            groups = config.scale_groups if target == "d" else 1
            self.group_size = (units * unit_width if target == "d" else inputs) // groups
            self.scale = parameter(f"{target}g", outputs, groups)
            inputs, dtype = inputs * self.bits // 8, "int8"
        self.weight = parameter(self.axes, outputs, inputs, dtype=dtype)
        self.has_bias = config.mlp_bias if in_mlp else config.attention_bias
        if self.axes == "dn" and not config.attention_output_bias:
            self.has_bias = False
        if self.has_bias:
            self.bias = parameter(target, outputs)

    def __call__(self, x: jax.Array) -> jax.Array:
        matrix = self._dequantised() if self.bits else self.weight[...]
        product = contract(self.formula, matrix, x, self.dtype)
        return product + by_feature(self.bias) if self.has_bias else product

    def _dequantised(self) -> jax.Array:
        steps, scale = self.weight[...], self.scale[...]
        if self.bits == 4:
            pairs = jnp.stack([steps >> 4, (steps << 4) >> 4], axis=-1)
            steps = rearrange(pairs, "o i two -> o (i two)")
        if (count := scale.shape[1]) > 1:
            inputs = jnp.arange(steps.shape[1], out_sharding=spec(self.axes[1]))
            groups = jnp.minimum(inputs // self.group_size, count - 1)
            scale = scale.at[:, groups].get(out_sharding=spec(self.axes))
        # The official kernels round the product to float16; a plain cast may be compiled away.
        return jax.lax.reduce_precision(steps * scale, exponent_bits=8, mantissa_bits=10)
