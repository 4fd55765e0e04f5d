"""Efficiency and memory on the 8-shot SST-2 cell: gpt2, float32, seed 0, 300 items and 3 probes.

    python benchmarks/scoring.py [--data-dir DIR]        about a minute, on an idle machine

Efficiency is the floor divided by the scoring time. The floor is 2 x non-embedding parameters x
distinct tokens, at the best rate that JAX reaches on a dense product in this same run. Exits with
status 1 if a target is missed.
"""

import argparse
import math
import os
import resource
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

import data
import gpt
from calib.content_free import PROBES
from data.prompts import Prompter
from data.sampling import draw_items, draw_shots
from gpt.tokenizer import common_length

LEAST_EFFICIENCY = 0.6
MOST_GIGABYTES = 2.5
ROUNDS = 5
PRODUCTS = [(256, 768, 3072), (512, 768, 3072), (1024, 3072, 768), (2048, 2048, 2048)]


def seconds(work: Callable[..., Any], *arguments: Any) -> float:
    started = time.perf_counter()
    jax.block_until_ready(work(*arguments))
    return time.perf_counter() - started


def best_matmul_rate() -> float:
    product = jax.jit(lambda a, b: jax.numpy.dot(a, b, precision="highest"))
    random, rates = np.random.default_rng(0), []
    for rows, inner, columns in PRODUCTS:
        shapes = (rows, inner), (inner, columns)
        pair = [jax.device_put(random.standard_normal(shape, np.float32)) for shape in shapes]
        rates.append(2 * rows * inner * columns / min(seconds(product, *pair) for _ in range(10)))
    return max(rates)


def cell_prompts(data_dir: str | None) -> tuple[list[str], list[str]]:
    dataset = data.load_dataset(data.find_tasks("sst2")[0], data_dir)
    prompter = Prompter(dataset)
    shots = [prompter.shot(dataset.train[row]) for row in draw_shots(dataset, 8, seed=0)]
    inputs = [prompter.input(dataset.test[row].fields) for row in draw_items(dataset, 300)]
    prompts = [prompter.opening(shots) + prompter.query(text) for text in [*inputs, *PROBES]]
    return prompts, [prompter.gap + label for label in prompter.labels]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir")
    prompts, labels = cell_prompts(parser.parse_args().data_dir)
    lm = gpt.load("gpt2")
    encoded = [lm.tokenizer.encode(prompt) for prompt in prompts]
    total = sum(map(len, encoded))
    distinct = total - (len(prompts) - 1) * min(common_length(encoded[0], e) for e in encoded)
    decoder = lm.engine.decoder
    leaves = jax.tree.leaves((decoder.layers, decoder.ends.final_norm))
    parameters = sum(math.prod(leaf.shape) for leaf in leaves)

    options = [labels] * len(prompts)
    lm.score(prompts, options)  # compiles
    computed = lm.engine.tokens
    # In turns, so that both see the machine in the same states.
    rounds = [(best_matmul_rate(), seconds(lm.score, prompts, options)) for _ in range(ROUNDS)]
    rates, times = zip(*rounds, strict=True)
    floor = 2 * parameters * distinct / max(rates)
    efficiency = floor / min(times)
    unit = 1 if sys.platform == "darwin" else 1024
    gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9

    print(f"jax {jax.__version__}, {jax.devices()[0].device_kind}, {os.cpu_count()} cores")
    print(f"tokens       {total:,} in prompts, {distinct:,} distinct, {computed:,} computed")
    print(f"matmul       {max(rates) / 1e9:.0f} GFLOP/s, so the floor is {floor:.2f} s")
    print(f"scoring      {min(times):.2f} s at best, median {statistics.median(times):.2f} s")
    print(f"efficiency   {efficiency:.0%} (target: at least {LEAST_EFFICIENCY:.0%})")
    print(f"peak memory  {gigabytes:.2f} GB (target: under {MOST_GIGABYTES} GB)")
    sys.exit(efficiency < LEAST_EFFICIENCY or gigabytes >= MOST_GIGABYTES)


if __name__ == "__main__":
    main()
