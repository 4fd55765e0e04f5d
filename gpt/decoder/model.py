"""The decoder, a Flax NNX module. Scoring, generation and training all run its one forward pass.

    x = embed(tokens, positions)
    for each layer:
        x = x + attention(norm(x))
        x = x + mlp(norm(x))
    logits = head(norm(x))

Positions and the attention mask are inputs (see `gpt.text.layouts`). A `ModelConfig` chooses:

                GPT-2       GLM             GLM-130B         Llama
    positions   learned     learned, 2-D    rotary           rotary
    norm        LayerNorm   LayerNorm       DeepNorm         RMSNorm
    attention   multi-head  multi-head      multi-head       grouped-query
    MLP         GELU        GELU            GeGLU            SwiGLU
    head        tied        tied            tied             tied or separate

GPT-NeoX is GPT-2 with partly rotary heads, a separate head, and attention and MLP side by side.
The other families add to Llama:

    Mistral     a sliding window (see `gpt.decoder.sliding`)
    Qwen2       biases on queries, keys and values
    Qwen3       norms on queries and keys
    Gemma 2     scaled embeddings, GeGLU, norms on outputs, soft caps, a window in some layers
    Gemma 3     as Gemma 2, with Qwen3's norms for the caps, and a second rotary base

Axis letters, used in every einsum and docstring of `gpt`:

    b  batch, split over data shards    d  hidden width    n  key/value heads
    t  tokens being computed            f  MLP width       g  queries that share a key
    s  keys: cached ones, then t        v  vocabulary      h  head width
    r  tokens whose output is read      a  query heads: n g

The letters also decide how an array is sharded (see `gpt.devices.sharding`). Hidden states are
float32 [d, b, t]: with the features first, a CPU need not repack the weights for each product.
"""

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from einops import rearrange
from flax import nnx
from jax.typing import ArrayLike, DTypeLike

from gpt.config import ModelConfig
from gpt.decoder.attention import Attention, AttentionInputs, Cache, KeyValues
from gpt.decoder.linear import Linear, contract, gathered, normal, parameter
from gpt.decoder.long_attention import MASK_VALUE, soft_cap
from gpt.decoder.norms import Norm
from gpt.decoder.rotary import Rotation, rotation
from gpt.decoder.transforms import on_own_mesh, select, sow
from gpt.devices.sharding import shard, spec
from gpt.errors import ModelError
from gpt.text.hooks import Hooks

_ACTIVATIONS: dict[str, Callable[[jax.Array], jax.Array]] = {
    "gelu_tanh": functools.partial(jax.nn.gelu, approximate=True),
    "gelu_erf": functools.partial(jax.nn.gelu, approximate=False),
    "relu": jax.nn.relu,
    "silu": jax.nn.silu,
}


