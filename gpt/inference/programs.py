"""The programs that an `Engine` compiles. All of them run the decoder's one forward pass.

What the host reads of a step is small and replicated, so every host has it without a further
program.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from einops import rearrange, repeat
from flax import nnx
from jax.tree_util import Partial

from gpt.decoder.attention import Cache
from gpt.decoder.linear import contract
from gpt.decoder.model import Decoder, Layer, vocabulary, with_layers
from gpt.decoder.transforms import select
from gpt.devices.sharding import gather_sharded, replicated, spec
from gpt.inference.packing import Step
from gpt.inference.states import depths


class Wanted(NamedTuple):
    """What a step returns."""

    reads: jax.Array
    """The indices [b, chunks, r] of the tokens whose output is wanted."""
    used_chunks: jax.Array
    targets: jax.Array | None = None
    """Pairs [b, 2, k] of an index into `reads` and a token to score there."""
    sum_masks: jax.Array | None = None
    """Masks [b, r, t] of the tokens whose states are added up."""


class LoopInputs(NamedTuple):
    """`Engine.generate` describes the fields. All but the last two have a leading axis b."""

    sees_context: jax.Array
    context_positions: jax.Array
    positions: jax.Array
    tokens: jax.Array
    is_live: jax.Array
    first_step: jax.Array
    stop_tokens: jax.Array


def step(decoder: Decoder, cache: Cache, inputs: Step, wanted: Wanted) -> tuple[Any, Any, Cache]:
    """Returns the targets' scores or else the reads' states, any sums, and new keys and values."""
    reads = rearrange(wanted.reads, "b chunks r -> b (chunks r)")
    if wanted.sum_masks is None:
        (x, new), sums = _forward(_traced_once(decoder), inputs, cache, reads), None
    else:
        (x, new), sown = nnx.capture(_forward, nnx.Intermediate)(
            _traced_once(decoder), inputs, cache, reads
        )
        kept = (sown["states"][depth] for depth in depths(len(decoder.layers)))
        parts = [contract("brt,btd->brd", wanted.sum_masks, each, jnp.float32) for each in kept]
        sums = jnp.stack(parts, axis=2)
    outputs = x if wanted.targets is None else _pick(decoder, x, wanted)
    return *replicated((outputs, sums)), new


def write(cache: Cache, new: Cache, order: jax.Array, starts: jax.Array) -> Cache:
    """Copies the tokens `order` [b, t] from `new` into `cache`, from the slots `starts` [b] on."""

    @jax.jit  # traced once for all layers
    @jax.shard_map(out_specs=spec("bnsh", cache[0].keys.shape))
    def put(old: jax.Array, new: jax.Array, order: jax.Array, start: jax.Array) -> jax.Array:
        return jax.lax.dynamic_update_slice_in_dim(old, new[:, :, order[0]], start[0], axis=2)

    return jax.tree.map(lambda old, new: put(old, new, order, starts), cache, new)


def generate(cache: Cache, decoder: Decoder, inputs: LoopInputs) -> tuple[Cache, Any, Any]:
    """Returns the cache, the tokens [b, steps, t], and the step at which it stopped, or else NaN.

    Step j's t tokens are cached after the contexts' s slots, from slot s + j t on.
    """
    shards, steps, width, _ = inputs.positions.shape
    start = inputs.sees_context.shape[2]
    step_of_slot, owner_of_slot = jnp.divmod(jnp.arange((steps + 1) * width), width)
    is_own = owner_of_slot == jnp.arange(width)[:, None]
    of_steps = rearrange(inputs.positions, "b j t two -> b (j t) two")
    zeros = jnp.zeros_like(inputs.tokens)

    def advance(state: tuple[Any, ...]) -> tuple[Any, ...]:
        number, cache, tokens, is_live, found, nan_check = state
        # The keys are the contexts, the slots of all steps, and then this step's own tokens.
        positions = jnp.hstack([inputs.context_positions, of_steps, inputs.positions[:, number]])
        sees_own = is_own & ((step_of_slot < number) | (step_of_slot == steps))
        own = zeros.astype(bool)[..., None] | sees_own
        masks = [jnp.concatenate([inputs.sees_context, own], axis=2)[:, None]] * len(cache)
        x, new = _traced_once(decoder).hidden_states(tokens, positions, masks, cache)
        put = functools.partial(
            jax.lax.dynamic_update_slice_in_dim, start_index=start + number * width, axis=2
        )
        tokens, zero_or_nan = best(decoder, x)
        is_live &= ~(tokens[..., None] == inputs.stop_tokens).any(-1)
        found = jax.lax.dynamic_update_index_in_dim(found, tokens, number, axis=1)
        cache = jax.tree.map(put, cache, new)
        return number + 1, cache, tokens, is_live, found, nan_check + zero_or_nan.sum()

    found = repeat(zeros, "b t -> b j t", j=steps, b=shards)
    end, cache, _, _, found, nan_check = jax.lax.while_loop(
        lambda state: (state[0] < steps) & state[3].any(),
        advance,
        (inputs.first_step, cache, inputs.tokens, inputs.is_live, found, jnp.float32(0)),
    )
    return cache, *replicated((found, end + nan_check))


def logits(decoder: Decoder, inputs: Step) -> jax.Array:
    return decoder.logits(_forward(_traced_once(decoder), inputs)[0])


def inspect(decoder: Decoder, inputs: Step, reads: jax.Array) -> tuple[list, list]:
    """Returns each layer's attention weights [b, a, r, t], and the states [b, r, d] around them."""
    _, sown = nnx.capture(_forward, nnx.Intermediate)(decoder, inputs)
    layers = (sown["layers"][index] for index in range(len(decoder.layers)))
    weights = [select(layer["attention"]["weights"][0], reads, "b 1 r 1") for layer in layers]
    return weights, [select(states, reads, "b r 1") for states in sown["states"]]


