"""The decoder's forward pass, top to bottom. Scoring, generation and training all run `forward`.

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

Hidden states are float32 [d, b, t]. With the features first, a CPU need not repack the weights for
each product. `gpt.checkpoints.weights` fills in the parameters by their attribute names.

Four helpers deal with sharding, and change nothing on one device. `spec` maps axis letters to the
mesh, `contract` is an einsum that shards its result by them, `padded` rounds a size up so that the
devices divide it, and `gathered` collects weights that FSDP has spread over the devices.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from einops import rearrange, repeat
from flax import nnx
from jax.typing import DTypeLike

from gpt.config import ModelConfig
from gpt.decoder import long_attention
from gpt.decoder.linear import Linear, contract, parameter
from gpt.decoder.long_attention import MASK_VALUE, soft_cap
from gpt.decoder.norms import HeadNorm, Norm
from gpt.decoder.rotary import Rotation, rotation
from gpt.decoder.sliding import AttentionInputs, with_sliding_window
from gpt.devices.sharding import gathered, padded, spec

_ACTIVATIONS: dict[str, Callable[[jax.Array], jax.Array]] = {
    "gelu_tanh": functools.partial(jax.nn.gelu, approximate=True),
    "gelu_erf": functools.partial(jax.nn.gelu, approximate=False),
    "relu": jax.nn.relu,
    "silu": jax.nn.silu,
}


class Decoder(NamedTuple):
    """A model's weights. Build and run its modules inside `jax.set_mesh`."""

    embedding_and_head: "EmbeddingAndHead"
    layers: "list[Layer]"


class KeyValues(NamedTuple):
    """One layer's keys and values, each [b, n, s, h]."""

    keys: jax.Array
    values: jax.Array


Cache = list[KeyValues]


def _loop_over_layers(
    apply_layer: Callable[..., Any],
    x: jax.Array,
    layers: Sequence[Any],
    cache: Cache | None,
    reads: jax.Array | None,
) -> tuple[jax.Array, Cache]:
    new_cache = []
    for index, layer in enumerate(layers):
        # Nothing attends to the last layer's outputs, so it computes only those that are read.
        is_last = index == len(layers) - 1
        past = cache[index] if cache else None
        x, new = apply_layer(x, index, layer, past, reads if is_last else None)
        new_cache.append(new)
    return x, new_cache


def forward(
    decoder: tuple[Any, Any],
    tokens: jax.Array,
    positions: jax.Array,
    visible: Callable[[Any], jax.Array],
    cache: Cache | None = None,
    reads: jax.Array | None = None,
    *,
    key_positions: jax.Array | None = None,
    call: Callable[..., Any] = lambda method, module, *args: method(module, *args),
    over_layers: Callable[..., tuple[jax.Array, Cache]] = _loop_over_layers,
) -> tuple[jax.Array, Cache]:
    """Returns the last layer's hidden states, and every layer's keys and values for `tokens`.

    It does not compute logits. Callers apply `EmbeddingAndHead.logits` to the states they need.

    Args:
        decoder: A `Decoder`, or the same pair in the form that `call` and `over_layers` take.
        tokens: Token ids [b, t].
        positions: [b, t, 2]: each token's position, and its offset within an answer (for GLM).
        visible: Maps a layer's index to its attention masks [b, a or 1, t, s]. The keys are the
            first s - t slots of `cache`, then `tokens`.
        cache: The keys and values of earlier tokens. The caller decides which new ones to keep.
        reads: The indices [b, r] of the tokens whose states are returned. By default all are.
        key_positions: The positions [b, s] of those keys. It is needed only with a cache.
        call: Calls a module's method. On a CPU, inference compiles each method by itself.
        over_layers: Applies the layers in turn. Training and accelerators pass a scan.
    """
    embedding_and_head, layers = decoder
    x, rotary = call(EmbeddingAndHead.embed, embedding_and_head, tokens, positions)
    if key_positions is None:
        key_positions = positions[..., 0]

    def apply_layer(x: jax.Array, index: Any, layer: Any, past: Any, reads: Any) -> tuple[Any, Any]:
        inputs = AttentionInputs(visible(index), rotary, index, key_positions)
        attended, keys_and_values = call(Layer.attend, layer, x, inputs, past, reads)
        return call(Layer.feed_forward, layer, attended, x, reads), keys_and_values

    return over_layers(apply_layer, x, layers, cache, reads)