class Decoder(nnx.Module):
    """A transformer language model of any family, with random initial weights.

    If it is built inside `jax.set_mesh`, its heads, MLP units and vocabulary are split over the
    mesh's `model` axis. Under `nnx.capture(decoder, nnx.Intermediate)`, it sows its `states`
    [b, t, d] after the embedding and after each layer. Each attention sows its `weights`
    [b, a, t, s] and its heads' `outputs` [b, a, t, h].

    Args:
        config: The sizes and the architecture.
        dtype: The type of the matrix products. Sums, norms and logits are always float32.
        param_dtype: The type in which the large matrices are kept.
        rngs: The source of the initial weights.
    """

    def __init__(
        self,
        config: ModelConfig,
        *,
        dtype: DTypeLike = "float32",
        param_dtype: DTypeLike = "float32",
        rngs: nnx.Rngs,
    ) -> None:
        self.config, self.dtype = config, jnp.dtype(dtype)
        words = config.vocab_size, config.hidden_size
        places = config.position_count, config.hidden_size
        self.token_embedding = parameter("vd", normal(rngs, words, param_dtype))
        if not config.is_rotary:
            self.position_embedding = parameter("td", normal(rngs, places))
        if config.positions == "learned-2d":
            self.block_position_embedding = parameter("td", normal(rngs, places))
        self.layers = nnx.List(
            Layer(config, self.dtype, param_dtype, rngs) for _ in range(config.num_layers)
        )
        self.final_norm = Norm(config)
        if not config.tied_head:
            self.output_embedding = parameter("vd", normal(rngs, words, param_dtype))

    @on_own_mesh
    def __call__(
        self, tokens: ArrayLike, positions: ArrayLike | None = None, mask: ArrayLike | None = None
    ) -> jax.Array:
        """Computes the logits of the token that follows each token.

        Args:
            tokens: Token ids [batch, T].
            positions: [batch, T], or [batch, T, 2] with GLM's block positions. By default 0, 1, ….
            mask: Booleans [batch, T, T] or [batch, heads, T, T], true where token i sees token j.
                By default it is causal. A token whose row is all false sees only itself.

        Returns:
            Float32 logits [batch, T, vocabulary].
        """
        tokens, positions, mask = _with_defaults(self.config, tokens, positions, mask)
        x, _ = self.hidden_states(tokens, positions, [mask] * len(self.layers))
        logits = rearrange(self.logits(x), "v b t -> b t v")
        return shard(logits, "b")[..., : self.config.vocab_size]

    def hidden_states(
        self,
        tokens: jax.Array,
        positions: jax.Array,
        masks: Sequence[jax.Array],
        cache: Cache | None = None,
        reads: jax.Array | None = None,
        hooks: Hooks | None = None,
        tiles: jax.Array | None = None,
    ) -> tuple[jax.Array, Cache]:
        """Runs the embedding and the layers.

        Args:
            tokens: Token ids [b, t]. The s keys are the first s - t slots of `cache`, then these.
            positions: [b, s, 2]: each key's position, and its offset within an answer (for GLM).
            masks: Each layer's attention masks [b, a or 1, t, s].
            cache: The keys and values of earlier tokens.
            reads: The indices [b, r] of the tokens whose states are returned. By default all are.
            hooks: A layout's changes to attention.
            tiles: Indices [b, j, w] that hold all the keys seen by each of j equal runs of tokens.

        Returns:
            The last layer's states [d, b, r], and each layer's keys and values for `tokens`.
        """
        (x, rotary), new_cache = self.embed(tokens, positions), []
        sow(self, "states", x, "d b t -> b t d")
        for index, (layer, mask) in enumerate(zip(self.layers, masks, strict=True)):
            past = cache[index] if cache else None
            inputs = AttentionInputs(index, mask, positions, rotary, past, hooks, tiles)
            # Nothing attends to the last layer's outputs, so it computes only those that are read.
            if reads is not None and index == len(masks) - 1:
                x, keys_and_values = layer(x, inputs._replace(tiles=None), reads)
            else:
                x, keys_and_values = layer(x, inputs, None)
            new_cache.append(keys_and_values)
            sow(self, "states", x, "d b t -> b t d")
        return x, new_cache

    def embed(self, tokens: jax.Array, positions: jax.Array) -> tuple[jax.Array, Rotation | None]:
        """Returns the first hidden states [d, b, t] and, for rotary positions, their rotation."""
        position, block_position = jnp.unstack(positions[:, -tokens.shape[1] :], axis=2)
        x = _look_up(self.token_embedding, tokens)
        if self.config.scaled_embedding:
            x *= math.sqrt(self.config.hidden_size)
        if self.config.is_rotary:
            return x, rotation(position, self.config)
        x += _look_up(self.position_embedding, position)
        if self.config.positions == "learned-2d":
            x += _look_up(self.block_position_embedding, block_position)
        return x, None

    def logits(self, x: jax.Array) -> jax.Array:
        """Applies the final norm and the head. Returns float32 logits [v, b, t], with v padded."""
        head = self.token_embedding if self.config.tied_head else self.output_embedding
        logits = contract("vd,dbt->vbt", gathered(head), self.final_norm(x), self.dtype)
        logits = soft_cap(logits, self.config.logit_cap)
        if len(logits) == self.config.vocab_size:
            return logits
        return jnp.where(vocabulary(logits) < self.config.vocab_size, logits, MASK_VALUE)


