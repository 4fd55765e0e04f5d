"""The programs that an `Engine` compiles. All of them run the decoder's one forward pass.

A function that takes `call` runs each of its parts through it: the embedding, each layer, and the
head. An accelerator compiles them as one program. A CPU compiles a program for each part, which all
layers share, since it keeps scratch memory for every product in a program.

What the host reads of a step is small and replicated, so every host has it at once.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from einops import rearrange, repeat
from flax import nnx

from gpt.decoder.attention import AttentionInputs, Cache
from gpt.decoder.linear import contract
from gpt.decoder.model import Decoder, Layer, vocabulary, with_layers
from gpt.decoder.transforms import select
from gpt.devices.sharding import gather_sharded, replicated, spec
from gpt.inference.rows import Masks, Reach, Step
from gpt.inference.states import depths

Call = Callable[..., Any]
"""`call(function, *arguments)` returns `function(*arguments)`."""


@jax.tree_util.register_dataclass
@dataclasses.dataclass
class Wanted:
    """What a step returns."""

    reads: jax.Array
    """The indices [b, r] of the tokens whose output is wanted."""
    chunk: int = dataclasses.field(metadata={"static": True})
    """How many of them the head takes at once, since the logits of a whole row would be large."""
    used_chunks: jax.Array | None = None
    """Lets a CPU skip the rest. A GPU would ask the host after each chunk, so it computes all."""
    targets: jax.Array | None = None
    """Pairs [b, 2, k] of an index into `reads` and a token to score there."""
    sum_masks: jax.Array | None = None
    """Masks [b, r, t] of the tokens whose states are added up."""


class LoopInputs(NamedTuple):
    """`Engine.generate` describes the fields. All but the last two have a leading axis b."""

    ranks: jax.Array
    viewers: jax.Array
    context_positions: jax.Array
    positions: jax.Array
    tokens: jax.Array
    is_live: jax.Array
    first_step: jax.Array
    stop_tokens: jax.Array


def traced_once(function: Callable[..., Any], *arguments: Any) -> Any:
    """The `call` within one program. JAX then traces one layer for all that are alike."""
    return jax.jit(function)(*arguments)


def step(
    decoder: Decoder, cache: Cache, inputs: Step, wanted: Wanted, call: Call = traced_once
) -> tuple[Any, Any, Cache]:
    """Returns the targets' scores or else the reads' states, any sums, and new keys and values."""
    # Skipping the unread tokens needs a program for the last layer, so it is done only for many.
    skips = wanted.reads.shape[1] * 4 < inputs.tokens.shape[1]
    arguments = in_parts(decoder, call), inputs, cache, wanted.reads if skips else None
    if wanted.sum_masks is None:
        (x, new), sums = forward(*arguments), None
    else:
        (x, new), sown = nnx.capture(forward, nnx.Intermediate)(*arguments)
        kept = [sown["states"][depth] for depth in depths(len(decoder.layers))]
        sums = call(_sums, kept, wanted.sum_masks)
    return (
        call(_read, with_layers(decoder, []), x, None if skips else wanted.reads, wanted),
        sums,
        new,
    )


def forward(
    decoder: Decoder, inputs: Step, cache: Cache | None = None, reads: jax.Array | None = None
) -> tuple[jax.Array, Cache]:
    """Runs a decoder `in_parts`, whose layers each make or unpack their own masks."""
    masks: Any = [inputs.masks] * len(decoder.layers)
    return decoder.hidden_states(
        inputs.tokens, inputs.positions, masks, cache, reads, inputs.hooks, inputs.tiles
    )


def in_parts(decoder: Decoder, call: Call = traced_once) -> Decoder:
    """Returns a decoder that runs its embedding and each of its layers through `call`."""
    parts = with_layers(
        decoder, (functools.partial(call, run_layer, each) for each in decoder.layers)
    )
    vars(parts)["embed"] = functools.partial(call, Decoder.embed, with_layers(decoder, []))
    return parts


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
    start, ranks = inputs.viewers.shape[1], inputs.ranks[..., None]
    first_viewer, after_viewers = jnp.unstack(inputs.viewers[:, None], axis=3)
    sees_context = (first_viewer <= ranks) & (ranks < after_viewers)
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
        masks = [jnp.concatenate([sees_context, own], axis=2)[:, None]] * len(cache)
        x, new = in_parts(decoder).hidden_states(tokens, positions, masks, cache)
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


def logits(decoder: Decoder, inputs: Step, call: Call = traced_once) -> jax.Array:
    x, _ = forward(in_parts(decoder, call), inputs)
    return call(Decoder.logits, with_layers(decoder, []), x)


def inspect(
    decoder: Decoder, inputs: Step, reads: jax.Array, call: Call = traced_once
) -> tuple[list[jax.Array], list[jax.Array]]:
    """Returns each layer's attention weights [b, a, r, t], and the states [b, r, d] around them."""
    weights = []

    def keeping_weights(function: Callable[..., Any], *arguments: Any) -> Any:
        if function is run_layer:
            weights.append(call(_weights, reads, *arguments))
        return call(function, *arguments)

    _, sown = nnx.capture(forward, nnx.Intermediate)(in_parts(decoder, keeping_weights), inputs)
    return weights, [select(states, reads, "b r 1") for states in sown["states"]]