class EmbeddingAndHead(nnx.Module):
    """The first and last steps. They are one module because most models tie their weights."""

    def __init__(self, config: ModelConfig, dtype: DTypeLike) -> None:
        self.config, self.dtype = config, dtype
        words, width = padded(config.vocab_size), config.hidden_size
        self.token_embedding = parameter("vd", words, width, dtype=dtype)
        if not config.tied_head:
            self.output_embedding = parameter("vd", words, width, dtype=dtype)
        if not config.is_rotary:
            self.position_embedding = parameter("td", config.position_count, width)
        if config.positions == "learned-2d":
            self.block_position_embedding = parameter("td", config.position_count, width)
        self.final_norm = Norm(config)

    def embed(self, tokens: jax.Array, positions: jax.Array) -> tuple[jax.Array, Rotation | None]:
        """Returns hidden states [d, b, t] and, for rotary positions, the rotation to apply."""
        config = self.config

        def look_up(table: nnx.Param, rows: jax.Array) -> jax.Array:
            found = gathered(table[...]).at[rows].get(out_sharding=spec("btd"))
            return rearrange(found, "b t d -> d b t").astype(jnp.float32)

        x = look_up(self.token_embedding, tokens)
        if config.scaled_embedding:
            x *= math.sqrt(config.hidden_size)
        if config.is_rotary:
            return x, rotation(positions[..., 0], config)
        x += look_up(self.position_embedding, positions[..., 0])
        if config.positions == "learned-2d":
            x += look_up(self.block_position_embedding, positions[..., 1])
        return x, None

    def logits(self, x: jax.Array, axes: str = "bt") -> jax.Array:
        """Applies the final norm and the head. Returns float32 logits [v, b, t], with v padded.

        `axes` gives the letters of the last two axes of `x`, which decide how they are sharded.
        """
        head = self.token_embedding if self.config.tied_head else self.output_embedding
        formula = f"vd,d{axes}->v{axes}"
        logits = contract(formula, gathered(head[...]), self.final_norm(x), self.dtype)
        logits = soft_cap(logits, self.config.logit_cap)
        if len(logits) == self.config.vocab_size:
            return logits
        return jnp.where(vocabulary(logits) < self.config.vocab_size, logits, MASK_VALUE)


class Layer(nnx.Module):
    """A transformer layer, as two residual steps: attention, then the MLP."""

    def __init__(self, config: ModelConfig, dtype: DTypeLike) -> None:
        self.config = config
        self.attention_norm = Norm(config)
        self.attention = Attention(config, dtype)
        self.mlp_norm = Norm(config)
        self.mlp = Mlp(config, dtype)
        if config.output_norms:
            self.attention_output_norm = Norm(config)
            self.mlp_output_norm = Norm(config)

    def attend(
        self,
        x: jax.Array,
        inputs: AttentionInputs,
        past: KeyValues | None = None,
        reads: jax.Array | None = None,
    ) -> tuple[jax.Array, KeyValues]:
        normed = self.attention_norm(x)
        attended, new = gathered(self.attention)(normed, inputs, past, reads)
        if self.config.output_norms:
            attended = self.attention_output_norm(attended)
        return select(self._residual(x, normed), reads) + attended, new

    def feed_forward(
        self, x: jax.Array, layer_input: Any = None, reads: jax.Array | None = None
    ) -> jax.Array:
        """`x` is the result of `attend`. A parallel residual also needs what `attend` was given."""
        normed = self.mlp_norm(select(layer_input, reads) if self.config.parallel_residual else x)
        update = gathered(self.mlp)(normed)
        if self.config.output_norms:
            update = self.mlp_output_norm(update)
        return self._residual(x, normed) + update

    def attention_weights(
        self, x: jax.Array, inputs: AttentionInputs, reads: jax.Array
    ) -> jax.Array:
        """Returns the weights [b, a, r, s] that `attend` uses. Only `lm.inspect` needs them."""
        attention, inputs = gathered(self.attention), with_sliding_window(inputs, self.config)
        queries, new = attention.project(self.attention_norm(x), inputs.rotation, reads)
        weights = attention.weights(queries, new.keys, inputs.visible, reads)
        return rearrange(_normalised(weights), "b n (g r) s -> b (n g) r s", r=reads.shape[1])

    def _residual(self, x: jax.Array, normed: jax.Array) -> jax.Array:
        """DeepNorm (Wang et al. 2022) takes the residual after the norm, and scales it up."""
        return math.sqrt(2 * self.config.num_layers) * normed if self.config.deep_norm else x