def logprobs(decoder: Decoder, states: jax.Array) -> jax.Array:
    """Returns the log-probabilities [b t, v] after states [d, b, t]."""
    return rearrange(jax.nn.log_softmax(decoder.logits(states), axis=0), "v b t -> (b t) v")


def best(decoder: Decoder, states: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Returns the likeliest tokens [b, t], and numbers that are finite only if all logits are."""
    logits = decoder.logits(states)
    return _argmax_and_max(logits)[0], (0 * logits).sum(0)


def _forward(
    decoder: Decoder, inputs: Step, cache: Cache | None = None, reads: jax.Array | None = None
) -> tuple[jax.Array, Cache]:
    def unpacked(number: jax.Array) -> jax.Array:
        is_set = jnp.unpackbits(inputs.masks.bits[:, number], axis=-1).astype(bool)
        return is_set[..., : inputs.positions.shape[1]]

    masks = list(map(unpacked, inputs.masks.of_layer[0]))
    masks *= len(decoder.layers) // len(masks)
    return decoder.hidden_states(inputs.tokens, inputs.positions, masks, cache, reads)


def _traced_once(decoder: Decoder) -> Decoder:
    """Lets JAX trace one layer for all that are alike, which every start would wait for."""
    return with_layers(decoder, (Partial(_apply, layer) for layer in decoder.layers))


@jax.jit
def _apply(layer: Layer, *arguments: Any) -> Any:
    return layer(*arguments)


def _pick(decoder: Decoder, x: jax.Array, wanted: Wanted) -> tuple[jax.Array, jax.Array]:
    """Returns the targets' log-probabilities [b, k], and whether each is the likeliest token.

    The head runs on one chunk of reads at a time, since the logits of a whole row would be large.
    """
    assert wanted.targets is not None
    size, tokens = wanted.reads.shape[2], wanted.targets[:, 1]
    chunk_of_target, reads = jnp.divmod(wanted.targets[:, 0], size)

    def add_chunk(number: jax.Array, found: Any) -> Any:
        logits = decoder.logits(jax.lax.dynamic_slice_in_dim(x, number * size, size, axis=2))
        best, highest = _argmax_and_max(logits)
        totals = highest + jnp.log(jnp.exp(logits - highest).sum(0))
        best, totals = (jnp.take_along_axis(each, reads, axis=1) for each in (best, totals))
        picked = gather_sharded(logits, tokens, reads) - totals, best == tokens
        return jax.tree.map(functools.partial(jnp.where, chunk_of_target == number), picked, found)

    nothing = jnp.zeros_like(tokens, jnp.float32), jnp.zeros_like(tokens, bool)
    return jax.lax.fori_loop(0, wanted.used_chunks, add_chunk, nothing)


def _argmax_and_max(logits: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Plain reductions beat `argmax` on a CPU, and make no device gather the vocabulary."""
    highest = logits.max(0)
    return jnp.where(logits == highest, vocabulary(logits), len(logits)).min(0), highest
