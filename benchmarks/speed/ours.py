"""Times tare in this process."""

import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from flax import nnx

import gpt
from benchmarks.speed.figures import Lines, each_round
from benchmarks.speed.prompts import Cell, distinct_tokens
from gpt.checking.products import Rates
from gpt.checking.speed import product_rates
from gpt.checkpoints.checkpoint import Checkpoint
from gpt.config import ModelConfig
from gpt.devices.memory import layer_flops
from gpt.devices.sharding import make_mesh
from gpt.inference.engine import Engine
from gpt.text.tokenizer import Tokenizer


class Timing(NamedTuple):
    """`seconds` has each round's time, including tokenising and packing but not compilation."""

    result: Any
    seconds: list[float]
    rates: Rates

    def __str__(self) -> str:
        rounds = each_round(self.seconds)
        best, usual = self.rates.best / 1e9, self.rates.usual / 1e9
        return f"tare: {rounds}; JAX's products: {best:.0f} GFLOP/s at best, {usual:.0f} usually"


def load(model: str, dtype: str = "float32") -> gpt.LanguageModel:
    """Loads the model on one device, where the matrix products are timed too."""
    return gpt.load(model, dtype=dtype, mesh=make_mesh())


def timed(lm: gpt.LanguageModel, work: Callable[[], Any], rounds: int) -> Timing:
    """Products are timed before and after every round, so that both see the same machine."""
    rates, seconds = product_rates(lm.dtype, lm.engine.mesh), []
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
    contexts = [[lm.context(text, "causal").tokens for text in cell.contexts] for cell in cells]
    distinct, total = sum(map(distinct_tokens, contexts)), sum(len(t) for c in contexts for t in c)
    operations = lm.config.num_layers * layer_flops(lm.config) * distinct
    floor = operations / timing.rates.best
    sustained = operations / timing.rates.usual / np.median(timing.seconds)
    yield str(timing)
    yield f"{total:,} tokens in prompts, {distinct:,} distinct, so the floor is {floor:.1f} s"
    yield f"the median round has {sustained:.0%} of the usual rate"
    yield f"efficiency: {floor / min(timing.seconds):.0%}"


def with_random_weights(config: ModelConfig, tokenizer: Tokenizer) -> gpt.LanguageModel:
    engine = Engine(gpt.Decoder(config, rngs=nnx.Rngs(0)))
    nowhere = Checkpoint(Path(), config, "random", [], {}, {})
    return gpt.LanguageModel(nowhere, config, "float32", tokenizer, lambda: engine)