class Attention(nnx.Module):
    """softmax(Q K^T / sqrt(h) + mask) V, with queries only for the tokens that are read.

    For grouped-query attention, the g queries that share a key are folded into the token axis.

    A causal model that `tare adapt` makes bidirectional has a gate from 0 to 1 for each head. Its
    weights are (1 - gate) times the softmax over the earlier keys, plus gate times that over all.
    """

    def __init__(self, config: ModelConfig, dtype: DTypeLike) -> None:
        self.config, self.dtype, self.group = config, dtype, config.num_heads // config.kv_heads
        self.query = Linear("d", "n", config, dtype, self.group * config.head_size)
        self.key = Linear("d", "n", config, dtype, config.head_size)
        self.value = Linear("d", "n", config, dtype, config.head_size)
        self.output = Linear("n", "d", config, dtype, self.group * config.head_size)
        self.query_norm = HeadNorm(config) if config.query_key_norms else None
        self.key_norm = HeadNorm(config) if config.query_key_norms else None
        if config.gated_lookahead:
            self.lookahead_gate = parameter("ng", padded(config.kv_heads), self.group)

    def __call__(
        self, x: jax.Array, inputs: AttentionInputs, past: KeyValues | None, reads: jax.Array | None
    ) -> tuple[jax.Array, KeyValues]:
        inputs = with_sliding_window(inputs, self.config)
        queries, new = self.project(x, inputs.rotation, reads)
        key_count, parts = inputs.visible.shape[3], [new]
        if past is not None:
            parts.insert(0, KeyValues(*(each[:, :, : key_count - x.shape[2]] for each in past)))
        is_long = past is not None and key_count > long_attention.MOST_PLAIN_KEYS
        if is_long and not self.config.gated_lookahead:
            visible = self._by_head(select(inputs.visible, reads, "b 1 r 1"))
            split = rearrange(queries, "b n (g t) h -> b n g t h", g=self.group)
            mixed = long_attention.attend_in_blocks(split, parts, visible, self.config.score_cap)
            return self.output(rearrange(mixed, "b n g t h -> (n g h) b t")), new
        keys, values = (jnp.concatenate(each, axis=2) for each in zip(*parts, strict=True))
        weights = self.weights(queries, keys, inputs.visible, reads)
        # Dividing by the softmax's sum after the product takes h divisions per token instead of s.
        mixed = contract("bnts,bnsh->bnth", weights, values, self.dtype)
        mixed = mixed / weights.sum(-1, keepdims=True)
        return self.output(rearrange(mixed, "b n (g t) h -> (n g h) b t", g=self.group)), new

    def project(
        self, x: jax.Array, rotation: Rotation | None, reads: jax.Array | None
    ) -> tuple[jax.Array, KeyValues]:
        """Returns the scaled queries [b, n, g r, h] of `reads`, and every token's key and value."""
        config = self.config

        def heads(
            projected: jax.Array,
            norm: HeadNorm | None = None,
            rotation: Rotation | None = None,
            divisor: float = 1.0,
        ) -> jax.Array:
            sizes = {"n": padded(config.kv_heads), "h": config.head_size}
            split = rearrange(projected, "(n g h) b t -> b n g t h", **sizes)
            scaled = (split if norm is None else norm(split)) / divisor
            rotated = scaled if rotation is None else rotation.apply(scaled)
            return rearrange(rotated, "b n g t h -> b n (g t) h").astype(self.dtype)

        at_reads = jax.tree.map(lambda array: select(array, reads, "b r 1"), rotation)
        divisor = math.sqrt(config.score_width or config.head_size)
        queries = heads(self.query(select(x, reads)), self.query_norm, at_reads, divisor)
        return queries, KeyValues(heads(self.key(x), self.key_norm, rotation), heads(self.value(x)))

    def weights(
        self, queries: jax.Array, keys: jax.Array, visible: jax.Array, reads: jax.Array | None
    ) -> jax.Array:
        """Returns the unnormalised weights [b, n, g r, s], under the masks [b, a or 1, t, s]."""
        config, (length, key_count) = self.config, visible.shape[2:]
        scores = soft_cap(contract("bnth,bnsh->bnts", queries, keys, self.dtype), config.score_cap)
        scores += self._bias(select(visible, reads, "b 1 r 1"))
        if not config.gated_lookahead:
            return _exponentials(scores)

        rows = jnp.arange(length)[None] if reads is None else reads
        is_earlier = jnp.arange(key_count) <= key_count - length + rows[:, None, :, None]
        # At half the penalty, a later key still beats a hidden one if no earlier key is visible.
        causal = _normalised(_exponentials(scores + self._bias(is_earlier) / 2))
        gate = repeat(self.lookahead_gate[...], "n g -> n (g t)", t=rows.shape[1])[..., None]
        return (1 - gate) * causal + gate * _normalised(_exponentials(scores))

    def _bias(self, visible: jax.Array) -> jax.Array:
        """Turns masks [b, a or 1, t, s] into what is added to the scores [b, n or 1, g t, s]."""
        if visible.shape[1] == 1:
            # The head axis is added last: JAX cannot shard a reshape that both adds and merges.
            bias = jnp.where(visible[:, 0], 0.0, MASK_VALUE)
            return repeat(bias, "b t s -> b (g t) s", g=self.group)[:, None]
        by_head = rearrange(self._by_head(visible), "b n g t s -> b n (g t) s")
        return jnp.where(by_head, 0.0, MASK_VALUE)

    def _by_head(self, visible: jax.Array) -> jax.Array:
        """Turns masks [b, a or 1, t, s] into [b, n or 1, g or 1, t, s]. Padded heads see all."""
        if visible.shape[1] == 1:
            return visible[:, None]
        extra_heads = padded(self.config.kv_heads) * self.group - visible.shape[1]
        visible = jnp.pad(visible, [(0, 0), (0, extra_heads), (0, 0), (0, 0)], constant_values=True)
        return rearrange(visible, "b (n g) t s -> b n g t s", g=self.group)


