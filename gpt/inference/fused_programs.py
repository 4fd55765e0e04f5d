"""The two programs of `FusedEngine`. Both scan the layers of the one `forward`.

Their results are small and replicated, so every host can read them without a further program.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from einops import rearrange, repeat

from gpt.decoder.model import Cache, EmbeddingAndHead, KeyValues, Layer, forward, select
from gpt.decoder.stacked import Stacked
from gpt.devices.shapes import ACCELERATOR
from gpt.devices.sharding import gather_sharded, replicated
from gpt.inference import programs
from gpt.inference.states import depths


class StepInputs(NamedTuple):
    tokens: jax.Array
    positions: jax.Array
    key_positions: jax.Array
    masks: jax.Array
    """The layers' different masks [b, m, heads or 1, t, s / 8], with eight keys in a byte."""
    mask_of_layer: jax.Array
    reads: jax.Array
    """The indices [b, r] of the tokens whose output is wanted."""
    placements: list[tuple[jax.Array, jax.Array]]
    """For each cache, the `order` and `starts` of `programs.write`."""
    sum_masks: jax.Array | None
    targets: jax.Array | None
    """Pairs [b, 2, k] of an index into `reads` and a token to score there."""

    def visible(self, layer: Any) -> jax.Array:
        bits = self.masks[:, self.mask_of_layer[layer]]
        is_set = ((bits[..., None] >> jnp.arange(7, -1, -1, dtype=jnp.uint8)) & 1).astype(bool)
        return rearrange(is_set, "b a t s bit -> b a t (s bit)")[..., : self.key_positions.shape[1]]


class LoopInputs(NamedTuple):
    """`FusedEngine.generate` describes the fields. All but the last two have a leading axis b."""

    sees_context: jax.Array
    context_positions: jax.Array
    positions: jax.Array
    tokens: jax.Array
    is_live: jax.Array
    first_step: jax.Array
    stop_tokens: jax.Array


def step(decoder: Stacked, caches: list[Cache], inputs: StepInputs) -> tuple[list[Cache], Any, Any]:
    """Returns the updated caches, the targets' scores or else the reads' states, and any sums."""
    head, sum_masks = decoder.embedding_and_head, inputs.sum_masks
    kept: list[jax.Array] = []
    slots = inputs.key_positions.shape[1] - inputs.tokens.shape[1]
    x, new = forward(
        decoder,
        inputs.tokens,
        inputs.positions,
        inputs.visible,
        caches[0],
        key_positions=inputs.key_positions,
        over_layers=functools.partial(_scan, slots=slots, kept=None if sum_masks is None else kept),
    )
    pairs = zip(caches, inputs.placements, strict=True)
    written = [programs.write(head, cache, new, *placement) for cache, placement in pairs]
    x = select(x, inputs.reads)
    outputs = x if inputs.targets is None else _pick(head, x, inputs.targets)
    sums = None if sum_masks is None else programs.sum_states(head, kept, sum_masks)
    return written, *replicated((outputs, sums))


def generate(decoder: Stacked, cache: Cache, inputs: LoopInputs) -> tuple[Cache, Any, Any]:
    """Returns the cache, the tokens [b, steps, t], and the step at which it stopped, or else NaN.

    Step j's t tokens are cached after the contexts' s slots, from slot s + j t on.
    """
    head, (shards, steps, width, _) = decoder.embedding_and_head, inputs.positions.shape
    start = inputs.sees_context.shape[2]
    step_of_slot, owner_of_slot = jnp.divmod(jnp.arange((steps + 1) * width), width)
    is_own = owner_of_slot == jnp.arange(width)[:, None]
    all_positions = rearrange(inputs.positions[..., 0], "b j t -> b (j t)")
    zeros = jnp.zeros_like(inputs.tokens)

    def advance(state: tuple[Any, ...]) -> tuple[Any, ...]:
        number, cache, tokens, is_live, found, nan_check = state
        positions = inputs.positions[:, number]
        # The keys are the contexts, the slots of all steps, and then this step's own tokens.
        sees_own = is_own & ((step_of_slot < number) | (step_of_slot == steps))
        own = zeros.astype(bool)[..., None] | sees_own
        visible = jnp.concatenate([inputs.sees_context, own], axis=2)[:, None]
        key_positions = [inputs.context_positions, all_positions, positions[..., 0]]
        x, new = forward(
            decoder,
            tokens,
            positions,
            lambda _: visible,
            cache,
            key_positions=jnp.concatenate(key_positions, axis=1),
            over_layers=functools.partial(_scan, slots=start + steps * width),
        )
        put = functools.partial(
            jax.lax.dynamic_update_slice_in_dim, start_index=start + number * width, axis=3
        )
        tokens, zero_or_nan = programs.best(head, x)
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


def _scan(
    apply_layer: Callable[..., Any],
    x: jax.Array,
    layers: Layer,
    cache: Cache,
    reads: None,
    *,
    slots: int,
    kept: list[jax.Array] | None = None,
) -> tuple[jax.Array, Cache]:
    """The `over_layers` of `forward`. `kept` gains the states at each of `states.depths`."""
    count = len(cache[0].keys)
    wanted = () if kept is None else depths(count)

    def past(stack: jax.Array, index: jax.Array) -> jax.Array:
        sizes = (1, *stack.shape[1:3], slots, stack.shape[4])
        return jax.lax.dynamic_slice(stack, (index, 0, 0, 0, 0), sizes)[0]

    def apply(carry: Any, numbered: tuple[jax.Array, Layer]) -> tuple[Any, KeyValues]:
        (x, states), (index, layer) = carry, numbered
        states = [jnp.where(index == at, x, old) for at, old in zip(wanted, states, strict=True)]
        earlier = KeyValues(*(past(stack, index) for stack in cache[0]))
        x, new = apply_layer(x, index, layer, earlier, reads)
        return (x, states), new

    (x, states), new = jax.lax.scan(apply, (x, [x] * len(wanted)), (jnp.arange(count), layers))
    if kept is not None:
        kept += states
    return x, [new]


def _pick(head: EmbeddingAndHead, x: jax.Array, targets: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Returns the targets' log-probabilities [b, k], and whether each is the likeliest token.

    The head runs on a few reads at a time, since the logits of a whole row would be large.
    """
    size = min(x.shape[2], ACCELERATOR.reads[-1])
    (chunk_of_target, reads), tokens = jnp.divmod(targets[:, 0], size), targets[:, 1]

    def add_chunk(number: jax.Array, found: Any) -> Any:
        logits = head.logits(jax.lax.dynamic_slice_in_dim(x, number * size, size, axis=2))
        best, totals = programs.argmax_and_logsumexp(logits)
        best, totals = (jnp.take_along_axis(each, reads, axis=1) for each in (best, totals))
        picked = gather_sharded(logits, tokens, reads) - totals, best == tokens
        return jax.tree.map(functools.partial(jnp.where, chunk_of_target == number), picked, found)

    nothing = jnp.zeros_like(tokens, jnp.float32), jnp.zeros_like(tokens, bool)
    return jax.lax.fori_loop(0, x.shape[2] // size, add_chunk, nothing)
