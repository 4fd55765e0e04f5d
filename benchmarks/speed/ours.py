"""Times tare in this process."""

import functools
import math
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

import gpt
from benchmarks.speed import products
from benchmarks.speed.figures import Lines, each_round
from benchmarks.speed.prompts import Cell, distinct_tokens
from gpt.checkpoints.checkpoint import Checkpoint
from gpt.config import ModelConfig
from gpt.devices.sharding import make_mesh
from gpt.inference.engine import Engine
from gpt.text.tokenizer import Tokenizer


class Timing(NamedTuple):
    """`seconds` has each round's time, including tokenising and packing but not compilation."""

    result: Any
    seconds: list[float]
    rates: products.Rates

    def __str__(self) -> str:
        rounds = each_round(self.seconds)
        best, usual = self.rates.best / 1e9, self.rates.usual / 1e9
        return f"tare: {rounds}; JAX's products: {best:.0f} GFLOP/s at best, {usual:.0f} usually"


def load(model: str, dtype: str = "float32") -> gpt.LanguageModel:
    """Loads the model on one device, where the matrix products are timed too."""
    return gpt.load(model, dtype=dtype, mesh=make_mesh())


def timed(lm: gpt.LanguageModel, work: Callable[[], Any], rounds: int) -> Timing:
    """Products are timed before and after every round, so that both see the same machine."""
    rates, seconds = _rates(lm.dtype), []
    rates.sample()
    for _ in range(rounds):
        started = time.perf_counter() - lm.engine.dispatcher.compile_seconds
        result = work()
        seconds.append(time.perf_counter() - lm.engine.dispatcher.compile_seconds - started)
        rates.sample()
    return Timing(result, seconds, rates)


def score(lm: gpt.LanguageModel, cells: Sequence[Cell], rounds: int) -> Timing:
    return timed(lm, lambda: np.concatenate([lm.score(*cell) for cell in cells]), rounds)


def token_counts(lm: gpt.LanguageModel, cell: Cell) -> list[int]:
    return [len(lm.context(context, "causal").tokens) for context in cell.contexts]


def efficiency(lm: gpt.LanguageModel, cells: Sequence[Cell], timing: Timing) -> Lines:
    leaves = jax.tree.leaves((lm.decoder.layers, lm.decoder.final_norm))
    contexts = [[lm.context(text, "causal").tokens for text in cell.contexts] for cell in cells]
    distinct, total = sum(map(distinct_tokens, contexts)), sum(len(t) for c in contexts for t in c)
    operations = 2 * sum(math.prod(leaf.shape) for leaf in leaves) * distinct
    floor = operations / timing.rates.best
    sustained = operations / timing.rates.usual / np.median(timing.seconds)
    yield str(timing)
    yield f"{total:,} tokens in prompts, {distinct:,} distinct, so the floor is {floor:.1f} s"
    yield f"the median round has {sustained:.0%} of the usual rate"
    yield f"efficiency: {floor / min(timing.seconds):.0%}"


def with_random_weights(
    config: ModelConfig, dtype: str, tokenizer: Tokenizer | None = None
) -> gpt.LanguageModel:
    engine = Engine(gpt.Decoder(config, dtype=dtype, param_dtype=dtype, rngs=nnx.Rngs(0)))
    nowhere = Checkpoint(Path(), config, "random", [], {}, {})
    return gpt.LanguageModel(nowhere, config, dtype, tokenizer, lambda: engine)


def device() -> Any:
    return jax.local_devices()[0]


def _rates(dtype: str) -> products.Rates:
    precision = "highest" if dtype == "float32" else None
    product = jax.jit(functools.partial(jnp.dot, precision=precision, preferred_element_type="f4"))
    sizes = products.ON_A_CPU if device().platform == "cpu" else products.ON_AN_ACCELERATOR
    return products.Rates(
        sizes,
        lambda array: jnp.asarray(array, dtype),
        lambda a, b: product(a, b).block_until_ready(),
    )