def _exponentials(scores: jax.Array) -> jax.Array:
    return jnp.exp(scores - jax.lax.stop_gradient(scores.max(-1, keepdims=True)))


def _normalised(weights: jax.Array) -> jax.Array:
    return weights / weights.sum(-1, keepdims=True)


class Mlp(nnx.Module):
    def __init__(self, config: ModelConfig, dtype: DTypeLike) -> None:
        self.config = config
        self.up = Linear("d", "f", config, dtype)
        self.down = Linear("f", "d", config, dtype)
        if config.gated_mlp:
            self.gate = Linear("d", "f", config, dtype)

    def __call__(self, x: jax.Array) -> jax.Array:
        activate, up = _ACTIVATIONS[self.config.activation], self.up(x)
        return self.down(up * activate(self.gate(x)) if self.config.gated_mlp else activate(up))


def select(array: jax.Array, reads: jax.Array | None, axes: str = "1 b r") -> jax.Array:
    """Keeps the tokens `reads` [b, r], or all. `axes` says where the batch and token axes are."""
    if reads is None:
        return array
    return jnp.take_along_axis(array, rearrange(reads, f"b r -> {axes}"), axes.split().index("r"))


def vocabulary(logits: jax.Array) -> jax.Array:
    """Returns the token ids [v, 1, 1], to broadcast against `logits`."""
    return rearrange(jnp.arange(len(logits)), "v -> v 1 1")
