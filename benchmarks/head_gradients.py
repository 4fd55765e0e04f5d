"""The time of `lm.head_gradients` against that of `lm.score` on the same prompts.

    python -m benchmarks.head_gradients [MODEL]     about a minute for gpt2, the default

The prompts are random tokens. Each time is the best of two calls, after one that compiles.
"""

import sys
import timeit

import numpy as np

import gpt

CASES = {"separate prompts": (0, 120, 8), "30 items after the same shots": (120, 28, 30)}
"""The tokens that all prompts share, those of each prompt's own, and the number of prompts."""


def seconds(lm: gpt.LanguageModel, shared: int, own: int, count: int) -> list[float]:
    random = np.random.default_rng(0)
    shots = random.integers(1000, size=shared).tolist()
    contexts = [shots + item for item in random.integers(1000, size=(count, own)).tolist()]
    options, weights = [[[1], [2]]] * count, [[-1, 1]] * count
    calls = (
        lambda: lm.score(contexts, options),
        lambda: lm.head_gradients(contexts, options, weights),
    )
    return [min(timeit.repeat(call, number=1, repeat=3)[1:]) for call in calls]


def main() -> None:
    lm = gpt.load(sys.argv[1] if sys.argv[1:] else "gpt2")
    for name, sizes in CASES.items():
        forward, both = seconds(lm, *sizes)
        print(
            f"{name}: {forward:.2f} s to score, {both:.2f} s for gradients, {both / forward:.1f}x"
        )


if __name__ == "__main__":
    main()
