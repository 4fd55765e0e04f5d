"""Estimates the memory that a model needs on each device, from its config alone."""

from dataclasses import replace
from typing import NamedTuple

from gpt.config import ModelConfig
from gpt.devices.shapes import ACCELERATOR, Shapes, bucket, round_up

USUAL_TOKENS = 2048
"""The prompt length to plan for, if the model's window allows it."""
USABLE_SHARE = 0.9
"""The rest of a device's memory is left to the runtime, the programs and fragmentation."""
_FLOAT32 = 4
_GENERATION_SLOTS = (ACCELERATOR.generation_slots, 4096, 8192, 16384)
_TRAINING_COPIES = 4  # weights, gradients and Adam's two moments


class Footprint(NamedTuple):
    """Bytes on one device."""

    weights: int
    cache: int
    activations: int
    generation: int
    """The largest cache that generation adds to that of scoring."""


def parameter_count(config: ModelConfig) -> int:
    matrices, tables, small = _elements(config, 1)
    return config.num_layers * sum(matrices) + tables + small


def layer_flops(config: ModelConfig, model: int = 1) -> int:
    """The operations of one layer's dense products on one token: two for each weight.

    They include the padding that a model axis of size `model` needs.
    """
    return 2 * model * sum(_elements(config, model)[0])


def footprint(
    config: ModelConfig,
    dtype: str,
    model: int,
    tokens: int | None = None,
    spread_over: int = 1,
    shapes: Shapes = ACCELERATOR,
) -> Footprint:
    """Estimates the memory for prompts of `tokens` tokens under the model's default layout.

    `model` is the size of the model axis. Under FSDP, `spread_over` data shards split the weights.
    """
    size = _FLOAT32 if dtype == "float32" else 2
    matrices, tables, small = _elements(config, model)
    stored = config.num_layers * sum(matrices) * (config.weight_bits or 8 * size) // 8
    weights = (stored + tables * size) // spread_over + _FLOAT32 * (small + _scales(config, model))

    tokens = tokens or min(config.window, USUAL_TOKENS)
    row, slots, capacity = _step_sizes(config, tokens, shapes)
    heads = round_up(config.kv_heads, model) // model
    per_token = 2 * config.num_layers * heads * config.head_size * size
    scores = heads * config.num_heads // config.kv_heads * row * (slots + row)
    inner = row * (2 if config.gated_mlp else 1) * round_up(config.mlp_size, model) // model
    logits = shapes.reads[-1] * round_up(config.vocab_size, model) // model
    per_layer = _FLOAT32 * (max(scores, inner) + 2 * row * config.hidden_size) + size * max(
        matrices
    )
    gathered = size * max(sum(matrices), tables) if spread_over > 1 else 0
    activations = row * per_token + max(per_layer, _FLOAT32 * logits) + gathered
    generation = shapes.capacity(2 * shapes.generation_room(tokens), row)
    return Footprint(weights, capacity * per_token, activations, generation * per_token)


def generation_slots(config: ModelConfig, dtype: str, model: int, capacity: float) -> int:
    """How many tokens one batch of generation may cache, given a device's memory in bytes.

    More slots put more continuations into each step, which costs little beside reading the weights.
    """

    def fits(slots: int) -> bool:
        shapes = replace(ACCELERATOR, generation_slots=slots)
        return sum(footprint(config, dtype, model, shapes=shapes)) <= USABLE_SHARE * capacity

    return max(filter(fits, _GENERATION_SLOTS), default=_GENERATION_SLOTS[0])


def training_bytes(config: ModelConfig, model: int) -> int:
    """Leaves out the activations, which `--accumulate` and `--rematerialise` keep small."""
    return _TRAINING_COPIES * footprint(config, "float32", model).weights


def _step_sizes(config: ModelConfig, tokens: int, shapes: Shapes) -> tuple[int, int, int]:
    """Returns the largest step's row length and cache slots, and the cache's capacity."""
    if config.trained_attention == "causal":
        return shapes.rows[-1], bucket(tokens, shapes.slots), shapes.capacity(tokens)
    # Tokens that attend bidirectionally must be computed in one row.
    return bucket(tokens, shapes.rows), shapes.slots[0], shapes.capacity(tokens, tokens)


def _elements(config: ModelConfig, model: int) -> tuple[list[int], int, int]:
    """Counts one device's parameters, in three parts.

    These are each matrix of one layer, the token embedding and head, and the float32 remainder:
    norms, biases and position embeddings.
    """
    width, inner = config.hidden_size, round_up(config.mlp_size, model) // model
    narrow = round_up(config.kv_heads, model) // model * config.head_size
    wide = narrow * config.num_heads // config.kv_heads
    ups = 2 if config.gated_mlp else 1
    matrices = [width * size for size in (wide, wide, narrow, narrow, *[inner] * (ups + 1))]
    tables = (1 if config.tied_head else 2) * round_up(config.vocab_size, model) // model * width
    norm = width * (2 if config.norm == "layer" else 1)
    norms = (4 if config.output_norms else 2) * norm
    norms += 2 * config.head_size if config.query_key_norms else 0
    biases = wide + 2 * narrow if config.attention_bias else 0
    biases += width if config.attention_bias and config.attention_output_bias else 0
    biases += ups * inner + width if config.mlp_bias else 0
    biases += wide // config.head_size if config.gated_lookahead else 0
    positions = {"learned": 1, "learned-2d": 2}.get(config.positions, 0) * config.position_count
    return matrices, tables, config.num_layers * (norms + biases) + norm + positions * width


def _scales(config: ModelConfig, model: int) -> int:
    if not config.weight_bits:
        return 0
    (query, _, key, value, *ups, _), _, _ = _elements(config, model)
    by_output = (query + key + value + sum(ups)) // config.hidden_size
    return config.num_layers * (by_output + 2 * config.scale_groups * config.hidden_size)
