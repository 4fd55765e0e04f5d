"""Matrix products, with plain or quantised weights."""

import jax
import jax.numpy as jnp
from einops import rearrange
from flax import nnx
from jax.typing import DTypeLike

from gpt.config import ModelConfig
from gpt.devices.sharding import abstract_array, padded, spec


def contract(formula: str, left: jax.Array, right: jax.Array, dtype: DTypeLike) -> jax.Array:
    """An einsum in `dtype` that accumulates in float32 and shards by axis letter."""
    # By default TPUs multiply "float32" in bfloat16, and GPUs in TF32.
    precision = jax.lax.Precision.HIGHEST if jnp.dtype(dtype) == jnp.float32 else None
    return jnp.einsum(
        formula,
        left.astype(dtype),
        right.astype(dtype),
        precision=precision,
        preferred_element_type=jnp.float32,
        out_sharding=spec(formula.split("->")[1]),
    )


def parameter(axes: str, *shape: int, dtype: DTypeLike = "float32") -> nnx.Param:
    """A shape and a layout, which `gpt.checkpoints.weights` fills."""
    return nnx.Param(abstract_array(axes, shape, dtype))


def by_feature(vector: nnx.Param) -> jax.Array:
    """To scale or shift states [features, b, t]."""
    return rearrange(vector[...], "features -> features 1 1")


class Linear(nnx.Module):
    """W x + b, from the axis `source` to `target`. The one not `d` has `units` of `unit_width`.

    W is [outputs, inputs], and x has its features first. A CPU repacks the right-hand side of
    every product, and so never the weights.

    A quantised W stays in int8 beside its `scale` [outputs, groups], and is expanded for each
    product. With 4 bits, a byte holds an even input's weight above the next input's.
    """

    def __init__(
        self, source: str, target: str, config: ModelConfig, dtype: DTypeLike, unit_width: int = 1
    ) -> None:
        self.axes, self.dtype, self.bits = target + source, dtype, config.weight_bits
        self.formula = f"{self.axes},{source}bt->{target}bt"
        in_mlp = "f" in self.axes
        units = config.mlp_size if in_mlp else config.kv_heads
        if self.bits == 4 and in_mlp:
            units, unit_width = units // 2, 2  # no byte is split between devices
        width = padded(units) * unit_width
        outputs, inputs = (config.hidden_size if axis == "d" else width for axis in self.axes)
        if self.bits:
            groups = config.scale_groups if target == "d" else 1
            self.group_size = (units * unit_width if target == "d" else inputs) // groups
            self.scale = parameter(f"{target}g", outputs, groups)
            inputs, dtype = inputs * self.bits // 8, "int8"
        self.weight = parameter(self.axes, outputs, inputs, dtype=dtype)
        self.has_bias = config.mlp_bias if in_mlp else config.attention_bias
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
