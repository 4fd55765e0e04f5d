"""Parameters, and matrix products with plain or quantised weights."""

import math

import jax
import jax.numpy as jnp
from einops import rearrange
from flax import nnx
from jax.typing import DTypeLike

from gpt.config import ModelConfig
from gpt.devices.sharding import laid_out, shard, spec


def contract(formula: str, left: jax.Array, right: jax.Array, dtype: DTypeLike) -> jax.Array:
    """An einsum in `dtype` that accumulates in float32. The axis letters decide the sharding."""
    operands, result = formula.split("->")
    sizes = dict(zip(operands.replace(",", ""), left.shape + right.shape, strict=True))
    return jnp.einsum(
        formula,
        left.astype(dtype),
        right.astype(dtype),
        precision=precision_for(dtype),
        preferred_element_type=jnp.float32,
        out_sharding=spec(result, [sizes[letter] for letter in result]),
    )


def precision_for(dtype: DTypeLike) -> jax.lax.Precision | None:
    """By default TPUs multiply "float32" in bfloat16, and GPUs in TF32."""
    return jax.lax.Precision.HIGHEST if jnp.dtype(dtype) == jnp.float32 else None


def _deviation(inputs: int) -> float:
    """Pythia's "small init". GPT-2's 0.02 is alike at its width, but stalls narrow models."""
    return math.sqrt(2 / (5 * inputs))


def normal(rngs: nnx.Rngs, shape: tuple[int, ...], dtype: DTypeLike = "float32") -> jax.Array:
    return nnx.initializers.normal(_deviation(shape[-1]))(rngs.params(), shape).astype(dtype)


def parameter(axes: str, values: jax.Array, unit: int = 1) -> nnx.Param:
    """Pads and shards `values` for the current mesh. An n or f has `unit` entries for each one."""
    return nnx.Param(laid_out(values, axes, unit), axes=axes)


def gathered(weights: nnx.Param) -> jax.Array:
    """Returns a parameter as its axis letters shard it, however it is stored, as under FSDP."""
    return shard(weights[...], weights.axes)


def by_feature(vector: nnx.Param) -> jax.Array:
    """Reshapes a vector so that it broadcasts against states [features, b, t]."""
    return rearrange(gathered(vector), "features -> features 1 1")


class Linear(nnx.Module):
    """W x + b, from the axis `source` to the axis `target`, one of which is the hidden width d.

    The other is f, or n with `unit_width` features for each key/value head. W is [outputs, inputs]
    and x has its features first, because a CPU repacks the right-hand operand of every product,
    and the weights should not be that operand.

    A quantised W stays in int8, with a `scale` [outputs, groups], and is expanded for each product.
    With 4 bits, each byte holds two adjacent inputs' weights, the first in its high bits.
    """

    def __init__(
        self,
        config: ModelConfig,
        dtype: DTypeLike,
        param_dtype: DTypeLike,
        rngs: nnx.Rngs,
        source: str,
        target: str,
        unit_width: int = 1,
        has_bias: bool = True,
    ) -> None:
        self.axes, self.dtype, self.bits = target + source, dtype, config.weight_bits
        self.formula = f"{self.axes},{source}bt->{target}bt"
        width = config.mlp_size if "f" in self.axes else config.kv_heads * unit_width
        outputs, inputs = (config.hidden_size if axis == "d" else width for axis in self.axes)
        if self.bits == 4 and "f" in self.axes:
            unit_width = 2  # so that no byte is split between devices
        # The more layers add to the residual stream, the less each adds at first.
        damping = 1 / math.sqrt(2 * config.num_layers) if target == "d" else 1.0
        if self.bits:
            groups = config.scale_groups if target == "d" else 1
            self.group_size = inputs // groups
            step = damping * _deviation(inputs) * math.sqrt(12) / 2**self.bits
            self.scale = parameter(
                f"{target}g", jnp.full((outputs, groups), step, "f4"), unit_width
            )
            steps = rngs.params.randint((outputs, inputs * self.bits // 8), -128, 128, jnp.int8)
            stored_width = unit_width * self.bits // 8 if target == "d" else unit_width
            self.weight = parameter(self.axes, steps, stored_width)
        else:
            matrix = damping * normal(rngs, (outputs, inputs), param_dtype)
            self.weight = parameter(self.axes, matrix, unit_width)
        self.bias = parameter(target, jnp.zeros(outputs), unit_width) if has_bias else None

    def __call__(self, x: jax.Array) -> jax.Array:
        matrix = self._dequantised() if self.bits else gathered(self.weight)
        product = contract(self.formula, matrix, x, self.dtype)
        return product if self.bias is None else product + by_feature(self.bias)

    def _dequantised(self) -> jax.Array:
        steps, scale = gathered(self.weight), gathered(self.scale)
        if self.bits == 4:
            pairs = jnp.stack([steps >> 4, (steps << 4) >> 4], axis=-1)
            steps = rearrange(pairs, "o i two -> o (i two)")
        if (count := scale.shape[1]) > 1:
            inputs = shard(jnp.arange(steps.shape[1]), self.axes[1])
            groups = jnp.minimum(inputs // self.group_size, count - 1)
            scale = scale.at[:, groups].get(out_sharding=spec(self.axes, steps.shape))
        # The official kernels round the product to float16; a plain cast may be compiled away.
        return jax.lax.reduce_precision(steps * scale, exponent_bits=8, mantissa_bits=10)
