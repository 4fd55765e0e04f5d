"""What it costs to evaluate distilgpt2 from memory, as a decoder and as a function.

python -m benchmarks.in_memory steps    ten evaluations of changing parameters; a minute
python -m benchmarks.in_memory mask     8-shot SST-2 with and without `takes_mask`; two minutes
python -m benchmarks.in_memory folder   how a call's time grows with its run folder; a minute
"""

import argparse
import logging
import statistics
import tempfile
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

import experiments
import gpt

MODEL = "distilgpt2"
_COMPILATION = "/jax/core/compile/backend_compile_duration"


def as_function(decoder: gpt.Decoder, step: int, takes_mask: bool = True) -> gpt.LanguageModel:
    """The lambda is a new one at each call, as it would be in a training loop."""
    options: Any = {"window": decoder.config.window, "step": step, "takes_mask": takes_mask}
    return gpt.from_function(lambda net, *inputs: net(*inputs), decoder, MODEL, **options)


def as_decoder(decoder: gpt.Decoder, step: int) -> gpt.LanguageModel:
    return gpt.from_decoder(decoder, MODEL, step=step)


def timed(make: Callable[..., gpt.LanguageModel], *args: Any, **options: Any) -> tuple[float, Any]:
    """Returns the seconds of one evaluation, from making the model on, and its cells."""
    started = time.perf_counter()
    options.setdefault("seeds", 0)
    cells = experiments.run(model=make(*args), task="sst2", **options).cells
    return time.perf_counter() - started, cells


def steps(out: str) -> None:
    compilations: list[str] = []

    def note(event: str, duration_secs: float, **details: object) -> None:
        compilations.append(event)

    jax.monitoring.register_event_duration_secs_listener(note)
    decoder, train = gpt.load(MODEL).decoder, jax.jit(lambda x: 0.999 * x)
    for make in (as_decoder, as_function):
        extra, compiled, held = [], [], []
        for step in range(10):
            decoder = jax.block_until_ready(jax.tree.map(train, decoder))
            compilations.clear()
            folder = f"{out}/{make.__name__}"
            seconds, (cell,) = timed(make, decoder, step, shots=4, limit=20, out=folder)
            extra.append(seconds - cell.info["score_seconds"])
            compiled.append(compilations.count(_COMPILATION))
            held.append(round(sum(array.nbytes for array in jax.live_arrays()) / 1e6))
        median, most = statistics.median(extra[1:]), max(extra[1:])
        print(f"{make.__name__}: beyond scoring {median:.2f} s, at most {most:.2f} s")
        print(f"  compilations {compiled}\n  megabytes of arrays {held}")


def mask(out: str) -> None:
    decoder, seconds, logprobs = gpt.load(MODEL).decoder, {}, []
    for takes_mask in (True, False):
        for repeat in ("compiling", "timed"):
            options = {"shots": 8, "limit": 100, "out": f"{out}/{takes_mask}-{repeat}"}
            seconds[takes_mask], (cell,) = timed(as_function, decoder, 0, takes_mask, **options)
        logprobs.append(cell.logprobs)
    print(f"{seconds[True]:.1f} s with takes_mask, and {seconds[False]:.1f} s without")
    print(f"{seconds[False] / seconds[True]:.1f} times as fast")
    print(f"The scores differ by at most {np.abs(np.subtract(*logprobs)).max():.1e}")


def folder(out: str) -> None:
    def bigrams(step: int) -> gpt.LanguageModel:
        table = np.random.default_rng(step).normal(size=(50257, 1)).astype(np.float32)
        return gpt.from_function(lambda w, t: w[t] @ w.T, table, MODEL, window=128, step=step)

    extra = []
    for step in range(31):
        seconds, cells = timed(bigrams, step, shots=0, seeds=range(10), limit=100, out=out)
        extra.append(seconds - sum(cell.info["score_seconds"] for cell in cells))
    slope = np.polyfit(10 * np.arange(1, 31), extra[1:], 1)[0]
    print(f"Each stored cell of 100 items adds {1000 * slope:.1f} ms to a call")


def main() -> None:
    parts = {part.__name__: part for part in (steps, mask, folder)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    logging.getLogger("tare").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as out:
        parts[parser.parse_args().part](out)


if __name__ == "__main__":
    main()