def logprobs(decoder: Decoder, states: jax.Array) -> jax.Array:
    """Returns the log-probabilities [b t, v] after states [d, b, t]."""
    return rearrange(jax.nn.log_softmax(decoder.logits(states), axis=0), "v b t -> (b t) v")


def pick(decoder: Decoder, states: jax.Array, wanted: Wanted) -> Any:
    """Returns the targets' log-probabilities and greedy flags [b, k] after states [b, r, d]."""
    return _read(decoder, rearrange(states, "b r d -> d b r"), None, wanted)


def best(decoder: Decoder, states: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Returns the likeliest tokens [b, t], and numbers that are finite only if all logits are."""
    logits = decoder.logits(states)
    return _argmax_and_max(logits)[0], (0 * logits).sum(0)


def run_layer(layer: Layer, x: jax.Array, inputs: AttentionInputs, reads: jax.Array | None) -> Any:
    if isinstance(packed := inputs.visible, Reach):
        inputs = inputs._replace(visible=packed.visible())
    elif isinstance(packed, Masks):
        number = packed.of_layer[0, inputs.layer % packed.of_layer.shape[1]]
        visible = jnp.unpackbits(packed.bits[:, number], axis=-1).astype(bool)
        inputs = inputs._replace(visible=visible[..., : inputs.positions.shape[1]])
    return layer(x, inputs, reads)


def _weights(reads: jax.Array, layer: Layer, x: jax.Array, inputs: Any, _: None) -> Any:
    _, sown = nnx.capture(run_layer, nnx.Intermediate)(layer, x, inputs, reads)
    return sown["attention"]["weights"][0]


def _sums(states: list[jax.Array], masks: jax.Array) -> jax.Array:
    """Adds up each of z states [b, t, d] over the tokens of `masks` [b, r, t]: [b, r, z, d]."""
    return replicated(jnp.stack([contract("brt,btd->brd", masks, x, "f4") for x in states], axis=2))


def _read(decoder: Decoder, x: jax.Array, reads: jax.Array | None, wanted: Wanted) -> Any:
    """Returns the states [d, b, r], or the targets' log-probabilities and greedy flags [b, k]."""
    x = select(x, reads)
    if wanted.targets is None:
        return replicated(x)
    size, tokens = wanted.chunk, wanted.targets[:, 1]
    chunk_of_target, places = jnp.divmod(wanted.targets[:, 0], size)

    def add_chunk(number: jax.Array, found: Any) -> Any:
        logits = decoder.logits(jax.lax.dynamic_slice_in_dim(x, number * size, size, axis=2))
        best, highest = _argmax_and_max(logits)
        totals = highest + jnp.log(jnp.exp(logits - highest).sum(0))
        best, totals = (jnp.take_along_axis(each, places, axis=1) for each in (best, totals))
        picked = gather_sharded(logits, tokens, places) - totals, best == tokens
        return jax.tree.map(functools.partial(jnp.where, chunk_of_target == number), picked, found)

    nothing = jnp.zeros_like(tokens, jnp.float32), jnp.zeros_like(tokens, bool)
    chunks = x.shape[2] // size if wanted.used_chunks is None else wanted.used_chunks
    return replicated(jax.lax.fori_loop(0, chunks, add_chunk, nothing))


def _argmax_and_max(logits: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Plain reductions beat `argmax` on a CPU, and make no device gather the vocabulary."""
    highest = logits.max(0)
    return jnp.where(logits == highest, vocabulary(logits), len(logits)).min(0), highest