class Layer(nnx.Module):
    """A transformer layer, as two residual steps: attention, then the MLP."""

    def __init__(
        self, config: ModelConfig, dtype: DTypeLike, param_dtype: DTypeLike, rngs: nnx.Rngs
    ) -> None:
        self.config = config
        self.attention_norm = Norm(config)
        self.attention = Attention(config, dtype, param_dtype, rngs)
        self.mlp_norm = Norm(config)
        self.mlp = Mlp(config, dtype, param_dtype, rngs)
        if config.output_norms:
            self.attention_output_norm = Norm(config)
            self.mlp_output_norm = Norm(config)

    def __call__(
        self, x: jax.Array, inputs: AttentionInputs, reads: jax.Array | None = None
    ) -> tuple[jax.Array, KeyValues]:
        """Maps states [d, b, t] to those [d, b, r] of `reads`, with every token's key and value."""
        normed = self.attention_norm(x)
        update, keys_and_values = self.attention(normed, inputs, reads)
        if self.config.output_norms:
            update = self.attention_output_norm(update)
        attended = select(self._residual(x, normed), reads) + update

        normed = self.mlp_norm(select(x, reads) if self.config.parallel_residual else attended)
        update = self.mlp(normed)
        if self.config.output_norms:
            update = self.mlp_output_norm(update)
        return self._residual(attended, normed) + update, keys_and_values

    def _residual(self, x: jax.Array, normed: jax.Array) -> jax.Array:
        """DeepNorm (Wang et al. 2022) takes the residual after the norm, and scales it up."""
        return math.sqrt(2 * self.config.num_layers) * normed if self.config.deep_norm else x


class Mlp(nnx.Module):
    """down(activation(up(x))), or with a gate, down(activation(gate(x)) up(x))."""

    def __init__(
        self, config: ModelConfig, dtype: DTypeLike, param_dtype: DTypeLike, rngs: nnx.Rngs
    ) -> None:
        self.config = config
        linear = functools.partial(
            Linear, config, dtype, param_dtype, rngs, has_bias=config.mlp_bias
        )
        self.up = linear("d", "f")
        if config.gated_mlp:
            self.gate = linear("d", "f")
        self.down = linear("f", "d")

    def __call__(self, x: jax.Array) -> jax.Array:
        activate, up = _ACTIVATIONS[self.config.activation], self.up(x)
        return self.down(up * activate(self.gate(x)) if self.config.gated_mlp else activate(up))


def with_layers(decoder: Decoder, layers: Iterable[Any]) -> Decoder:
    """Returns a decoder with the same embeddings and head, and other layers. No array is copied."""
    other = jax.tree.map(lambda part: part, decoder, is_leaf=lambda part: part is decoder.layers)
    other.layers = nnx.List(map(nnx.data, layers))
    return other


def vocabulary(logits: jax.Array) -> jax.Array:
    """Returns the token ids [v, 1, 1], to broadcast against `logits`."""
    return rearrange(jnp.arange(len(logits)), "v -> v 1 1")


def _look_up(table: nnx.Param, rows: jax.Array) -> jax.Array:
    found = gathered(table).at[rows].get(mode="fill", out_sharding=spec("btd", rows.shape))
    return rearrange(found, "b t d -> d b t").astype(jnp.float32)


def _with_defaults(
    config: ModelConfig, tokens: Any, positions: Any, mask: Any
) -> tuple[jax.Array, ...]:
    """Checks the arguments of `Decoder.__call__`, and shapes them as `hidden_states` takes them."""
    if jnp.ndim(tokens := jnp.asarray(tokens)) != 2:
        raise ModelError(f"tokens needs the shape [batch, T], not {tokens.shape}.")
    batch, length = tokens.shape
    if positions is None and length > config.position_count:
        raise ModelError(f"{length} tokens do not fit in the model's window of {config.window}.")
    positions = jnp.atleast_2d(jnp.arange(length) if positions is None else jnp.asarray(positions))
    if positions.ndim == 2:
        positions = jnp.stack([positions, 0 * positions], axis=-1)
    mask = jnp.tri(length, dtype=bool) if mask is None else jnp.asarray(mask)
    if jnp.issubdtype(mask.dtype, jnp.floating) or mask.shape[-2:] != (length, length):
        raise ModelError(
            f"mask needs booleans [batch, {length}, {length}], not {jax.typeof(mask)}."
        )
    mask = jnp.expand_dims(mask.astype(bool), range(mask.ndim - 2, 2))  # any missing batch and head
    mask |= jnp.eye(length, dtype=bool) & ~mask.any(-1, keepdims=True)
    positions = jnp.broadcast_to(positions, (batch, length, 2))
    return tuple(shard(array, "b") for array in (tokens, positions, mask))
