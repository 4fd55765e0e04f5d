"""The workloads that are timed in this process."""

import dataclasses
import functools
import itertools
from argparse import Namespace

import jax
import numpy as np

import gpt
from benchmarks.speed import ours, peers, prompts
from benchmarks.speed.figures import Lines, each_round, processor_has_bfloat16
from data.values import counted
from gpt.loading import open_model

_SUBJECTS = ("abstract_algebra", "anatomy", "astronomy")
_GENRE_TOKENS = 5


def sst2(flags: Namespace) -> Lines:
    lm, cell = ours.load("gpt2"), _sst2(flags)
    timing = ours.score(lm, [cell], flags.rounds)
    yield from ours.efficiency(lm, [cell], timing)
    yield from peers.against_runtimes(lm, cell, flags)
    yield from peers.against(peers.PREFIX_CACHE, lm, cell, timing, flags)
    yield from peers.against(peers.HARNESS, lm, cell, timing, flags)


def bfloat16(flags: Namespace) -> Lines:
    cell = _sst2(flags)
    full = ours.score(ours.load("gpt2"), [cell], flags.rounds)
    half = ours.score(ours.load("gpt2", "bfloat16"), [cell], flags.rounds)
    changed = full.result.argmax(-1) != half.result.argmax(-1)
    gain = min(full.seconds) / min(half.seconds)
    yield from (f"float32, {full}", f"bfloat16, {half}")
    yield f"{changed.sum()} of {len(changed)} predictions change ({changed.mean():.1%})"
    yield f"bfloat16 is {gain:.2f} times as fast as float32"
    if jax.default_backend() == "cpu" and not processor_has_bfloat16():
        yield "this processor shows no bfloat16 instructions"


def hooks(flags: Namespace) -> Lines:
    """Times hooks that change nothing, all four at once, in turns with `causal`."""
    unchanged = gpt.Layout(
        "unchanged",
        scores=lambda scores, query, key, layer, head: scores,
        softmax=lambda scores, visible: jax.nn.softmax(scores, where=visible),
        output=lambda values, token, layer, head: values,
        position=lambda token: token.index,
    )
    lm, cell = ours.load("gpt2"), _sst2(flags)
    works = [functools.partial(lm.score, *cell, attention=each) for each in ("causal", unchanged)]
    turns = [[ours.timed(lm, work, 1) for work in works] for _ in range(flags.rounds)]
    plain, hooked = ([timing.seconds[0] for timing in each] for each in zip(*turns, strict=True))
    yield f"causal: {each_round(plain)}; with hooks: {each_round(hooked)}"
    difference = np.abs(np.subtract(*(timing.result for timing in turns[0]))).max()
    yield f"that is {min(hooked) / min(plain):.2f} times as long; scores differ by {difference:.0e}"


def mmlu(flags: Namespace) -> Lines:
    lm, cells = ours.load("gpt2"), [prompts.cell(f"mmlu/{s}", 5, flags.items) for s in _SUBJECTS]
    yield ", ".join(_SUBJECTS)
    yield from ours.efficiency(lm, cells, ours.score(lm, cells, flags.rounds))


def lambada(flags: Namespace) -> Lines:
    lm, cell = ours.load("gpt2"), prompts.cell("lambada", 0, flags.items or 500)
    timing = ours.score(lm, [cell], flags.rounds)
    yield from ours.efficiency(lm, [cell], timing)
    yield from peers.against(peers.HARNESS._replace(sample=32), lm, cell, timing, flags)


def generation(flags: Namespace) -> Lines:
    lm, cell = ours.load("gpt2"), prompts.cell("mit-genre", 8, flags.items or 300)
    timing = ours.timed(
        lm, lambda: lm.generate(cell.contexts, max_tokens=_GENRE_TOKENS, stop="\n"), flags.rounds
    )
    yield str(timing)
    yield from peers.against(peers.GENERATE, lm, cell, timing, flags, max_tokens=_GENRE_TOKENS)


def smollm2(flags: Namespace) -> Lines:
    lm, cell = ours.load("HuggingFaceTB/SmolLM2-135M"), _sst2(flags)
    yield from ours.efficiency(lm, [cell], ours.score(lm, [cell], flags.rounds))


def compilations(flags: Namespace) -> Lines:
    """Counts programs on a narrow model, since only the prompts' lengths decide their number."""
    real = open_model("gpt2")
    narrow = dataclasses.replace(real.config, hidden_size=8, num_heads=1, mlp_size=8, num_layers=2)
    lm = ours.with_random_weights(narrow, real.tokenizer)
    cells = 0
    for tasks, shots, seeds in [
        (["sst2"], [8], [0]),
        (["sst2", "trec", "agnews"], [0, 1, 4, 8], [0, 1, 2]),
        (["sst2", "trec", "agnews", "dbpedia", "rte"], [0, 2, 3, 6], [3, 4, 5]),
    ]:
        for task, count, seed in itertools.product(tasks, shots, seeds):
            cell = prompts.cell(task, count, flags.items or 50, seed)
            requests = (lm.requests(*pair, "causal") for pair in zip(*cell, strict=True))
            lm.score_requests([r for group in requests for r in group if r.length <= narrow.window])
            cells += 1
        yield f"{len(lm.engine.dispatcher.programs)} programs after {counted(cells, 'cell')}"


def _sst2(flags: Namespace) -> prompts.Cell:
    return prompts.cell("sst2", 8, flags.items or 300, probes=True)
